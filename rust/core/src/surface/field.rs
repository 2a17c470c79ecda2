//! The most probable displacement, given pulls on some points.
//!
//! It minimises `Σ (uᵢᵀHᵢuᵢ − 2bᵢᵀuᵢ) + Σ |c|²/σ²` over the coefficients `c` of all lattices, by
//! conjugate gradients. The preconditioner has one 3 × 3 block for each node of each level
//! (Bramble, Pasciak and Xu 1990).

use super::lattice::{Lattice, Stencil, Vector, add_scaled, narrow, widen};
use crate::geometry::point::{
    IDENTITY, Point, cross, dot, inverse_transpose, plus, scaled, turned, unit,
};
use crate::runtime::{unwind_if_cancelled, vectorised};

/// Each lattice's prior standard deviation over the next one's, before the data say more.
const GROWTH: f64 = 4.0;
/// About the share of a row's sum that lies on the diagonal, in the data's term.
const DIAGONAL_SHARE: f64 = 0.2;

/// A symmetric 3 × 3 matrix.
type Block = [Vector; 3];

#[inline(always)]
fn times(block: &Block, x: Vector) -> Vector {
    let mut product = [0.0; 4];
    for a in 0..3 {
        add_scaled(&mut product, x[a], block[a]);
    }
    product
}

#[inline(always)]
fn inner(a: &[Vector], b: &[Vector]) -> f32 {
    let (a, b, mut lanes) = (a.as_flattened(), b.as_flattened(), [0.0; 32]);
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
    for (a, b) in a.iter().zip(b) {
        for lane in 0..32 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(lanes).sum()
}

/// What the matches of one point ask of its displacement.
#[derive(Clone, Default)]
pub(super) struct Pull {
    stiffness: Block,
    /// `b − Hu`, at the present displacement.
    force: Vector,
}

impl Pull {
    /// A spring of stiffness `across` along `normal`, and `everywhere` in all directions.
    #[inline(always)]
    pub fn add(&mut self, normal: Point, across: f64, everywhere: f64, force: Point) {
        for a in 0..3 {
            let row = plus(scaled(IDENTITY[a], everywhere), across * normal[a], normal);
            add_scaled(&mut self.stiffness[a], 1.0, narrow(row));
        }
        add_scaled(&mut self.force, 1.0, narrow(force));
    }
}

/// A displacement, as coefficients on the coarser levels of a lattice.
pub(super) struct Field<'a> {
    lattice: &'a Lattice,
    level: usize,
    coefficients: Vec<Vector>,
    /// The prior precision of each coefficient.
    precisions: Vec<f32>,
    /// The sum of all levels, on the finest.
    nodes: Vec<Vector>,
    /// The preconditioner: each node's posterior covariance, roughly.
    covariances: Vec<Block>,
}

impl<'a> Field<'a> {
    pub fn new(lattice: &'a Lattice) -> Self {
        let (coefficients, precisions, nodes, covariances) = Default::default();
        Self { lattice, level: 0, coefficients, precisions, nodes, covariances }
    }

    /// Admit detail down to a level, without changing the displacement.
    pub fn deepen(&mut self, level: usize) {
        self.level = level;
        self.coefficients.resize(self.lattice.nodes(level).end, [0.0; 4]);
        self.sum_levels();
    }

    /// Give a prior to the levels that have none: `sd` on the finest, and more on coarser ones.
    pub fn expect(&mut self, sd: f64) {
        for level in 0..=self.level {
            let sd = sd * GROWTH.powi((self.level - level) as i32);
            let end = self.lattice.nodes(level).end.max(self.precisions.len());
            self.precisions.resize(end, sd.powi(-2) as f32);
        }
    }

    /// The number of nodes in use.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline(always)]
    pub fn moved(&self, at: Point, stencil: &Stencil) -> Point {
        plus(at, 1.0, widen(stencil.evaluate(&self.nodes)))
    }

    /// What becomes of a normal, and the squared norm of Green's strain, which ignores rotation.
    #[inline(always)]
    pub fn turned(&self, normal: Point, stencil: &Stencil) -> (Point, f64) {
        let mut rows = stencil.gradient(&self.nodes, self.lattice.spacing(self.level));
        (0..3).for_each(|a| rows[a][a] += 1.0);
        let mut strain = 0.0;
        for (row, unstrained) in rows.iter().zip(IDENTITY) {
            for b in 0..3 {
                strain += 0.25 * (dot(*row, rows[b]) - unstrained[b]).powi(2);
            }
        }
        let [a, b, c] = rows;
        (unit(turned(normal, &[cross(b, c), cross(c, a), cross(a, b)])).unwrap_or(normal), strain)
    }

    fn sum_levels(&mut self) {
        self.nodes.clone_from(&self.coefficients);
        self.lattice.refine(&mut self.nodes);
    }

    /// Each node's block is its prior precision, plus a share of its row sum in the data's term.
    pub fn precondition(&mut self, stencils: &[Stencil], pulls: &[Pull]) {
        let count = self.coefficients.len();
        let (mut diagonal, mut rest) = (vec![[0.0; 4]; count], vec![[0.0; 4]; count]);
        vectorised(
            #[inline(always)]
            || {
                for (stencil, Pull { stiffness: h, .. }) in stencils.iter().zip(pulls) {
                    stencil.spread([h[0][0], h[1][1], h[2][2], 0.0], &mut diagonal);
                    stencil.spread([h[1][2], h[0][2], h[0][1], 0.0], &mut rest);
                }
                self.lattice.coarsen(&mut diagonal);
                self.lattice.coarsen(&mut rest);
            },
        );
        let block = |node: usize| {
            let [d, r] = [diagonal[node], rest[node]].map(|it| scaled(widen(it), DIAGONAL_SHARE));
            let d = d.map(|x| x + f64::from(self.precisions[node]));
            inverse_transpose(&[[d[0], r[2], r[1]], [r[2], d[1], r[0]], [r[1], r[0], d[2]]])
                .map(narrow)
        };
        self.covariances = (0..count).map(block).collect();
    }

    /// Take some steps towards the minimum, after [`Field::precondition`].
    pub fn relax(&mut self, stencils: &[Stencil], pulls: &[Pull], steps: usize) {
        vectorised(
            #[inline(always)]
            || self.conjugate_gradients(stencils, pulls, steps),
        );
        self.sum_levels();
    }

    #[inline(always)]
    fn conjugate_gradients(&mut self, stencils: &[Stencil], pulls: &[Pull], steps: usize) {
        let Self { lattice, coefficients, precisions, nodes, covariances, .. } = self;
        let count = coefficients.len();
        let [mut residual, mut direction, mut product] = [0; 3].map(|_| vec![[0.0; 4]; count]);
        for (stencil, pull) in stencils.iter().zip(pulls) {
            stencil.spread(pull.force, &mut residual);
        }
        lattice.coarsen(&mut residual);
        for node in 0..count {
            add_scaled(&mut residual[node], -precisions[node], coefficients[node]);
        }
        let mut last = f32::INFINITY;
        for _ in 0..steps {
            unwind_if_cancelled();
            for node in 0..count {
                nodes[node] = times(&covariances[node], residual[node]);
            }
            let size = inner(nodes, &residual);
            if size < 1e-6 {
                break;
            }
            for (new, old) in nodes.as_flattened_mut().iter_mut().zip(direction.as_flattened_mut())
            {
                *new += size / last * *old;
                *old = *new;
            }
            last = size;
            lattice.refine(nodes);
            product.fill([0.0; 4]);
            for (stencil, pull) in stencils.iter().zip(pulls) {
                stencil.spread(times(&pull.stiffness, stencil.evaluate(nodes)), &mut product);
            }
            lattice.coarsen(&mut product);
            for node in 0..count {
                add_scaled(&mut product[node], precisions[node], direction[node]);
            }
            let length = size / inner(&direction, &product);
            for (sum, factor, x) in
                [(&mut *coefficients, length, &direction), (&mut residual, -length, &product)]
            {
                for (sum, x) in sum.as_flattened_mut().iter_mut().zip(x.as_flattened()) {
                    *sum += factor * x;
                }
            }
        }
    }
}
