//! REML for complete traits whose contrasts are independent, with or without one marker.
//!
//! The estimate is kept in canonical form: combinations of the traits, of which the `j`th has the
//! variance `hⱼ dᵢ + 1 − hⱼ` in contrast `i`. Fisher's scoring then falls apart into one system of two
//! equations for each pair of combinations.

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::linalg::small::add_scaled;
use crate::linalg::{cholesky, dot, gram, matmul, solve_lower, symmetric_eigen};
use crate::optimize::minimize_scalar;
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

const LEAST_LOGIT: f64 = -16.0;
/// The likelihood can have several peaks, so these logits of the share are tried first.
const GRID: [f64; 11] = [LEAST_LOGIT, -8.0, -5.5, -4.0, -2.5, -1.0, 0.0, 1.0, 2.5, 4.5, 8.0];
const MAX_STEPS: usize = 200;
/// In the deviance.
const SETTLED: f64 = 1e-6;
const GREATEST_TILT: f64 = 20.0;

/// The sum of the logarithms of numbers that are within a few powers of ten of one.
#[inline(always)]
fn sum_of_logs(values: &[f64]) -> f64 {
    let (groups, rest) = values.as_chunks::<32>();
    let product = |group: &[f64; 32]| {
        let lanes: [f64; 8] =
            std::array::from_fn(|k| group[k] * group[k + 8] * group[k + 16] * group[k + 24]);
        lanes.iter().product::<f64>().ln()
    };
    groups.iter().map(product).sum::<f64>() + rest.iter().product::<f64>().ln()
}

#[inline(always)]
fn fill_weights(weights: &mut [f64], spectrum: &[f64], share: f64) {
    weights.iter_mut().zip(spectrum).for_each(|(w, d)| *w = (share * d + 1.0 - share).recip());
}

/// The share up to `greatest` at which the deviance of its weights is least.
fn best_share(spectrum: &[f64], greatest: f64, deviance: impl Fn(&[f64]) -> f64) -> f64 {
    let (mut weights, share) = (vec![0.0; spectrum.len()], |x: f64| 1.0 / (1.0 + (-x).exp()));
    let mut at = |logit: f64| {
        let logs = vectorised(
            #[inline(always)]
            || {
                fill_weights(&mut weights, spectrum, share(logit));
                sum_of_logs(&weights)
            },
        );
        deviance(&weights) - logs
    };
    let top = (greatest / (1.0 - greatest)).ln();
    let grid: Vec<f64> = GRID.into_iter().filter(|&x| x < top - 0.5).chain([top]).collect();
    let tried = grid.iter().map(|&x| at(x)).enumerate();
    let (best, least) = tried.min_by(|a, b| a.1.total_cmp(&b.1)).expect("a grid");
    let around = (grid[best.saturating_sub(1)], grid[(best + 1).min(grid.len() - 1)]);
    let found = minimize_scalar(&mut at, around, 1e-5);
    share(if at(found) < least { found } else { grid[best] })
}

/// The genetic share that best explains the squares of some contrasts, and the likelihood ratio
/// statistic against a share of zero. `spectrum` has their eigenvalues, whose mean is about one.
pub fn genetic_share(squares: &[f64], spectrum: &[f64], greatest: f64) -> (f64, f64) {
    let deviance = |weights: &[f64]| squares.len() as f64 * dot(weights, squares).ln();
    let (share, mut weights) = (best_share(spectrum, greatest, deviance), vec![1.0; squares.len()]);
    let without = deviance(&weights);
    fill_weights(&mut weights, spectrum, share);
    (share, without - deviance(&weights) + sum_of_logs(&weights))
}

/// Each row of `weights`, tilted along the spectrum and scaled until its sum, and its sum times the
/// spectrum, are those of that row of `squares`.
///
/// An estimate by REML satisfies both equations unless it is at a boundary. They make a score's
/// variance right for markers whose covariance is the kinship, whatever the traits' is.
pub fn smooth_squares(
    squares: ArrayView2<'_, f64>,
    weights: ArrayView2<'_, f64>,
    spectrum: &[f64],
) -> Array2<f64> {
    let d = Array1::from(spectrum.to_vec());
    let (along, mut out) = (d.mapv(|d| d / (1.0 + d)), weights.to_owned());
    let both = &d * &along;
    for (mut own, squares) in out.outer_iter_mut().zip(squares.outer_iter()) {
        let (total, mut tilt) = (squares.sum(), 0.0);
        let wanted = squares.dot(&d) / total;
        for _ in 0..MAX_STEPS {
            own /= own.sum();
            let mean = own.dot(&d);
            let slope = own.dot(&both) / mean - own.dot(&along);
            let step = ((wanted / mean).ln() / slope).clamp(-1.0, 1.0);
            let step = step.clamp(-GREATEST_TILT - tilt, GREATEST_TILT - tilt);
            if !(slope > 1e-9 && step.abs() > 1e-7) {
                break;
            }
            tilt += step;
            own.zip_mut_with(&along, |w, x| *w *= (step * x).exp());
        }
        own *= total / own.sum();
    }
    out
}

/// What is fitted.
#[derive(Clone, Copy)]
pub struct Contrasts<'a> {
    /// One row a trait.
    pub values: ArrayView2<'a, f64>,
    pub spectrum: &'a [f64],
    /// A further fixed effect, in the same coordinates.
    pub marker: Option<&'a [f64]>,
    pub greatest_share: f64,
}

#[derive(Debug, Clone)]
pub struct Variances {
    /// One row a combination of the traits.
    pub transform: Array2<f64>,
    pub shares: Vec<f64>,
    /// The marker's effect on each combination, and the inverse of its variance.
    pub effects: Vec<[f64; 2]>,
    deviance: f64,
    weights: Array2<f64>,
    /// The residuals times their weights.
    residuals: Array2<f64>,
}

impl Contrasts<'_> {
    /// The best shares and scales for these combinations.
    fn profile(&self, mut transform: Array2<f64>) -> Variances {
        let (n, absent) = (self.spectrum.len(), self.marker.is_none());
        let df = (n - usize::from(!absent)) as f64;
        let mut residuals = matmul(transform.view(), self.values);
        let (mut weights, mut deviance) = (Array2::zeros(residuals.dim()), 0.0);
        let (mut shares, mut effects) = (Vec::new(), Vec::new());
        let x = self.marker.unwrap_or(&[]);
        let times = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).collect::<Vec<_>>();
        let rows = residuals.outer_iter_mut().zip(weights.outer_iter_mut());
        for ((z, w), mut combination) in rows.zip(transform.outer_iter_mut()) {
            let (z, w) = z.into_slice().zip(w.into_slice()).expect("row-major");
            let [zz, xz, xx] = [times(z, z), times(x, z), times(x, x)];
            let regress = |w: &[f64]| {
                let (score, information) = (dot(w, &xz), if absent { 1.0 } else { dot(w, &xx) });
                let total = dot(w, &zz);
                let squares = (total - score * score / information).max(1e-12 * total);
                (df * squares.ln() + information.ln(), squares, score / information, information)
            };
            let share = best_share(self.spectrum, self.greatest_share, |w| regress(w).0);
            fill_weights(w, self.spectrum, share);
            let (own, squares, effect, information) = regress(w);
            let scale = (df / squares).sqrt();
            add_scaled(&mut z[..x.len()], -effect, x);
            z.iter_mut().zip(&*w).for_each(|(z, w)| *z *= w * scale);
            combination *= scale;
            deviance += own - sum_of_logs(w) + 2.0 * df * scale.ln();
            shares.push(share);
            effects.push([effect * scale, information]);
        }
        deviance -= 2.0 * df * crate::linalg::log_determinant(transform.view()).1;
        Variances { transform, shares, effects, deviance, weights, residuals }
    }

    /// The scoring step for the genetic covariance of the combinations, and for their total one.
    fn step(&self, at: &Variances) -> [Array2<f64>; 2] {
        let d = Array1::from(self.spectrum.to_vec());
        let (weights, related) = (&at.weights, &at.weights * &d);
        let (ee, gg) = (gram(weights.view()), gram(related.view()));
        let ge = matmul(related.view(), weights.t());
        let mut for_e = gram(at.residuals.view());
        let mut for_g = matmul((&at.residuals * &d).view(), at.residuals.t());
        let squares = self.marker.map(|x| Array1::from_iter(x.iter().map(|x| x * x)));
        for (j, (w, wd)) in weights.outer_iter().zip(related.outer_iter()).enumerate() {
            let hat =
                squares.as_ref().map_or(Array1::zeros(d.len()), |x| x * &w / at.effects[j][1]);
            for_e[[j, j]] -= w.sum() - w.dot(&hat);
            for_g[[j, j]] -= wd.sum() - wd.dot(&hat);
        }
        let determinant = (&ee * &gg * (1.0 + 1e-10)) - &ge * &ge;
        let genetic = (&ee * &for_g - &ge * &for_e) / &determinant;
        let total = (&gg * &for_e - &ge * &for_g) / &determinant + &genetic;
        [genetic, total]
    }

    /// The combinations that are independent after so much of a step, if its total is definite.
    fn moved(&self, at: &Variances, step: &[Array2<f64>; 2], length: f64) -> Option<Variances> {
        let size = at.shares.len();
        let genetic = &step[0] * length + Array2::from_diag(&Array1::from(at.shares.clone()));
        let lower = cholesky((&step[1] * length + Array2::<f64>::eye(size)).view()).ok()?;
        let whitened = solve_lower(lower.view(), solve_lower(lower.view(), genetic.view()).t());
        let axes = symmetric_eigen(whitened.view()).ok()?.vectors;
        Some(self.profile(matmul(axes.t(), solve_lower(lower.view(), at.transform.view()).view())))
    }

    /// Fit from these combinations, or else from any that are uncorrelated.
    ///
    /// # Errors
    /// The traits are misshapen or dependent, or the work is cancelled.
    pub fn fit(&self, start: Option<ArrayView2<'_, f64>>, control: &Control) -> Result<Variances> {
        let (traits, n) = (self.values.len_of(Axis(0)), self.spectrum.len());
        if self.values.ncols() != n
            || self.marker.is_some_and(|x| x.len() != n)
            || start.is_some_and(|x| x.dim() != (traits, traits))
        {
            return Err(Error::Input("each contrast needs one eigenvalue".into()));
        }
        let mut best = self.profile(match start {
            Some(start) => start.to_owned(),
            None => {
                solve_lower(cholesky(gram(self.values).view())?.view(), Array2::eye(traits).view())
            }
        });
        for _ in 0..if traits > 1 { MAX_STEPS } else { 0 } {
            control.check()?;
            let step = self.step(&best);
            let mut tried = (0..12).filter_map(|k| self.moved(&best, &step, 0.5f64.powi(k)));
            let Some(next) = tried.find(|next| next.deviance < best.deviance + SETTLED) else {
                break;
            };
            let gain = best.deviance - next.deviance;
            best = next;
            if gain < SETTLED {
                break;
            }
        }
        Ok(best)
    }
}
