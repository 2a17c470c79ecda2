//! Many searches on one mesh, from arrays to arrays.

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::hierarchy::morton_order;
use super::point::{Point, point, points, unit};
use super::surface::{Hit, Search, Surface};
use super::triangles::{TriangleMesh, Triangles};
use crate::Result;
use crate::runtime::Control;

/// Queries whose hits are held at a time.
const BLOCK: usize = 4096;

/// One row a query; NaN, and the face -1, for a miss.
pub struct Hits {
    pub points: Array2<f64>,
    pub distances: Vec<f64>,
    pub faces: Vec<i64>,
    pub normals: Array2<f64>,
}

fn each_query(
    mesh: TriangleMesh<'_>,
    origins: ArrayView2<'_, f64>,
    control: &Control,
    query: impl Fn(&Surface, Point, usize) -> Option<Hit> + Sync,
) -> Result<Hits> {
    let surface = Surface::new(Triangles::new(mesh)?)?;
    let (count, origins) = (origins.nrows(), points(origins));
    let missed = || Array2::from_elem((count, 3), f64::NAN);
    let (distances, faces) = (vec![f64::NAN; count], vec![-1; count]);
    let mut hits = Hits { points: missed(), distances, faces, normals: missed() };
    let mut found = Vec::new();
    control.expect(count);
    // Neighbouring queries visit the same nodes, which then stay in the cache.
    for rows in morton_order(&origins).chunks(BLOCK) {
        let block: Vec<(Point, usize)> = rows.iter().map(|&i| (origins[i], i)).collect();
        let each = block.into_par_iter().with_min_len(64);
        each.map(|(at, i)| control.check().ok().and_then(|()| query(&surface, at, i)))
            .collect_into_vec(&mut found);
        control.check()?;
        for (i, hit) in rows.iter().zip(&found).filter_map(|(&i, hit)| Some((i, hit.as_ref()?))) {
            (hits.distances[i], hits.faces[i]) = (hit.distance, hit.face as i64);
            for a in 0..3 {
                (hits.points[[i, a]], hits.normals[[i, a]]) = (hit.point[a], hit.normal[a]);
            }
        }
        control.advance(found.len());
    }
    Ok(hits)
}

/// The closest point to each of `points`; with `normals`, among the faces within a right angle.
///
/// # Errors
/// The mesh is faulty.
pub fn closest_points(
    mesh: TriangleMesh<'_>,
    points: ArrayView2<'_, f64>,
    normals: Option<ArrayView2<'_, f64>>,
    control: &Control,
) -> Result<Hits> {
    each_query(mesh, points, control, |surface, at, i| {
        let facing = match normals {
            Some(normals) => Some((unit(point(normals.row(i)))?, 0.0)),
            None => None,
        };
        surface.search(at, Search { facing, ..Search::default() })
    })
}

/// The first hit of each ray. Directions may have any length.
///
/// # Errors
/// The mesh is faulty.
pub fn cast_rays(
    mesh: TriangleMesh<'_>,
    origins: ArrayView2<'_, f64>,
    directions: ArrayView2<'_, f64>,
    control: &Control,
) -> Result<Hits> {
    each_query(mesh, origins, control, |surface, from, i| {
        surface.cast(from, unit(point(directions.row(i)))?, Search::default())
    })
}
