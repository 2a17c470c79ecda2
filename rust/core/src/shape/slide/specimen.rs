//! One specimen's sliding, as a function of the places of its points.

use ndarray::{ArrayView2, ArrayViewMut2};

use super::metric::{Direction, Metric, Solver, gather};
use super::patch::{Patch, SUPPORT, spacing};
use super::sliders::{Chain, Sliders};
use super::track::{Track, chord_lengths};
use super::{Carrier, Criterion};
use crate::geometry::point::{
    Neighbours, Point, centroid, cross, cross_products, dot, minus, perpendicular, plus, point,
    points, scaled, turned, unit,
};
use crate::geometry::{Hit, Search, Surface, TriangleMesh, Triangles};
use crate::runtime::Control;
use crate::shape::planar::inner;
use crate::shape::rotation::{best_turn, standardize};
use crate::{Error, Result};

/// A gap along a curve resists once it falls to this share of its length in the reference.
const NARROW: f64 = 0.25;
/// The stiffness at the edge of a patch, relative to that of moving the landmark alone.
const LEASH: f64 = 0.03;
/// A slider may start this far from its outline or mesh, relative to the specimen's mean radius.
const FAR: f64 = 0.1;
/// The least cosine between a point's side and the normal of a face that it may lie on. Curves often
/// follow a ridge, where both flanks must count.
const SURFACE_FACING: f64 = 0.0;
const CURVE_FACING: f64 = -0.5;
/// The same for a first face, so that the wall of a pit in the other side does not pass for it.
const START_FACING: f64 = 0.6;
/// How far a point may go to reach its side, in units of [`FAR`].
const THICKEST: f64 = 2.5;
/// The slope of a polyline is averaged over this share of the points' spacing, to either side.
pub(super) const BLUR: f64 = 0.25;

/// What all specimens share.
pub(super) struct Template<'a> {
    reference: Vec<Point>,
    sliders: &'a Sliders,
    /// Each with the share of its length that lies before each of its points in the reference.
    chains: Vec<(Chain, Vec<f64>)>,
    pub metric: Metric,
    /// The direction in which the surface faces at each landmark; empty without meshes.
    pub sides: Vec<Point>,
}

impl<'a> Template<'a> {
    pub fn new(
        reference: ArrayView2<'_, f64>,
        sliders: &'a Sliders,
        criterion: Criterion,
        sides: Vec<Point>,
        control: &Control,
    ) -> Result<Self> {
        let chains = sliders.chains();
        let mut free = vec![0; reference.nrows()];
        chains.iter().flat_map(|x| &x.landmarks[x.sliding()]).for_each(|&j| free[j] = 1);
        sliders.surface().for_each(|j| free[j] = 2);
        let metric = Metric::new(reference, criterion, &free, control)?;
        let reference = points(reference);
        let with_shares = |chain: Chain| {
            let nodes: Vec<Point> = chain.landmarks.iter().map(|&j| reference[j]).collect();
            let lengths = chord_lengths(&nodes);
            (chain, lengths.iter().map(|x| x / lengths[lengths.len() - 1]).collect())
        };
        Ok(Self {
            chains: chains.into_iter().map(with_shares).collect(),
            reference,
            sliders,
            metric,
            sides,
        })
    }
}

/// Where the sliders are. Curve points have one place each, and come before surface points with two.
#[derive(Clone)]
pub(super) struct State {
    pub places: Vec<f64>,
    points: Vec<Point>,
    /// How the points move with each place.
    tangents: Vec<Direction>,
    /// On a mesh, the face that each landmark lies on.
    faces: Vec<usize>,
}

/// The greatest distance of a slider from its outline or mesh, among `count` landmarks at unit size.
pub(super) fn far(count: usize) -> f64 {
    FAR / (count as f64).sqrt()
}

/// A specimen's landmarks, centred and at unit size.
pub(super) struct Standardised {
    pub points: Vec<Point>,
    centre: Point,
    size: f64,
}

impl Standardised {
    pub fn new(raw: ArrayView2<'_, f64>) -> Result<Self> {
        let (shape, size) = standardize(raw);
        if !size.is_normal() {
            return Err(Error::Input("it has no size, or a coordinate that is not finite".into()));
        }
        let points = points(shape.view());
        Ok(Self { centre: plus(point(raw.row(0)), -size, points[0]), points, size })
    }

    fn local(&self, at: Point) -> Point {
        scaled(minus(at, self.centre), 1.0 / self.size)
    }

    /// The specimen's mesh in the same frame, facing outwards.
    pub fn surface(&self, mesh: TriangleMesh<'_>) -> Result<Surface> {
        let mut triangles = Triangles::new(mesh)?;
        triangles.vertices.iter_mut().for_each(|x| *x = self.local(*x));
        triangles.face_outwards();
        Surface::new(triangles)
    }
}

/// A mesh, and the faces of it that each landmark may lie on.
struct Bone {
    surface: Surface,
    facing: Vec<Option<(Point, f64)>>,
}

impl Bone {
    /// Fix a slider's side, given its closest point of all, and find where it starts.
    fn settle(&mut self, j: usize, at: Point, closest: Hit, side: Point, cosine: f64) -> Hit {
        let facing = |cosine: f64| unit(side).map(|side| (side, cosine));
        let (within, start) = (THICKEST * far(self.facing.len()), Some(closest.face));
        let search =
            |cosine| self.surface.search(at, Search { facing: facing(cosine), within, start });
        let found = search(START_FACING).or_else(|| search(cosine));
        // A single sheet has no other side to go to, and may be wound either way.
        self.facing[j] = found.and(facing(cosine));
        let (Some(found), Some(side)) = (found, unit(side)) else { return closest };
        // Scans have flaps within the bone. A ray from one leaves the bone without having entered.
        let from = plus(found.point, 1e-3 * within, side);
        let above = self.surface.cast(from, side, Search { within, ..Search::default() });
        above.filter(|above| dot(above.normal, side) > START_FACING).unwrap_or(found)
    }

    /// The closest point on landmark `j`'s own side. `face` is its last face, and then its new one.
    fn foot(&self, j: usize, at: Point, face: &mut usize) -> Hit {
        let search = Search { start: Some(*face), facing: self.facing[j], ..Search::default() };
        let foot = self.surface.search(at, search).unwrap_or_else(|| self.surface.closest(at));
        *face = foot.face;
        foot
    }
}

/// Centred and at unit size as digitised, in its own orientation.
pub(super) struct Specimen<'a> {
    pub template: &'a Template<'a>,
    centre: Point,
    size: f64,
    tracks: Vec<Track>,
    /// One for each surface point, unless there is a mesh.
    patches: Vec<Patch>,
    mesh: Option<Bone>,
    /// For each place, the distance to the neighbouring points.
    pub spacings: Vec<f64>,
}

/// A cost that starts smoothly at `x` = 1 and has no bound as `x` falls to 0, and its derivative.
fn barrier(x: f64) -> (f64, f64) {
    match x {
        1.0.. => (0.0, 0.0),
        x if x > 0.0 => ((1.0 / x - 1.0).powi(2), -2.0 * (1.0 / x - 1.0) / (x * x)),
        _ => (f64::INFINITY, 0.0),
    }
}

impl<'a> Specimen<'a> {
    /// The specimen, and its sliders as digitised. The error says what is wrong with it.
    pub fn new(
        raw: ArrayView2<'_, f64>,
        carrier: &Carrier<'_>,
        template: &'a Template<'a>,
    ) -> std::result::Result<(Self, State), String> {
        let shape = Standardised::new(raw).map_err(|error| error.to_string())?;
        let (mut points, centre, size) = (shape.points.clone(), shape.centre, shape.size);
        template.sliders.check_apart(&points)?;
        let limit = far(points.len());
        let too_far = |what: &str, landmark: usize, gap: f64| {
            if gap <= limit {
                return Ok(());
            }
            Err(format!(
                "landmark {landmark} is far from its {what}, {:.4} units away; check that the \
                 {what} is this specimen's, in the same units and axes (RAS or LPS)",
                gap * size
            ))
        };
        let mut outlines = Vec::new();
        for outline in &carrier.outlines {
            let vertices: Vec<Point> =
                outline.outer_iter().map(|row| shape.local(point(row))).collect();
            if !chord_lengths(&vertices).last().is_some_and(|length| length.is_normal()) {
                return Err("an outline needs two or more different points, all finite".into());
            }
            outlines.push(vertices);
        }
        let surface = carrier.mesh.map(|mesh| shape.surface(mesh).map_err(|x| x.to_string()));
        let mut mesh =
            surface.transpose()?.map(|surface| Bone { surface, facing: vec![None; points.len()] });

        let (mut tracks, mut patches, mut spacings) = (Vec::new(), Vec::new(), Vec::new());
        let (mut places, mut tangents) = (Vec::new(), Vec::new());
        for (chain, shares) in &template.chains {
            let (track, stops) = match outlines.is_empty() {
                true => Track::through(chain, &points),
                false => {
                    Track::along(chain, &points, &outlines, |j, gap| too_far("outline", j, gap))?
                }
            };
            for at in chain.sliding() {
                places.push(stops[at]);
                tangents.push((chain.landmarks[at], [0.0; 3]));
                spacings
                    .push(0.5 * track.length() * (shares[at + 1] - shares[at.saturating_sub(1)]));
            }
            tracks.push(track);
        }
        let neighbours = Neighbours::new(&points);
        for j in template.sliders.surface() {
            let near = neighbours.nearest(j, SUPPORT);
            patches.extend(mesh.is_none().then(|| Patch::fit(&points, &near)));
            places.extend([0.0; 2]);
            tangents.extend([(j, [0.0; 3]); 2]);
            spacings.extend([spacing(&points, &near); 2]);
        }
        let mut faces = vec![0; if mesh.is_some() { points.len() } else { 0 }];
        if let Some(mesh) = &mut mesh {
            let turn = best_turn(&cross_products(&template.reference, &points), 3);
            for own in tangents.chunk_by(|a, b| a.0 == b.0) {
                let (j, on_curve) = (own[0].0, own.len() == 1);
                if on_curve && !outlines.is_empty() {
                    continue;
                }
                let closest = mesh.surface.closest(points[j]);
                too_far("mesh", j, closest.distance)?;
                let side = turned(template.sides[j], &turn);
                let cosine = if on_curve { CURVE_FACING } else { SURFACE_FACING };
                let foot = mesh.settle(j, points[j], closest, side, cosine);
                (points[j], faces[j]) = (foot.point, foot.face);
            }
        }
        let specimen = Self { template, centre, size, tracks, patches, mesh, spacings };
        let still = vec![0.0; places.len()];
        let start = specimen.moved(&State { places, points, tangents, faces }, &still);
        Ok((specimen, start))
    }

    /// Whether it slides on a polyline or a mesh, where the gradient need not vanish at a minimum.
    pub fn has_corners(&self) -> bool {
        self.mesh.is_some() || !self.tracks.iter().all(Track::is_smooth)
    }

    /// The state after adding `step` to the places.
    pub fn moved(&self, from: &State, step: &[f64]) -> State {
        let mut to = from.clone();
        to.places.iter_mut().zip(step).for_each(|(place, step)| *place += step);
        let mut i = 0;
        for ((chain, _), track) in self.template.chains.iter().zip(&self.tracks) {
            for &j in &chain.landmarks[chain.sliding()] {
                let (mut at, mut tangent) = track.at(to.places[i], BLUR * self.spacings[i]);
                if let Some(mesh) = self.mesh.as_ref().filter(|_| track.is_smooth()) {
                    let foot = mesh.foot(j, at, &mut to.faces[j]);
                    (at, tangent) =
                        (foot.point, plus(tangent, -dot(tangent, foot.normal), foot.normal));
                }
                (to.points[j], to.tangents[i].1) = (at, tangent);
                i += 1;
            }
        }
        for (rank, i) in (i..step.len()).step_by(2).enumerate() {
            let [(j, first), (_, second)] = [from.tangents[i], from.tangents[i + 1]];
            (to.points[j], [to.tangents[i].1, to.tangents[i + 1].1]) = match &self.mesh {
                None => self.patches[rank].at(to.places[i], to.places[i + 1]),
                Some(mesh) => {
                    let aim = plus(plus(from.points[j], step[i], first), step[i + 1], second);
                    let foot = mesh.foot(j, aim, &mut to.faces[j]);
                    // The tangents turn as little as they can, so that earlier steps stay comparable.
                    let normal =
                        scaled(foot.normal, dot(foot.normal, cross(first, second)).signum());
                    let first = unit(plus(first, -dot(first, normal), normal));
                    let first = first.unwrap_or_else(|| perpendicular(normal));
                    (foot.point, [first, cross(normal, first)])
                }
            };
        }
        to
    }

    /// The step that spaces the curve points as the reference does.
    pub fn respacing(&self, state: &State) -> Vec<f64> {
        let mut step = Vec::new();
        for ((chain, shares), track) in self.template.chains.iter().zip(&self.tracks) {
            let places = &state.places[step.len()..];
            let own: Vec<f64> = chain
                .sliding()
                .zip(places)
                .map(|(at, x)| shares[at] * track.length() - x)
                .collect();
            let turn = if chain.closed { own.iter().sum::<f64>() / own.len() as f64 } else { 0.0 };
            step.extend(own.iter().map(|x| x - turn));
        }
        step.resize(state.places.len(), 0.0);
        step
    }

    /// The objective, and its gradient with respect to the places.
    pub fn evaluate(&self, state: &State) -> (f64, Vec<f64>) {
        let Template { reference, sliders, metric, .. } = self.template;
        let centre = centroid(&state.points);
        let mut shape: Vec<Point> = state.points.iter().map(|&x| minus(x, centre)).collect();
        let size = inner(shape.as_flattened(), shape.as_flattened()).sqrt();
        shape.iter_mut().for_each(|x| *x = scaled(*x, 1.0 / size));
        let turn = best_turn(&cross_products(reference, &shape), sliders.dimensions);
        let difference: Vec<Point> =
            shape.iter().zip(reference).map(|(&x, &m)| minus(x, turned(m, &turn))).collect();
        let mut forces = metric.times(&difference);
        let value = inner(forces.as_flattened(), difference.as_flattened());
        let radial = inner(forces.as_flattened(), shape.as_flattened());
        forces
            .iter_mut()
            .zip(&shape)
            .for_each(|(f, &x)| *f = scaled(plus(*f, -radial, x), 2.0 / size));
        let mut gradient = gather(&state.tangents, &forces);
        (value + self.restraint(state, &mut gradient), gradient)
    }

    /// The cost of nearly passing a neighbour or leaving a patch; its gradient is added.
    fn restraint(&self, state: &State, gradient: &mut [f64]) -> f64 {
        let Template { chains, metric, .. } = self.template;
        let (mut total, mut first) = (0.0, 0);
        for ((chain, shares), track) in chains.iter().zip(&self.tracks) {
            let (sliding, last) = (chain.sliding(), shares.len() - 1);
            let index = |at: usize| match chain.closed {
                true => Some(first + at % last),
                false => sliding.contains(&at).then(|| first + at - 1),
            };
            let place = |at: usize| {
                index(at).map_or(0.0, |i| state.places[i])
                    + if at == last { track.length() } else { 0.0 }
            };
            for at in 0..last {
                let narrow = NARROW * (shares[at + 1] - shares[at]) * track.length();
                let (cost, slope) = barrier((place(at + 1) - place(at)) / narrow);
                let stiffness = 0.5
                    * (metric.stiffness(chain.landmarks[at])
                        + metric.stiffness(chain.landmarks[at + 1]));
                total += stiffness * narrow * narrow * cost;
                for (end, sign) in [(at, -1.0), (at + 1, 1.0)] {
                    index(end).inspect(|&i| gradient[i] += sign * stiffness * narrow * slope);
                }
            }
            first += sliding.len();
        }
        for (patch, i) in self.patches.iter().zip((first..).step_by(2)) {
            let radius = state.places[i].hypot(state.places[i + 1]);
            if radius > patch.spacing {
                let (cost, slope) = barrier(2.0 - radius / patch.spacing);
                let stiffness = (LEASH * metric.stiffness(state.tangents[i].0)).max(metric.floor);
                let weight = stiffness * patch.spacing;
                total += weight * patch.spacing * cost;
                (i..i + 2).for_each(|i| gradient[i] -= weight * slope * state.places[i] / radius);
            }
        }
        total
    }

    pub fn solver(&self, state: &State) -> Result<Solver<'a>> {
        self.template.metric.solver(&state.tangents)
    }

    /// Put the sliders into the coordinates as digitised.
    pub fn write(&self, state: &State, mut raw: ArrayViewMut2<'_, f64>) {
        for &(j, _) in &state.tangents {
            let at = plus(self.centre, self.size, state.points[j]);
            raw.row_mut(j).iter_mut().zip(at).for_each(|(x, value)| *x = value);
        }
    }
}
