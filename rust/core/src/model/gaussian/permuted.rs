//! Penalised fits of permuted residuals, for any number of variables.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};
use rand_chacha::rand_core::Rng;

use super::Gaussian;
use super::profile::{check_rows, row};
use super::system::System;
use crate::linalg::dot;
use crate::linalg::small::add_scaled;
use crate::linalg::{matmul, product_into, sum_of_squares};
use crate::model::RandomEffects;
use crate::model::solver::sparse::lanes::{LANES, combination, subtract_multiples, times};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

type Lanes = [f64; LANES];

/// The matrix `S` that takes a response to the fitted values of one model.
#[derive(Debug, Clone)]
pub struct Smoother {
    /// An orthonormal basis of its fixed design, as rows of coordinates in the common basis.
    pub fixed: Array2<f64>,
    pub theta: Vec<f64>,
}

/// ResponseSums `Y = fitted + ΠE`.
#[derive(Debug, Clone, Copy)]
pub struct Permuted<'a> {
    pub effects: &'a RandomEffects,
    /// `Xᵀ`, orthonormal.
    pub basis: ArrayView2<'a, f64>,
    pub residuals: ArrayView2<'a, f64>,
    /// Needed only where the smoothers do not all reproduce it.
    pub fitted: Option<ArrayView2<'a, f64>>,
    /// Whether each unit also gets a random sign.
    pub flip: bool,
}

/// A matrix cut into panels of `LANES` columns, the last one padded with zeros.
fn panels(matrix: ArrayView2<'_, f64>) -> Vec<Vec<Lanes>> {
    let entry = |i, j| matrix.get([i, j]).copied().unwrap_or(0.0);
    let panel =
        |first| (0..matrix.nrows()).map(move |i| std::array::from_fn(|j| entry(i, first + j)));
    (0..matrix.ncols()).step_by(LANES).map(|first| panel(first).collect()).collect()
}

struct Workspace {
    sources: Vec<(usize, f64)>,
    moved_basis: Array2<f64>,
    effects: Array2<f64>,
    turned: Vec<Array2<f64>>,
    vectors: [Vec<Lanes>; 3],
}

struct Kernel<'a> {
    data: Permuted<'a>,
    /// Each system, with what takes `XᵀY` to its `X̃ᵀY`.
    systems: Vec<(System<'a>, Array2<f64>)>,
    residuals: Vec<Vec<Lanes>>,
    fitted: Vec<Vec<Lanes>>,
    fitted_effects: Array2<f64>,
    squares: f64,
}

impl Kernel<'_> {
    fn workspace(&self) -> Workspace {
        let matrix = |rows| Array2::zeros((rows, self.residuals.len() * LANES));
        Workspace {
            sources: Vec::new(),
            moved_basis: Array2::zeros(self.data.basis.dim()),
            effects: matrix(self.data.basis.nrows()),
            turned: self.systems.iter().map(|(_, turn)| matrix(turn.nrows())).collect(),
            vectors: [(); 3].map(|()| vec![[0.0; LANES]; self.data.effects.size()]),
        }
    }

    /// Set each row's source and sign, and `X̃ᵀY` for each system.
    fn rearrange(&self, draw: &Draw, work: &mut Workspace) {
        let Permuted { basis, residuals, flip, .. } = self.data;
        let run = residuals.nrows() / draw.rows.len();
        let mut rng = (flip && draw.number > 0).then(|| draw.rng());
        work.sources.clear();
        for &unit in &draw.rows {
            let sign = rng.as_mut().map_or(1.0, |rng| f64::from(rng.next_u32() & 2) - 1.0);
            work.sources.extend((0..run).map(|a| (unit as usize * run + a, sign)));
        }
        for (mut moved, column) in work.moved_basis.outer_iter_mut().zip(basis.outer_iter()) {
            work.sources.iter().zip(column).for_each(|(&(to, sign), x)| moved[to] = sign * x);
        }
        let mut effects: ArrayViewMut2<'_, f64> =
            work.effects.slice_mut(s![.., ..residuals.ncols()]);
        product_into(effects.view_mut(), work.moved_basis.view(), residuals);
        effects += &self.fitted_effects;
        for ((_, turn), turned) in self.systems.iter().zip(&mut work.turned) {
            product_into(turned.view_mut(), turn.view(), work.effects.view());
        }
    }

    #[inline(always)]
    fn smooth(&self, work: &mut Workspace, out: &mut [f64]) {
        let (effects, [sums, scaled, u]) = (self.data.effects, &mut work.vectors);
        out[0] = self.squares;
        for (panel, residuals) in self.residuals.iter().enumerate() {
            let moved = |row: usize| times(work.sources[row].1, residuals[work.sources[row].0]);
            if let Some(fitted) = self.fitted.get(panel) {
                let mut across = [0.0; LANES];
                for (row, fitted) in fitted.iter().enumerate() {
                    let moved = moved(row);
                    (0..LANES).for_each(|j| across[j] += fitted[j] * moved[j]);
                }
                out[0] += 2.0 * across.iter().sum::<f64>();
                let whole = |row: usize| {
                    let mut y = moved(row);
                    add_scaled(&mut y, 1.0, &fitted[row]);
                    y
                };
                effects.gather_side_by_side(whole, sums);
            } else {
                effects.gather_side_by_side(moved, sums);
            }
            let results = work.turned.iter().zip(out[1..].chunks_exact_mut(2));
            for ((system, _), (turned, out)) in self.systems.iter().zip(results) {
                scaled.copy_from_slice(sums);
                effects.scale_side_by_side(&system.lambda, scaled);
                u.copy_from_slice(scaled);
                system.penalised.solve_side_by_side(u);
                out[0] += dot(scaled.as_flattened(), u.as_flattened());
                for j in 0..turned.nrows() {
                    let solved = row(&system.solved, j);
                    let mut fixed = times(-1.0, combination(solved, scaled));
                    add_scaled(&mut fixed, 1.0, &row(turned, j)[panel * LANES..][..LANES]);
                    out[0] += dot(&fixed, &fixed);
                    subtract_multiples(u, solved, fixed);
                }
                system.penalised.penalise(u, scaled);
                out[1] += dot(scaled.as_flattened(), u.as_flattened());
            }
        }
    }
}

impl Permuted<'_> {
    /// For each draw, `‖Y‖²`, and then for each smoother `tr(YᵀSY)` and the penalty `‖u‖²`, whose
    /// difference is `‖SY‖²`. The schedule moves units, which are equal runs of rows.
    ///
    /// # Errors
    /// Cancellation, or inputs that differ in size.
    pub fn sums_of_squares(
        &self,
        smoothers: &[Smoother],
        schedule: &Schedule,
        range: Range<usize>,
        control: &Control,
    ) -> Result<Array2<f64>> {
        let Self { effects, basis, residuals, fitted, .. } = *self;
        check_rows(effects, residuals.nrows())?;
        if residuals.nrows().checked_rem(schedule.rows()) != Some(0) {
            return Err(Error::Input("the schedule and the fit differ in their rows".into()));
        }
        let model =
            |of: &Smoother| Gaussian::new(effects, matmul(of.fixed.view(), basis).view(), false);
        let models = smoothers.iter().map(model).collect::<Result<Vec<_>>>()?;
        let mut systems = Vec::new();
        for (model, smoother) in models.iter().zip(smoothers) {
            let system = System::at(model, &smoother.theta, control)?;
            let turn = matmul(system.root.view(), smoother.fixed.view());
            systems.push((system, turn));
        }
        let zeros = || Array2::zeros((basis.nrows(), residuals.ncols()));
        let kernel = Kernel {
            data: Permuted {
                effects,
                basis: basis.view(),
                residuals: residuals.view(),
                fitted: None,
                flip: self.flip,
            },
            systems,
            residuals: panels(residuals),
            fitted: fitted.map_or_else(Vec::new, panels),
            fitted_effects: fitted.map_or_else(zeros, |fitted| matmul(basis, fitted)),
            squares: sum_of_squares(residuals) + fitted.map_or(0.0, sum_of_squares),
        };
        let evaluate = |draw: &Draw, work: &mut Workspace, out: &mut [f64]| {
            kernel.rearrange(draw, work);
            vectorised(
                #[inline(always)]
                || kernel.smooth(work, out),
            );
            Ok(())
        };
        run_each(schedule, range, 1 + 2 * smoothers.len(), || kernel.workspace(), evaluate, control)
    }
}
