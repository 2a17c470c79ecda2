//! The posterior of the covariances, with breeding values and fixed effects integrated out.
//!
//! Gibbs sampling crawls here, since the breeding values pin `Σu` far more tightly than the records
//! do. So the covariances move by Hamiltonian steps, and only the missing cells by Gibbs steps.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut3, Axis, s};
use pulp::Arch;

use super::canonical::{Canonical, combine, factors, rows, rows_mut};
use super::hamiltonian::{Hamiltonian, Point};
use super::{Records, Targets, lower_entries};
use crate::linalg::product_into;
use crate::posterior::small::{add_scaled, dot, inverse_from_factor};
use crate::posterior::{Sampler, Sampling, Stream, run_chains};
use crate::runtime::Control;
use crate::{Error, Result};

/// The spread of the predictions among draws is taken from one draw in this many.
const SPREAD_EVERY: usize = 8;
/// Those draws are multiplied out in batches of about this many columns.
const BATCH_COLUMNS: usize = 64;
/// Rounds of finding the mode and drawing the missing cells, which settle the mass matrix.
const ROUNDS_WITH_GAPS: usize = 4;

/// A density proportional to `|Σ|^(−(df + t + 1)/2) exp(−tr(scale Σ⁻¹)/2)`.
#[derive(Debug, Clone)]
pub struct InverseWishart {
    pub df: f64,
    pub scale: Array2<f64>,
}

struct Detail {
    basis: Canonical,
    /// The inverse covariance times the data, for each canonical trait.
    solved: Array2<f64>,
}

/// The density of the Cholesky factors, with their diagonals as logarithms, given complete data.
struct Density<'a> {
    spectrum: &'a [f64],
    contrasts: Array2<f64>,
    priors: &'a [InverseWishart; 2],
}

impl Density<'_> {
    fn at(&self, x: Array1<f64>) -> Option<Point<Detail>> {
        let traits = self.contrasts.nrows();
        let mut factors = factors(x.as_slice()?, traits);
        factors.iter_mut().for_each(|factor| factor.diag_mut().mapv_inplace(f64::exp));
        let basis = Canonical::new(factors, self.spectrum)?;
        let canonical = combine(basis.forward.view(), &self.contrasts);
        let solved = &canonical * &basis.weights;
        let mut energy =
            (basis.ln_determinant + dot(solved.as_slice()?, canonical.as_slice()?)) / 2.0;
        let slopes = basis.slopes(self.spectrum, solved.as_slice().into_iter());
        let (mut gradient, mut inverse) = (Vec::new(), Array2::zeros((traits, traits)));
        for ((factor, slopes), prior) in basis.factors.iter().zip(slopes).zip(self.priors) {
            inverse_from_factor(factor.as_slice()?, traits, inverse.as_slice_mut()?);
            let ratio = combine(prior.scale.view(), &inverse);
            energy += ratio.diag().sum() / 2.0;
            let slopes = combine((slopes - combine(inverse.view(), &ratio)).view(), factor);
            for (a, b) in lower_entries(traits) {
                // The prior's determinant, and the Jacobian of these parameters.
                let power = prior.df + a as f64;
                if a == b {
                    energy += power * x[gradient.len()];
                }
                gradient.push(if a == b {
                    slopes[[a, a]] * factor[[a, a]] + power
                } else {
                    slopes[[a, b]]
                });
            }
        }
        let detail = Detail { basis, solved };
        energy.is_finite().then(|| Point { x, energy, gradient: gradient.into(), detail })
    }

    fn point(&self, x: Array1<f64>) -> Result<Point<Detail>> {
        self.at(x).ok_or(Error::NoConvergence("sampler"))
    }

    /// Draw each record's missing cells given all else, and note the change in `added`.
    fn impute(
        &mut self,
        records: &Records<'_>,
        Detail { basis, solved }: &Detail,
        added: &mut Array2<f64>,
        random: &mut Stream,
    ) -> Result<()> {
        let (forward, mut solved) = (&basis.forward, solved.clone());
        let (traits, mut weighted) = (solved.nrows(), Array2::zeros(solved.dim()));
        let (mut own, mut pull) = (vec![0.0; traits], vec![0.0; traits]);
        Arch::new().dispatch(
            #[inline(always)]
            || {
                for (gap, lacking) in records.gaps.iter().enumerate() {
                    let shares = records.gap_weights.row(gap).to_slice().expect("row-major");
                    let each = rows_mut(&mut weighted).zip(rows(&basis.weights)).zip(rows(&solved));
                    for (j, ((weighted, weights), solved)) in each.enumerate() {
                        for ((out, weight), share) in weighted.iter_mut().zip(weights).zip(shares) {
                            *out = weight * share;
                        }
                        (own[j], pull[j]) = (dot(weighted, shares), -dot(solved, shares));
                    }
                    let over = |term: &dyn Fn(usize) -> f64| (0..traits).map(term).sum::<f64>();
                    let pairs = lacking.iter().flat_map(|&a| lacking.iter().map(move |&b| (a, b)));
                    let mut precision: Vec<f64> = pairs
                        .map(|(a, b)| over(&|j| forward[[j, a]] * forward[[j, b]] * own[j]))
                        .collect();
                    let mut change: Vec<f64> =
                        lacking.iter().map(|&a| over(&|j| forward[[j, a]] * pull[j])).collect();
                    random.normal_from_precision(&mut precision, &mut change)?;
                    for (j, (solved, weighted)) in
                        rows_mut(&mut solved).zip(rows(&weighted)).enumerate()
                    {
                        let moved = lacking.iter().zip(&change).map(|(&a, x)| forward[[j, a]] * x);
                        add_scaled(solved, moved.sum(), weighted);
                    }
                    lacking.iter().zip(change).for_each(|(&a, x)| added[[gap, a]] += x);
                }
                Ok(())
            },
        )?;
        self.contrasts = combine(basis.back.view(), &(solved / &basis.weights));
        Ok(())
    }
}

/// Sums over the draws of what is known of the targets given each draw.
struct Predictions {
    /// The weight of each contrast, then of each gap, in the targets' means; one row a trait.
    weights: Array2<f64>,
    explained: Array2<f64>,
    variances: Array2<f64>,
    /// The weights of some draws, waiting to be multiplied out.
    batch: Array2<f64>,
    /// The sum of those draws' means, and of their squares.
    moments: [Array2<f64>; 2],
    draws: usize,
}

fn means(targets: &Targets<'_>, weights: ArrayView2<'_, f64>) -> Array2<f64> {
    let (of_contrasts, of_gaps) = weights.split_at(Axis(1), targets.cross.ncols());
    let mut means = Array2::zeros((weights.nrows(), targets.cross.nrows()));
    product_into(means.view_mut(), of_contrasts, targets.cross.t());
    means
        .slice_mut(s![.., targets.first_fixed()..])
        .scaled_add(1.0, &of_gaps.dot(&targets.direct.t()));
    means
}

impl Predictions {
    fn new(records: &Records<'_>, targets: &Targets<'_>) -> Self {
        let (traits, width) = (records.traits(), records.spectrum.len() + records.gaps.len());
        Self {
            weights: Array2::zeros((traits, width)),
            explained: Array2::zeros(records.contrasts.dim()),
            variances: Array2::zeros((2, traits)),
            batch: Array2::zeros((0, width)),
            moments: [0; 2].map(|_| Array2::zeros((traits, targets.cross.nrows()))),
            draws: 0,
        }
    }

    fn add(&mut self, targets: &Targets<'_>, detail: &Detail, added: &Array2<f64>) {
        let Detail { basis, solved } = detail;
        let mut weights = Array2::zeros(self.weights.dim());
        let (mut of_contrasts, mut of_gaps) = weights.view_mut().split_at(Axis(1), solved.ncols());
        of_contrasts.assign(&combine(basis.predictor().view(), solved));
        of_gaps.assign(&added.t());
        self.weights += &weights;
        self.explained += &basis.explained();
        for (mut sum, covariance) in self.variances.outer_iter_mut().zip(basis.covariances()) {
            sum += &covariance.diag();
        }
        if self.batch.nrows() >= BATCH_COLUMNS {
            self.multiply_out(targets);
        }
        if self.draws.is_multiple_of(SPREAD_EVERY) {
            self.batch.append(Axis(0), weights.view()).expect("equal widths");
        }
        self.draws += 1;
    }

    fn multiply_out(&mut self, targets: &Targets<'_>) {
        for own in means(targets, self.batch.view()).axis_chunks_iter(Axis(0), self.weights.nrows())
        {
            self.moments[0] += &own;
            self.moments[1] += &(&own * &own);
        }
        self.batch = Array2::zeros((0, self.batch.ncols()));
    }

    /// The sums over all draws of each target's mean, and of its expected square.
    fn write(&mut self, targets: &Targets<'_>, mut out: ArrayViewMut3<'_, f64>) {
        self.multiply_out(targets);
        let (draws, some) = (self.draws as f64, self.draws.div_ceil(SPREAD_EVERY) as f64);
        for ((a, target), &sum) in means(targets, self.weights.view()).indexed_iter() {
            let own = [self.variances[[0, a]], self.variances[[1, a]]];
            let within = targets.unexplained(target, own, self.explained.row(a).iter().copied());
            let ([first, second], mean) =
                (self.moments.each_ref().map(|x| x[[a, target]] / some), sum / draws);
            let between = second - 2.0 * first * mean + mean * mean;
            out[[0, target, a]] = sum;
            out[[1, target, a]] = within + draws * (between + mean * mean);
        }
    }
}

struct Chain<'a> {
    records: Records<'a>,
    targets: Targets<'a>,
    density: Density<'a>,
    hamiltonian: Hamiltonian,
    current: Point<Detail>,
    /// What has been added to each cell of each record with a gap.
    added: Array2<f64>,
    predictions: Predictions,
    draws: usize,
}

impl Sampler for Chain<'_> {
    fn sweep(&mut self, random: &mut Stream, warming: bool) -> Result<()> {
        if !self.records.gaps.is_empty() {
            self.density.impute(&self.records, &self.current.detail, &mut self.added, random)?;
            self.current = self.density.point(self.current.x.clone())?;
        }
        self.hamiltonian.advance(|x| self.density.at(x), &mut self.current, random, warming);
        Ok(())
    }

    fn record(&mut self, draw: &mut [f64], totals: &mut [f64]) {
        let (traits, covariances) =
            (self.records.traits(), self.current.detail.basis.covariances());
        let entries = covariances.iter().flat_map(|own| lower_entries(traits).map(|at| own[at]));
        draw.iter_mut().zip(entries).for_each(|(out, entry)| *out = entry);
        self.predictions.add(&self.targets, &self.current.detail, &self.added);
        if self.predictions.draws == self.draws {
            let out = ArrayViewMut3::from_shape((2, self.targets.cross.nrows(), traits), totals);
            self.predictions.write(&self.targets, out.expect("two moments of each target"));
        }
    }
}

/// One row a chain. A draw is the lower triangles of `Σu` and `Σe`, row by row. After the draws
/// come the posterior mean of each target and trait, and then the mean of its square.
///
/// Traits, and the spectrum, should have a scale near one, and `gap_weights` be row-major.
///
/// # Errors
/// The records do not determine the missing cells, or the work is cancelled.
pub fn sample<'a>(
    records: Records<'a>,
    targets: Targets<'a>,
    priors: &'a [InverseWishart; 2],
    sampling: &Sampling,
    control: &Control,
) -> Result<Array2<f64>> {
    let traits = records.traits();
    let start = |_: usize, random: &mut Stream| {
        let contrasts = records.contrasts.as_standard_layout().into_owned();
        let mut density = Density { spectrum: records.spectrum, contrasts, priors };
        let mut added = Array2::zeros((records.gaps.len(), traits));
        // Each chain looks for the mode from a place of its own, so that R-hat can reveal several.
        let entries = lower_entries(traits).chain(lower_entries(traits));
        let x =
            entries.map(|(a, b)| if a == b { 0.7 * random.normal() - 0.5 } else { 0.0 }).collect();
        let (mut hamiltonian, mut mode) = Hamiltonian::at_mode(|x| density.at(x), x, control)?;
        for _ in (0..ROUNDS_WITH_GAPS).filter(|_| !records.gaps.is_empty()) {
            for _ in 0..5 {
                control.check()?;
                density.impute(
                    &records,
                    &density.point(mode.clone())?.detail,
                    &mut added,
                    random,
                )?;
            }
            (hamiltonian, mode) = Hamiltonian::at_mode(|x| density.at(x), mode, control)?;
        }
        let current = density.point(mode + hamiltonian.scatter(random))?;
        let (predictions, draws) = (Predictions::new(&records, &targets), sampling.draws);
        Ok(Chain { records, targets, density, hamiltonian, current, added, predictions, draws })
    };
    run_chains(
        sampling,
        (traits * (traits + 1), 2 * targets.cross.nrows() * traits),
        control,
        start,
    )
}
