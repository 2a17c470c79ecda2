//! From registrations to points on the mesh, each with its doubt.

use std::sync::Arc;

use ndarray::{ArrayView2, ArrayView3};
use rayon::prelude::*;

use super::cloud::faces_near;
use super::registration::{ASSESSED, Registration};
use super::scan::Scan;
use super::template::Template;
use super::verdict::{Case, Mirrors, Problem};
use crate::geometry::point::{Point, distance, plus, points, scaled, unit};
use crate::geometry::{Oriented, Search, Surface, TriangleMesh, Triangles};
use crate::runtime::unwind_if_cancelled;
use crate::{Error, Result};

/// A point this near a face that looks its way is on that face. Lengths are shares of the size.
const NEAR: f64 = 0.012;
/// Where the surfaces otherwise agree, it is sought this far.
const FAR: f64 = 0.04;
/// The least cosine between a point's normal and its face's.
const FACING: f64 = 0.3;
/// Templates disagree if half their points are this far from the consensus.
const DISAGREEMENT: f64 = 0.04;

/// The landmarks of one mesh.
#[derive(Debug, Clone, Default)]
pub struct Placed {
    /// Where the templates put each point, even if there is a `problem` or it is not `present`.
    pub points: Vec<Point>,
    /// False where the mesh lacks that part.
    pub present: Vec<bool>,
    /// The expected distance from the true place, in the mesh's units.
    pub doubt: Vec<f64>,
    /// The shares of the template's area, and of the mesh's, that lie on the other.
    pub covered: [f64; 2],
    pub strain: f64,
    /// How many templates fitted.
    pub templates: usize,
    pub mirrored: bool,
    pub problem: Option<Problem>,
}

/// Where one template puts one landmark.
#[derive(Clone, Copy)]
struct Estimate {
    /// In the mesh's own coordinates, with the normal that its faces have.
    point: Oriented,
    is_on_surface: bool,
    /// Whether the template around it lies on the scan.
    is_supported: bool,
    is_present: bool,
    doubt: f64,
}

struct Opinion {
    estimates: Vec<Estimate>,
    size: f64,
    covered: [f64; 2],
    strain: f64,
    mirrored: bool,
    problem: Option<Problem>,
}

/// A point's mean error, as a share of the size, if it needs no moving onto the mesh.
///
/// It grows with the deformation, with the gaps that are left, and with the freedom to slide. The
/// power law is a gamma regression on mouse skulls and smooth simulated shapes together.
fn expected_error(strain: f64, typical_gap: f64, grip: f64) -> f64 {
    (0.028 * strain.powf(0.7) * typical_gap.powf(0.4) / (grip + 0.003).sqrt()).max(1e-12)
}

fn estimates(registration: &Registration) -> (Vec<Estimate>, f64) {
    let Registration { template, scan, field, agreement, .. } = registration;
    let back = scan.frame.then(&registration.pose).inverse();
    let estimates = template.landmarks.iter().map(|landmark| {
        unwind_if_cancelled();
        let at = field.moved(landmark.point.at, &landmark.stencil);
        let (normal, _) = field.turned(landmark.point.normal, &landmark.stencil);
        let around = template.stencils[ASSESSED][landmark.surfel].evaluate(&registration.locally);
        let [area, covered, strain, _] = around.map(f64::from);
        let strain = 0.5 * ((strain / area).sqrt() + agreement.strain);
        Estimate {
            point: back.carry(&Oriented { at, normal: scaled(normal, scan.outwards) }),
            is_on_surface: landmark.is_on_surface,
            is_supported: covered > 0.5 * area,
            is_present: covered > 0.5 * area,
            doubt: back.scale * expected_error(strain, agreement.typical_gap, landmark.grip),
        }
    });
    (estimates.collect(), back.scale)
}

impl Estimate {
    /// Move onto the mesh, on the same side of the bone. Gives the distance.
    fn settle(&mut self, surface: Option<&Surface>, size: f64) -> Option<f64> {
        unwind_if_cancelled();
        let surface = surface.filter(|_| self.is_on_surface)?;
        let seek = |cosine: f64, within: f64| {
            let facing = Some((self.point.normal, cosine));
            surface.search(self.point.at, Search { facing, within: within * size, start: None })
        };
        let further = || self.is_supported.then(|| seek(-0.2, FAR)).flatten();
        let hit = seek(FACING, NEAR).or_else(further);
        self.is_present = hit.is_some();
        self.point.at = hit?.point;
        Some(hit?.distance)
    }
}

/// The geometric median of several templates' points, with weights that fall with their doubt, and
/// the median distance from it.
fn consensus(all: &[Estimate], size: f64) -> (Estimate, f64) {
    let is_present = 2 * all.iter().filter(|it| it.is_present).count() >= all.len();
    let mut voters: Vec<_> =
        all.iter().filter(|it| it.is_present || !is_present).copied().collect();
    if let [only] = voters[..] {
        return (only, 0.0);
    }
    // A specimen that is itself a template must not keep its own digitising error, which the
    // other specimens do not have.
    voters.sort_by(|a, b| a.doubt.total_cmp(&b.doubt));
    let least = 0.6 * voters[voters.len() / 2].doubt;
    voters.iter_mut().for_each(|it| it.doubt = it.doubt.max(least));
    let mean = |weight: &dyn Fn(&Estimate) -> f64, of: fn(&Estimate) -> Point| {
        let total: f64 = voters.iter().map(weight).sum();
        voters.iter().fold([0.0; 3], |sum, it| plus(sum, weight(it) / total, of(it)))
    };
    let mut at = mean(&|_| 1.0, |it| it.point.at);
    // Weiszfeld's iteration. Points that are very near count as in a mean.
    for _ in 0..20 {
        let weight =
            |it: &Estimate| 1.0 / (it.doubt * distance(it.point.at, at).hypot(0.002 * size));
        at = mean(&weight, |it| it.point.at);
    }
    let mut gaps: Vec<f64> = voters.iter().map(|it| distance(it.point.at, at)).collect();
    gaps.sort_by(f64::total_cmp);
    let count = voters.len() as f64;
    let spread = gaps.iter().sum::<f64>() / (count * (count - 1.0)).sqrt();
    let own = count / voters.iter().map(|it| it.doubt.recip()).sum::<f64>();
    let normal = unit(mean(&|_| 1.0, |it| it.point.normal)).unwrap_or(voters[0].point.normal);
    let estimate = Estimate {
        point: Oriented { at, normal },
        is_on_surface: is_present && voters.iter().any(|it| it.is_on_surface),
        is_supported: true,
        is_present,
        doubt: own.powf(1.0 / count) * (0.9 * spread).hypot(0.42 * own).powf(1.0 - 1.0 / count),
    };
    (estimate, gaps[gaps.len() / 2])
}

fn combine(mesh: &Triangles, mut opinions: Vec<Opinion>, mirrors: Mirrors) -> Placed {
    // If none is sound, the one that came nearest shows what went wrong.
    let least = opinions.iter().map(|it| it.problem).min().flatten();
    let mut problem = least.filter(|&it| (mirrors, it) != (Mirrors::Keep, Problem::Mirrored));
    opinions.retain(|it| it.problem == least);
    let count = opinions.len() as f64;
    let mean = |of: fn(&Opinion) -> f64| opinions.iter().map(of).sum::<f64>() / count;
    let (size, strain) = (mean(|it| it.size), mean(|it| it.strain));
    let covered = [mean(|it| it.covered[0]), mean(|it| it.covered[1])];
    let all: Vec<_> = opinions.iter().flat_map(|it| &it.estimates).map(|it| it.point.at).collect();
    let surface = Surface::new(faces_near(mesh, &all, FAR * size)).ok();
    for estimate in opinions.iter_mut().flat_map(|it| &mut it.estimates) {
        // The same regression: the further a point had to move, the greater its error.
        let moved = estimate.settle(surface.as_ref(), size).unwrap_or(0.002 * size);
        estimate.doubt = (estimate.doubt * (1.0 + moved / (0.0005 * size)).powf(0.35)).max(moved);
    }
    let agreed = (0..opinions[0].estimates.len()).map(|landmark| {
        let each: Vec<_> = opinions.iter().map(|it| it.estimates[landmark]).collect();
        let (mut estimate, gap) = consensus(&each, size);
        if gap > 0.0 {
            estimate.settle(surface.as_ref(), size);
        }
        (estimate, gap)
    });
    let (agreed, gaps): (Vec<_>, Vec<_>) = agreed.unzip();
    if 2 * gaps.iter().filter(|&&gap| gap > DISAGREEMENT * size).count() >= gaps.len() {
        problem = problem.or(Some(Problem::Disagreement));
    }
    Placed {
        points: agreed.iter().map(|it| it.point.at).collect(),
        present: agreed.iter().map(|it| it.is_present).collect(),
        doubt: agreed.iter().map(|it| it.doubt).collect(),
        covered,
        strain,
        templates: if problem.is_none() { opinions.len() } else { 0 },
        mirrored: opinions[0].mirrored,
        problem,
    }
}

fn place_one(
    templates: &[&Template],
    mesh: TriangleMesh<'_>,
    known: ArrayView2<'_, f64>,
    mirrors: Mirrors,
) -> Result<Placed> {
    let (mesh, count) = (&Triangles::new(mesh)?, known.nrows());
    let refused = |problem| Placed {
        points: vec![[f64::NAN; 3]; count],
        present: vec![false; count],
        doubt: vec![f64::NAN; count],
        covered: [f64::NAN; 2],
        strain: f64::NAN,
        problem: Some(problem),
        ..Placed::default()
    };
    let scan = match Scan::new(mesh, templates.iter().map(|it| it.stages()).fold(0, usize::max)) {
        Err(Error::Input(_)) => return Ok(refused(Problem::Empty)),
        scan => Arc::new(scan?),
    };
    let is_known = |(_, at): &(usize, Point)| at.iter().all(|x| x.is_finite());
    let known: &Vec<_> = &points(known).into_iter().enumerate().filter(is_known).collect();
    if let Some(problem) =
        (Case { template: templates[0], mesh, known, mirrors }).check_known(&scan)
    {
        return Ok(refused(problem));
    }
    let opinions = templates.par_iter().map(|&template| {
        let verdict = Case { template, mesh, known, mirrors }.register(&scan)?;
        let (fit, problem) = (&verdict.registration, verdict.problem);
        let ((estimates, size), [own, scanned]) = (estimates(fit), fit.agreement.covered);
        let covered = [own, scanned * (fit.scan.area() / scan.area()).min(1.0)];
        let (strain, mirrored) = (fit.agreement.strain, fit.pose.is_mirrored());
        Ok(Opinion { estimates, size, covered, strain, mirrored, problem })
    });
    let mut placed = combine(mesh, opinions.collect::<Result<_>>()?, mirrors);
    for &(i, at) in known {
        (placed.points[i], placed.present[i], placed.doubt[i]) = (at, true, 0.0);
    }
    Ok(placed)
}

/// Carry the templates' landmarks to each mesh. Those that are `known`, as (meshes, landmarks, 3)
/// with NaN for the rest, stay as they are and guide the others.
///
/// # Errors
/// The numbers of landmarks or meshes differ, or a mesh's faces name vertices that it lacks.
pub fn place(
    templates: &[&Template],
    meshes: &[TriangleMesh<'_>],
    known: ArrayView3<'_, f64>,
    mirrors: Mirrors,
) -> Result<Vec<Placed>> {
    let fits = |template: &&Template| known.dim() == (meshes.len(), template.landmarks.len(), 3);
    if templates.is_empty() || !templates.iter().all(fits) {
        return Err(Error::Input("give each template and each mesh the same landmarks".into()));
    }
    let each = meshes.par_iter().zip(known.outer_iter());
    each.map(|(&mesh, known)| place_one(templates, mesh, known, mirrors)).collect()
}
