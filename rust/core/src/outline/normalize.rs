//! One direction, start, orientation and size for the Fourier series of a sample.
//!
//! As a complex number, an outline is z(t) = Σ pₖ exp(ikt) + qₖ exp(−ikt). Starting θ later and
//! turning by ψ multiplies pₖ by exp(i(ψ + kθ)), and qₖ by exp(i(ψ − kθ)). Running backwards
//! exchanges p and q, and the mirror image has their conjugates.

use std::array::from_fn;
use std::f64::consts::TAU;
use std::sync::LazyLock;

use faer::c64;
use ndarray::{Array2, Array3, ArrayView2, ArrayView3};
use rayon::prelude::*;

use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

/// The harmonics by which outlines are compared, however many are kept.
pub const LEADING: usize = 20;
/// The starts that are tried, before Newton's method finishes.
const STARTS: usize = 128;
/// The ratio of the first ellipse's axes above which its long axis is not to be trusted.
const ROUND: f64 = 0.85;
/// Nor is it, if an error in the ellipse moves the first `LOBES` harmonics this many times as far.
const LEVERAGE: f64 = 2.0;
const LOBES: usize = 8;
/// The outlines whose mean the others are matched to, and the rounds that refine it.
const IN_MEAN: usize = 100;
const ROUNDS: usize = 20;
/// A mirror image is this many times nearer the mean, in squared distance, once it is reflected.
const MIRRORED: f64 = 3.0;

const ZERO: c64 = c64::new(0.0, 0.0);
const ONE: c64 = c64::new(1.0, 0.0);

/// (pₖ, qₖ) for k = 1, 2, ...
type Terms = [[c64; 2]; LEADING];

/// cos kθ and sin kθ at the first half of the starts.
static WAVES: LazyLock<[[[f64; STARTS / 2]; 2]; LEADING]> = LazyLock::new(|| {
    let angle = |k: usize, i: usize| TAU * ((k + 1) * i) as f64 / STARTS as f64;
    from_fn(|k| [from_fn(|i| angle(k, i).cos()), from_fn(|i| angle(k, i).sin())])
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Normalization {
    /// Start at an end of the first ellipse's long axis: that which brings it nearer the mean.
    Ellipse,
    /// Take the start and the turn that bring the whole outline nearest the mean.
    Mean,
    /// By the ellipse if every outline's is decisive, and otherwise by the mean. Beside a given
    /// reference, each outline is judged alone.
    Automatic,
}

#[derive(Debug, Clone)]
pub struct Normalized {
    pub coefficients: Array3<f64>,
    /// The semi-major axes of the first ellipses, by which the coefficients were divided.
    pub sizes: Vec<f64>,
    /// The `LEADING` harmonics of the mean that the outlines were compared with.
    pub reference: Array2<f64>,
    /// The outlines whose first ellipse is not decisive.
    pub round: Vec<usize>,
    /// The outlines that look like mirror images of the mean.
    pub mirrored: Vec<usize>,
}

/// exp(iθ) and exp(iψ).
#[derive(Clone, Copy)]
struct Move {
    start: c64,
    turn: c64,
}

impl Move {
    fn apply(self, terms: impl Iterator<Item = [c64; 2]>) -> impl Iterator<Item = [c64; 2]> {
        terms.scan([self.turn; 2], move |factors, [p, q]| {
            *factors = [factors[0] * self.start, factors[1] * self.start.conj()];
            Some([p * factors[0], q * factors[1]])
        })
    }

    fn of(self, terms: &Terms) -> Terms {
        leading(self.apply(terms.iter().copied()))
    }
}

fn leading(mut terms: impl Iterator<Item = [c64; 2]>) -> Terms {
    from_fn(|_| terms.next().unwrap_or([ZERO; 2]))
}

fn as_terms(harmonics: &[[f64; 4]]) -> impl Iterator<Item = [c64; 2]> {
    harmonics
        .iter()
        .map(|&[a, b, c, d]| [c64::new(a + d, c - b) * 0.5, c64::new(a - d, c + b) * 0.5])
}

fn as_coefficients([p, q]: [c64; 2]) -> [f64; 4] {
    [p.re + q.re, q.im - p.im, p.im + q.im, p.re - q.re]
}

fn direction(z: c64) -> c64 {
    if z.norm_sqr() > 0.0 { z / z.norm_sqr().sqrt() } else { ONE }
}

fn squared_distance(a: &Terms, b: &Terms) -> f64 {
    a.as_flattened().iter().zip(b.as_flattened()).map(|(a, b)| (a - b).norm_sqr()).sum()
}

/// The move that makes p₁ and q₁ real and positive. Its opposite does too.
fn onto_long_axis(terms: &Terms) -> Move {
    let [p, q] = terms[0].map(direction);
    let start = (q * p.conj()).sqrt();
    Move { start, turn: (p * start).conj() }
}

fn has_decisive_ellipse(terms: &Terms) -> bool {
    let [p, q] = terms[0].map(|z| z.norm_sqr().sqrt());
    let moved = (1..LOBES).map(|i| {
        (i as f64).powi(2) * terms[i][0].norm_sqr()
            + (i as f64 + 2.0).powi(2) * terms[i][1].norm_sqr()
    });
    (p - q).abs() < ROUND * (p + q) && moved.sum::<f64>().sqrt() < LEVERAGE * 2.0 * p.min(q)
}

fn by_ellipse(terms: &Terms, reference: &Terms) -> Move {
    let Move { start, turn } = onto_long_axis(terms);
    // Half a turn negates the even harmonics alone.
    let moved = Move { start, turn }.apply(terms.iter().copied());
    let even = moved.zip(reference).skip(1).step_by(2);
    let agreement: f64 = even.map(|(a, b)| (a[0] * b[0].conj() + a[1] * b[1].conj()).re).sum();
    if agreement < 0.0 { Move { start: -start, turn: -turn } } else { Move { start, turn } }
}

/// |F|² at each of the starts, where F(θ) = Σ `products`ₖ · (exp(ikθ), exp(−ikθ)).
#[inline(always)]
fn agreements(products: &Terms) -> [f64; STARTS] {
    // The odd and the even harmonics apart, which gives θ + π too.
    let mut sums = [[[0.0; STARTS / 2]; 2]; 2];
    for (k, ([p, q], [cos, sin])) in products.iter().zip(&*WAVES).enumerate() {
        let (sum, gap, [re, im]) = (p + q, p - q, &mut sums[k % 2]);
        for i in 0..STARTS / 2 {
            re[i] += sum.re * cos[i] - gap.im * sin[i];
            im[i] += sum.im * cos[i] + gap.re * sin[i];
        }
    }
    let ([odd, even], mut squares) = (sums, [0.0; STARTS]);
    for i in 0..STARTS / 2 {
        squares[i] = (even[0][i] + odd[0][i]).powi(2) + (even[1][i] + odd[1][i]).powi(2);
        squares[i + STARTS / 2] =
            (even[0][i] - odd[0][i]).powi(2) + (even[1][i] - odd[1][i]).powi(2);
    }
    squares
}

/// The move that maximises the inner product F with the reference.
fn by_mean(terms: &Terms, reference: &Terms) -> Move {
    let products: Terms = from_fn(|k| from_fn(|i| terms[k][i] * reference[k][i].conj()));
    let squares = vectorised(
        #[inline(always)]
        || agreements(&products),
    );
    let spacing = TAU / STARTS as f64;
    // A parabola through each peak ranks it by its true height.
    let (mut height, mut angle) = (f64::NEG_INFINITY, 0.0);
    for (i, &own) in squares.iter().enumerate() {
        let (before, after) = (squares[(i + STARTS - 1) % STARTS], squares[(i + 1) % STARTS]);
        if own >= before && own > after {
            let shift = 0.5 * (after - before) / ((own - before) + (own - after));
            let peak = own + 0.25 * shift * (after - before);
            if peak > height {
                (height, angle) = (peak, (i as f64 + shift) * spacing);
            }
        }
    }
    let mut found = Move { start: ONE, turn: ONE };
    for _ in 0..8 {
        let start = c64::cis(angle);
        let (mut value, mut slope, mut bend) = (ZERO, ZERO, ZERO);
        for (k, [p, q]) in (1..).zip(Move { start, turn: ONE }.apply(products.iter().copied())) {
            value += p + q;
            slope += (p - q) * f64::from(k);
            bend += (p + q) * f64::from(k * k);
        }
        found = Move { start, turn: direction(value).conj() };
        let step = -(value.conj() * slope).im / ((value.conj() * bend).re - slope.norm_sqr());
        if !(1e-13..spacing).contains(&step.abs()) {
            break;
        }
        angle += step;
    }
    found
}

/// A shape in a pose that depends on nothing else: along its long axis if it has one, else along
/// its strongest harmonic, and of the equal starts at that which lies furthest to the right.
fn upright(terms: &Terms, by_long_axis: bool) -> Terms {
    // Once p₁ is kept real, a term changes with the start at this rate.
    let rated = (0..LEADING as i32).zip(terms).flat_map(|(i, &[p, q])| [(i, p), (-i - 2, q)]);
    let has_axis = by_long_axis || terms[0][1].norm() > 0.02 * terms[0][0].norm();
    let strongest = rated.skip(1).max_by(|a, b| a.1.norm().total_cmp(&b.1.norm()));
    let (rate, term) = strongest.filter(|_| !has_axis).unwrap_or((-2, terms[0][1]));
    let phase = (term * terms[0][0].conj()).arg();
    let poses = (0..rate.abs()).map(|i| {
        let start = c64::cis((TAU * f64::from(i) - phase) / f64::from(rate));
        Move { start, turn: direction(terms[0][0] * start).conj() }.of(terms)
    });
    // A little of y settles shapes that are symmetric about the short axis.
    let reach = |pose: &Terms| pose.as_flattened().iter().map(|z| z.re + 0.3 * z.im).sum::<f64>();
    poses.max_by(|a, b| reach(a).total_cmp(&reach(b))).unwrap_or(*terms)
}

/// The mean of outlines that are fitted to it. Neither their order nor their poses matter.
fn mean_outline(outlines: &[Terms], ellipse: bool, control: &Control) -> Result<Terms> {
    let detail = |terms: &Terms| terms.as_flattened()[2..].iter().map(c64::norm_sqr).sum::<f64>();
    let mut ranked: Vec<_> = outlines.iter().map(|terms| (detail(terms), terms)).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let count = ranked.len().min(IN_MEAN);
    let chosen: Vec<_> =
        (0..count).map(|i| ranked[(2 * i + 1) * ranked.len() / (2 * count)].1).collect();
    let fit = if ellipse { by_ellipse } else { by_mean };
    let mut mean = upright(chosen[count / 2], ellipse);
    for _ in 0..ROUNDS {
        control.check()?;
        let mut next = [[ZERO; 2]; LEADING];
        for terms in &chosen {
            for (sum, own) in next.iter_mut().zip(fit(terms, &mean).of(terms)) {
                *sum = from_fn(|i| sum[i] + own[i] / count as f64);
            }
        }
        if squared_distance(&std::mem::replace(&mut mean, next), &next) < 1e-24 {
            break;
        }
    }
    Ok(upright(&mean, ellipse))
}

/// Make outlines run anticlockwise, and remove their size, orientation and start.
///
/// `coefficients` is (outlines, harmonics, a b c d). Without a `reference`, it is their own mean.
///
/// # Errors
/// An outline encloses no area.
pub fn normalize(
    coefficients: ArrayView3<'_, f64>,
    method: Normalization,
    reference: Option<ArrayView2<'_, f64>>,
    control: &Control,
) -> Result<Normalized> {
    let (n, harmonics, width) = coefficients.dim();
    if n == 0 || harmonics == 0 || width != 4 {
        return Err(Error::Input("coefficients must be (outlines, harmonics, 4)".into()));
    }
    let mut result = coefficients.as_standard_layout().into_owned();
    let rows = result.as_slice_mut().unwrap_or_default().as_chunks_mut::<4>().0;
    let mut sizes = Vec::with_capacity(n);
    for (specimen, own) in rows.chunks_mut(harmonics).enumerate() {
        let size: f64 = leading(as_terms(&own[..1]))[0].iter().map(|z| z.norm()).sum();
        let areas = (1..=LEADING as i32).zip(&*own).map(|(k, &[a, b, c, d])| {
            f64::from(k) * ((a / size) * (d / size) - (b / size) * (c / size))
        });
        let area: f64 = areas.sum();
        if area.is_nan() || area.abs() < 1e-9 {
            let problem = "its outline encloses no area; give its points in order around it".into();
            return Err(Error::Specimen { specimen, problem });
        }
        let [even, odd] = [size.recip(), area.signum() / size];
        own.iter_mut().for_each(|x| *x = [x[0] * even, x[1] * odd, x[2] * even, x[3] * odd]);
        sizes.push(size);
    }
    let outlines: Vec<Terms> = rows.chunks(harmonics).map(|own| leading(as_terms(own))).collect();
    let decisive: Vec<bool> = outlines.iter().map(has_decisive_ellipse).collect();
    let method = match method {
        Normalization::Automatic if reference.is_none() && decisive.contains(&false) => {
            Normalization::Mean
        }
        given => given,
    };
    let mean = match reference {
        Some(given) => leading(as_terms(given.iter().copied().collect::<Vec<_>>().as_chunks().0)),
        None => mean_outline(&outlines, method != Normalization::Mean, control)?,
    };
    // No outline can gain more by reflection than the mean's distance from its own mirror image.
    let reflected = |terms: &Terms| terms.map(|pair| pair.map(|z| z.conj()));
    let opposite = reflected(&mean);
    let chirality = squared_distance(&by_mean(&opposite, &mean).of(&opposite), &mean);
    let each = rows.par_chunks_mut(harmonics).zip(&outlines).zip(&decisive);
    let mirrored = each.map(|((own, terms), &decisive)| {
        control.check()?;
        let ellipse =
            method == Normalization::Ellipse || (method != Normalization::Mean && decisive);
        let fit = if ellipse { by_ellipse } else { by_mean };
        let moved: Vec<_> = fit(terms, &mean).apply(as_terms(own)).collect();
        own.iter_mut().zip(&moved).for_each(|(own, &pair)| *own = as_coefficients(pair));
        if ellipse {
            // Exactly, or methods that standardise would magnify the rounding into variables.
            own[0][..3].copy_from_slice(&[1.0, 0.0, 0.0]);
        }
        let distance = squared_distance(&leading(moved.into_iter()), &mean);
        let is_nearer = |image: Terms| {
            MIRRORED * squared_distance(&fit(&image, &mean).of(&image), &mean) < distance
        };
        let could_be = distance * (1.0 - MIRRORED.sqrt().recip()).powi(2) < chirality;
        Ok(distance > 1e-3 && could_be && is_nearer(reflected(terms)))
    });
    let mirrored: Vec<bool> = mirrored.collect::<Result<_>>()?;
    Ok(Normalized {
        coefficients: result,
        sizes,
        reference: Array2::from_shape_fn((LEADING, 4), |(k, i)| as_coefficients(mean[k])[i]),
        round: (0..n).filter(|&i| !decisive[i]).collect(),
        mirrored: (0..n).filter(|&i| mirrored[i]).collect(),
    })
}
