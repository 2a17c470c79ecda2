//! A bounding volume hierarchy with eight boxes a node, built by sorting along a Morton curve.
//!
//! Boxes are in single precision, so that vector instructions test a node's eight together. They
//! are rounded outwards: a search may visit an item needlessly, but never misses one.

use std::array::from_fn;

use super::point::{Point, bounds, minus, scaled};

const WIDTH: usize = 8;
/// Bits of a Morton code for each axis.
const BITS: usize = 10;
/// A relative margin that exceeds the rounding to single precision.
const ROUNDING: f32 = 2.0 * f32::EPSILON;

/// The lowest and the highest corner.
type Bounds = [[f32; 3]; 2];
const EMPTY: Bounds = [[f32::INFINITY; 3], [f32::NEG_INFINITY; 3]];

// Unlike `f32::min` and `f32::max`, each of these is one instruction.
#[inline(always)]
fn least(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greatest(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn union(a: Bounds, b: Bounds) -> Bounds {
    [from_fn(|i| least(a[0][i], b[0][i])), from_fn(|i| greatest(a[1][i], b[1][i]))]
}

#[derive(Clone)]
struct Node {
    low: [[f32; WIDTH]; 3],
    high: [[f32; WIDTH]; 3],
    /// Items in a leaf, and otherwise nodes.
    children: [u32; WIDTH],
    count: u8,
    is_leaf: bool,
}

/// Finds the items near a point, or along a ray.
pub struct Hierarchy {
    /// Children come before their parent, so the root is last.
    nodes: Vec<Node>,
    origin: Point,
    scale: f64,
}

/// An item's position on the Morton curve, and the item.
type Key = (u32, u32);

/// Put two zeros before each of the lowest ten bits.
fn spread(bits: u32) -> u32 {
    [(16, 0x0300_00ff), (8, 0x0300_f00f), (4, 0x030c_30c3), (2, 0x0924_9249)]
        .iter()
        .fold(bits, |x, &(shift, mask)| (x | x << shift) & mask)
}

/// Sort items along the Morton curve that fills the cube around them.
fn sort(keys: &mut [Key], boxes: &[Bounds]) {
    let centre = |item: u32| -> [f32; 3] {
        let [low, high] = boxes[item as usize];
        from_fn(|a| low[a] + high[a])
    };
    let [low, high] = keys.iter().fold(EMPTY, |all, key| union(all, [centre(key.1); 2]));
    let cells = (1 << BITS) as f32 / (0..3).map(|a| high[a] - low[a]).fold(0.0, greatest);
    for (code, item) in keys.iter_mut() {
        let at = centre(*item);
        let cell = |a: usize| spread((((at[a] - low[a]) * cells) as u32).min((1 << BITS) - 1));
        *code = cell(0) << 2 | cell(1) << 1 | cell(2);
    }
    if keys.len() < 1 << BITS {
        return keys.sort_unstable();
    }
    let mut sorted = keys.to_vec();
    for shift in [0, BITS, 2 * BITS] {
        let digit = |key: &Key| (key.0 as usize >> shift) % (1 << BITS);
        let mut starts = [0; 1 << BITS];
        keys.iter().for_each(|key| starts[digit(key)] += 1);
        starts.iter_mut().fold(0, |sum, start| sum + std::mem::replace(start, sum));
        for key in keys.iter() {
            sorted[starts[digit(key)]] = *key;
            starts[digit(key)] += 1;
        }
        keys.copy_from_slice(&sorted);
    }
}

/// The points in an order in which each is mostly near the last.
pub(super) fn morton_order(points: &[Point]) -> Vec<usize> {
    let origin = points.iter().find(|x| x.iter().all(|x| x.is_finite())).unwrap_or(&[0.0; 3]);
    let boxes: Vec<Bounds> =
        points.iter().map(|&x| [minus(x, *origin).map(|x| x as f32); 2]).collect();
    let mut keys: Vec<Key> = (0..points.len() as u32).map(|item| (0, item)).collect();
    sort(&mut keys, &boxes);
    keys.into_iter().map(|key| key.1 as usize).collect()
}

/// Where sorted items cross the coarsest plane of the Morton grid.
fn split(keys: &mut [Key], boxes: &[Bounds]) -> usize {
    let differing = |keys: &[Key]| keys[0].0 ^ keys[keys.len() - 1].0;
    if differing(keys) == 0 {
        // They crowd into one cell, as a whole scan does beside one stray vertex.
        sort(keys, boxes);
    }
    match differing(keys).checked_ilog2() {
        Some(bit) => keys.partition_point(|key| key.0 >> bit & 1 == 0),
        None => keys.len() / 2,
    }
}

/// Add the node of some sorted items, after its descendants, and give its box.
fn grow(nodes: &mut Vec<Node>, keys: &mut [Key], boxes: &[Bounds]) -> Bounds {
    let is_leaf = keys.len() <= WIDTH;
    let (mut parts, mut count) = ([(0, keys.len()); WIDTH], if is_leaf { keys.len() } else { 1 });
    while !is_leaf && count < WIDTH {
        let largest = (0..count).max_by_key(|&i| parts[i].1 - parts[i].0).unwrap_or(0);
        let (start, end) = parts[largest];
        if end - start <= WIDTH {
            break;
        }
        let middle = start + split(&mut keys[start..end], boxes);
        (parts[largest], parts[count]) = ((start, middle), (middle, end));
        count += 1;
    }
    let [low, high] = EMPTY.map(|corner| corner.map(|x| [x; WIDTH]));
    let mut node = Node { low, high, children: [0; WIDTH], count: count as u8, is_leaf };
    let mut all = EMPTY;
    for (i, &(start, end)) in parts[..count].iter().enumerate() {
        let (own, child) = match is_leaf {
            true => (boxes[keys[i].1 as usize], keys[i].1),
            false => (grow(nodes, &mut keys[start..end], boxes), nodes.len() as u32 - 1),
        };
        (0..3).for_each(|a| (node.low[a][i], node.high[a][i]) = (own[0][a], own[1][a]));
        (node.children[i], all) = (child, union(all, own));
    }
    nodes.push(node);
    all
}

impl Hierarchy {
    /// `corners` gives the lowest and the highest corner of each item's box.
    pub fn new(count: usize, corners: impl Fn(usize) -> [Point; 2]) -> Self {
        // Precision is best near the origin, and a stray item cannot move a median.
        let mut sample: Vec<[Point; 2]> =
            (0..count).step_by(count / 64 + 1).map(&corners).collect();
        let origin: Point = from_fn(|a| {
            sample.sort_by(|x, y| x[0][a].total_cmp(&y[0][a]));
            sample.get(sample.len() / 2).map_or(0.0, |x| x[0][a])
        });
        let [low, high] = bounds(sample.as_flattened().iter().copied());
        let extent = minus(high, low).into_iter().fold(0.0, f64::max);
        let scale = if extent.is_normal() { 1.0 / extent } else { 1.0 };
        let mut tree = Self { nodes: Vec::with_capacity(count / 4 + 1), origin, scale };
        let boxes: Vec<Bounds> = (0..count).map(|item| tree.around(corners(item))).collect();
        let mut keys: Vec<Key> = (0..count as u32).map(|item| (0, item)).collect();
        sort(&mut keys, &boxes);
        grow(&mut tree.nodes, &mut keys, &boxes);
        tree
    }

    /// A box in the tree's own frame that surely holds this one.
    #[inline(always)]
    fn around(&self, [low, high]: [Point; 2]) -> Bounds {
        let rounded = |x: Point, a: usize, outwards: f32| {
            let x = (((x[a] - self.origin[a]) * self.scale) as f32).clamp(-1e18, 1e18);
            x + outwards * (x.abs() + ROUNDING)
        };
        [from_fn(|a| rounded(low, a, -ROUNDING)), from_fn(|a| rounded(high, a, ROUNDING))]
    }

    /// Visit each item whose box lies within a squared distance `limit` of a point, the nearer ones
    /// mostly first. `visit` returns the limit from then on.
    #[inline]
    pub fn near(&self, at: Point, limit: f64, mut visit: impl FnMut(usize) -> f64) {
        let [low, high] = self.around([at; 2]);
        let gaps = |node: &Node| {
            let mut squares = [0.0; WIDTH];
            for a in 0..3 {
                for (i, square) in squares.iter_mut().enumerate() {
                    let gap = greatest(node.low[a][i] - high[a], low[a] - node.high[a][i]);
                    *square += greatest(gap, 0.0) * greatest(gap, 0.0);
                }
            }
            squares
        };
        let local = |limit: f64| widened(limit * self.scale * self.scale);
        self.descend(self.nodes.len() - 1, local(limit), &gaps, &mut |item| local(visit(item)));
    }

    /// Visit each item whose box a ray enters within `limit` times its direction, the nearer ones
    /// mostly first. `visit` returns the limit from then on.
    pub fn along(
        &self,
        from: Point,
        direction: Point,
        limit: f64,
        mut visit: impl FnMut(usize) -> f64,
    ) {
        let (from, rates) =
            (scaled(minus(from, self.origin), self.scale), direction.map(f64::recip));
        let entries = |node: &Node| {
            let (mut entry, mut exit) = ([0.0_f64; WIDTH], [f64::INFINITY; WIDTH]);
            for a in 0..3 {
                let (first, last) =
                    if rates[a] > 0.0 { (&node.low, &node.high) } else { (&node.high, &node.low) };
                for i in 0..WIDTH {
                    entry[i] = entry[i].max((f64::from(first[a][i]) - from[a]) * rates[a]);
                    exit[i] = exit[i].min((f64::from(last[a][i]) - from[a]) * rates[a]);
                }
            }
            from_fn(|i| if entry[i] <= exit[i] { entry[i] as f32 } else { f32::INFINITY })
        };
        let local = |limit: f64| widened(limit * self.scale);
        self.descend(self.nodes.len() - 1, local(limit), &entries, &mut |item| local(visit(item)));
    }

    /// Take a node's children in the order of their costs, up to the limit, and give the new limit.
    fn descend(
        &self,
        node: usize,
        mut limit: f32,
        costs: &impl Fn(&Node) -> [f32; WIDTH],
        visit: &mut impl FnMut(usize) -> f32,
    ) -> f32 {
        let node = &self.nodes[node];
        let own = costs(node);
        // With its position in its last bits, the least cost names its child.
        let ranks: [f32; WIDTH] = from_fn(|i| {
            let cost = least(own[i] + f32::MIN_POSITIVE, f32::MAX);
            f32::from_bits(cost.to_bits() & !(WIDTH as u32 - 1) | i as u32)
        });
        let mut last = 0.0;
        for _ in 0..node.count {
            let left: [f32; WIDTH] = from_fn(|i| if ranks[i] > last { ranks[i] } else { f32::MAX });
            let half: [f32; 4] = from_fn(|i| least(left[i], left[i + 4]));
            last = least(least(half[0], half[2]), least(half[1], half[3]));
            if last > limit {
                break;
            }
            let child = node.children[last.to_bits() as usize % WIDTH] as usize;
            limit =
                if node.is_leaf { visit(child) } else { self.descend(child, limit, costs, visit) };
        }
        limit
    }
}

/// A limit that no cost within it exceeds by rounding, and that every infinite cost does exceed.
#[inline(always)]
fn widened(limit: f64) -> f32 {
    least(limit as f32 * (1.0 + 16.0 * ROUNDING) + 2.0 * f32::MIN_POSITIVE, 0.5 * f32::MAX)
}
