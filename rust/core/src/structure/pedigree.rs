//! The additive relationships of a pedigree, whose inverse is sparse.
//!
//! A breeding value is the mean of the parents' plus an independent Mendelian deviation. So
//! `A = T D Tᵀ`, where `T` passes values down the pedigree and `D` has the deviations' variances.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, s};

use super::{Precision, Structure};
use crate::runtime::Control;
use crate::{Error, Result};

/// Each line's two parents, where they are known.
pub type Parents = [[Option<usize>; 2]];

/// The lines, each after its parents.
///
/// # Errors
/// Some lines that are their own ancestors.
pub fn parents_first(parents: &Parents) -> std::result::Result<Vec<usize>, Vec<usize>> {
    let (mut started, mut done) = (vec![false; parents.len()], vec![false; parents.len()]);
    let (mut order, mut path) = (Vec::with_capacity(parents.len()), Vec::new());
    for first in 0..parents.len() {
        path.extend((!done[first]).then_some(first));
        while let Some(&line) = path.last() {
            started[line] = true;
            match parents[line].into_iter().flatten().find(|&parent| !done[parent]) {
                Some(parent) if started[parent] => {
                    return Err(path.into_iter().skip_while(|&other| other != parent).collect());
                }
                Some(parent) => path.push(parent),
                None => {
                    done[line] = true;
                    order.extend(path.pop());
                }
            }
        }
    }
    Ok(order)
}

/// The variance of a line's Mendelian deviation.
fn mendelian(parents: [Option<usize>; 2], inbreeding: &[f64]) -> f64 {
    1.0 - parents.into_iter().flatten().map(|parent| (1.0 + inbreeding[parent]) / 4.0).sum::<f64>()
}

/// Appends `line` and its ancestors to `listed`, parents first, unless they have the `mark`.
fn list_ancestors(
    parents: &Parents,
    line: usize,
    (marks, mark): (&mut [usize], usize),
    listed: &mut Vec<usize>,
) {
    let mut path = Vec::from_iter((marks[line] != mark).then_some(line));
    while let Some(&last) = path.last() {
        match parents[last].into_iter().flatten().find(|&parent| marks[parent] != mark) {
            Some(parent) => path.push(parent),
            None => {
                marks[last] = mark;
                listed.extend(path.pop());
            }
        }
    }
}

/// Each line's inbreeding coefficient: half the relationship of its parents. `order` has parents
/// first.
///
/// A sire's column of `A` is `T D Tᵀ` times a unit vector (Colleau 2002), which is needed only
/// among his ancestors and his mates'.
///
/// # Errors
/// Cancellation.
pub fn inbreeding(parents: &Parents, order: &[usize], control: &Control) -> Result<Vec<f64>> {
    let count = parents.len();
    let mut offspring = vec![Vec::new(); count];
    for (line, own) in parents.iter().enumerate() {
        if let [Some(sire), Some(dam)] = *own {
            offspring[sire].push((line, dam));
        }
    }
    let (mut inbreeding, mut column) = (vec![0.0; count], vec![0.0; count]);
    let (mut marks, mut listed) = (vec![usize::MAX; count], Vec::new());
    for &sire in order.iter().filter(|&&sire| !offspring[sire].is_empty()) {
        control.check()?;
        list_ancestors(parents, sire, (&mut marks, sire), &mut listed);
        column[sire] = 1.0;
        for &line in listed.iter().rev() {
            let share = column[line];
            parents[line].into_iter().flatten().for_each(|parent| column[parent] += share / 2.0);
            column[line] *= mendelian(parents[line], &inbreeding);
        }
        for &(_, dam) in &offspring[sire] {
            list_ancestors(parents, dam, (&mut marks, sire), &mut listed);
        }
        for &line in &listed {
            let inherited: f64 = parents[line].into_iter().flatten().map(|at| column[at]).sum();
            column[line] += inherited / 2.0;
        }
        offspring[sire].iter().for_each(|&(line, dam)| inbreeding[line] = column[dam] / 2.0);
        listed.drain(..).for_each(|line| column[line] = 0.0);
    }
    Ok(inbreeding)
}

/// The relationship matrix, divided by a scale.
#[derive(Debug)]
pub struct Pedigree {
    parents: Vec<[Option<usize>; 2]>,
    order: Vec<usize>,
    variances: Vec<f64>,
    precision: Arc<Precision>,
}

impl Pedigree {
    /// With the coefficients from [`inbreeding`].
    ///
    /// # Errors
    /// A parent is no line, or a line is its own ancestor.
    pub fn new(parents: Vec<[Option<usize>; 2]>, inbreeding: &[f64], scale: f64) -> Result<Self> {
        let count = parents.len();
        let fits = inbreeding.len() == count && parents.iter().flatten().all(|&x| x < Some(count));
        let Some(order) = fits.then(|| parents_first(&parents).ok()).flatten() else {
            return Err(Error::Input("the parents do not form a pedigree".into()));
        };
        // Many generations of selfing leave no Mendelian variance.
        let variance = |&own| mendelian(own, inbreeding).max(super::FLOOR) / scale;
        let variances: Vec<f64> = parents.iter().map(variance).collect();
        let mut entries = Vec::with_capacity(6 * count);
        for (line, (own, variance)) in parents.iter().zip(&variances).enumerate() {
            let mut weights = vec![(line as u32, 1.0)];
            match *own {
                [Some(sire), Some(dam)] if sire == dam => weights.push((sire as u32, -1.0)),
                _ => weights.extend(own.iter().flatten().map(|&parent| (parent as u32, -0.5))),
            }
            for (k, &(i, a)) in weights.iter().enumerate() {
                entries.extend(weights[..=k].iter().map(|&(j, b)| (i, j, a * b / variance)));
            }
        }
        let log_det = -variances.iter().map(|variance| variance.ln()).sum::<f64>();
        Ok(Self { parents, order, variances, precision: Arc::new(Precision { entries, log_det }) })
    }

    /// `R x` or `Rᵀx`, for the root `R = T √D` of the covariance. `x` has a row for each line.
    pub fn root_times(&self, x: ArrayView2<'_, f64>, transposed: bool) -> Array2<f64> {
        let mut out = x.as_standard_layout().into_owned();
        let pass = |out: &mut Array2<f64>, to: usize, from: usize| {
            let (mut own, other) = out.multi_slice_mut((s![to, ..], s![from, ..]));
            own.scaled_add(0.5, &other);
        };
        let scale = |out: &mut Array2<f64>, line: usize| {
            let spread = self.variances[line].sqrt();
            out.row_mut(line).mapv_inplace(|value| value * spread);
        };
        if transposed {
            for &line in self.order.iter().rev() {
                self.parents[line].into_iter().flatten().for_each(|to| pass(&mut out, to, line));
                scale(&mut out, line);
            }
        } else {
            for &line in &self.order {
                scale(&mut out, line);
                self.parents[line].into_iter().flatten().for_each(|at| pass(&mut out, line, at));
            }
        }
        out
    }
}

impl Structure for Pedigree {
    fn nodes(&self) -> usize {
        self.parents.len()
    }

    fn precision(&self, _: &[f64]) -> Result<Arc<Precision>> {
        Ok(Arc::clone(&self.precision))
    }

    fn is_ordered(&self) -> bool {
        false
    }
}
