//! Surfaces as small oriented patches, whatever the number and the sizes of their faces.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::similarity::Similarity;
use crate::geometry::point::{Point, dot, minus, plus, scaled, squared_distance, unit};
use crate::geometry::{Oriented, OrientedTree, Triangles};
use crate::runtime::unwind_if_cancelled;

/// A patch joins a cell's surfel if the cosine between their normals exceeds this.
const SAME_SIDE: f64 = 0.3;
/// Cells are numbered from this far below zero, in 21 bits for each axis.
const CELL_OFFSET: i64 = 1 << 20;

/// Surfels: points with normals, each of which stands for some area.
#[derive(Debug, Clone, Default)]
pub(super) struct Cloud {
    pub points: Vec<Oriented>,
    pub areas: Vec<f64>,
    /// The side of the cells in which the points were merged.
    pub spacing: f64,
    /// How much the normals varied within the surfels: 1 less the length of their mean.
    pub roughness: f64,
}

/// The cubic cell of side 1 that holds a point. Keys of cells that follow along z are consecutive.
#[inline(always)]
pub(super) fn cell_key(at: Point) -> u64 {
    let index = |x: f64| {
        let whole = x.clamp(-1e6, 1e6) as i64;
        (whole - i64::from(x < whole as f64) + CELL_OFFSET) as u64
    };
    index(at[0]) << 42 | index(at[1]) << 21 | index(at[2])
}

/// One multiplication mixes a cell's key well enough.
#[derive(Default)]
pub(super) struct CellHasher(u64);

impl Hasher for CellHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, key: u64) {
        let product = u128::from(self.0 ^ key) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(super) type Cells<T> = HashMap<u64, T, BuildHasherDefault<CellHasher>>;

/// A mesh that has at least the faces within `radius` of some points.
pub(super) fn faces_near(mesh: &Triangles, points: &[Point], radius: f64) -> Triangles {
    // Very many points need most of the faces.
    if points.len() > 5000 {
        return mesh.clone();
    }
    // With no edge longer than half the radius, a face's first corner is within a cell's side.
    let (side, origin) = (1.5 * radius, mesh.vertices[mesh.faces[0][0] as usize]);
    let key = |at: Point| cell_key(scaled(minus(at, origin), 1.0 / side));
    let around = (0..27).map(|i| [i / 9, i / 3 % 3, i % 3].map(|x| f64::from(x - 1)));
    let near: Cells<()> = around
        .flat_map(|step| points.iter().map(move |&at| (key(plus(at, side, step)), ())))
        .collect();
    let is_near: Vec<bool> = mesh.vertices.iter().map(|&x| near.contains_key(&key(x))).collect();
    let is_kept = |face: &[u32; 3]| {
        let [a, b, c] = face.map(|i| mesh.vertices[i as usize]);
        let edge = squared_distance(a, b).max(squared_distance(a, c));
        let may_reach = || {
            unwind_if_cancelled();
            let reach = (radius + edge.sqrt()).powi(2);
            points.iter().any(|&at| squared_distance(at, a) <= reach)
        };
        is_near[face[0] as usize] || (edge > 0.25 * radius * radius && may_reach())
    };
    let faces = mesh.faces.iter().copied().filter(is_kept).collect();
    Triangles { vertices: mesh.vertices.clone(), faces }
}

/// The running total of the faces' areas.
pub(super) fn cumulative_areas(mesh: &Triangles) -> Vec<f64> {
    let mut total = 0.0;
    let add = |face| {
        let normal = mesh.area_normal(face);
        total += dot(normal, normal).sqrt();
        total
    };
    (0..mesh.faces.len()).map(add).collect()
}

/// One point from each of `count` equal shares of the area, placed by a low-discrepancy sequence.
pub(super) fn samples<'a>(
    mesh: &'a Triangles,
    cumulative: &'a [f64],
    count: usize,
) -> impl Iterator<Item = Oriented> + 'a {
    // The inverse powers of the root of x⁴ = x + 1, in units of 2⁻³².
    const STEPS: [u32; 3] = [3_518_319_155, 2_882_110_345, 2_360_945_575];
    let (share, mut face) = (cumulative[cumulative.len() - 1] / count as f64, 0);
    (0..count).filter_map(move |i| {
        let [along, u, v] = STEPS.map(|it| it.wrapping_mul(i as u32 + 1) as f64 / 2f64.powi(32));
        while face + 1 < cumulative.len() && cumulative[face] <= (i as f64 + along) * share {
            face += 1;
        }
        let (u, v) = if u + v > 1.0 { (1.0 - u, 1.0 - v) } else { (u, v) };
        let [a, b, c] = mesh.corners(face);
        let at = plus(plus(a, u, minus(b, a)), v, minus(c, a));
        Some(Oriented { at, normal: unit(mesh.area_normal(face))? })
    })
}

impl Cloud {
    /// The mean of the patches that share a cell and face one way, which also smooths a rough scan.
    pub fn merged(patches: impl Iterator<Item = (Oriented, f64)>, spacing: f64) -> Self {
        const NONE: u32 = u32::MAX;
        let mut latest = Cells::<u32>::default();
        let mut sums: Vec<(Oriented, f64, u32)> = vec![];
        for (patch, area) in patches {
            let head = latest.entry(cell_key(scaled(patch.at, 1.0 / spacing))).or_insert(NONE);
            let mut link = *head;
            while let Some((sum, _, earlier)) = sums.get(link as usize) {
                let along = dot(sum.normal, patch.normal);
                if along * along.abs() > SAME_SIDE * SAME_SIDE * dot(sum.normal, sum.normal) {
                    break;
                }
                link = *earlier;
            }
            if link == NONE {
                sums.push((Oriented::default(), 0.0, *head));
                link = sums.len() as u32 - 1;
                *head = link;
            }
            let (sum, total, _) = &mut sums[link as usize];
            sum.at = plus(sum.at, area, patch.at);
            sum.normal = plus(sum.normal, area, patch.normal);
            *total += area;
        }
        unwind_if_cancelled();
        let lengths = sums.iter().map(|it| dot(it.0.normal, it.0.normal).sqrt());
        let roughness = 1.0 - lengths.sum::<f64>() / sums.iter().map(|it| it.1).sum::<f64>();
        for (sum, area, _) in &mut sums {
            sum.at = scaled(sum.at, 1.0 / *area);
            sum.normal = unit(sum.normal).unwrap_or_default();
        }
        let order = OrientedTree::order(sums.iter().map(|it| it.0), spacing);
        let (points, areas) = order.into_iter().map(|i| (sums[i].0, sums[i].1)).unzip();
        Self { points, areas, spacing, roughness }
    }

    pub fn patches(&self) -> impl Iterator<Item = (Oriented, f64)> + Clone {
        self.points.iter().copied().zip(self.areas.iter().copied())
    }

    pub fn area(&self) -> f64 {
        self.areas.iter().sum()
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    pub fn principal_frame(&self) -> crate::Result<Similarity> {
        Similarity::principal(self.patches().map(|(point, area)| (point.at, area)))
    }

    pub fn moved(&self, by: &Similarity) -> Self {
        Self {
            points: self.points.iter().map(|point| by.carry(point)).collect(),
            areas: self.areas.iter().map(|area| area * by.scale * by.scale).collect(),
            spacing: self.spacing * by.scale,
            roughness: self.roughness,
        }
    }

    pub fn turn_inside_out(&mut self) {
        self.points.iter_mut().for_each(|point| point.normal = scaled(point.normal, -1.0));
    }

    pub fn filtered(&self, keep: impl Fn(usize) -> bool) -> Self {
        let kept = self.patches().enumerate().filter(|(i, _)| keep(*i));
        let (points, areas) = kept.map(|(_, patch)| patch).unzip();
        Self { points, areas, ..*self }
    }

    /// `count` points, evenly by area. A tree's order spreads them over the surface.
    pub fn thinned(&self, count: usize) -> Vec<Oriented> {
        let (share, mut total, mut chosen) = (self.area() / count as f64, 0.0, vec![]);
        for (point, area) in self.patches() {
            total += area;
            while (chosen.len() as f64 + 0.5) * share < total {
                chosen.push(point);
            }
        }
        chosen
    }

    /// For each point, the first point of the connected part that it belongs to.
    pub fn parts(&self) -> Vec<usize> {
        let reach = (1.8 * self.spacing).powi(2);
        let (mut part, mut left): (_, Vec<_>) = (vec![0; self.len()], (0..self.len()).collect());
        while let Some(&first) = left.first() {
            let mut front = vec![first];
            while let Some(i) = front.pop() {
                part[i] = first;
                let at = self.points[i].at;
                front.extend(
                    left.extract_if(.., |j| squared_distance(at, self.points[*j].at) <= reach),
                );
            }
        }
        part
    }
}
