//! Which landmarks slide, and the curves that they form.

use crate::geometry::point::{Point, coincident_pairs};
use crate::{Error, Result};

/// Consecutive points of a curve.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Chain {
    /// Those at the two ends stay. If `closed`, the first is also the last, and it slides too.
    pub landmarks: Vec<usize>,
    pub closed: bool,
}

impl Chain {
    /// The places in `landmarks` of the points that slide.
    pub fn sliding(&self) -> std::ops::Range<usize> {
        usize::from(!self.closed)..self.landmarks.len() - 1
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Fixed,
    /// With the landmarks before and after it.
    Curve([usize; 2]),
    Surface,
}

/// The role of each landmark in sliding.
#[derive(Debug, Clone)]
pub struct Sliders {
    pub(super) roles: Vec<Role>,
    pub(super) dimensions: usize,
}

impl Sliders {
    /// Each row of `curves` is a point that slides, between the landmarks before and after it.
    ///
    /// # Errors
    /// An index is out of range, or a landmark is given two roles.
    pub fn new(
        curves: &[[i64; 3]],
        surfaces: &[i64],
        landmarks: usize,
        dimensions: usize,
    ) -> Result<Self> {
        let refuse = |message: String| Err(Error::Input(message));
        let position = |index: i64, place: &str, row: usize| {
            usize::try_from(index).ok().filter(|&index| index < landmarks).ok_or_else(|| {
                Error::Input(format!(
                    "{place}, row {row}: landmark {index} is out of range; indices count from 0 \
                     to {}, so subtract 1 from any that count from 1",
                    landmarks.saturating_sub(1)
                ))
            })
        };
        let mut roles = vec![Role::Fixed; landmarks];
        for (row, indices) in curves.iter().enumerate() {
            let [before, slider, after] = indices.map(|index| position(index, "curves", row));
            let (before, slider, after) = (before?, slider?, after?);
            if before == slider || slider == after || before == after {
                return refuse(format!(
                    "curves, row {row}: {indices:?} must be three different landmarks (before, \
                     slider, after); the ends of a curve do not slide"
                ));
            }
            let role = Role::Curve([before.min(after), before.max(after)]);
            if ![Role::Fixed, role].contains(&std::mem::replace(&mut roles[slider], role)) {
                return refuse(format!(
                    "curves, row {row}: landmark {slider} already slides between other neighbours; \
                     keep one row, or leave it fixed if two curves cross there"
                ));
            }
        }
        if !surfaces.is_empty() && dimensions != 3 {
            return refuse("surfaces need 3D landmarks; in 2D, slide along curves".into());
        }
        for (row, &index) in surfaces.iter().enumerate() {
            let slider = position(index, "surfaces", row)?;
            if let Role::Curve(_) = std::mem::replace(&mut roles[slider], Role::Surface) {
                return refuse(format!(
                    "landmark {slider} is in both curves and surfaces; keep it in one"
                ));
            }
        }
        Ok(Self { roles, dimensions })
    }

    pub(super) fn check_fit(&self, shape: &[usize]) -> Result<()> {
        if shape == [self.roles.len(), self.dimensions] {
            return Ok(());
        }
        Err(Error::Input("the sliders were defined for other landmarks".into()))
    }

    pub(super) fn surface(&self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|&j| self.roles[j] == Role::Surface)
    }

    /// Refuse a configuration of unit size in which a slider has no direction to take.
    pub(super) fn check_apart(&self, points: &[Point]) -> std::result::Result<(), String> {
        let blocks = |a: usize, b: usize| match self.roles[a] {
            Role::Fixed => self.roles.contains(&Role::Curve([a, b])),
            Role::Curve(sides) => sides.contains(&b) || self.roles.contains(&Role::Curve([a, b])),
            Role::Surface => true,
        };
        match coincident_pairs(points).find(|&(a, b)| blocks(a, b) || blocks(b, a)) {
            Some((a, b)) => Err(format!(
                "landmarks {a} and {b} coincide, which leaves no direction to slide in; digitise \
                 them again, or drop one, as with_sliders does if they coincide in all specimens"
            )),
            None => Ok(()),
        }
    }

    /// The landmarks from `next` on, away from `start`, up to an end or back to `start`.
    fn follow(&self, start: usize, mut next: usize) -> Vec<usize> {
        let (mut path, mut previous) = (vec![next], start);
        while let Role::Curve([a, b]) = self.roles[next]
            && next != start
            && (a == previous || b == previous)
        {
            (previous, next) = (next, a + b - previous);
            path.push(next);
        }
        path
    }

    /// Each curve's landmarks from end to end, and whether it is a loop whose points all slide.
    /// A loop's first landmark is also its last.
    pub fn curves(&self) -> Vec<(Vec<usize>, bool)> {
        self.chains().into_iter().map(|chain| (chain.landmarks, chain.closed)).collect()
    }

    /// Join the sliders into curves. One that meets the side of another ends there.
    pub(super) fn chains(&self) -> Vec<Chain> {
        let (mut chains, mut taken) = (Vec::new(), vec![false; self.roles.len()]);
        for (start, &role) in self.roles.iter().enumerate() {
            let (Role::Curve([before, after]), false) = (role, taken[start]) else { continue };
            let (mut back, forth) = (self.follow(start, before), self.follow(start, after));
            let closed = forth.ends_with(&[before, start]);
            back.truncate(if closed { 0 } else { back.len() });
            let landmarks = back.into_iter().rev().chain([start]).chain(forth).collect();
            let chain = Chain { landmarks, closed };
            chain.sliding().for_each(|at| taken[chain.landmarks[at]] = true);
            chains.push(chain);
        }
        chains
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chains(curves: &[[i64; 3]]) -> Vec<(Vec<usize>, bool)> {
        Sliders::new(curves, &[], 9, 2).unwrap().curves()
    }

    #[test]
    fn rows_join_in_any_order_and_direction() {
        assert_eq!(chains(&[[1, 4, 3], [0, 2, 3], [4, 3, 2]]), [(vec![0, 2, 3, 4, 1], false)]);
        assert_eq!(chains(&[[2, 0, 1], [0, 1, 2], [1, 2, 0]]), [(vec![0, 2, 1, 0], true)]);
    }

    #[test]
    fn a_branch_ends_where_it_meets_another_curve() {
        let found = chains(&[[0, 1, 2], [1, 3, 4]]);
        assert_eq!(found, [(vec![0, 1, 2], false), (vec![1, 3, 4], false)]);
    }
}
