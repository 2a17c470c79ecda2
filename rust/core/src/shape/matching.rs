//! Where each specimen's closed curves start, and which way its curves run.

use std::array::from_fn;

use ndarray::{Array2, ArrayView2, ArrayView3};
use rayon::prelude::*;

use super::gpa::check_dimensions;
use super::rotation::{agreement, best_reflection, best_turn, standardize};
use crate::geometry::point::{
    Point, Turn, centroid, cross_products, dot, minus, plus, points, scaled, squared_distance,
    turned,
};
use crate::runtime::Control;
use crate::{Error, Result};

/// The specimens whose mean the others are matched to, and the rounds that refine it.
const IN_MEAN: usize = 100;
const ROUNDS: usize = 10;
/// The starts that are tried around a long loop, before the best one's neighbours.
const STARTS: usize = 64;
/// A change is clear if it brings a curve this many times nearer the mean, in squared distance.
const CLEAR: f64 = 3.0;
/// Starts within this part of a loop count as the same, and sliding does the rest.
const SAME_START: usize = 24;

/// The landmarks of a curve, in order. A `cyclic` one may start at any of them.
#[derive(Debug, Clone)]
pub struct Path {
    pub landmarks: Vec<usize>,
    pub cyclic: bool,
}

/// Which specimens are matched as mirror images, for the caller to flip or refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mirrors {
    None,
    /// Those that cannot be anything else.
    Clear,
    /// Also those whose curves would otherwise have to run backwards.
    Expected,
}

#[derive(Debug, Clone)]
pub struct Matched {
    /// For each specimen, the landmark that belongs in each place.
    pub order: Array2<i64>,
    /// For each specimen and path: whether it ran backwards, the fall in squared Procrustes
    /// distance by its change, and its squared distance from the mean's path, both centred.
    pub backwards: Array2<bool>,
    pub gains: Array2<f64>,
    pub misfits: Array2<f64>,
    /// Whether the loops had no common start, so that each was given its best.
    pub arbitrary: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Reading {
    start: usize,
    backwards: bool,
}

impl Path {
    /// Each place on the path, with the landmark that a reading puts there.
    fn read(&self, reading: Reading) -> impl Iterator<Item = (usize, usize)> {
        let (all, m) = (&self.landmarks, self.landmarks.len());
        let step = if reading.backwards { m - 1 } else { 1 };
        all.iter().scan(reading.start, move |at, &place| {
            let landmark = all[*at];
            *at = if *at + step < m { *at + step } else { *at + step - m };
            Some((place, landmark))
        })
    }

    fn are_near(&self, a: Reading, b: Reading) -> bool {
        let (m, gap) = (self.landmarks.len(), a.start.abs_diff(b.start));
        a.backwards == b.backwards && gap.min(m - gap) <= m / SAME_START
    }
}

fn added(a: &Turn, factor: f64, b: &Turn) -> Turn {
    from_fn(|i| plus(a[i], factor, b[i]))
}

struct Fit {
    readings: Vec<Reading>,
    reflected: bool,
    /// Renumbered, and turned onto the mean.
    shape: Vec<Point>,
    gains: Vec<f64>,
    misfits: Vec<f64>,
}

struct Problem<'a> {
    paths: &'a [Path],
    fixed: Vec<usize>,
    dimensions: usize,
    mirrors: Mirrors,
}

/// One specimen beside the mean. Both are centred and of unit size.
struct Pair<'a> {
    problem: &'a Problem<'a>,
    shape: &'a [Point],
    mean: &'a [Point],
    reflected: bool,
}

impl Pair<'_> {
    fn products(&self, places: impl Iterator<Item = (usize, usize)>) -> Turn {
        places.fold([[0.0; 3]; 3], |sum, (place, landmark)| {
            from_fn(|i| plus(sum[i], self.shape[landmark][i], self.mean[place]))
        })
    }

    fn total(&self, readings: &[Reading]) -> Turn {
        let along = self.problem.paths.iter().zip(readings).flat_map(|(path, &r)| path.read(r));
        self.products(self.problem.fixed.iter().map(|&j| (j, j)).chain(along))
    }

    fn turn(&self, products: &Turn) -> Turn {
        let best = if self.reflected { best_reflection } else { best_turn };
        best(products, self.problem.dimensions)
    }

    /// The squared Procrustes distance.
    fn distance(&self, products: &Turn) -> f64 {
        2.0 - 2.0 * agreement(&self.turn(products), products)
    }

    /// The reading of one path that is best beside the products `rest` of all other landmarks.
    fn best_reading(&self, path: &Path, rest: &Turn, may_reverse: bool) -> Reading {
        let m = path.landmarks.len();
        let best = |starts: &mut dyn Iterator<Item = usize>, backwards| {
            let readings = starts.map(|start| Reading { start: start % m, backwards });
            readings
                .map(|r| (self.distance(&added(rest, 1.0, &self.products(path.read(r)))), r))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .unwrap_or_default()
        };
        let each_way = [false, true].into_iter().take(1 + usize::from(may_reverse)).map(|back| {
            if !path.cyclic {
                return best(&mut std::iter::once(if back { m - 1 } else { 0 }), back);
            }
            let stride = m.div_ceil(STARTS);
            let near = m + best(&mut (0..m).step_by(stride), back).1.start;
            best(&mut (near + 1 - stride..near + stride), back)
        });
        each_way.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default().1
    }

    /// The best readings, one path at a time. Those not yet read count by their centroids.
    fn search(&self, may_reverse: bool) -> (f64, Vec<Reading>) {
        let paths = self.problem.paths;
        let blurred = paths.iter().map(|path| {
            let [own, mean] = [self.shape, self.mean].map(|x| centroid(&pick(x, path)));
            cross_products(&[scaled(own, path.landmarks.len() as f64)], &[mean])
        });
        let mut parts: Vec<Turn> = blurred.collect();
        let mut total = parts.iter().fold(self.total(&[]), |sum, part| added(&sum, 1.0, part));
        let mut readings = vec![Reading::default(); paths.len()];
        for _ in 0..paths.len().min(3) {
            for ((path, part), reading) in paths.iter().zip(&mut parts).zip(&mut readings) {
                let rest = added(&total, -1.0, part);
                *reading = self.best_reading(path, &rest, may_reverse);
                *part = self.products(path.read(*reading));
                total = added(&rest, 1.0, part);
            }
        }
        (self.distance(&total), readings)
    }

    fn fit(&self, readings: Vec<Reading>) -> Fit {
        let total = self.total(&readings);
        let (turn, distance) = (self.turn(&total), self.distance(&total));
        let mut shape: Vec<Point> = self.shape.iter().map(|&x| turned(x, &turn)).collect();
        let each = self.problem.paths.iter().zip(&readings).map(|(path, &reading)| {
            path.read(reading).for_each(|(at, j)| shape[at] = turned(self.shape[j], &turn));
            let [own, mean] = [&shape[..], self.mean].map(|x| pick(x, path));
            let shift = minus(centroid(&mean), centroid(&own));
            let gaps = own.iter().zip(mean).map(|(&x, m)| squared_distance(plus(x, 1.0, shift), m));
            let [new, old] = [reading, Reading::default()].map(|r| self.products(path.read(r)));
            let as_given = self.distance(&added(&added(&total, -1.0, &new), 1.0, &old));
            (as_given - distance, gaps.sum::<f64>())
        });
        let (gains, misfits) = each.unzip();
        Fit { readings, reflected: self.reflected, shape, gains, misfits }
    }
}

fn pick(shape: &[Point], path: &Path) -> Vec<Point> {
    path.landmarks.iter().map(|&j| shape[j]).collect()
}

impl Problem<'_> {
    /// Whether the fixed landmarks alone can show a mirror image.
    fn has_side(&self) -> bool {
        self.fixed.len() > self.dimensions
    }

    /// With `arbitrary`, a loop takes its best start. Any other change must be clear.
    fn fit(&self, shape: &[Point], mean: &[Point], arbitrary: bool) -> Fit {
        let mut pair = Pair { problem: self, shape, mean, reflected: false };
        let (mut distance, mut readings) = pair.search(true);
        let reverses = readings.iter().any(|reading| reading.backwards);
        if self.mirrors != Mirrors::None {
            let image = Pair { reflected: true, ..pair };
            let expected = self.mirrors == Mirrors::Expected;
            // Curves that run the usual way are no sign of a mirror, however lopsided they are.
            let (own, others) = image.search(self.has_side() || (expected && !reverses));
            let natural = expected && reverses && others.iter().all(|x| !x.backwards);
            if CLEAR * own + 1e-4 < distance || (natural && own < CLEAR * distance + 1e-12) {
                (pair, distance, readings) = (image, own, others);
            }
        }
        let best = pair.fit(readings);
        let given = vec![Reading::default(); self.paths.len()];
        let gain = pair.distance(&pair.total(&given)) - distance;
        let kept =
            self.paths.iter().zip(&best.readings).enumerate().map(|(i, (path, &reading))| {
                let clear = gain.min(best.gains[i]) > (CLEAR - 1.0) * best.misfits[i] + 1e-12;
                let changes = clear && !path.are_near(reading, given[i]);
                if changes || (arbitrary && path.cyclic) { reading } else { given[i] }
            });
        let kept: Vec<Reading> = kept.collect();
        if kept == best.readings { best } else { pair.fit(kept) }
    }

    fn fit_all(
        &self,
        shapes: &[&[Point]],
        mean: &[Point],
        arbitrary: bool,
        control: &Control,
    ) -> Result<Vec<Fit>> {
        let each = shapes.par_iter();
        each.map(|shape| control.check().map(|()| self.fit(shape, mean, arbitrary))).collect()
    }

    /// Fit the shapes and renew their mean in turn, until no reading changes.
    fn settle(
        &self,
        shapes: &[&[Point]],
        mean: &mut [Point],
        arbitrary: bool,
        control: &Control,
    ) -> Result<Vec<Fit>> {
        let mut fits: Vec<Fit> = Vec::new();
        for _ in 0..ROUNDS {
            let old = std::mem::replace(&mut fits, self.fit_all(shapes, mean, arbitrary, control)?);
            for (j, own) in mean.iter_mut().enumerate() {
                *own = fits.iter().fold([0.0; 3], |sum, fit| plus(sum, 1.0, fit.shape[j]));
            }
            let size = mean.iter().map(|&x| dot(x, x)).sum::<f64>().sqrt();
            mean.iter_mut().for_each(|x| *x = scaled(*x, size.recip()));
            if old.iter().map(|x| &x.readings).eq(fits.iter().map(|x| &x.readings)) {
                break;
            }
        }
        Ok(fits)
    }

    /// The mean of matched specimens, numbered as most of them are; and whether too few are.
    fn consensus(&mut self, shapes: &[&[Point]], control: &Control) -> Result<(Vec<Point>, bool)> {
        // Ranked by shape alone, so that the order of the specimens changes nothing.
        let key = |shape: &[Point]| shape.iter().map(|&x| dot(x, x).powi(2)).sum::<f64>();
        let mut ranked: Vec<_> = shapes.iter().map(|&shape| (key(shape), shape)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1[0][0].total_cmp(&b.1[0][0])));
        let n = ranked.len().min(IN_MEAN);
        let chosen: Vec<_> =
            (0..n).map(|i| ranked[(2 * i + 1) * ranked.len() / (2 * n)].1).collect();
        let mut found = chosen[n / 2].to_vec();
        let mut fits = self.settle(&chosen, &mut found, true, control)?;
        // Where curves run both ways in any case, those that fit as mirror images do so by chance.
        let images = fits.iter().filter(|fit| fit.reflected).count();
        let reversed = fits.iter().filter(|fit| fit.readings.iter().any(|x| x.backwards)).count();
        if self.mirrors == Mirrors::Clear
            && !self.has_side()
            && reversed > 0
            && images < 4 * reversed
        {
            (self.mirrors, found) = (Mirrors::None, chosen[n / 2].to_vec());
            fits = self.settle(&chosen, &mut found, true, control)?;
        }
        let (mut mean, mut arbitrary) = (found.clone(), false);
        for (i, path) in self.paths.iter().enumerate() {
            let readings = || fits.iter().map(|fit| fit.readings[i]);
            let votes = |own: Reading| {
                let near = readings().filter(|&other| path.are_near(own, other)).count();
                (near, readings().filter(|&other| other == own).count())
            };
            let usual = readings().max_by_key(|&own| votes(own)).unwrap_or_default();
            path.read(usual).for_each(|(place, landmark)| mean[landmark] = found[place]);
            arbitrary |= path.cyclic && 3 * (votes(usual).0 - 1) < n - 1;
        }
        if 2 * fits.iter().filter(|fit| fit.reflected).count() > n {
            mean.iter_mut().for_each(|x| x[0] = -x[0]);
        }
        self.settle(&chosen, &mut mean, arbitrary, control)?;
        Ok((mean, arbitrary))
    }
}

/// Renumber the points of each specimen's curves to correspond with those of the others.
///
/// Where a third of the specimens or more share a start, a curve is changed only if that brings it
/// three times nearer the mean. A `reference` gives the mean and `arbitrary` of an earlier sample.
///
/// # Errors
/// Paths overlap or are out of range, or a coordinate is not finite.
pub fn match_curves(
    coords: ArrayView3<'_, f64>,
    paths: &[Path],
    reference: Option<(ArrayView2<'_, f64>, bool)>,
    mirrors: Mirrors,
    control: &Control,
) -> Result<Matched> {
    check_dimensions(coords)?;
    let (n, p, dimensions) = coords.dim();
    let mut free = vec![true; p];
    let mut landmarks = paths.iter().flat_map(|path| &path.landmarks);
    if !landmarks.all(|&j| free.get_mut(j).is_some_and(std::mem::take))
        || paths.iter().any(|path| path.landmarks.len() < 2)
        || reference.is_some_and(|(mean, _)| mean.dim() != (p, dimensions))
        || n == 0
        || coords.iter().any(|x| !x.is_finite())
    {
        return Err(Error::Input("curves must be separate, and their points finite".into()));
    }
    let fixed = (0..p).filter(|&j| free[j]).collect();
    let mut problem = Problem { paths, fixed, dimensions, mirrors };
    let unit = |shape: ArrayView2<'_, f64>| points(standardize(shape).0.view());
    let shapes: Vec<_> = coords.outer_iter().map(unit).collect();
    let shapes: Vec<_> = shapes.iter().map(Vec::as_slice).collect();
    let (mean, arbitrary) = match reference {
        Some((mean, arbitrary)) => (unit(mean), arbitrary),
        None => problem.consensus(&shapes, control)?,
    };
    let fits = problem.fit_all(&shapes, &mean, arbitrary, control)?;
    let mut order = Array2::from_shape_fn((n, p), |(_, j)| j as i64);
    for (mut own, fit) in order.outer_iter_mut().zip(&fits) {
        for (path, &reading) in paths.iter().zip(&fit.readings) {
            path.read(reading).for_each(|(place, landmark)| own[place] = landmark as i64);
        }
    }
    let each = (n, paths.len());
    Ok(Matched {
        order,
        backwards: Array2::from_shape_fn(each, |(i, path)| fits[i].readings[path].backwards),
        gains: Array2::from_shape_fn(each, |(i, path)| fits[i].gains[path]),
        misfits: Array2::from_shape_fn(each, |(i, path)| fits[i].misfits[path]),
        arbitrary,
    })
}
