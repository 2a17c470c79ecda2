//! Even points on a surface: a centroidal Voronoi tessellation, by Lloyd's iteration on surfels.

use ndarray::ArrayView2;

use super::cloud::{Cloud, cumulative_areas, samples};
use super::scan::Scan;
use crate::geometry::point::{
    Point, cross, dot, minus, perpendicular, plus, points, scaled, turned, unit,
};
use crate::geometry::{Oriented, OrientedTree, Search, Surface, TriangleMesh, Triangles};
use crate::runtime::{Control, memory, vectorised};
use crate::{Error, Result};

const ITERATIONS: usize = 30;
const SAMPLES_PER_POINT: usize = 200;

/// Whether a point sees the outside, along at least two of five rays around its normal.
fn is_outer(surface: &Surface, point: &Oriented, clearance: f64) -> bool {
    let first = perpendicular(point.normal);
    let tilts = [([0.0; 3], 0.0), (first, 0.8), (first, -0.8)];
    let tilts = tilts.into_iter().chain([0.8, -0.8].map(|it| (cross(point.normal, first), it)));
    let from = plus(point.at, clearance, point.normal);
    let escapes = |direction: &Point| surface.cast(from, *direction, Search::default()).is_none();
    let directions = tilts.filter_map(|(side, slope)| unit(plus(point.normal, slope, side)));
    directions.filter(escapes).nth(1).is_some()
}

/// `count` points that cover a mesh evenly, together with some `fixed` ones.
///
/// With `outer`, they keep off inner surfaces such as a braincase's. With `half`, a point of a plane
/// and its normal, they keep to the side that the normal points to.
///
/// # Errors
/// No surface is left, or the work was cancelled.
pub fn spread(
    mesh: TriangleMesh<'_>,
    count: usize,
    fixed: ArrayView2<'_, f64>,
    outer: bool,
    half: Option<(Point, Point)>,
    control: &Control,
) -> Result<Vec<Point>> {
    let mesh = Triangles::new(mesh)?;
    let Scan { frame, outwards, .. } = Scan::new(&mesh, 1)?;
    let (cumulative, back) = (cumulative_areas(&mesh), frame.inverse());
    let draws = count.saturating_mul(SAMPLES_PER_POINT).max(50_000);
    memory::require(&[draws, 2]);
    let share = cumulative[cumulative.len() - 1] * frame.scale * frame.scale / draws as f64;
    let patches = samples(&mesh, &cumulative, draws)
        .filter(|it| half.is_none_or(|(origin, normal)| dot(minus(it.at, origin), normal) > 0.0))
        .map(|it| (frame.carry(&Oriented { normal: scaled(it.normal, outwards), ..it }), share));
    let all = Cloud::merged(patches, (6.0 * share).sqrt());
    let surface = Surface::new(mesh)?;
    let on_mesh = |point: &Oriented, within: f64| {
        let point = back.carry(point);
        let facing = Some((scaled(point.normal, outwards), 0.0));
        let hit =
            surface.search(point.at, Search { facing, within: within * back.scale, start: None });
        Some(Oriented { at: hit?.point, ..point })
    };
    let is_seen = |point: Oriented| is_outer(&surface, &point, 0.002 * back.scale);
    let cloud = all.filtered(|i| {
        control.check().is_ok()
            && on_mesh(&all.points[i], all.spacing).is_some_and(|it| !outer || is_seen(it))
    });
    control.check()?;
    if cloud.len() < 2 * count {
        return Err(Error::Input(
            "too little of the surface can be seen from outside; use outer=False".into(),
        ));
    }

    let mut seeds = cloud.thinned(count);
    seeds.extend(points(fixed).into_iter().map(|at| Oriented {
        at: frame.apply(at),
        normal: turned(scaled(surface.closest(at).normal, outwards), &frame.turn),
    }));
    let reach = 0.3 * (cloud.area() / count as f64).sqrt();
    let mut owners = vec![0; cloud.len()];
    for _ in 0..ITERATIONS {
        control.check()?;
        let tree = OrientedTree::new(&seeds, reach);
        let mut sums = vec![(Oriented::default(), 0.0); seeds.len()];
        vectorised(
            #[inline(always)]
            || {
                for ((point, area), owner) in cloud.patches().zip(&mut owners) {
                    *owner = tree.nearest(&point, *owner);
                    let (sum, total) = &mut sums[*owner];
                    sum.at = plus(sum.at, area, point.at);
                    sum.normal = plus(sum.normal, area, point.normal);
                    *total += area;
                }
            },
        );
        for (seed, (sum, area)) in seeds[..count].iter_mut().zip(sums) {
            if let Some(normal) = unit(sum.normal) {
                *seed = Oriented { at: scaled(sum.at, 1.0 / area), normal };
            }
        }
    }
    // A cell's centre may lie off the surface, but each surfel has a face.
    let tree = OrientedTree::new(&cloud.points, reach);
    let settled = |seed: &Oriented| {
        let nearest = &cloud.points[tree.nearest(seed, 0)];
        on_mesh(nearest, all.spacing).map_or(back.apply(nearest.at), |it| it.at)
    };
    Ok(seeds[..count].iter().map(settled).collect())
}
