//! Which columns can be estimated, and a well-conditioned basis for them.
//!
//! Normal equations square the condition number. Columns that are nearly collinear, or far from
//! the origin, are therefore replaced by orthonormal ones, and the results mapped back.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, ArrayView1, Axis};

use super::sweep::{BLOCK, Summand, Sweep};
use crate::family::rows::PerRow;
use crate::linalg::{matmul, orthonormalize, solve, solve_lower};
use crate::model::{Design, NullVector};
use crate::runtime::Control;
use crate::{Error, Result};

/// Columns of which the earlier ones leave this share of the sum of squares are used as they are.
const WELL_CONDITIONED: f64 = 1e-5;
/// A dense column is aliased when the earlier ones leave less than this share of its length.
const ALIASED: f64 = 1e-11;
/// The same for sums of squares, where coded columns take part.
const ALIASED_SQUARES: f64 = 1e-10;

/// Orthonormal columns `Q`, in place of the dense columns `Q R` of these coefficients.
struct Rotation {
    numbers: Vec<usize>,
    columns: Array2<f64>,
    r: Array2<f64>,
}

pub(crate) struct Basis<'a> {
    /// Without the dense columns that are held or aliased.
    design: Design<'a>,
    /// The offset with the held dense columns added, if any of them counts.
    offset: Option<Vec<f64>>,
    rotation: Option<Rotation>,
    /// One for each aliased coefficient, which is its last entry.
    pub null: Vec<NullVector>,
}

fn norm(column: &[f64]) -> f64 {
    crate::linalg::as_faer(ArrayView1::from(column).insert_axis(Axis(1))).norm_l2()
}

impl<'a> Basis<'a> {
    /// Clears `free` for the aliased coefficients. Only rows of positive `weight` count.
    pub fn new(
        rows: usize,
        given: &Design<'a>,
        weight: PerRow<'_>,
        values: &[f64],
        free: &mut [bool],
        control: &Control,
    ) -> Result<Self> {
        if !given.blocks.iter().all(|block| block.is_coded()) {
            return Err(Error::Input("a block of several entries a row needs penalties".into()));
        }
        let (dense, mut held): (Vec<_>, Vec<_>) =
            given.columns.iter().partition(|(number, _)| free[*number]);
        held.retain(|(number, _)| values[*number] != 0.0);
        let offset = (!held.is_empty()).then(|| {
            let mut offset = vec![0.0; rows];
            Design { columns: held, blocks: vec![], ..*given }.predict(
                values,
                0..rows,
                &mut offset,
            );
            offset
        });
        let design = Design { columns: dense, ..given.clone() };
        let mut basis = Self { design, offset, rotation: None, null: vec![] };
        if basis.design.is_empty() {
            return Ok(basis);
        }
        // If a sample of the rows is well conditioned, so are all.
        let sample = if given.blocks.is_empty() { (rows / (16 * BLOCK)).max(1) } else { 1 };
        for stride in [sample, 1].into_iter().skip(usize::from(sample == 1)) {
            if basis
                .dependence(rows, stride, weight, free, control)?
                .is_some_and(|(clear, _)| clear)
            {
                return Ok(basis);
            }
        }
        let mut null = basis.rotate(rows, weight);
        if !given.blocks.is_empty() {
            let (_, found) = basis
                .dependence(rows, 1, weight, free, control)?
                .ok_or(Error::NoConvergence("search for aliased columns"))?;
            null.extend(found);
            null = echelon(null, &lengths(rows, given, free.len()));
            null.iter().for_each(|vector| free[vector[vector.len() - 1].0] = false);
            basis.design.columns =
                given.columns.iter().copied().filter(|(number, _)| free[*number]).collect();
            basis.rotate(rows, weight);
        }
        null.iter().for_each(|vector| free[vector[vector.len() - 1].0] = false);
        Ok(Self { null, ..basis })
    }

    /// Whether the columns are well conditioned, and the null vectors that their products show.
    fn dependence(
        &self,
        rows: usize,
        stride: usize,
        weight: PerRow<'_>,
        free: &[bool],
        control: &Control,
    ) -> Result<Option<(bool, Vec<NullVector>)>> {
        let sweep = Sweep::new(rows, vec![self.design()], free, control);
        let term = |row, _: &_| Summand {
            value: 0.0,
            score: [0.0],
            information: [[f64::from(weight.at(row) > 0.0)]],
        };
        let products = sweep.sum([0], &vec![0.0; free.len()], stride, term)?.information;
        let Some(factor) = products.factor(ALIASED_SQUARES, control)? else { return Ok(None) };
        let mut numbers = vec![0; sweep.unknowns()];
        for (number, place) in sweep.places.iter().enumerate() {
            place.iter().for_each(|&at| numbers[at] = number);
        }
        let mut null: Vec<NullVector> = factor.empty().map(|at| vec![(numbers[at], 1.0)]).collect();
        for vector in factor.null_vectors() {
            control.check()?;
            let mut vector = Array1::from(sweep.scatter(&vector)).insert_axis(Axis(1));
            self.to_given(&mut vector);
            null.push(vector.into_iter().enumerate().filter(|&(_, x)| x != 0.0).collect());
        }
        Ok(Some((null.is_empty() && factor.least_pivot > WELL_CONDITIONED, null)))
    }

    /// Replaces the dense columns by orthonormal ones, and returns what that shows to be aliased.
    fn rotate(&mut self, rows: usize, weight: PerRow<'_>) -> Vec<NullVector> {
        let dense = std::mem::take(&mut self.design.columns);
        let entry =
            |(j, row): (usize, usize)| if weight.at(row) > 0.0 { dense[j].1[row] } else { 0.0 };
        let mut columns = Array2::from_shape_fn((dense.len(), rows), entry);
        let mut lengths = vec![];
        for mut column in columns.rows_mut() {
            let length = norm(column.as_slice().expect("rows are contiguous"));
            lengths.push(if length > 0.0 { length } else { 1.0 });
            column /= lengths[lengths.len() - 1];
        }
        let found = orthonormalize(columns.view(), |_| ALIASED);
        let all = matmul(found.vectors.view(), columns.t());
        let mut r = all.select(Axis(1), &found.kept);
        r.indexed_iter_mut().filter(|((i, j), _)| i > j).for_each(|(_, x)| *x = 0.0);
        let combinations = solve(r.view(), all.view());
        let null = (0..dense.len()).filter(|j| !found.kept.contains(j)).map(|j| {
            let earlier = found
                .kept
                .iter()
                .zip(combinations.column(j))
                .filter(|&(&i, share)| i < j && share.abs() > 1e-9);
            let entries = earlier.map(|(&i, share)| (dense[i].0, -share * lengths[j] / lengths[i]));
            entries.chain([(dense[j].0, 1.0)]).collect()
        });
        let null = null.collect();
        let r = r * ArrayView1::from(&lengths).select(Axis(0), &found.kept);
        let numbers = found.kept.iter().map(|&j| dense[j].0).collect();
        // Rows without weight took no part in the rotation, but they are still predicted.
        let mut columns = found.vectors;
        let idle: Vec<usize> = (0..rows).filter(|&row| weight.at(row) <= 0.0).collect();
        let entry = |(i, k): (usize, usize)| dense[found.kept[i]].1[idle[k]];
        let rotated =
            solve_lower(r.t(), Array2::from_shape_fn((r.nrows(), idle.len()), entry).view());
        for (&row, values) in idle.iter().zip(rotated.columns()) {
            columns.column_mut(row).assign(&values);
        }
        self.rotation = Some(Rotation { numbers, columns, r });
        null
    }

    pub fn design(&self) -> Design<'_> {
        let mut design = self.design.clone();
        if let Some(offset) = &self.offset {
            design.offset = PerRow(offset);
        }
        if let Some(Rotation { numbers, columns, .. }) = &self.rotation {
            let columns =
                columns.rows().into_iter().map(|row| row.to_slice().expect("rows are contiguous"));
            design.columns = numbers.iter().copied().zip(columns).collect();
        }
        design
    }

    /// Re-expresses coefficients of the given columns in this basis.
    pub fn to_own(&self, coefficients: &mut [f64]) {
        if let Some(Rotation { numbers, r, .. }) = &self.rotation {
            let own = r.dot(&ArrayView1::from(&*coefficients).select(Axis(0), numbers));
            numbers.iter().zip(own).for_each(|(&number, value)| coefficients[number] = value);
        }
    }

    /// The reverse, for each column of a matrix.
    pub fn to_given(&self, coefficients: &mut Array2<f64>) {
        if let Some(Rotation { numbers, r, .. }) = &self.rotation {
            let given = solve(r.view(), coefficients.select(Axis(0), numbers).view());
            numbers
                .iter()
                .zip(given.rows())
                .for_each(|(&number, row)| coefficients.row_mut(number).assign(&row));
        }
    }
}

/// The length of each column, or 1 if it has none.
fn lengths(rows: usize, design: &Design<'_>, count: usize) -> Vec<f64> {
    let mut squares = vec![0.0; count];
    for coded in &design.blocks {
        (0..rows).map(|row| coded.at(row)).for_each(|(number, x)| squares[number] += x * x);
    }
    let mut lengths: Vec<f64> = squares.into_iter().map(f64::sqrt).collect();
    design.columns.iter().for_each(|&(number, column)| lengths[number] = norm(column));
    lengths.into_iter().map(|length| if length > 0.0 { length } else { 1.0 }).collect()
}

/// Vectors of the same span that each end at a different coefficient. Those are the coefficients
/// whose columns depend on earlier ones.
fn echelon(vectors: Vec<NullVector>, lengths: &[f64]) -> Vec<NullVector> {
    let mut by_end = BTreeMap::<usize, NullVector>::new();
    for mut vector in vectors {
        let size = |&(number, x): &(usize, f64)| x.abs() * lengths[number];
        loop {
            let largest = vector.iter().map(size).fold(0.0, f64::max);
            vector.retain(|entry| size(entry) > 1e-8 * largest);
            let Some(&(end, last)) = vector.last() else { break };
            let Some(other) = by_end.get(&end) else {
                by_end.insert(
                    end,
                    vector.into_iter().map(|(number, x)| (number, x / last)).collect(),
                );
                break;
            };
            let mut sum: BTreeMap<usize, f64> = vector.into_iter().collect();
            other.iter().for_each(|&(number, x)| *sum.entry(number).or_default() -= last * x);
            sum.remove(&end);
            vector = sum.into_iter().collect();
        }
    }
    by_end.into_values().collect()
}
