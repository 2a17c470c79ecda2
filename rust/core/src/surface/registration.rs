//! Deforms a template onto a scan, from coarse to fine, by iterative closest points.
//!
//! Surfels are matched both ways. With `g` a match's gap and `n` its normal, a step minimises
//! `Σ w (n·g)²/s²` plus the field's prior energy. The weight `w` falls with the gap, as the normals
//! part, and where the match is not mutual. Each stage adds a lattice, whose prior variance follows
//! the gaps that are left: a smooth difference in shape is thus fitted by a smooth field.
//!
//! Lengths are in the template's principal frame, where it is about 1 long.

use std::sync::Arc;

use super::field::{Field, Pull};
use super::lattice::{Stencil, Vector};
use super::matches::Matches;
use super::pose::{Anchor, Overlap};
use super::scan::Scan;
use super::similarity::Similarity;
use super::template::Template;
use crate::geometry::point::{dot, minus, plus, scaled};
use crate::runtime::{unwind_if_cancelled, vectorised};

/// The whole surface counts as this many independent matches, and an anchor as this many.
const MATCHES: f64 = 2000.0;
const ANCHOR: f64 = 30.0;
/// The stiffness of a match along the surface, beside 1 across it.
const ALONG: f64 = 0.002;
/// The last stage that is assessed. A further one only refines the points.
pub(super) const ASSESSED: usize = 2;

pub(super) struct Stage {
    /// Of the finest lattice.
    pub level: usize,
    steps: usize,
    /// Of conjugate gradients, in each step.
    iterations: usize,
    reach: f64,
    /// `s` in the first step and the last.
    tolerances: [f64; 2],
    /// The prior standard deviation on the finest lattice.
    sd: f64,
    /// If the typical gap is less than this, `sd` and `s` are lowered.
    gap: f64,
    /// How much a round trip of one spacing adds to a match's loss.
    mutual: f64,
}

#[rustfmt::skip]
pub(super) const STAGES: [Stage; 4] = [
    Stage { level: 2, steps: 5, iterations: 25, reach: 0.05, tolerances: [0.025, 0.01], sd: 0.02, gap: 0.0, mutual: 20.0 },
    Stage { level: 3, steps: 3, iterations: 10, reach: 0.025, tolerances: [0.01, 0.005], sd: 0.023, gap: 0.003, mutual: 5.0 },
    Stage { level: 4, steps: 3, iterations: 8, reach: 0.0125, tolerances: [0.005, 0.003], sd: 0.017, gap: 0.0015, mutual: 0.5 },
    Stage { level: 5, steps: 2, iterations: 8, reach: 0.008, tolerances: [0.003, 0.002], sd: 0.013, gap: 0.001, mutual: 0.1 },
];

/// How well a deformed template and a scan agree.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Agreement {
    /// The shares of the template's area, and of the scan's, that lie on the other.
    pub covered: [f64; 2],
    /// The mean of a loss between 0 and 1, from either surface.
    pub misfit: [f64; 2],
    /// The root mean square strain of the template, where it lies on the scan.
    pub strain: f64,
    pub typical_gap: f64,
}

pub(super) struct Registration<'a> {
    pub template: &'a Template,
    pub scan: Arc<Scan>,
    pub anchors: Vec<Anchor>,
    /// From the scan's frame to the template's.
    pub pose: Similarity,
    pub overlap: Overlap,
    pub field: Field<'a>,
    pub matches: Matches,
    pub agreement: Agreement,
    /// By node: the template's area, the part of it that lies on the scan, and its squared strain.
    pub locally: Vec<Vector>,
}

impl<'a> Registration<'a> {
    pub fn new(
        template: &'a Template,
        scan: Arc<Scan>,
        anchors: Vec<Anchor>,
        pose: Similarity,
        overlap: Overlap,
    ) -> Self {
        let (field, (matches, agreement, locally)) =
            (Field::new(&template.lattice), Default::default());
        Self { template, scan, anchors, pose, overlap, field, matches, agreement, locally }
    }

    /// Deform further, with the surfels of one stage.
    pub fn run(&mut self, number: usize) {
        let (template, stage) = (self.template, &STAGES[number]);
        let clouds =
            [template.scan.clouds[number].clone(), self.scan.clouds[number].moved(&self.pose)];
        let surfels = clouds[0].len();
        let mut stencils = template.stencils[number].clone();
        let of_anchor = |anchor: &Anchor| template.lattice.stencil(anchor.template, stage.level);
        stencils.extend(self.anchors.iter().map(of_anchor));
        self.matches = Matches::new(clouds, stage.reach);
        self.field.deepen(stage.level);
        self.rematch(number, true);
        let left =
            if number == 0 { 1.0 } else { (self.typical_gap() / stage.gap).clamp(0.02, 1.0) };
        self.field.expect(stage.sd * left.powf(2.5));

        let [first, last] = stage.tolerances;
        for step in 0..stage.steps {
            let progress = step as f64 / (stage.steps - 1) as f64;
            let tolerance = left.sqrt() * first * (last / first).powf(progress);
            if step > 0 {
                self.rematch(number, number == 0);
            }
            let mut pulls = vec![Pull::default(); stencils.len()];
            // Anchors lead the way, so that the first matches are already near.
            if (number, step) != (0, 0) || self.anchors.is_empty() {
                self.pull_surfels(tolerance, stage.mutual, &mut pulls);
            }
            self.pull_anchors(&stencils[surfels..], tolerance, &mut pulls[surfels..]);
            if step == 0 || number == 0 {
                self.field.precondition(&stencils, &pulls);
            }
            self.field.relax(&stencils, &pulls, stage.iterations);
        }
        if number <= ASSESSED {
            let strains = self.rematch(number, true);
            self.assess(&stencils, &strains);
        }
    }

    /// Move the template's surfels and match them. If their normals `turn` too, gives their strains.
    fn rematch(&mut self, number: usize, turn: bool) -> Vec<f64> {
        unwind_if_cancelled();
        let rest = self.template.scan.clouds[number].points.iter();
        let rest = rest.zip(&self.template.stencils[number]);
        let (moved, field, mut strains) = (&mut self.matches.clouds[0].points, &self.field, vec![]);
        vectorised(
            #[inline(always)]
            || {
                for (moved, (point, stencil)) in moved.iter_mut().zip(rest) {
                    moved.at = field.moved(point.at, stencil);
                    if turn {
                        let (normal, strain) = field.turned(point.normal, stencil);
                        moved.normal = normal;
                        strains.push(strain);
                    }
                }
            },
        );
        self.matches.update();
        strains
    }

    fn typical_gap(&self) -> f64 {
        let [template, scan] = self.overlap.weights();
        template * self.matches.typical_gap(0) + scan * self.matches.typical_gap(1)
    }

    fn pull_anchors(&self, stencils: &[Stencil], tolerance: f64, pulls: &mut [Pull]) {
        let stiffness = ANCHOR / (tolerance * tolerance);
        for ((anchor, stencil), pull) in self.anchors.iter().zip(stencils).zip(pulls) {
            let gap =
                minus(self.pose.apply(anchor.scan), self.field.moved(anchor.template, stencil));
            pull.add([0.0; 3], 0.0, stiffness, scaled(gap, stiffness));
        }
    }

    fn pull_surfels(&self, tolerance: f64, mutual: f64, pulls: &mut [Pull]) {
        let (matches, precision) = (&self.matches, tolerance.powi(-2));
        let (density, spacing) = (MATCHES / matches.clouds[0].area(), matches.spacing());
        let mutual = mutual / (spacing * spacing);
        for (side, share) in self.overlap.weights().into_iter().enumerate() {
            let areas = matches.clouds[side].areas.iter().enumerate();
            for (own, area) in areas.filter(|_| share > 0.0) {
                let it = matches.of(side, own);
                let aside = dot(it.sideways, it.sideways);
                let loss = (1.0 + 0.2 * precision * (it.across * it.across + 0.03 * aside))
                    * (1.0 + mutual * matches.round_trip(side, own));
                let weight = share * density * area * precision * it.facing.max(0.0) / loss;
                let excess = (1.0 - spacing / aside.sqrt()).max(0.0);
                let force = plus(scaled(it.normal, it.across), ALONG * excess, it.sideways);
                let (across, everywhere) = (weight * (1.0 - ALONG), weight * ALONG);
                pulls[it.surfel].add(it.normal, across, everywhere, scaled(force, weight));
            }
        }
    }

    fn assess(&mut self, stencils: &[Stencil], strains: &[f64]) {
        let matches = &self.matches;
        let size = if self.overlap == Overlap::Fragment { self.pose.scale.min(1.0) } else { 1.0 };
        let (limit, chance) = (0.4 * matches.clouds[0].spacing * size, matches.spacing().powi(2));
        let mut agreement = Agreement { typical_gap: self.typical_gap(), ..Agreement::default() };
        self.locally = vec![[0.0; 4]; self.field.len()];
        for (side, cloud) in matches.clouds.iter().enumerate() {
            let total = cloud.area();
            for (own, area) in cloud.areas.iter().enumerate() {
                let (it, share) = (matches.of(side, own), area / total);
                let beyond = (dot(it.sideways, it.sideways) - chance).max(0.0);
                let square = (it.across * it.across + beyond) / (limit * limit);
                let loss = 4.0 * (square + 1.0 - it.facing);
                let covered = if square < 1.0 && it.facing > 0.7 { share } else { 0.0 };
                agreement.misfit[side] += share * loss / (1.0 + loss);
                agreement.covered[side] += covered;
                if side == 0 {
                    agreement.strain += covered * strains[own];
                    let sums = [share, covered, share * strains[own], 0.0].map(|x| x as f32);
                    stencils[own].spread(sums, &mut self.locally);
                }
            }
        }
        agreement.strain = (agreement.strain / agreement.covered[0].max(1e-9)).sqrt();
        self.agreement = agreement;
    }

    /// What poses are compared by: the misfit, and the deformation that it took.
    pub fn cost(&self) -> f64 {
        let ([a, b], Agreement { misfit, strain, .. }) = (self.overlap.weights(), self.agreement);
        a * misfit[0] + b * misfit[1] + 0.5 * strain
    }
}
