//! Many searches on one mesh, from arrays to arrays.

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::point::{point, unit};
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
    count: usize,
    control: &Control,
    query: impl Fn(&Surface, usize) -> Option<Hit> + Sync,
) -> Result<Hits> {
    let surface = Surface::new(Triangles::new(mesh)?)?;
    let missed = || Array2::from_elem((count, 3), f64::NAN);
    let (distances, faces) = (vec![f64::NAN; count], vec![-1; count]);
    let mut hits = Hits { points: missed(), distances, faces, normals: missed() };
    let mut found = Vec::new();
    control.expect(count);
    for start in (0..count).step_by(BLOCK) {
        let rows = (start..count.min(start + BLOCK)).into_par_iter();
        rows.map(|i| control.check().ok().and_then(|()| query(&surface, i)))
            .collect_into_vec(&mut found);
        control.check()?;
        for (i, hit) in (start..).zip(&found).filter_map(|(i, hit)| Some((i, hit.as_ref()?))) {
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
    each_query(mesh, points.nrows(), control, |surface, i| {
        let facing = match normals {
            Some(normals) => Some((unit(point(normals.row(i)))?, 0.0)),
            None => None,
        };
        surface.search(point(points.row(i)), Search { facing, ..Search::default() })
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
    each_query(mesh, origins.nrows(), control, |surface, i| {
        surface.cast(point(origins.row(i)), unit(point(directions.row(i)))?, Search::default())
    })
}
