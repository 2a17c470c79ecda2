//! The covariance of superimposed landmarks under a null model, as a product of sparse factors.
//!
//! Before superimposition, landmark `j` deviates by `Aⱼ fⱼ + Bⱼ eⱼ`. The noise `e` is independent,
//! and each dimension of the field `f` has the covariance `R` among landmarks. `R` is its leading
//! eigenvectors plus a Vecchia factor of the rest: neighbours alone would miss a faint, wide decay.
//! Nothing is as large as landmarks × landmarks.
//!
//! Specimens go through in strips: matrices with one row a coordinate, and [`LANES`] columns.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayView3, Axis, s};

use super::decay::Layout;
use super::neighbours::patches;
use super::real::{Real, add_row, multiply, rows, rows_mut};
use super::vecchia::Vecchia;
use crate::Result;
use crate::linalg::{
    cholesky, gram, matmul, orthonormalize, positive_inverse, qr, solve_lower, symmetric_eigen,
};
use crate::runtime::{memory, unwind_if_cancelled, vectorised};

pub(super) const LANES: usize = 16;
/// Up to this many landmarks, all are neighbours, and the factor is exact.
const ALL_NEIGHBOURS: usize = 48;
/// With 16, the error in a short decay would move the ratio of 200 specimens by over its own spread.
const NEIGHBOURS: usize = 36;
const MODES: usize = 24;

/// Superimposition to first order: `x − movementsᵀ readings x`.
pub(super) struct Removal<T> {
    movements: Array2<T>,
    readings: Array2<T>,
}

impl<T: Real> Removal<T> {
    pub fn apply(&self, strip: &mut Array2<T>) {
        Self::subtract(&self.movements, &self.readings, strip);
    }

    fn apply_transposed(&self, strip: &mut Array2<T>) {
        Self::subtract(&self.readings, &self.movements, strip);
    }

    fn subtract(along: &Array2<T>, measured: &Array2<T>, strip: &mut Array2<T>) {
        let mut amounts = Array2::zeros((along.nrows(), LANES));
        multiply(amounts.view_mut(), None, measured.view(), strip.view());
        multiply(strip.view_mut(), Some(-1.0), along.t(), amounts.view());
    }
}

/// A matrix `F` with the covariance `F Fᵀ` before superimposition. It acts on innovations: a row
/// for each mode, then each landmark's field, then its noise, holding a strip's row a dimension.
pub(super) struct Root<T> {
    pub dimensions: usize,
    /// One column a mode.
    modes: Array2<T>,
    rest: Vecchia<T>,
    /// Each `Aⱼ` and each `Bⱼ`, row by row.
    field: Vec<T>,
    noise: Vec<T>,
}

/// `out += block x` or `out += blockᵀ x`, for one landmark's `D` rows of a strip.
#[inline(always)]
fn add_block<T: Real, const D: usize>(
    out: &mut [[T; LANES]],
    (block, transposed): (&[T], bool),
    x: &[[T; LANES]],
) {
    for (a, out) in out[..D].iter_mut().enumerate() {
        let mut sums = *out;
        for (b, x) in x[..D].iter().enumerate() {
            add_row(&mut sums, block[if transposed { b * D + a } else { a * D + b }], x);
        }
        *out = sums;
    }
}

impl<T: Real> Root<T> {
    pub fn blank_innovations(&self) -> Array2<T> {
        Array2::zeros((self.modes.ncols() + 2 * self.modes.nrows(), self.dimensions * LANES))
    }

    /// `strip = F innovations`, which overwrites the latter too.
    pub fn apply(&self, innovations: &mut Array2<T>, strip: &mut Array2<T>) {
        match self.dimensions {
            2 => self.product::<2, { 2 * LANES }>(innovations, strip),
            _ => self.product::<3, { 3 * LANES }>(innovations, strip),
        }
    }

    /// `innovations = Fᵀ strip`
    fn apply_transposed(&self, innovations: &mut Array2<T>, strip: &mut Array2<T>) {
        match self.dimensions {
            2 => self.transposed_product::<2, { 2 * LANES }>(innovations, strip),
            _ => self.transposed_product::<3, { 3 * LANES }>(innovations, strip),
        }
    }

    fn product<const D: usize, const N: usize>(&self, z: &mut Array2<T>, strip: &mut Array2<T>) {
        let (landmarks, modes) = self.modes.dim();
        vectorised(
            #[inline(always)]
            || self.rest.correlate::<N>(&mut rows_mut(z)[modes..]),
        );
        let (amounts, field) =
            z.multi_slice_mut((s![..modes, ..], s![modes..modes + landmarks, ..]));
        multiply(field, Some(1.0), self.modes.view(), amounts.view());
        let (field, noise) = rows_mut(z)[modes * D..].split_at(landmarks * D);
        vectorised(
            #[inline(always)]
            || {
                for (j, out) in rows_mut(strip).as_chunks_mut::<D>().0.iter_mut().enumerate() {
                    let mut sums = [[T::of(0.0); LANES]; D];
                    for (blocks, x) in [(&self.field, field), (&self.noise, noise)] {
                        let block = &blocks[j * D * D..][..D * D];
                        add_block::<T, D>(&mut sums, (block, false), &x[j * D..][..D]);
                    }
                    *out = sums;
                }
            },
        );
    }

    fn transposed_product<const D: usize, const N: usize>(
        &self,
        z: &mut Array2<T>,
        strip: &mut Array2<T>,
    ) {
        let (landmarks, modes) = self.modes.dim();
        let (field, noise) =
            rows_mut(z)[modes * D..].as_chunks_mut::<D>().0.split_at_mut(landmarks);
        vectorised(
            #[inline(always)]
            || {
                for (j, x) in rows(strip).as_chunks::<D>().0.iter().enumerate() {
                    for (blocks, out) in
                        [(&self.field, &mut field[j]), (&self.noise, &mut noise[j])]
                    {
                        *out = [[T::of(0.0); LANES]; D];
                        add_block::<T, D>(out, (&blocks[j * D * D..][..D * D], true), x);
                    }
                }
            },
        );
        let (amounts, field) =
            z.multi_slice_mut((s![..modes, ..], s![modes..modes + landmarks, ..]));
        multiply(amounts, None, self.modes.t(), field.view());
        vectorised(
            #[inline(always)]
            || self.rest.correlate_transposed::<N>(&mut rows_mut(z)[modes..]),
        );
    }
}

/// The eigenvectors of `R`, scaled to hold what their eigenvalues have above the last that is kept.
///
/// Nyström's approximation never exceeds `R`, so the rest is a covariance too.
fn leading_modes(layout: &Layout, decay: &[f64]) -> Result<Array2<f64>> {
    const BAND: usize = 64;
    let landmarks = layout.points.len();
    let times = |basis: &Array2<f64>| {
        let mut out = Array2::zeros(basis.dim());
        let bands = out.axis_chunks_iter_mut(Axis(0), BAND).into_par_iter();
        bands.enumerate().for_each(|(number, out)| {
            unwind_if_cancelled();
            let entry = |(j, l)| layout.stencil(number * BAND + j, l).read(decay);
            let band = Array2::from_shape_fn((out.nrows(), landmarks), entry);
            multiply(out, None, band.view(), basis.view());
        });
        out
    };
    let mut basis = Array2::zeros((landmarks, MODES + 8));
    for (k, patch) in
        patches(&layout.points, (0..landmarks).collect(), MODES + 8).iter().enumerate()
    {
        patch.iter().for_each(|&j| basis[[j, k]] = 1.0);
    }
    let basis = qr(times(&basis).view(), false).0;
    let image = times(&basis);
    let inner = cholesky(matmul(basis.t(), image.view()).view())?;
    let factor = solve_lower(inner.view(), image.t());
    let eigen = symmetric_eigen(gram(factor.view()).view())?;
    let excess = eigen.values.slice(s![..MODES]).mapv(|x| (1.0 - eigen.values[MODES] / x).sqrt());
    Ok(matmul(factor.t(), (&eigen.vectors.slice(s![.., ..MODES]) * &excess).view()))
}

/// A null model's parameters. The blocks are `(landmarks, dimensions, dimensions)`, of order one.
pub struct Parameters<'a> {
    pub layout: Layout,
    /// The table of `R`.
    pub decay: Vec<f64>,
    pub field: ArrayView3<'a, f64>,
    pub noise: ArrayView3<'a, f64>,
    /// The projection onto the directions in which each landmark cannot slide. `A` and `B` lie there.
    pub fixed: ArrayView3<'a, f64>,
    /// Superimposition and sliding then take `x` to `x − movementsᵀ readings x`.
    pub movements: ArrayView2<'a, f64>,
    pub readings: ArrayView2<'a, f64>,
}

pub struct Covariance {
    layout: Layout,
    decay: Vec<f64>,
    fixed: Vec<f64>,
    pub(super) root: Root<f64>,
    removal: Removal<f64>,
    /// The same, seen in the fixed directions alone, if that differs. The others follow from those.
    fixed_removal: Option<Removal<f64>>,
}

impl Covariance {
    /// # Errors
    /// The decay is not positive definite.
    pub fn new(given: Parameters<'_>) -> Result<Self> {
        let Parameters { layout, decay, .. } = given;
        let (landmarks, dimensions, _) = given.field.dim();
        let (modes, neighbours) = match landmarks {
            ..=ALL_NEIGHBOURS => (Array2::zeros((landmarks, 0)), landmarks),
            _ => (leading_modes(&layout, &decay)?, NEIGHBOURS),
        };
        let rest = Vecchia::new(&layout.points, 1, neighbours, |j, l, out| {
            let whole = layout.stencil(j, l).read(&decay) * if j == l { 1.0 + 1e-7 } else { 1.0 };
            out[0] = whole - modes.row(j).dot(&modes.row(l));
        })?;
        let [field, noise, fixed] =
            [given.field, given.noise, given.fixed].map(|blocks| blocks.iter().copied().collect());
        let [movements, readings] =
            [given.movements, given.readings].map(|x| x.as_standard_layout().into_owned());
        let mut built = Self {
            layout,
            decay,
            fixed,
            root: Root { dimensions, modes, rest, field, noise },
            removal: Removal { movements, readings },
            fixed_removal: None,
        };
        let seen = built.in_fixed_directions(given.movements);
        if seen.iter().zip(&given.movements).any(|(a, b)| (a - b).abs() > 1e-10) {
            let moves = |&i: &usize| seen.row(i).iter().any(|x| x.abs() > 1e-10);
            let kept: Vec<usize> = (0..seen.nrows()).filter(moves).collect();
            let [movements, readings] =
                [seen.view(), given.readings].map(|x| x.select(Axis(0), &kept));
            built.fixed_removal = Some(Removal { movements, readings });
        }
        Ok(built)
    }

    /// Rows of coordinates, without their parts in the directions of sliding.
    pub(super) fn in_fixed_directions(&self, data: ArrayView2<'_, f64>) -> Array2<f64> {
        let d = self.root.dimensions;
        let entry = |(i, column): (usize, usize)| {
            (0..d).map(|b| self.fixed[column * d + b] * data[[i, column / d * d + b]]).sum()
        };
        Array2::from_shape_fn(data.dim(), entry)
    }

    pub(super) fn fixed_removal(&self) -> &Removal<f64> {
        self.fixed_removal.as_ref().unwrap_or(&self.removal)
    }

    /// Orthonormal rows for the amounts of the modes that move a shape almost rigidly.
    pub(super) fn rigid_modes(&self) -> Result<Array2<f64>> {
        let Root { dimensions: d, ref modes, ref field, .. } = self.root;
        let entry = |(c, k): (usize, usize)| modes[[c / d, k / d]] * field[c * d + k % d];
        let effects = Array2::from_shape_fn((modes.nrows() * d, modes.ncols() * d), entry);
        let mut products = gram(effects.t());
        let ridge = 1e-4 * products.diag().sum();
        if ridge == 0.0 {
            return Ok(Array2::zeros((0, effects.ncols())));
        }
        products.diag_mut().mapv_inplace(|x| x + ridge);
        let along = matmul(self.fixed_removal().movements.view(), effects.view());
        let amounts = matmul(along.view(), positive_inverse(products.view())?.view());
        Ok(orthonormalize(amounts.view(), |_| 1e-8 / ridge.sqrt()).vectors)
    }

    /// Whether the fixed directions hold all of a superimposed shape.
    pub(super) fn is_all_fixed(&self) -> bool {
        self.fixed_removal.is_none()
    }

    pub(super) fn rounded(&self) -> (Root<f32>, Removal<f32>) {
        let (Root { dimensions, modes, rest, field, noise }, removal) = (&self.root, &self.removal);
        let [field, noise] = [field, noise].map(|x| x.iter().copied().map(f32::of).collect());
        let [modes, movements, readings] =
            [modes, &removal.movements, &removal.readings].map(|x| x.mapv(f32::of));
        let root = Root { dimensions: *dimensions, modes, rest: rest.rounded(), field, noise };
        (root, Removal { movements, readings })
    }

    /// `innovations = (removal F)ᵀ strip`, which overwrites the strip too.
    pub(super) fn pull_back(
        &self,
        removal: &Removal<f64>,
        strip: &mut Array2<f64>,
        innovations: &mut Array2<f64>,
    ) {
        removal.apply_transposed(strip);
        self.root.apply_transposed(innovations, strip);
    }

    /// Multiply a strip by the covariance after `removal`.
    pub(super) fn multiply(
        &self,
        removal: &Removal<f64>,
        strip: &mut Array2<f64>,
        scratch: &mut Array2<f64>,
    ) {
        self.pull_back(removal, strip, scratch);
        self.root.apply(scratch, strip);
        removal.apply(strip);
    }

    /// Each row of `vectors` times the covariance after superimposition.
    pub fn times(&self, vectors: ArrayView2<'_, f64>) -> Array2<f64> {
        let mut out = memory::zeros(vectors.dim());
        let parts = out.axis_chunks_iter_mut(Axis(0), LANES).into_par_iter();
        parts.zip(vectors.axis_chunks_iter(Axis(0), LANES)).for_each(|(mut out, vectors)| {
            unwind_if_cancelled();
            let mut strip = strip_of(vectors);
            self.multiply(&self.removal, &mut strip, &mut self.root.blank_innovations());
            out.assign(&strip.slice(s![.., ..vectors.nrows()]).t());
        });
        out
    }

    /// A Vecchia factor for the first so many `landmarks`, before superimposition.
    pub(super) fn approximation(
        &self,
        landmarks: usize,
        neighbours: usize,
    ) -> Result<Vecchia<f64>> {
        let Root { dimensions: d, ref field, ref noise, .. } = self.root;
        let block = |j: usize, l: usize, out: &mut [f64]| {
            let decay = self.layout.stencil(j, l).read(&self.decay);
            for (a, b) in (0..d).flat_map(|a| (0..d).map(move |b| (a, b))) {
                let (first, second) = ((j * d + a) * d, (l * d + b) * d);
                let product = |x: &[f64]| (0..d).map(|k| x[first + k] * x[second + k]).sum::<f64>();
                out[a * d + b] = decay * product(field);
                if j == l {
                    // The directions of sliding hold nothing, so any variance will do for them.
                    out[a * d + b] += product(noise) + f64::from(a == b) - self.fixed[first + b];
                }
            }
        };
        Vecchia::new(&self.layout.points[..landmarks], d, neighbours, block)
    }
}

/// At most [`LANES`] rows of data as a strip, whose spare columns are zero.
pub(super) fn strip_of(data: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut strip = Array2::zeros((data.ncols(), LANES));
    strip.slice_mut(s![.., ..data.nrows()]).assign(&data.t());
    strip
}
