//! The curve that a chain of points slides along, in one specimen.

use super::sliders::Chain;
use crate::geometry::point::{
    COINCIDENT, Point, distance, dot, minus, plus, scaled, share_of_segment, squared_distance, unit,
};

/// A path through nodes, with the length of the chords as its parameter.
pub(super) struct Track {
    nodes: Vec<Point>,
    places: Vec<f64>,
    /// Unit tangents at the nodes of a smooth path; none on a polyline.
    tangents: Vec<Point>,
    closed: bool,
}

/// The length of the chords up to each node.
pub(super) fn chord_lengths(nodes: &[Point]) -> Vec<f64> {
    let sums = nodes.windows(2).scan(0.0, |sum, pair| {
        *sum += distance(pair[0], pair[1]);
        Some(*sum)
    });
    std::iter::once(0.0).chain(sums).collect()
}

/// The tangent at `b` of the circle through three points.
fn circle_tangent(a: Point, b: Point, c: Point) -> Point {
    let (incoming, outgoing) = (minus(b, a), minus(c, b));
    let sum = plus(scaled(incoming, dot(outgoing, outgoing)), dot(incoming, incoming), outgoing);
    unit(sum).unwrap_or_default()
}

impl Track {
    fn polyline(nodes: Vec<Point>, closed: bool) -> Self {
        Self { places: chord_lengths(&nodes), nodes, tangents: Vec::new(), closed }
    }

    /// The smooth curve through a chain's own points, and their places on it.
    ///
    /// Each piece is a cubic that meets its neighbours at the tangent of the circle through three
    /// points, so lines and circles come out right whatever the spacing.
    pub fn through(chain: &Chain, points: &[Point]) -> (Self, Vec<f64>) {
        let nodes: Vec<Point> = chain.landmarks.iter().map(|&j| points[j]).collect();
        let last = nodes.len() - 1;
        let inner: Vec<Point> =
            nodes.windows(3).map(|w| circle_tangent(w[0], w[1], w[2])).collect();
        let mirrored = |tangent: Point, a: usize| {
            let chord = unit(minus(nodes[a + 1], nodes[a])).unwrap_or_default();
            minus(scaled(chord, 2.0 * dot(tangent, chord)), tangent)
        };
        let [first, end] = if chain.closed {
            [circle_tangent(nodes[last - 1], nodes[0], nodes[1]); 2]
        } else {
            [mirrored(inner[0], 0), mirrored(inner[last - 2], last - 1)]
        };
        let tangents = [&[first], &inner[..], &[end]].concat();
        let track = Self { tangents, ..Self::polyline(nodes, chain.closed) };
        let places = track.places.clone();
        (track, places)
    }

    /// The stretch of the nearest outline that a chain covers, and the places of its points on it.
    ///
    /// `too_far` may refuse a landmark, given its distance from the outline.
    pub fn along(
        chain: &Chain,
        points: &[Point],
        outlines: &[Vec<Point>],
        too_far: impl Fn(usize, f64) -> Result<(), String>,
    ) -> Result<(Self, Vec<f64>), String> {
        let fits = outlines.iter().map(|vertices| {
            let outline = Self::outline(vertices);
            let feet: Vec<_> = chain.landmarks.iter().map(|&j| outline.foot(points[j])).collect();
            (feet[chain.sliding()].iter().map(|foot| foot.1).sum::<f64>(), outline, feet)
        });
        let (_, outline, feet) =
            fits.min_by(|a, b| a.0.total_cmp(&b.0)).ok_or("it has no outline")?;
        chain.sliding().try_for_each(|at| too_far(chain.landmarks[at], feet[at].1))?;

        let (length, last) = (outline.length(), feet.len() - 1);
        let mut places: Vec<f64> = feet.iter().map(|foot| foot.0).collect();
        if outline.closed {
            for at in 1..=last {
                places[at] -= ((places[at] - places[at - 1]) / length).round() * length;
            }
        }
        let sense = (places[last] - places[0]).signum();
        let mut nodes = Vec::new();
        let mut stops = Vec::new();
        for (at, &place) in places.iter().enumerate() {
            if at > 0 {
                nodes.extend(outline.between(places[at - 1], place));
            }
            stops.push(nodes.len());
            let slides = chain.closed || chain.sliding().contains(&at);
            nodes.push(if slides { outline.at(place, 0.0).0 } else { points[chain.landmarks[at]] });
        }
        let track = Self::polyline(nodes, chain.closed);
        let stops: Vec<f64> = stops.into_iter().map(|node| track.places[node]).collect();
        let disordered = |&at: &usize| {
            sense * (places[at + 1] - places[at]) < 0.0 || stops[at + 1] - stops[at] <= COINCIDENT
        };
        match (0..last).find(disordered) {
            Some(at) => Err(format!(
                "landmarks {} and {} are out of order along its outline; check the rows of curves, \
                 and that one outline covers the whole curve",
                chain.landmarks[at],
                chain.landmarks[at + 1]
            )),
            None => Ok((track, stops)),
        }
    }

    /// A traced outline is a loop if its ends are about as near as its other vertices.
    fn outline(vertices: &[Point]) -> Self {
        let longest = vertices.windows(2).map(|w| distance(w[0], w[1])).fold(0.0, f64::max);
        let gap = distance(vertices[0], vertices[vertices.len() - 1]);
        let closed = vertices.len() > 4 && gap <= 1.5 * longest;
        Self::polyline([vertices, &vertices[..usize::from(closed)]].concat(), closed)
    }

    /// The place on a polyline that is nearest a point, and the distance between them.
    fn foot(&self, at: Point) -> (f64, f64) {
        let feet = self.nodes.windows(2).zip(self.places.windows(2)).map(|(ends, places)| {
            let share = share_of_segment(at, ends[0], ends[1]);
            let foot = plus(ends[0], share, minus(ends[1], ends[0]));
            (places[0] + share * (places[1] - places[0]), squared_distance(at, foot))
        });
        let (place, square) = feet.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        (place, square.sqrt())
    }

    /// The nodes passed on the way from one place to another.
    fn between(&self, from: f64, to: f64) -> Vec<Point> {
        let (low, high, length) = (from.min(to), from.max(to), self.length());
        let mut nodes = Vec::new();
        for lap in (low / length).floor() as i64..=(high / length).floor() as i64 {
            let upto = |end: f64| self.places.partition_point(|&x| x + lap as f64 * length < end);
            nodes.extend(&self.nodes[upto(low)..upto(high)]);
        }
        if from > to {
            nodes.reverse();
        }
        nodes
    }

    pub fn is_smooth(&self) -> bool {
        !self.tangents.is_empty()
    }

    pub fn length(&self) -> f64 {
        self.places[self.places.len() - 1]
    }

    /// The point at a place, and its derivative. On a polyline the derivative is averaged over
    /// `reach` to either side, so that a jagged tracing does not trap the points.
    pub fn at(&self, place: f64, reach: f64) -> (Point, Point) {
        let length = self.length();
        let place = if self.closed { place.rem_euclid(length) } else { place.clamp(0.0, length) };
        let i = self.places.partition_point(|&x| x <= place).clamp(1, self.nodes.len() - 1) - 1;
        let (start, chord) = (self.nodes[i], minus(self.nodes[i + 1], self.nodes[i]));
        let span = (self.places[i + 1] - self.places[i]).max(f64::MIN_POSITIVE);
        let s = (place - self.places[i]) / span;
        if !self.is_smooth() {
            let across = || minus(self.at(place + reach, 0.0).0, self.at(place - reach, 0.0).0);
            let slope = if reach > 0.0 { scaled(across(), 0.5 / reach) } else { [0.0; 3] };
            return (plus(start, s, chord), slope);
        }
        let [a, b] = [i, i + 1].map(|node| minus(scaled(self.tangents[node], span), chord));
        let point =
            plus(plus(plus(start, s, chord), s * (1.0 - s).powi(2), a), s * s * (s - 1.0), b);
        let slope = plus(plus(chord, (1.0 - s) * (1.0 - 3.0 * s), a), s * (3.0 * s - 2.0), b);
        (point, scaled(slope, 1.0 / span))
    }
}
