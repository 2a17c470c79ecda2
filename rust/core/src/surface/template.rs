//! A mesh with its landmarks, and all that can be prepared before any scan is seen.

use ndarray::ArrayView2;

use super::cloud::{Cloud, faces_near};
use super::lattice::{Lattice, Stencil};
use super::registration::{ASSESSED, STAGES};
use super::scan::Scan;
use crate::geometry::point::{Point, Turn, cross, dot, points, scaled, turned};
use crate::geometry::{Oriented, OrientedTree, Search, Surface, TriangleMesh, Triangles};
use crate::runtime::{unwind_if_cancelled, vectorised};
use crate::{Error, Result};

/// A landmark further than this from the surface, as in the middle of an opening, stays off it.
const ON_SURFACE: f64 = 0.01;
/// If most landmarks are further than this from the surface, they do not belong to it.
const ASTRAY: f64 = 0.03;
/// A surface that is rougher than this has detail for the last stage.
const ROUGH: f64 = 0.025;
const COARSEST_LATTICE: f64 = 0.5;

pub(super) struct Landmark {
    /// In the template's principal frame.
    pub point: Oriented,
    pub stencil: Stencil,
    /// The nearest surfel of the stage that is assessed.
    pub surfel: usize,
    pub is_on_surface: bool,
    /// How well the surface around it fixes the direction that it fixes least: from 0 on a plane
    /// or a ridge, to 1/9 at a corner.
    pub grip: f64,
}

/// A mesh and its landmarks, ready to be carried to any number of scans.
pub struct Template {
    pub(super) scan: Scan,
    pub(super) lattice: Lattice,
    /// Of each stage's surfels.
    pub(super) stencils: Vec<Vec<Stencil>>,
    pub(super) landmarks: Vec<Landmark>,
}

/// `1 / tr(S⁻¹)` at each surfel, for the local mean `S` of the normals' outer products.
fn grips(cloud: &Cloud, stencils: &[Stencil], nodes: usize) -> Vec<f64> {
    let mut rows = [0; 3].map(|_| vec![[0.0; 4]; nodes]);
    for ((point, area), stencil) in cloud.patches().zip(stencils) {
        for (a, row) in rows.iter_mut().enumerate() {
            let [x, y, z] = scaled(point.normal, area * point.normal[a]);
            stencil.spread([x, y, z, area].map(|x| x as f32), row);
        }
    }
    let grip = |stencil: &Stencil| {
        let sums = rows.each_ref().map(|row| stencil.evaluate(row).map(f64::from));
        let [a, b, c]: Turn = sums.map(|[x, y, z, area]| scaled([x, y, z], 1.0 / area));
        let minors = cross(b, c)[0] + cross(c, a)[1] + cross(a, b)[2];
        (dot(a, cross(b, c)) / minors.max(1e-9)).max(0.0)
    };
    stencils.iter().map(grip).collect()
}

impl Template {
    /// # Errors
    /// The mesh has no area, or the landmarks are not on it.
    pub fn new(mesh: TriangleMesh<'_>, landmarks: ArrayView2<'_, f64>) -> Result<Self> {
        let (mesh, given) = (Triangles::new(mesh)?, points(landmarks));
        let mut scan = Scan::new(&mesh, ASSESSED + 1)?;
        if scan.clouds[ASSESSED].roughness > ROUGH {
            scan = Scan::new(&mesh, STAGES.len())?;
        }
        let within = ASTRAY / scan.frame.scale;
        let surface = Surface::new(faces_near(&mesh, &given, within)).ok();
        let hit = |&at: &Point| {
            unwind_if_cancelled();
            surface.as_ref()?.search(at, Search { within, ..Search::default() })
        };
        let hits: Vec<_> = given.iter().map(hit).collect();
        let close = hits.iter().flatten().count();
        let at: Vec<_> = given.iter().map(|&x| scan.frame.apply(x)).collect();
        if 2 * close <= given.len() || !at.as_flattened().iter().all(|x| x.abs() < 100.0) {
            return Err(Error::Input(format!(
                "only {close} of its {} landmarks lie on its mesh. Check that both are in the same \
                 units and the same frame; Slicer's markups lie on a mesh from another program if \
                 they are read with frame='LPS'",
                given.len()
            )));
        }

        let last = STAGES[scan.clouds.len() - 1].level;
        let surfels = scan.clouds.iter().flat_map(|cloud| &cloud.points).map(|point| point.at);
        let lattice = Lattice::new(surfels.chain(at.iter().copied()), COARSEST_LATTICE, last + 1);
        let stencils: Vec<Vec<_>> = (scan.clouds.iter().zip(&STAGES))
            .map(|(it, stage)| {
                it.points.iter().map(|x| lattice.stencil(x.at, stage.level)).collect()
            })
            .collect();
        let cloud = &scan.clouds[ASSESSED];
        let grips = grips(cloud, &stencils[ASSESSED], lattice.nodes(STAGES[ASSESSED].level).end);
        let tree = OrientedTree::new(&cloud.points, 0.5 * cloud.spacing);
        let landmark = |(i, &at): (usize, &Point)| {
            unwind_if_cancelled();
            let face = hits[i].map_or([0.0; 3], |hit| turned(hit.normal, &scan.frame.turn));
            let query = Oriented { at, normal: scaled(face, scan.outwards) };
            let surfel = vectorised(
                #[inline(always)]
                || tree.nearest(&query, 0),
            );
            Landmark {
                // A surfel's normal is steadier than a single face's.
                point: Oriented { at, normal: cloud.points[surfel].normal },
                stencil: lattice.stencil(at, last),
                surfel,
                is_on_surface: hits[i]
                    .is_some_and(|it| it.distance * scan.frame.scale <= ON_SURFACE),
                grip: grips[surfel],
            }
        };
        let landmarks = at.iter().enumerate().map(landmark).collect();
        Ok(Self { scan, lattice, stencils, landmarks })
    }

    pub(super) fn is_smooth(&self) -> bool {
        self.stages() < STAGES.len()
    }

    pub(super) fn stages(&self) -> usize {
        self.scan.clouds.len()
    }
}
