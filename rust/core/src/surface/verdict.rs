//! Chooses among the ways in which a template may lie on a scan, and says whether to trust the best.
//!
//! A flexible field can cover almost any surface. It is the strain that tells a wrong pose or a
//! different animal: 0.1 to 0.4 among strains of mice, and 0.8 or more from a mouse to a gorilla.

use std::sync::Arc;

use super::cloud::{Cloud, faces_near};
use super::pose::{Anchor, Overlap, search};
use super::registration::{Agreement, Registration};
use super::scan::Scan;
use super::similarity::Similarity;
use super::template::Template;
use crate::Result;
use crate::geometry::Triangles;
use crate::geometry::point::{Point, distance, squared_distance};

/// A mirror image must lower the cost to this share, since most skulls are nearly symmetric.
const MIRROR_GAIN: f64 = 0.7;
/// Another pose that costs less than this many times the best leaves the choice open.
const RIVAL: f64 = 1.1;
/// A pose is deformed too if its rigid misfit is within this of the best.
const MARGIN: f64 = 0.12;
/// The greatest strain of a sound fit to a whole scan, and to a part.
const STRAIN: [f64; 2] = [0.55, 0.4];
/// Any two smooth shapes can be made to fit, and no detail confirms that the fit is the right one.
const STRAIN_IF_SMOOTH: [f64; 2] = [0.36, 0.22];
const STRAIN_WITH_ANCHORS: f64 = 1.0;

/// Why a specimen got no landmarks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    /// The mirror image of the template fits, and the template does not.
    Mirrored,
    /// Most known landmarks are not on the mesh.
    KnownAstray,
    /// This known landmark is not where the others and the surface put it.
    KnownMisplaced(usize),
    /// The template fits about as well in another pose, or on another object.
    Ambiguous,
    /// The templates fit, but put the landmarks in different places.
    Disagreement,
    /// No deformation of moderate size brings the surfaces together.
    Unlike,
    /// The mesh has no area.
    Empty,
}

/// What to do where the template's mirror image fits, and the template does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mirrors {
    Refuse,
    Keep,
    /// Try none, as when a mesh is fitted to its own reflection.
    Ignore,
}

pub(super) struct Verdict<'a> {
    pub registration: Registration<'a>,
    pub problem: Option<Problem>,
}

impl Verdict<'_> {
    /// Whether no other reading of the scan need be tried.
    fn is_plain(&self) -> bool {
        let Agreement { covered: [template, scan], strain, .. } = self.registration.agreement;
        let fits = match self.registration.overlap {
            Overlap::Fragment => scan > 0.9 && strain < 0.25,
            _ => template > 0.92 && scan > 0.85 && strain < 0.42,
        };
        fits && self.problem != Some(Problem::Unlike)
    }

    fn beats(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|it| it.problem == Some(Problem::Unlike));
        (!own && theirs)
            || (own == theirs && self.registration.cost() < 0.9 * other.registration.cost())
    }
}

/// Whether two registrations put the template in different places.
fn differ(a: &Registration, b: &Registration) -> bool {
    let [from_a, from_b] = [a, b].map(|it| it.scan.frame.then(&it.pose).inverse());
    let pairs = a.matches.clouds[0].points.iter().zip(&b.matches.clouds[0].points);
    let squares = pairs.map(|(a, b)| squared_distance(from_a.apply(a.at), from_b.apply(b.at)));
    (squares.sum::<f64>() / a.matches.clouds[0].len() as f64).sqrt() > 0.1 * from_a.scale
}

/// One template and one mesh.
pub(super) struct Case<'a> {
    pub template: &'a Template,
    pub mesh: &'a Triangles,
    /// Landmarks, and their places in the mesh's own coordinates.
    pub known: &'a [(usize, Point)],
    pub mirrors: Mirrors,
}

impl<'a> Case<'a> {
    fn anchors(&self, scan: &Scan) -> Vec<Anchor> {
        let anchor = |&(landmark, at): &(usize, Point)| Anchor {
            template: self.template.landmarks[landmark].point.at,
            scan: scan.frame.apply(at),
        };
        self.known.iter().map(anchor).collect()
    }

    fn poses(&self, scan: &Scan, body: &Cloud, overlap: Overlap) -> Result<Vec<(f64, Similarity)>> {
        let (template, may_mirror) =
            (&self.template.scan.bodies[0], self.mirrors != Mirrors::Ignore);
        search(template, body, overlap, &self.anchors(scan), may_mirror)
    }

    /// Whether the known landmarks that should lie on the mesh do so.
    pub fn check_known(&self, scan: &Scan) -> Option<Problem> {
        let cloud = &scan.clouds[1];
        let is_near = |at: Point| {
            let (at, reach) = (scan.frame.apply(at), (0.03 + cloud.spacing).powi(2));
            cloud.points.iter().any(|point| squared_distance(point.at, at) < reach)
        };
        let checked = self.known.iter().filter(|it| self.template.landmarks[it.0].is_on_surface);
        let astray: Vec<_> = checked.clone().filter(|it| !is_near(it.1)).collect();
        match 2 * astray.len() > checked.count() {
            true => Some(Problem::KnownAstray),
            false => astray.first().map(|it| Problem::KnownMisplaced(it.0)),
        }
    }

    /// The known landmark that the pose leaves furthest out, if it is far beyond the others.
    fn misplaced(&self, best: &Registration) -> Option<usize> {
        let gap = |anchor: &Anchor| distance(best.pose.apply(anchor.scan), anchor.template);
        let mut gaps: Vec<_> = best.anchors.iter().map(gap).zip(self.known).collect();
        gaps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (worst, usual) = (gaps.last()?, gaps[(gaps.len() - 1) / 2].0);
        (worst.0 > 0.12 && worst.0 > 4.0 * usual).then_some(worst.1.0)
    }

    /// Deform the template from each pose that might prove the best, and judge the winner.
    fn attempt(&self, scan: &Arc<Scan>, overlap: Overlap, is_part: bool) -> Result<Verdict<'a>> {
        let anchors = self.anchors(scan);
        let poses = self.poses(scan, &scan.bodies[0], overlap)?;
        let proper = poses.iter().position(|(_, pose)| !pose.is_mirrored());
        let mirrors_below = proper.map_or(f64::INFINITY, |first| poses[first].0 - 0.02);
        let mut entries = vec![];
        for (rank, &(misfit, pose)) in poses.iter().enumerate() {
            let may_win = misfit <= poses[0].0 + MARGIN;
            if Some(rank) == proper || may_win && (!pose.is_mirrored() || misfit < mirrors_below) {
                let (scan, anchors) = (scan.clone(), anchors.clone());
                entries.push(Registration::new(self.template, scan, anchors, pose, overlap));
            }
        }
        for stage in 0..2 {
            entries.iter_mut().for_each(|entry| entry.run(stage));
            entries.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
            let limit = entries[0].cost() / MIRROR_GAIN + 0.005;
            entries.truncate(entries.partition_point(|entry| entry.cost() <= limit).max(1));
        }
        if entries.iter().any(|entry| !entry.pose.is_mirrored()) {
            entries.retain(|entry| !entry.pose.is_mirrored());
        }
        let best = entries.remove(0);
        let Agreement { covered: [template, scanned], strain, .. } = best.agreement;
        let limits = if self.template.is_smooth() { STRAIN_IF_SMOOTH } else { STRAIN };
        let most_strain =
            if anchors.len() >= 4 { STRAIN_WITH_ANCHORS } else { limits[usize::from(is_part)] };
        let least_covered = if overlap == Overlap::Fragment { 0.2 } else { 0.7 };
        let is_rival = |other: &Registration| {
            other.cost() < RIVAL * best.cost() + 0.005 && differ(&best, other)
        };
        let problem = if let Some(landmark) = self.misplaced(&best) {
            Some(Problem::KnownMisplaced(landmark))
        } else if !(strain <= most_strain && template >= least_covered && scanned >= 0.7) {
            Some(Problem::Unlike)
        } else if entries.iter().any(is_rival) {
            Some(Problem::Ambiguous)
        } else {
            best.pose.is_mirrored().then_some(Problem::Mirrored)
        };
        Ok(Verdict { registration: best, problem })
    }

    /// Find the template within a body, and start afresh with the faces around that place.
    fn attempt_within(
        &self,
        scan: &Scan,
        body: &Cloud,
        overlap: Overlap,
    ) -> Result<Option<Verdict<'a>>> {
        let pose = self.poses(scan, body, overlap)?[0].1;
        let back = scan.frame.then(&pose).inverse();
        let surfels = self.template.scan.clouds[1].points.iter();
        let around: Vec<_> = surfels.map(|point| back.apply(point.at)).collect();
        match Scan::new(&faces_near(self.mesh, &around, 0.025 * back.scale), scan.clouds.len()) {
            Ok(part) => self.attempt(&Arc::new(part), Overlap::Whole, true).map(Some),
            Err(crate::Error::Input(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The best reading of a scan that the template does not plainly fit as a whole.
    fn reconsider(&self, scan: &Arc<Scan>, mut best: Verdict<'a>) -> Result<Verdict<'a>> {
        let mut parts = vec![];
        for body in &scan.bodies[1..] {
            parts.extend(self.attempt_within(scan, body, Overlap::Whole)?);
        }
        parts.sort_by(|a, b| a.registration.cost().total_cmp(&b.registration.cost()));
        if let [first, second, ..] = &mut parts[..]
            && (first.problem, second.problem) == (None, None)
            && second.registration.cost() < 2.0 * first.registration.cost()
            && differ(&first.registration, &second.registration)
        {
            first.problem = Some(Problem::Ambiguous);
        }
        // The volume tells a closed surface's outside, but can mislead for an open one.
        let inverted = Arc::new(Scan::clone(scan).turned_inside_out());
        let mut readings =
            (parts.into_iter().take(1).map(|part| Ok(Some(part)))).chain((0..4).map(|reading| {
                match reading {
                    0 => self.attempt(&inverted, Overlap::Whole, false).map(Some),
                    1 => self.attempt(scan, Overlap::Fragment, true).map(Some),
                    2 => self.attempt_within(scan, &scan.bodies[0], Overlap::Surplus),
                    _ => self.attempt(&inverted, Overlap::Fragment, true).map(Some),
                }
            }));
        while !best.is_plain()
            && let Some(reading) = readings.next()
        {
            best = reading?.filter(|other| other.beats(&best)).unwrap_or(best);
        }
        Ok(best)
    }

    pub fn register(&self, scan: &Arc<Scan>) -> Result<Verdict<'a>> {
        let mut best = self.attempt(scan, Overlap::Whole, false)?;
        if !best.is_plain() {
            best = self.reconsider(scan, best)?;
        }
        for stage in 2..self.template.stages() {
            best.registration.run(stage);
        }
        Ok(best)
    }
}
