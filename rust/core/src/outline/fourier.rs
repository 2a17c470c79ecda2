//! The Fourier series of closed polygons, in arc length (Kuhl and Giardina 1982).

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use ndarray::{Array2, Array3};
use rayon::prelude::*;

use super::pixels::{course, is_staircase};
use crate::runtime::{Control, memory, vectorised};
use crate::{Error, Result};

const LANES: usize = 8;
/// The groups of vertices that stay in the first cache while all harmonics pass over them.
const TILE: usize = 64;
/// The side that closes an open curve is this many times any other, and this share of them all.
const GAP: (f64, f64) = (3.0, 0.1);

type Lanes = [f64; LANES];

/// x(t) = x₀ + Σ aₖ cos kt + bₖ sin kt, and y(t) likewise with cₖ and dₖ.
#[derive(Debug, Clone)]
pub struct Series {
    /// (outlines, harmonics, a b c d), with t = 0 at each outline's first point.
    pub coefficients: Array3<f64>,
    /// (x₀, y₀).
    pub centres: Array2<f64>,
    /// The mean squared distance from the centre, which is the power of all harmonics together.
    pub powers: Vec<f64>,
    /// The outlines whose ends are so far apart that they look open.
    pub open: Vec<usize>,
}

/// For each vertex, its place t and the change of slope there; and for each side, its length.
#[derive(Default)]
struct Workspace {
    lengths: Vec<f64>,
    places: Vec<f64>,
    slopes: [Vec<f64>; 2],
    bends: [Vec<f64>; 2],
}

/// cos and sin of `turn` whole turns, from 0 to 1, without a call that would stop vectorising.
#[inline(always)]
fn on_circle(turn: f64) -> (f64, f64) {
    // Taylor's series for a quarter of the angle from the opposite point, doubled twice.
    let x = turn.mul_add(FRAC_PI_2, -FRAC_PI_4);
    let (mut cos, mut sin) = (1.0_f64, 1.0_f64);
    for n in [16.0, 14.0, 12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        cos = (x * x * (-1.0 / (n * (n - 1.0)))).mul_add(cos, 1.0);
        sin = (x * x * (-1.0 / (n * (n + 1.0)))).mul_add(sin, 1.0);
    }
    sin *= x;
    for _ in 0..2 {
        (cos, sin) = ((cos - sin) * (cos + sin), 2.0 * cos * sin);
    }
    (-cos, -sin)
}

impl Workspace {
    /// Side j runs from vertex j to the next. Returns the perimeter.
    #[inline(always)]
    fn measure(&mut self, path: &[[f64; 2]], ruler: &[[f64; 2]]) -> f64 {
        let n = path.len();
        let side = |a: &[f64; 2], b: &[f64; 2]| {
            ((b[0] - a[0]) * (b[0] - a[0]) + (b[1] - a[1]) * (b[1] - a[1])).sqrt()
        };
        self.lengths.resize(n, 0.0);
        for ((length, a), b) in self.lengths.iter_mut().zip(ruler).zip(&ruler[1..]) {
            *length = side(a, b);
        }
        self.lengths[n - 1] = side(&ruler[n - 1], &ruler[0]);
        let padded = n.next_multiple_of(LANES);
        for (axis, (slopes, bends)) in self.slopes.iter_mut().zip(&mut self.bends).enumerate() {
            let slope = |a: &[f64; 2], b: &[f64; 2], length: f64| {
                (b[axis] - a[axis]) / if length > 0.0 { length } else { 1.0 }
            };
            slopes.resize(n, 0.0);
            let sides = path.iter().zip(&path[1..]).zip(&self.lengths);
            for (own, ((a, b), &length)) in slopes.iter_mut().zip(sides) {
                *own = slope(a, b, length);
            }
            slopes[n - 1] = slope(&path[n - 1], &path[0], self.lengths[n - 1]);
            bends.resize(padded, 0.0);
            bends[n..].fill(0.0);
            bends[0] = slopes[n - 1] - slopes[0];
            for ((bend, before), after) in bends[1..].iter_mut().zip(&*slopes).zip(&slopes[1..]) {
                *bend = before - after;
            }
        }
        self.places.resize(padded, 0.0);
        self.places[n..].fill(0.0);
        let mut perimeter = 0.0;
        for (place, length) in self.places.iter_mut().zip(&self.lengths) {
            *place = perimeter;
            perimeter += length;
        }
        perimeter
    }

    /// The centre, and the mean squared distance from it.
    #[inline(always)]
    fn moments(&self, path: &[[f64; 2]], perimeter: f64) -> ([f64; 2], f64) {
        let (mut sums, mut squares, mut a) = ([0.0; 2], [0.0; 2], [0.0; 2]);
        // The last side ends at the first vertex, which is the origin here.
        let mut add = |end: &[f64; 2], length: f64| {
            for i in 0..2 {
                let b = end[i] - path[0][i];
                sums[i] += length * (a[i] + b);
                squares[i] += length * (a[i] * (a[i] + b) + b * b);
                a[i] = b;
            }
        };
        for (end, &length) in path[1..].iter().zip(&self.lengths) {
            add(end, length);
        }
        add(&path[0], self.lengths[path.len() - 1]);
        let [x, y] = sums.map(|sum| sum / (2.0 * perimeter));
        let power = (squares[0] + squares[1]) / (3.0 * perimeter) - x * x - y * y;
        ([path[0][0] + x, path[0][1] + y], power)
    }

    /// aₖ + i bₖ = T / (2π²k²) Σⱼ bendⱼ wⱼᵏ, where wⱼ = exp(2πi tⱼ / T).
    #[inline(always)]
    fn add_harmonics(&self, perimeter: f64, harmonics: &mut [[f64; 4]]) {
        let [places, along_x, along_y] =
            [&self.places, &self.bends[0], &self.bends[1]].map(|x| x.as_chunks::<LANES>().0);
        let tiles = places.chunks(TILE).zip(along_x.chunks(TILE)).zip(along_y.chunks(TILE));
        // The real and imaginary parts of w, and of its power.
        let mut tile = [[[0.0; LANES]; 4]; TILE];
        let inverse = perimeter.recip();
        for ((places, along_x), along_y) in tiles {
            for (own, places) in tile.iter_mut().zip(places) {
                for i in 0..LANES {
                    (own[0][i], own[1][i]) = on_circle(places[i] * inverse);
                }
                (own[2], own[3]) = (own[0], own[1]);
            }
            for harmonic in harmonics.iter_mut() {
                let mut sums: [Lanes; 4] = [[0.0; LANES]; 4];
                for ((own, x), y) in tile.iter_mut().zip(along_x).zip(along_y) {
                    let [cos, sin, re, im] = *own;
                    for i in 0..LANES {
                        sums[0][i] = x[i].mul_add(re[i], sums[0][i]);
                        sums[1][i] = x[i].mul_add(im[i], sums[1][i]);
                        sums[2][i] = y[i].mul_add(re[i], sums[2][i]);
                        sums[3][i] = y[i].mul_add(im[i], sums[3][i]);
                        own[2][i] = re[i].mul_add(cos[i], -im[i] * sin[i]);
                        own[3][i] = re[i].mul_add(sin[i], im[i] * cos[i]);
                    }
                }
                // Stored as lanes, or the compiler vectorises across the four sums instead.
                for (total, sum) in harmonic.iter_mut().zip(std::hint::black_box(sums)) {
                    *total += ((sum[0] + sum[4]) + (sum[1] + sum[5]))
                        + ((sum[2] + sum[6]) + (sum[3] + sum[7]));
                }
            }
        }
        for (k, harmonic) in (1..).zip(harmonics) {
            let factor = perimeter / (2.0 * (PI * f64::from(k)).powi(2));
            harmonic.iter_mut().for_each(|x| *x *= factor);
        }
    }

    fn looks_open(&self, perimeter: f64) -> bool {
        let Some((&gap, sides)) = self.lengths.split_last() else { return false };
        gap > GAP.1 * perimeter && sides.iter().all(|&side| gap > GAP.0 * side)
    }
}

/// The series of each closed polygon, whose first point need not be repeated.
///
/// With `true_lengths`, a path from pixel to pixel is measured along its smoothed course, so that
/// its coefficients do not depend on how it lay on the grid.
///
/// # Errors
/// An outline has a point that is not finite, fewer than three points, or no length.
pub fn elliptic_fourier(
    outlines: &[&[[f64; 2]]],
    harmonics: usize,
    true_lengths: bool,
    control: &Control,
) -> Result<Series> {
    let (n, harmonics) = (outlines.len(), harmonics.max(1));
    memory::require(&[n, harmonics, 4]);
    let mut values = vec![[0.0; 4]; n * harmonics];
    let each = values.par_chunks_mut(harmonics).zip(outlines).enumerate();
    let found = each.map_init(Workspace::default, |work, (specimen, (own, &path))| {
        control.check()?;
        let refuse = |problem: &str| Err(Error::Specimen { specimen, problem: problem.into() });
        if path.len() < 3 {
            return refuse("its outline has fewer than 3 points; trace it again, or drop it");
        }
        let distinct = &path[..path.len() - usize::from(path[0] == path[path.len() - 1])];
        let ruler = (true_lengths && is_staircase(path)).then(|| course(distinct));
        let path = if ruler.is_some() { distinct } else { path };
        let (perimeter, (centre, power)) = vectorised(
            #[inline(always)]
            || {
                let perimeter = work.measure(path, ruler.as_deref().unwrap_or(path));
                work.add_harmonics(perimeter, own);
                (perimeter, work.moments(path, perimeter))
            },
        );
        if perimeter == 0.0 {
            return refuse("all points of its outline coincide; trace it again, or drop it");
        }
        if !power.is_finite() {
            return refuse("a point of its outline is missing or infinite; remove that point");
        }
        Ok((centre, power, work.looks_open(perimeter)))
    });
    // Collected whole, so that the error is the first outline's whatever the threads.
    let found: Vec<_> = found.collect::<Vec<_>>().into_iter().collect::<Result<_>>()?;
    Ok(Series {
        coefficients: Array3::from_shape_vec((n, harmonics, 4), values.into_flattened())
            .unwrap_or_default(),
        centres: Array2::from_shape_fn((n, 2), |(i, axis)| found[i].0[axis]),
        powers: found.iter().map(|one| one.1).collect(),
        open: (0..n).filter(|&i| found[i].2).collect(),
    })
}
