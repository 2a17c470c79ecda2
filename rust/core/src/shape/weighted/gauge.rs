//! The weighted fit of single specimens to a reference.

use std::array::from_fn;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3};
use rayon::prelude::*;

use super::moments::Moments;
use super::{Covariance, Rows, put_by_axis};
use crate::geometry::point::{IDENTITY, Point, Turn, cross, dot, inverse_transpose, point, turned};
use crate::linalg::{cholesky, gram, matmul, solve, solve_lower, symmetric_eigenvalues};
use crate::runtime::{Control, vectorised};
use crate::shape::gpa::{BLOCK, check_dimensions};
use crate::shape::planar::{add_turned, inner, inners, products};
use crate::shape::rotation::{about_axis, agreement, best_turn, compose};
use crate::{Error, Result};

const NEWTON_STEPS: usize = 50;
/// Newton's method squares the error, so after a turn this small none is left.
const LAST_TURN: f64 = 1e-8;
/// A shape whose second axis has less than this share of its squared size is a line.
const THIN: f64 = 1e-12;

/// A reference, and the weighted measures of how a specimen lies against it.
#[derive(Debug, Clone)]
pub struct Gauge {
    /// Centred, and at unit size.
    pub reference: Array2<f64>,
    /// `(NᵀWN)⁻¹NᵀW`, axis by axis, for the precision `W`. The columns of `N` are the translations,
    /// the reference and its small rotations. A fitted specimen reads as the reference does.
    pub readings: Array2<f64>,
    /// Whether the weights are alike in all directions, so that the rotation has a closed form.
    pub isotropic: bool,
}

/// The axes that a shape in `k` dimensions can turn about.
fn turning_axes(k: usize) -> &'static [Point] {
    if k == 2 { &IDENTITY[2..] } else { &IDENTITY }
}

/// `Nᵀ`.
fn movements(shape: ArrayView2<'_, f64>) -> Array2<f64> {
    let ((p, k), axes) = (shape.dim(), turning_axes(shape.ncols()));
    let mut movements = Array2::zeros((k + 1 + axes.len(), p * k));
    for (j, at) in shape.outer_iter().map(point).enumerate() {
        let turns = axes.iter().map(|&axis| cross(axis, at));
        for (i, step) in IDENTITY[..k].iter().copied().chain([at]).chain(turns).enumerate() {
            (0..k).for_each(|a| movements[[i, a * p + j]] = step[a]);
        }
    }
    movements
}

/// The rotation at which the turns that `products` measure read zero, by Newton's method.
fn balancing_turn(products: &[Turn], k: usize) -> Option<Turn> {
    let (mut turn, skipped) = (IDENTITY, 3 - products.len());
    for _ in 0..NEWTON_STEPS {
        let (mut errors, mut slopes) = ([0.0; 3], IDENTITY);
        for (a, products) in (skipped..).zip(products) {
            errors[a] = -agreement(&turn, products);
            for (b, &axis) in (skipped..).zip(turning_axes(k)) {
                slopes[a][b] = agreement(&turn.map(|row| cross(axis, row)), products);
            }
        }
        let step = turned(errors, &inverse_transpose(&slopes));
        let cos = (1.0 + dot(step, step)).sqrt().recip();
        turn = compose(&turn, &about_axis(step, cos, cos * cos / (1.0 + cos)));
        if dot(step, step) < LAST_TURN * LAST_TURN {
            return Some(turn);
        }
    }
    None
}

impl Gauge {
    /// Also gives rows whose cross-products are `N(NᵀWN)⁻¹Nᵀ`, the covariance that a fit removes.
    pub(super) fn new(
        reference: Array2<f64>,
        precision: &Covariance,
    ) -> Result<(Self, Array2<f64>)> {
        let k = reference.ncols();
        if k == 3 && symmetric_eigenvalues(gram(reference.t()).view())?[1] < THIN {
            return Err(Error::Input(
                "the landmarks lie on one line, so no weights can fix a turn about it; use gpa"
                    .into(),
            ));
        }
        let movements = movements(reference.view());
        let weighted = precision.apply(&movements, k);
        let information = matmul(weighted.view(), movements.t());
        let hidden = solve_lower(cholesky(information.view())?.view(), movements.view());
        let readings = solve(information.view(), weighted.view());
        Ok((Self { reference, readings, isotropic: precision.is_isotropic() }, hidden))
    }

    /// Fit specimens that ordinary least squares has already put near the reference.
    ///
    /// # Errors
    /// They have other landmarks, or one is too unlike the reference.
    pub fn fit(&self, coords: ArrayView3<'_, f64>, control: &Control) -> Result<Array3<f64>> {
        check_dimensions(coords)?;
        let (_, p, k) = coords.dim();
        let measures = k + 1 + turning_axes(k).len();
        if self.reference.dim() != (p, k) || self.readings.dim() != (measures, p * k) {
            return Err(Error::Input("the specimens and the reference differ in landmarks".into()));
        }
        let (fitter, raw) = (Fitter::new(self), coords.as_standard_layout());
        let mut fitted = Array3::zeros(coords.dim());
        let outs = fitted.as_slice_mut().unwrap_or_default().par_chunks_mut(p * k);
        let specimens = raw.as_slice().unwrap_or_default().par_chunks(p * k).zip(outs).enumerate();
        let buffers = || (vec![0.0; p * k], vec![0.0; p * k]);
        let outcomes = specimens.map_init(buffers, |(shape, deviation), (position, (raw, out))| {
            control.check()?;
            put_by_axis(raw, k, shape);
            fitter.deviate(shape, position, deviation)?;
            for (j, point) in out.chunks_exact_mut(k).enumerate() {
                (0..k).for_each(|a| point[a] = fitter.pole[a * p + j] + deviation[a * p + j]);
            }
            Ok(())
        });
        outcomes.collect::<Vec<Result<()>>>().into_iter().collect::<Result<()>>()?;
        Ok(fitted)
    }

    /// Each specimen's deviation from the reference, once it is fitted.
    pub(super) fn deviations(&self, rows: &Rows) -> Result<Array2<f64>> {
        let (fitter, mut deviations) = (Fitter::new(self), Array2::zeros(rows.values.dim()));
        let outs = deviations.as_slice_mut().unwrap_or_default().par_chunks_mut(fitter.pole.len());
        outs.enumerate()
            .try_for_each(|(i, out)| fitter.deviate(rows.get(i), rows.positions[i], out))?;
        Ok(deviations)
    }

    /// The moments of those deviations, each added while it is still in the cache.
    pub(super) fn moments(&self, rows: &Rows, control: &Control) -> Result<Moments> {
        let (fitter, (p, k)) = (Fitter::new(self), self.reference.dim());
        let count = BLOCK.div_ceil(p * k).max(32);
        let blocks = rows.positions.par_chunks(count).enumerate().map(|(block, positions)| {
            let (mut moments, mut deviation) = (Moments::new(p, k), vec![0.0; p * k]);
            for (i, &position) in (block * count..).zip(positions) {
                fitter.deviate(rows.get(i), position, &mut deviation)?;
                vectorised(
                    #[inline(always)]
                    || moments.add(&deviation),
                );
            }
            control.check().map(|()| moments)
        });
        let mut blocks = blocks.collect::<Vec<_>>().into_iter();
        blocks.try_fold(Moments::new(p, k), |total, block| Ok(total.merged(block?)))
    }
}

/// A gauge in the form that the kernels take.
struct Fitter {
    pole: Vec<f64>,
    readings: Vec<Vec<f64>>,
    isotropic: bool,
    dimensions: usize,
}

impl Fitter {
    fn new(Gauge { reference, readings, isotropic }: &Gauge) -> Self {
        Self {
            pole: reference.t().iter().copied().collect(),
            readings: readings.outer_iter().map(|row| row.to_vec()).collect(),
            isotropic: *isotropic,
            dimensions: reference.ncols(),
        }
    }

    fn deviate(&self, shape: &[f64], specimen: usize, out: &mut [f64]) -> Result<()> {
        let fitted = vectorised(
            #[inline(always)]
            || match self.dimensions {
                2 => self.deviation::<2>(shape, out),
                _ => self.deviation::<3>(shape, out),
            },
        );
        let problem = "it is too unlike the mean to be fitted with these weights; check it with \
                       outliers, or use one variance for each landmark";
        fitted.ok_or_else(|| Error::Specimen { specimen, problem: problem.into() })
    }

    #[inline(always)]
    fn deviation<const K: usize>(&self, shape: &[f64], out: &mut [f64]) -> Option<()> {
        let Self { pole, readings, .. } = self;
        let sizing = products::<K>(shape, &readings[K]);
        let turn = if self.isotropic {
            best_turn(&sizing, K)
        } else {
            let mut turning = [IDENTITY; 3];
            for (turning, reading) in turning.iter_mut().zip(&readings[K + 1..]) {
                *turning = products::<K>(shape, reading);
            }
            balancing_turn(&turning[..turning_axes(K).len()], K)?
        };
        let size = Some(agreement(&turn, &sizing)).filter(|&size| size > 0.0)?;
        out.iter_mut().zip(pole).for_each(|(x, pole)| *x = -pole);
        add_turned::<K>(out, shape, &turn.map(|row| row.map(|x| x / size)));
        let [shift] = inners::<1, K>([out], from_fn(|a| &readings[a][..]));
        for (axis, shift) in out.chunks_exact_mut(pole.len() / K).zip(shift) {
            axis.iter_mut().for_each(|x| *x -= shift);
        }
        // From the tangent of the distance to its sine, as the projection in `gpa` leaves it.
        let cos = (1.0 + inner(out, out)).sqrt().recip();
        out.iter_mut().for_each(|x| *x *= cos);
        Some(())
    }
}
