//! Generalised Procrustes analysis (Gower 1975; Rohlf and Slice 1990).

use std::array::from_fn;
use std::cmp::Ordering;

use ndarray::{Array1, Array2, Array3, ArrayView2, ArrayView3};
use rayon::prelude::*;

use super::planar::{add_turned, inner, load, products, store};
use super::rotation::{agreement, best_reflection, best_turn, compose, singular_frames};
use crate::geometry::point::{IDENTITY, Turn, cross, dot};
use crate::linalg::small::normalize;
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

/// Coordinates that one task handles.
pub(super) const BLOCK: usize = 1 << 14;
/// Movement of the unit-size mean in one round, below which it has converged.
const TOLERANCE: f64 = 1e-12;
/// A mirror image must fit this many times better, in squared distance, to be called one.
const MIRROR_GAIN: f64 = 3.0;

#[derive(Debug, Clone, Copy)]
pub struct GpaOptions {
    /// Turn the result to the principal axes of the mean.
    pub principal_axes: bool,
    /// Project onto the space tangent at the mean.
    pub project: bool,
    /// Orient the result by the first specimen, not by the average of all.
    pub follow_first: bool,
    pub max_iterations: usize,
}

impl Default for GpaOptions {
    fn default() -> Self {
        Self { principal_axes: true, project: true, follow_first: false, max_iterations: 10_000 }
    }
}

#[derive(Debug, Clone)]
pub struct Superimposition {
    pub coords: Array3<f64>,
    pub sizes: Array1<f64>,
    /// The mean at unit size: what each specimen is rotated onto, and the pole of the projection.
    pub reference: Array2<f64>,
    pub iterations: usize,
    pub converged: bool,
    /// As [`mirrored_specimens`].
    pub mirrored: Vec<usize>,
}

struct Specimen<'a> {
    position: usize,
    raw: &'a [f64],
    /// Axis by axis until the last step. It never turns before then, so no rounding builds up.
    shape: &'a mut [f64],
    size: f64,
    turn: Turn,
    /// Whether its mirror image is nearer the last target, and whether by far.
    reversed: bool,
    decisive: bool,
}

struct Sample<'a, const K: usize> {
    specimens: Vec<Specimen<'a>>,
    length: usize,
    control: &'a Control,
}

pub(super) fn check_dimensions(coords: ArrayView3<'_, f64>) -> Result<()> {
    match coords.dim() {
        (1.., 2.., 2 | 3) => Ok(()),
        shape => Err(Error::Input(format!(
            "need at least 1 specimen of 2 landmarks, in 2 or 3 dimensions; got shape {shape:?}"
        ))),
    }
}

/// An order of specimens by their coordinates alone.
pub(super) fn by_content(a: &[f64], b: &[f64]) -> Ordering {
    a.iter().zip(b).map(|(a, b)| a.total_cmp(b)).find(|x| x.is_ne()).unwrap_or(Ordering::Equal)
}

fn size_problem(specimen: &Specimen<'_>, dimensions: usize) -> Option<String> {
    let reach = specimen.raw[..dimensions].iter().fold(0.0, |most: f64, x| most.max(x.abs()));
    if specimen.size > (8.0 * f64::EPSILON * reach).max(1e-150) && specimen.size.is_finite() {
        return None;
    }
    Some(match specimen.raw.iter().position(|x| !x.is_finite()) {
        Some(at) => format!(
            "landmark {} is {}; estimate it with estimate_missing, or drop the specimen or the \
             landmark",
            at / dimensions,
            if specimen.raw[at].is_nan() { "missing (NaN)" } else { "infinite" }
        ),
        None if specimen.size.is_finite() => {
            "its landmarks all coincide, so it has zero size; digitise it again or drop it".into()
        }
        None => "its coordinates are too large to square; rescale them".into(),
    })
}

impl<'a, const K: usize> Sample<'a, K> {
    fn load(
        raw: &'a [f64],
        out: &'a mut [f64],
        length: usize,
        control: &'a Control,
    ) -> Result<Self> {
        let rows = raw.par_chunks(length).zip(out.par_chunks_mut(length)).enumerate();
        let specimens =
            rows.with_min_len(BLOCK.div_ceil(length)).map(|(position, (raw, shape))| {
                let size = vectorised(
                    #[inline(always)]
                    || load::<K>(raw, shape),
                );
                let (reversed, decisive) = (false, false);
                Specimen { position, raw, shape, size, turn: IDENTITY, reversed, decisive }
            });
        let specimens: Vec<_> = specimens.collect();
        for specimen in &specimens {
            if let Some(problem) = size_problem(specimen, K) {
                return Err(Error::Specimen { specimen: specimen.position, problem });
            }
        }
        Ok(Self { specimens, length, control })
    }

    /// Fit each specimen's turn to `target`, and give the new mean at unit size.
    fn round(&mut self, target: &[f64], may_reflect: bool) -> Result<Vec<f64>> {
        let (length, control) = (self.length, self.control);
        let blocks = self.specimens.par_chunks_mut(BLOCK.div_ceil(length).max(16)).map(|block| {
            control.check()?;
            let mut total = vec![0.0; length];
            vectorised(
                #[inline(always)]
                || {
                    for specimen in block {
                        let products = products::<K>(specimen.shape, target);
                        specimen.fit(&products, K, may_reflect);
                        add_turned::<K>(&mut total, specimen.shape, &specimen.turn);
                    }
                },
            );
            Ok(total)
        });
        let mut mean = vec![0.0; length];
        for total in blocks.collect::<Result<Vec<_>>>()? {
            mean.iter_mut().zip(total).for_each(|(sum, x)| *sum += x);
        }
        normalize(&mut mean);
        Ok(mean)
    }

    /// Mirror images flatten an ordinary mean, so this compares with one that may reflect them.
    fn mirrored(&mut self) -> Result<Vec<usize>> {
        let mut mean = self.specimens[0].shape.to_vec();
        for _ in 0..4 {
            mean = self.round(&mean, true)?;
        }
        let side = |reversed: bool| {
            let found = self.specimens.iter().filter(|s| s.decisive && s.reversed == reversed);
            let mut positions: Vec<_> = found.map(|s| s.position).collect();
            positions.sort_unstable();
            positions
        };
        let count =
            |reversed: bool| self.specimens.iter().filter(|s| s.reversed == reversed).count();
        let first = self.specimens.iter().any(|s| s.position == 0 && s.reversed);
        Ok(side(if count(true) == count(false) { !first } else { count(true) < count(false) }))
    }

    /// The turn from the frame of `mean` to that of the result.
    fn orientation(&self, mean: &[f64], options: GpaOptions) -> Turn {
        let mut digitised = IDENTITY;
        if !options.follow_first {
            let sum = |i: usize, j: usize| self.specimens.iter().map(|s| s.turn[j][i]).sum();
            digitised = best_turn(&from_fn(|i| from_fn(|j| sum(i, j))), K);
        }
        if options.principal_axes {
            return principal_axes(&products::<K>(mean, mean), &digitised, K);
        }
        digitised
    }

    /// Turn each specimen, project it if there is a `pole`, and store it landmark by landmark.
    fn finish(mut self, last: &Turn, pole: Option<&[f64]>) -> Array1<f64> {
        let length = self.length;
        self.specimens.par_chunks_mut(BLOCK.div_ceil(length)).for_each(|block| {
            let mut turned = vec![0.0; length];
            vectorised(
                #[inline(always)]
                || {
                    for specimen in block {
                        turned.fill(0.0);
                        add_turned::<K>(
                            &mut turned,
                            specimen.shape,
                            &compose(&specimen.turn, last),
                        );
                        if let Some(pole) = pole {
                            project(&mut turned, pole);
                        }
                        store::<K>(&turned, specimen.shape);
                    }
                },
            );
        });
        let mut sizes = Array1::zeros(self.specimens.len());
        self.specimens.iter().for_each(|specimen| sizes[specimen.position] = specimen.size);
        sizes
    }
}

impl Specimen<'_> {
    fn fit(&mut self, products: &Turn, dimensions: usize, may_reflect: bool) {
        self.turn = best_turn(products, dimensions);
        let last = if dimensions == 2 { IDENTITY[2] } else { products[2] };
        self.reversed = dot(cross(products[0], products[1]), last) < 0.0;
        if may_reflect {
            let other = best_reflection(products, dimensions);
            let [a, b] = [&self.turn, &other].map(|turn| 1.0 - agreement(turn, products));
            self.decisive = a.max(b) > MIRROR_GAIN * a.min(b) + 1e-12;
            if self.reversed {
                self.turn = other;
            }
        }
    }
}

/// Project onto the plane that touches the unit sphere at `pole`.
#[inline(always)]
pub(super) fn project(shape: &mut [f64], pole: &[f64]) {
    let lift = 1.0 - inner(shape, pole);
    shape.iter_mut().zip(pole).for_each(|(x, pole)| *x += lift * pole);
}

/// The rotation to the axes of `scatter`, pointed so that it differs least from `preferred`.
pub(super) fn principal_axes(scatter: &Turn, preferred: &Turn, dimensions: usize) -> Turn {
    let mut axes = singular_frames(scatter).0;
    if dimensions == 2 {
        axes = [axes[0], [-axes[0][1], axes[0][0], 0.0], IDENTITY[2]];
    }
    let signs = [[1.0, 1.0, 1.0], [-1.0, -1.0, 1.0], [-1.0, 1.0, -1.0], [1.0, -1.0, -1.0]];
    let turns = signs[..2 * dimensions - 2].iter();
    let turns = turns.map(|sign| from_fn(|i| from_fn(|j| sign[j] * axes[j][i])));
    let nearest = turns.max_by(|a, b| agreement(a, preferred).total_cmp(&agreement(b, preferred)));
    nearest.unwrap_or(IDENTITY)
}

/// Load the specimens into `out`, and run `$work` on them with the dimension as a constant.
macro_rules! with_sample {
    ($coords:expr, $out:expr, $control:expr, $work:ident($($argument:expr),*)) => {{
        let (_, p, k) = $coords.dim();
        let raw = $coords.as_standard_layout();
        let (raw, out) = (raw.as_slice().unwrap_or_default(), $out.as_slice_mut().unwrap_or_default());
        match k {
            2 => $work(Sample::<2>::load(raw, out, p * k, $control)?, $($argument),*),
            _ => $work(Sample::<3>::load(raw, out, p * k, $control)?, $($argument),*),
        }
    }};
}

/// Superimpose specimens on their mean, by translation, scaling to unit size and rotation.
///
/// Nothing is reflected. The specimens are visited in the order of their coordinates, and the axes
/// point the way that they were digitised on average, so their given order changes no bit.
///
/// # Errors
/// A specimen has no size, or a coordinate that is not finite.
pub fn gpa(
    coords: ArrayView3<'_, f64>,
    options: GpaOptions,
    control: &Control,
) -> Result<Superimposition> {
    fn run<const K: usize>(
        mut sample: Sample<'_, K>,
        options: GpaOptions,
    ) -> Result<Superimposition> {
        if !options.follow_first {
            sample.specimens.sort_by(|a, b| by_content(a.raw, b.raw));
        }
        let start = sample.specimens[0].shape.to_vec();
        let mut mean = sample.round(&start, false)?;
        let any_reversed = sample.specimens.iter().any(|specimen| specimen.reversed);
        let mirrored = if any_reversed { sample.mirrored()? } else { Vec::new() };
        let (mut iterations, mut converged) = (0, false);
        while !converged && iterations < options.max_iterations.max(1) {
            let next = sample.round(&mean, false)?;
            let moved: f64 = next.iter().zip(&mean).map(|(a, b)| (a - b) * (a - b)).sum();
            (mean, iterations, converged) = (next, iterations + 1, moved.sqrt() <= TOLERANCE);
        }
        let last = sample.orientation(&mean, options);
        let mut pole = vec![0.0; mean.len()];
        add_turned::<K>(&mut pole, &mean, &last);
        let sizes = sample.finish(&last, options.project.then_some(&pole));
        let p = pole.len() / K;
        let reference = Array2::from_shape_fn((p, K), |(j, a)| pole[a * p + j]);
        let coords = Array3::default((0, 0, 0));
        Ok(Superimposition { coords, sizes, reference, iterations, converged, mirrored })
    }
    check_dimensions(coords)?;
    let mut out = Array3::zeros(coords.dim());
    let fit = with_sample!(coords, out, control, run(options))?;
    Ok(Superimposition { coords: out, ..fit })
}

/// Superimpose specimens on a centred `reference` of unit size, which stays as it is.
///
/// Here `mirrored` lists the mirror images of the reference.
///
/// # Errors
/// As [`gpa`], or the reference has other landmarks.
pub fn align_to(
    coords: ArrayView3<'_, f64>,
    reference: ArrayView2<'_, f64>,
    project: bool,
    control: &Control,
) -> Result<Superimposition> {
    fn run<const K: usize>(
        mut sample: Sample<'_, K>,
        pole: &[f64],
        project: bool,
    ) -> Result<(Array1<f64>, Vec<usize>)> {
        sample.round(pole, true)?;
        let mirrored = sample.specimens.iter().filter(|s| s.reversed && s.decisive);
        let mirrored = mirrored.map(|specimen| specimen.position).collect();
        sample.round(pole, false)?;
        Ok((sample.finish(&IDENTITY, project.then_some(pole)), mirrored))
    }
    check_dimensions(coords)?;
    if coords.shape()[1..] != *reference.shape() {
        return Err(Error::Input("the specimens and the reference differ in landmarks".into()));
    }
    let pole: Vec<f64> = reference.t().iter().copied().collect();
    let mut out = Array3::zeros(coords.dim());
    let (sizes, mirrored) = with_sample!(coords, out, control, run(&pole, project))?;
    let reference = reference.to_owned();
    Ok(Superimposition { coords: out, sizes, reference, iterations: 1, converged: true, mirrored })
}

/// The specimens that are clearly mirror images of the majority, or in a tie, of the first.
///
/// # Errors
/// As [`gpa`].
pub fn mirrored_specimens(coords: ArrayView3<'_, f64>, control: &Control) -> Result<Vec<usize>> {
    Ok(gpa(coords, GpaOptions { max_iterations: 1, ..Default::default() }, control)?.mirrored)
}
