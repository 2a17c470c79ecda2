//! Cholesky factors with a sparse head and a dense tail, and their inverses on the same pattern.
//!
//! With the largest grouping first, nested groupings fill in nothing, and crossed ones fill the
//! tail. The head is kept as `LDLᵀ`, and the tail as `LLᵀ`.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::{MatMut, MatRef, Par};

use super::{add_scaled, combination, times};
use crate::runtime::Control;
use crate::{Error, Result};

const MAX_TAIL: usize = 15_000;
const MAX_HEAD_ENTRIES: usize = 200_000_000;
/// A larger tail takes long enough to need watching for cancellation.
const QUICK_TAIL: usize = 1000;

/// Where a symmetric matrix keeps its lower triangle: the head's diagonal, the rest of the head's
/// columns, and the square tail by column.
#[derive(Debug, Clone)]
pub struct Pattern {
    head: usize,
    tail: usize,
    starts: Vec<usize>,
    rows: Vec<u32>,
    columns: Vec<u32>,
}

impl Pattern {
    /// `below[j]` lists the rows under the diagonal in column `j`. The first `sparse` columns stay
    /// in the head however full they are.
    pub fn new(mut below: Vec<Vec<u32>>, sparse: usize, control: &Control) -> Result<Self> {
        let size = below.len();
        let (mut starts, mut rows, mut columns) = (vec![0], Vec::new(), Vec::new());
        let mut children: Vec<Vec<u32>> = vec![Vec::new(); size];
        let mut seen = vec![usize::MAX; size];
        for j in 0..size {
            control.check()?;
            let inherited = children[j].iter().map(|&child| child as usize);
            let inherited = inherited.flat_map(|child| &rows[starts[child] + 1..starts[child + 1]]);
            let mut column = std::mem::take(&mut below[j]);
            column.extend(inherited);
            column.retain(|&row| std::mem::replace(&mut seen[row as usize], j) != j);
            if j >= sparse && 2 * column.len() >= size - j && size - j > 8 {
                break;
            }
            column.sort_unstable();
            if let Some(&parent) = column.first() {
                children[parent as usize].push(j as u32);
            }
            rows.extend(column);
            columns.resize(rows.len(), j as u32);
            starts.push(rows.len());
            if rows.len() > MAX_HEAD_ENTRIES {
                break;
            }
        }
        let head = starts.len() - 1;
        if size - head > MAX_TAIL || rows.len() > MAX_HEAD_ENTRIES {
            return Err(Error::Input(format!(
                "{} random effects outside the largest grouping are crossed with each other; the \
                 limit is {MAX_TAIL}. Drop a slope or a grouping, or merge levels",
                size - head.min(sparse)
            )));
        }
        Ok(Self { head, tail: size - head, starts, rows, columns })
    }

    fn tail_start(&self) -> usize {
        self.head + self.rows.len()
    }

    pub fn values(&self) -> usize {
        self.tail_start() + self.tail * self.tail
    }

    /// The head's columns, up to the last that has entries below its diagonal.
    fn linked(&self) -> Range<usize> {
        0..self.columns.last().map_or(0, |&last| last as usize + 1)
    }

    fn entries(&self, column: usize) -> Range<usize> {
        self.starts[column]..self.starts[column + 1]
    }

    /// The place of an entry, if the pattern has it.
    pub fn find(&self, row: usize, column: usize) -> Option<usize> {
        let (row, column) = (row.max(column), row.min(column));
        if row == column || column >= self.head {
            return Some(self.diagonal(column) + row - column);
        }
        let above = self.rows[self.entries(column)].binary_search(&(row as u32)).ok()?;
        Some(self.head + self.starts[column] + above)
    }

    /// Calls `visit(b, place)` for the entries (`rows[b]`, `column`), whose rows rise.
    #[inline(always)]
    fn walk(&self, column: usize, rows: &[u32], mut visit: impl FnMut(usize, usize)) {
        if column >= self.head {
            let start = self.tail_start() + (column - self.head) * self.tail - self.head;
            rows.iter().enumerate().for_each(|(b, &row)| visit(b, start + row as usize));
            return;
        }
        let mut entry = self.starts[column];
        for (b, &row) in rows.iter().enumerate() {
            while self.rows[entry] < row {
                entry += 1;
            }
            visit(b, self.head + entry);
        }
    }

    fn diagonal(&self, j: usize) -> usize {
        if j < self.head { j } else { self.tail_start() + (j - self.head) * (self.tail + 1) }
    }

    /// Factorise in place, with the head's diagonal left inverted. Gives the log-determinant, or
    /// nothing if the matrix is not positive definite.
    pub fn factorize(&self, values: &mut [f64], control: &Control) -> Result<Option<f64>> {
        let (mut log_det, mut product, mut column) = (0.0, 1.0f64, Vec::new());
        for j in 0..self.head {
            let pivot = values[j];
            if !(pivot > 0.0 && pivot < 1e100) {
                return Ok(None);
            }
            product *= pivot;
            if !(1e-100..1e100).contains(&product) {
                log_det += std::mem::replace(&mut product, 1.0).ln();
            }
            values[j] = 1.0 / pivot;
            let (entries, start) = (self.entries(j), self.head + self.starts[j]);
            if entries.is_empty() {
                continue;
            }
            control.check()?;
            let rows = &self.rows[entries];
            column.clear();
            column.extend(values[start..start + rows.len()].iter().copied());
            for (a, &row) in rows.iter().enumerate() {
                let (multiplier, later) = (column[a] * values[j], &column[a + 1..]);
                values[start + a] = multiplier;
                values[self.diagonal(row as usize)] -= multiplier * column[a];
                self.walk(row as usize, &rows[a + 1..], |b, at| {
                    values[at] -= multiplier * later[b]
                });
            }
        }
        let tail = &mut values[self.tail_start()..];
        if !on_tail(tail, self.tail, factorize_dense, control)? {
            return Ok(None);
        }
        let dense: f64 = tail.iter().step_by(self.tail + 1).map(|pivot| pivot.ln()).sum();
        Ok(Some(log_det + product.ln() + 2.0 * dense))
    }

    /// `x = A⁻¹ x` for `L` vectors side by side, from the factor of `A`.
    #[inline(always)]
    pub fn solve<const L: usize>(&self, factor: &[f64], x: &mut [[f64; L]]) {
        let (inverse_diagonal, rest) = factor.split_at(self.head);
        let (multipliers, tail) = rest.split_at(self.rows.len());
        for ((&row, &column), multiplier) in self.rows.iter().zip(&self.columns).zip(multipliers) {
            let known = x[column as usize];
            add_scaled(&mut x[row as usize], -multiplier, &known);
        }
        let (sparse, dense) = x.split_at_mut(self.head);
        for (x, &inverse) in sparse.iter_mut().zip(inverse_diagonal) {
            *x = times(inverse, *x);
        }
        let column = |j: usize| &tail[j * self.tail..][j..self.tail];
        for j in 0..self.tail {
            let known = times(column(j)[0].recip(), dense[j]);
            dense[j] = known;
            for (x, entry) in dense[j + 1..].iter_mut().zip(&column(j)[1..]) {
                add_scaled(x, -entry, &known);
            }
        }
        for j in (0..self.tail).rev() {
            let later = combination(&column(j)[1..], &dense[j + 1..]);
            add_scaled(&mut dense[j], -1.0, &later);
            dense[j] = times(column(j)[0].recip(), dense[j]);
        }
        for j in self.linked().rev() {
            let mut sum = x[j];
            for (&row, multiplier) in
                self.rows[self.entries(j)].iter().zip(&multipliers[self.entries(j)])
            {
                add_scaled(&mut sum, -multiplier, &x[row as usize]);
            }
            x[j] = sum;
        }
    }

    /// The entries of `A⁻¹` that the pattern has, from the factor of `A` (Takahashi's recurrence).
    pub fn invert(&self, factor: &[f64], out: &mut Vec<f64>, control: &Control) -> Result<()> {
        out.clear();
        out.extend_from_slice(factor);
        on_tail(&mut out[self.tail_start()..], self.tail, invert_dense, control)?;
        let mut column = Vec::new();
        for j in self.linked().rev().filter(|&j| !self.entries(j).is_empty()) {
            control.check()?;
            let (rows, start) = (&self.rows[self.entries(j)], self.head + self.starts[j]);
            let multipliers = &factor[start..start + rows.len()];
            column.clear();
            column.resize(rows.len(), 0.0);
            for (a, &row) in rows.iter().enumerate() {
                let (own, others) = (multipliers[a], &multipliers[a + 1..]);
                let mut sum = column[a] + own * out[self.diagonal(row as usize)];
                let later = &mut column[a + 1..];
                self.walk(row as usize, &rows[a + 1..], |b, at| {
                    sum += out[at] * others[b];
                    later[b] += out[at] * own;
                });
                out[start + a] = -sum;
                out[j] += own * sum;
            }
        }
        Ok(())
    }
}

fn on_tail(
    tail: &mut [f64],
    size: usize,
    step: fn(&mut [f64], usize) -> bool,
    control: &Control,
) -> Result<bool> {
    if size <= QUICK_TAIL {
        return Ok(size == 0 || step(tail, size));
    }
    let mut owned = tail.to_vec();
    let (done, owned) = control.abandonable(move || Ok((step(&mut owned, size), owned)))?;
    tail.copy_from_slice(&owned);
    Ok(done)
}

fn factorize_dense(tail: &mut [f64], size: usize) -> bool {
    let scratch = llt::factor::cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
    llt::factor::cholesky_in_place(
        MatMut::from_column_major_slice_mut(tail, size, size),
        Default::default(),
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(scratch)),
        Default::default(),
    )
    .is_ok()
}

fn invert_dense(tail: &mut [f64], size: usize) -> bool {
    let factor = tail.to_vec();
    llt::inverse::inverse(
        MatMut::from_column_major_slice_mut(tail, size, size),
        MatRef::from_column_major_slice(&factor, size, size),
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(llt::inverse::inverse_scratch::<f64>(size, Par::Seq))),
    );
    true
}
