//! Nearest neighbours in position and normal together, among points that move.
//!
//! The cost of a pair is `|x − y|² + reach² |n − m|²`, which keeps the two sides of a thin plate
//! apart. Unlike a [`super::Hierarchy`], this tree bounds the normals too, and is refitted to moved
//! points without being built again. It works in single precision, on points near unit size.

use std::array::from_fn;

use super::point::Point;

const WIDTH: usize = 16;
/// Enough levels for any count that fits in 32 bits.
const DEPTH: usize = 8;
/// Where unused lanes lie. Its square is still finite.
const FAR: f32 = 1e15;

type Coordinates = [f32; 6];
type Lanes = [[f32; WIDTH]; 6];

/// A point of a surface, with its unit normal.
#[derive(Debug, Clone, Copy, Default)]
pub struct Oriented {
    pub at: Point,
    pub normal: Point,
}

impl Oriented {
    #[inline(always)]
    fn coordinates(&self, reach: f64) -> Coordinates {
        from_fn(|a| if a < 3 { self.at[a] } else { reach * self.normal[a - 3] } as f32)
    }
}

/// Boxes around consecutive points, sixteen to a node.
#[derive(Default)]
pub struct OrientedTree {
    leaves: Vec<Lanes>,
    /// The lowest and highest corners of each node's children, from the leaves' parents to the root.
    levels: Vec<Vec<[Lanes; 2]>>,
    reach: f64,
}

/// Halve along the widest coordinate, at a boundary between nodes.
fn arrange(items: &mut [(Coordinates, u32)]) {
    if items.len() <= WIDTH {
        return;
    }
    let (mut low, mut high) = ([FAR; 6], [-FAR; 6]);
    for (x, _) in items.iter().step_by(items.len() / 64 + 1) {
        (low, high) = (from_fn(|a| low[a].min(x[a])), from_fn(|a| high[a].max(x[a])));
    }
    let widest = (0..6).max_by(|&a, &b| (high[a] - low[a]).total_cmp(&(high[b] - low[b])));
    let (axis, node) = (widest.unwrap_or(0), WIDTH.pow((items.len() - 1).ilog(WIDTH)));
    let middle = items.len().div_ceil(node) / 2 * node;
    items.select_nth_unstable_by(middle, |a, b| a.0[axis].total_cmp(&b.0[axis]));
    let (first, second) = items.split_at_mut(middle);
    arrange(first);
    arrange(second);
}

/// With its lane in its last bits, the least cost names its child. No rank is zero.
#[inline(always)]
fn ranks(costs: [f32; WIDTH]) -> [u32; WIDTH] {
    let mut ranks = [0; WIDTH];
    for lane in 0..WIDTH {
        ranks[lane] = (costs[lane].to_bits() & 0x7fff_fff0) + (WIDTH + lane) as u32;
    }
    ranks
}

/// The least rank above `last`; if there is none, one that is no greater than `last`.
#[inline(always)]
fn next(ranks: &[u32; WIDTH], last: u32) -> u32 {
    let mut least = u32::MAX;
    for rank in ranks {
        least = least.min(rank.wrapping_sub(last + 1));
    }
    least.wrapping_add(last + 1)
}

impl OrientedTree {
    /// The order in which [`OrientedTree::new`] searches these points quickly, however they move.
    pub fn order(points: impl Iterator<Item = Oriented>, reach: f64) -> Vec<usize> {
        let mut items: Vec<_> = points.map(|point| point.coordinates(reach)).zip(0..).collect();
        arrange(&mut items);
        items.into_iter().map(|(_, item)| item as usize).collect()
    }

    /// There must be at least one point. Any order gives the same answers.
    pub fn new(points: &[Oriented], reach: f64) -> Self {
        let (mut leaves, mut levels, mut boxes) = (vec![], vec![], vec![]);
        for group in points.chunks(WIDTH) {
            let (mut leaf, mut low, mut high) = ([[FAR; WIDTH]; 6], [FAR; 6], [-FAR; 6]);
            for (lane, point) in group.iter().enumerate() {
                let x = point.coordinates(reach);
                (0..6).for_each(|a| leaf[a][lane] = x[a]);
                (low, high) = (from_fn(|a| low[a].min(x[a])), from_fn(|a| high[a].max(x[a])));
            }
            leaves.push(leaf);
            boxes.push([low, high]);
        }
        while levels.is_empty() || boxes.len() > 1 {
            let lanes = |group: &[[Coordinates; 2]], side: usize| -> Lanes {
                from_fn(|a| from_fn(|lane| group.get(lane).map_or(FAR, |it| it[side][a])))
            };
            levels.push(boxes.chunks(WIDTH).map(|it| [lanes(it, 0), lanes(it, 1)]).collect());
            let union = |[low, high]: [Coordinates; 2], it: &[Coordinates; 2]| {
                [from_fn(|a| low[a].min(it[0][a])), from_fn(|a| high[a].max(it[1][a]))]
            };
            boxes = boxes.chunks(WIDTH).map(|it| it.iter().fold(it[0], union)).collect();
        }
        Self { leaves, levels, reach }
    }

    #[inline(always)]
    fn best_of_leaf(&self, leaf: usize, x: &Coordinates) -> u32 {
        let mut costs = [0.0; WIDTH];
        for (values, x) in self.leaves[leaf].iter().zip(x) {
            for lane in 0..WIDTH {
                costs[lane] += (values[lane] - x) * (values[lane] - x);
            }
        }
        next(&ranks(costs), 0)
    }

    #[inline(always)]
    fn ranks_of_children(&self, level: usize, node: usize, x: &Coordinates) -> [u32; WIDTH] {
        let ([low, high], mut costs) = (&self.levels[level][node], [0.0; WIDTH]);
        for a in 0..6 {
            for lane in 0..WIDTH {
                let inside = if x[a] > low[a][lane] { x[a] } else { low[a][lane] };
                let gap = x[a] - if inside < high[a][lane] { inside } else { high[a][lane] };
                costs[lane] += gap * gap;
            }
        }
        ranks(costs)
    }

    /// The point of least cost, to six digits. It is found sooner if `guess` is near it.
    ///
    /// Call this within [`crate::runtime::vectorised`].
    #[inline(always)]
    pub fn nearest(&self, point: &Oriented, guess: usize) -> usize {
        let (x, first, root) =
            (point.coordinates(self.reach), guess / WIDTH, self.levels.len() - 1);
        let mut best = self.best_of_leaf(first, &x);
        let (mut leaf, mut level, mut node) = (first, root, 0);
        let (mut waiting, mut taken) = ([[0; WIDTH]; DEPTH], [0; DEPTH]);
        waiting[root] = self.ranks_of_children(root, 0, &x);
        while level <= root {
            let rank = next(&waiting[level], taken[level]);
            if rank <= taken[level] || rank >= best.min((0.5 * FAR * FAR).to_bits()) {
                (level, node) = (level + 1, node / WIDTH);
                continue;
            }
            taken[level] = rank;
            let child = node * WIDTH + rank as usize % WIDTH;
            if level > 0 {
                (level, node) = (level - 1, child);
                (waiting[level], taken[level]) = (self.ranks_of_children(level, node, &x), 0);
            } else if child != first {
                let rank = self.best_of_leaf(child, &x);
                (best, leaf) = if rank < best { (rank, child) } else { (best, leaf) };
            }
        }
        leaf * WIDTH + best as usize % WIDTH
    }
}

#[cfg(test)]
mod tests {
    use super::super::point::{squared_distance, unit};
    use super::*;

    #[test]
    fn the_nearest_is_that_of_a_full_search_in_any_order() {
        let draw = |i: usize| -> Point { from_fn(|a| (((3 * i + a + 1) as f64).powi(2)).sin()) };
        let point = |i| Oriented { at: draw(2 * i), normal: unit(draw(2 * i + 1)).unwrap() };
        let cost = |a: &Oriented, b: &Oriented| {
            squared_distance(a.at, b.at) + 0.09 * squared_distance(a.normal, b.normal)
        };
        for count in [1, 16, 17, 256, 257, 5000] {
            let order = OrientedTree::order((0..count).map(point), 0.3);
            for order in [order, (0..count).collect()] {
                let points: Vec<_> = order.into_iter().map(point).collect();
                let tree = OrientedTree::new(&points, 0.3);
                for (i, query) in (9000..9050).map(point).enumerate() {
                    let least = points.iter().map(|it| cost(it, &query)).fold(f64::MAX, f64::min);
                    assert!(cost(&points[tree.nearest(&query, i % count)], &query) < least + 1e-5);
                }
            }
        }
    }
}
