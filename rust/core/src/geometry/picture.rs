//! Shaded pictures of a mesh by a depth buffer, and which points the mesh hides.

use std::array::from_fn;

use ndarray::{Array3, ArrayView1, ArrayView2};
use rayon::prelude::*;

use super::point::{Point, bounds, distance, dot, plus, point, scaled, unit};
use super::surface::{Search, Surface};
use super::triangles::{TriangleMesh, Triangles};
use crate::runtime::Control;
use crate::{Error, Result};

/// Towards the lamp, which is above the viewer's left shoulder.
const LIGHT: Point = [-0.3, 0.4, 0.866];
/// The brightness of a face that the lamp does not reach.
const AMBIENT: f64 = 0.4;
/// A vertex's normal shades a face if their cosine exceeds this. Otherwise the vertex is on a crease.
const CREASE: f64 = 0.7;
/// Pictures of up to this many pixels have four samples in each.
const SMOOTHED: usize = 4_000_000;
const NO_FACE: u32 = u32::MAX;

/// As shares of the mesh's diagonal: how far from the surface a point still counts as on it, and
/// how far a marker stands out from there.
const SUNKEN: f64 = 0.02;
const LIFT: f64 = 0.004;

/// The barycentric weights of `(x, y)` in a triangle's projection; not finite if that has no area.
#[inline(always)]
fn weights(corners: &[Point; 3], x: f64, y: f64) -> [f64; 3] {
    // Two faces get opposite values for the edge that they share, so no sample falls between them.
    let areas: [f64; 3] = from_fn(|i| {
        let (a, b) = (corners[(i + 1) % 3], corners[(i + 2) % 3]);
        (a[0] - x) * (b[1] - y) - (a[1] - y) * (b[0] - x)
    });
    scaled(areas, 1.0 / (areas[0] + areas[1] + areas[2]))
}

/// The foremost face at each sample, row by row. Samples lie at whole coordinates.
fn foremost(mesh: &Triangles, [width, height]: [usize; 2], control: &Control) -> Result<Vec<u32>> {
    let mut depths = vec![f32::NEG_INFINITY; width * height];
    let mut faces = vec![NO_FACE; width * height];
    for face in 0..mesh.faces.len() {
        control.check()?;
        let corners = mesh.corners(face);
        let [low, high] = bounds(corners.into_iter());
        let span = |a: usize, end: usize| low[a].ceil() as usize..end.min((high[a] + 1.0) as usize);
        for y in span(1, height) {
            for x in span(0, width) {
                let own = weights(&corners, x as f64, y as f64);
                let (depth, at) = (dot(own, corners.map(|x| x[2])) as f32, y * width + x);
                if own.iter().all(|weight| (0.0..2.0).contains(weight)) && depth > depths[at] {
                    (depths[at], faces[at]) = (depth, face as u32);
                }
            }
        }
    }
    Ok(faces)
}

/// Red, green, blue and opacity at each pixel, from the bottom row up.
///
/// The vertices are in pixels: rightwards, upwards, and towards the viewer. `values` has a number
/// from 0 to 1 for each, which chooses among the rows of `palette`. Both sides of a face are lit,
/// because files disagree on which is the outside.
///
/// # Errors
/// The mesh is faulty, or the values or the palette do not suit it.
pub fn rasterise(
    mesh: TriangleMesh<'_>,
    values: ArrayView1<'_, f64>,
    palette: ArrayView2<'_, f64>,
    [width, height]: [usize; 2],
    control: &Control,
) -> Result<Array3<u8>> {
    let mut mesh = Triangles::new(mesh)?;
    let palette: Vec<Point> = palette.outer_iter().map(point).collect();
    if values.len() != mesh.vertices.len() || palette.is_empty() {
        return Err(Error::Input("a picture needs a value for each vertex, and colours".into()));
    }
    let fine = if width.saturating_mul(height) <= SMOOTHED { 2 } else { 1 };
    mesh.vertices.iter_mut().for_each(|x| *x = x.map(|x| x * fine as f64 - 0.5));
    let mut picture = Array3::zeros((height, width, 4));
    let (faces, normals) =
        (foremost(&mesh, [fine * width, fine * height], control)?, mesh.vertex_normals());
    let colour = |x: usize, y: usize| {
        let face = Some(faces[y * fine * width + x]).filter(|&face| face != NO_FACE)? as usize;
        let own = weights(&mesh.corners(face), x as f64, y as f64);
        let flat = unit(mesh.area_normal(face))?;
        let flat = scaled(flat, flat[2].signum());
        let (mut normal, mut value) = ([0.0; 3], 0.0);
        for (weight, vertex) in own.into_iter().zip(mesh.faces[face].map(|i| i as usize)) {
            let cosine = dot(normals[vertex], flat);
            normal = match cosine.abs() > CREASE {
                true => plus(normal, weight * cosine.signum(), normals[vertex]),
                false => plus(normal, weight, flat),
            };
            value += weight * values[vertex];
        }
        let lit = AMBIENT + (1.0 - AMBIENT) * dot(unit(normal)?, LIGHT).max(0.0);
        let entry = ((value * palette.len() as f64) as usize).min(palette.len() - 1);
        Some(scaled(palette[entry], lit))
    };
    let pixels = picture.as_slice_mut().unwrap_or_default().as_chunks_mut::<4>().0;
    pixels.par_chunks_mut(width.max(1)).enumerate().try_for_each(|(y, row)| {
        for (x, pixel) in row.iter_mut().enumerate() {
            let samples = (0..fine * fine).map(|i| (fine * x + i % fine, fine * y + i / fine));
            let (count, sum) = samples
                .filter_map(|(x, y)| colour(x, y))
                .fold((0.0, [0.0; 3]), |(count, sum), own| (count + 1.0, plus(sum, 1.0, own)));
            if count > 0.0 {
                let [red, green, blue] = scaled(sum, 1.0 / count);
                let opacity = count / (fine * fine) as f64;
                *pixel = [red, green, blue, opacity].map(|x| (255.0 * x + 0.5) as u8);
            }
        }
        control.check()
    })?;
    Ok(picture)
}

/// Whether each point can be seen from far away in the direction `towards`.
///
/// A point just under the surface, as digitised and averaged ones often are, shows if the surface
/// over it does.
///
/// # Errors
/// The mesh is faulty.
pub fn visible(
    mesh: TriangleMesh<'_>,
    points: ArrayView2<'_, f64>,
    towards: Point,
    control: &Control,
) -> Result<Vec<bool>> {
    let mut mesh = Triangles::new(mesh)?;
    mesh.face_outwards();
    let [low, high] = bounds(mesh.vertices.iter().copied());
    let (size, surface) = (distance(low, high), Surface::new(mesh)?);
    let towards = unit(towards).unwrap_or_default();
    let is_clear = |from: Point| {
        surface.cast(plus(from, 1e-6 * size, towards), towards, Search::default()).is_none()
    };
    let shows = |at: Point| {
        let foot = || surface.search(at, Search { within: SUNKEN * size, ..Search::default() });
        is_clear(at)
            || foot().is_some_and(|foot| {
                is_clear(foot.point) || is_clear(plus(foot.point, LIFT * size, foot.normal))
            })
    };
    let each = (0..points.nrows()).into_par_iter();
    let seen = each.map(|i| control.check().is_ok() && shows(point(points.row(i)))).collect();
    control.check().map(|()| seen)
}
