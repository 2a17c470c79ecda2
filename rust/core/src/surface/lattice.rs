//! Smooth displacements: sums of quadratic B-splines on lattices that halve in spacing.
//!
//! With independent normal coefficients, the sum is a Gaussian process with detail at every scale
//! (Nychka et al. 2015). A spline on one lattice is also one on the next, so only the finest is ever
//! evaluated at points. Only the nodes near the template exist.

use std::array::from_fn;
use std::ops::Range;

use super::cloud::{Cells, cell_key};
use crate::geometry::point::{Point, Turn, scaled};
use crate::runtime::unwind_if_cancelled;

/// A vector of three, padded to the width of an instruction.
pub(super) type Vector = [f32; 4];

/// A step along each axis, in a cell's key.
const STRIDES: [u64; 3] = [1 << 42, 1 << 21, 1];
/// Chaikin's weights of a node's eight parents: 3/4 for the nearer and 1/4 for the other, by axis.
const SUBDIVISION: [f32; 8] = {
    let (a, b, c, d) = (27.0 / 64.0, 9.0 / 64.0, 3.0 / 64.0, 1.0 / 64.0);
    [a, b, b, c, b, c, c, d]
};

#[inline(always)]
pub(super) fn add_scaled(sum: &mut Vector, factor: f32, x: Vector) {
    *sum = [
        sum[0] + factor * x[0],
        sum[1] + factor * x[1],
        sum[2] + factor * x[2],
        sum[3] + factor * x[3],
    ];
}

#[inline(always)]
pub(super) fn narrow(x: Point) -> Vector {
    [x[0] as f32, x[1] as f32, x[2] as f32, 0.0]
}

#[inline(always)]
pub(super) fn widen(x: Vector) -> Point {
    [x[0].into(), x[1].into(), x[2].into()]
}

/// The 27 nodes whose splines reach a point.
#[derive(Clone)]
pub(super) struct Stencil {
    /// The first node of each run of three along z.
    runs: [u32; 9],
    /// The splines' values along each axis.
    weights: [[f32; 3]; 3],
}

impl Stencil {
    #[inline(always)]
    fn combine(&self, [wx, wy, wz]: &[[f32; 3]; 3], nodes: &[Vector]) -> Vector {
        let mut sums = [[0.0; 4]; 3];
        for i in 0..3 {
            for j in 0..3 {
                let run = &nodes[self.runs[3 * i + j] as usize..][..3];
                for k in 0..3 {
                    add_scaled(&mut sums[k], wx[i] * wy[j], run[k]);
                }
            }
        }
        let mut value = [0.0; 4];
        for k in 0..3 {
            add_scaled(&mut value, wz[k], sums[k]);
        }
        value
    }

    #[inline(always)]
    pub fn evaluate(&self, nodes: &[Vector]) -> Vector {
        self.combine(&self.weights, nodes)
    }

    /// The derivative along each axis, for lattices of this spacing.
    #[inline(always)]
    pub fn gradient(&self, nodes: &[Vector], spacing: f64) -> Turn {
        let mut rows = [[0.0; 3]; 3];
        for (axis, row) in rows.iter_mut().enumerate() {
            let mut weights = self.weights;
            let t = weights[axis][2] - weights[axis][0] + 0.5;
            weights[axis] = [t - 1.0, 1.0 - 2.0 * t, t];
            *row = scaled(widen(self.combine(&weights, nodes)), 1.0 / spacing);
        }
        rows
    }

    /// The transpose of [`Stencil::evaluate`], added to the nodes.
    #[inline(always)]
    pub fn spread(&self, value: Vector, nodes: &mut [Vector]) {
        let ([wx, wy, wz], mut shares) = (&self.weights, [[0.0; 4]; 3]);
        for k in 0..3 {
            add_scaled(&mut shares[k], wz[k], value);
        }
        for i in 0..3 {
            for j in 0..3 {
                let run = &mut nodes[self.runs[3 * i + j] as usize..][..3];
                for k in 0..3 {
                    add_scaled(&mut run[k], wx[i] * wy[j], shares[k]);
                }
            }
        }
    }
}

/// The nodes of all levels in one numbering, from the coarsest.
pub(super) struct Lattice {
    coarsest: f64,
    starts: Vec<usize>,
    numbers: Vec<Cells<u32>>,
    /// Of each node below the coarsest level.
    parents: Vec<[u32; 8]>,
}

fn sorted(keys: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut keys: Vec<u64> = keys.map(|key| (key, ())).collect::<Cells<()>>().into_keys().collect();
    keys.sort_unstable();
    keys
}

fn parents_of(key: u64) -> [u64; 8] {
    let index = STRIDES.map(|stride| key / stride % (1 << 21));
    // Indices count from 2²⁰ at the origin, on every level.
    let pair = index.map(|i| [i / 2 + (1 << 19), i / 2 + (1 << 19) + 2 * (i % 2) - 1]);
    from_fn(|corner| (0..3).map(|a| pair[a][corner >> a & 1] * STRIDES[a]).sum())
}

impl Lattice {
    /// Lattices on which all of `points` can be evaluated.
    pub fn new(points: impl Iterator<Item = Point>, coarsest: f64, levels: usize) -> Self {
        let per_unit = f64::from(1 << (levels - 1)) / coarsest;
        let mut keys = vec![sorted(points.map(|at| cell_key(scaled(at, per_unit))))];
        for stride in STRIDES {
            keys[0] = sorted(keys[0].iter().flat_map(|&key| [key - stride, key, key + stride]));
        }
        while keys.len() < levels {
            unwind_if_cancelled();
            keys.insert(0, sorted(keys[0].iter().flat_map(|&key| parents_of(key))));
        }
        let (mut starts, mut numbers) = (vec![0], Vec::<Cells<u32>>::new());
        let mut parents = vec![[0; 8]; keys[0].len()];
        for (level, keys) in keys.iter().enumerate() {
            if let Some(above) = numbers.last() {
                parents.extend(keys.iter().map(|&key| parents_of(key).map(|it| above[&it])));
            }
            numbers.push(keys.iter().copied().zip(starts[level] as u32..).collect());
            starts.push(starts[level] + keys.len());
        }
        Self { coarsest, starts, numbers, parents }
    }

    pub fn spacing(&self, level: usize) -> f64 {
        self.coarsest / f64::from(1 << level)
    }

    pub fn nodes(&self, level: usize) -> Range<usize> {
        self.starts[level]..self.starts[level + 1]
    }

    /// `at` must be one of the points that the lattices were made for.
    pub fn stencil(&self, at: Point, level: usize) -> Stencil {
        let at = scaled(at, 1.0 / self.spacing(level));
        let corner = cell_key(at) - STRIDES.iter().sum::<u64>();
        let key = |run: usize| corner + run as u64 / 3 * STRIDES[0] + run as u64 % 3 * STRIDES[1];
        let weights = at.map(|x| {
            let t = (x - x.floor()) as f32;
            [0.5 * (1.0 - t) * (1.0 - t), 0.5 + t * (1.0 - t), 0.5 * t * t]
        });
        Stencil { runs: from_fn(|run| self.numbers[level][&key(run)]), weights }
    }

    /// Add each level's spline to the next, so that the last level given holds their sum.
    #[inline(always)]
    pub fn refine(&self, nodes: &mut [Vector]) {
        for node in self.starts[1]..nodes.len() {
            let mut sum = nodes[node];
            for (&parent, weight) in self.parents[node].iter().zip(SUBDIVISION) {
                add_scaled(&mut sum, weight, nodes[parent as usize]);
            }
            nodes[node] = sum;
        }
    }

    /// The transpose of [`Lattice::refine`].
    #[inline(always)]
    pub fn coarsen(&self, nodes: &mut [Vector]) {
        for node in (self.starts[1]..nodes.len()).rev() {
            let value = nodes[node];
            for (&parent, weight) in self.parents[node].iter().zip(SUBDIVISION) {
                add_scaled(&mut nodes[parent as usize], weight, value);
            }
        }
    }
}
