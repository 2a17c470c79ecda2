//! Cholesky factors with a sparse head and a dense tail, and their inverses on the same pattern.
//!
//! With the largest grouping first, nested groupings fill in nothing, and crossed ones fill the
//! tail. The head is kept as `LDLᵀ`, and the tail as `LLᵀ`. Where many of the levels meet, the
//! border between the two is dense too, and is worked on by matrix products.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::lanes::{combination, keep_lanes, subtract_multiples, times};
use crate::linalg::in_place::{factorize_dense, invert_dense, stoppably};
use crate::linalg::small::add_scaled;
use crate::linalg::{add_lower_gram, add_product, dot, lower_gram_into};
use crate::runtime::{Control, vectorised};
use crate::{Error, Result};

const MAX_TAIL: usize = 15_000;
const MAX_HEAD_ENTRIES: usize = 200_000_000;
/// A border is quicker dense than sparse once it fills one place in this many.
const DENSE_BORDER: usize = 5;
/// A supernode is a run of columns with the same rows below it. With so many of those, it is worked
/// on as one dense block, of at most so many columns.
const SUPERNODE_ROWS: usize = 12;
const SUPERNODE_COLUMNS: usize = 64;

/// Where a symmetric matrix keeps its lower triangle: the head's diagonal, the rest of the head's
/// columns, the square tail by column, and any dense border by row.
#[derive(Debug, Clone)]
pub struct Pattern {
    head: usize,
    tail: usize,
    /// The rows of the dense border: all of the tail's, or none.
    border: usize,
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
        let tail = size - head;
        let in_head = |&row: &u32| (row as usize) < head;
        let filled = rows.iter().filter(|row| !in_head(row)).count();
        if head * tail > MAX_HEAD_ENTRIES.min(DENSE_BORDER * filled) || filled == 0 {
            return Ok(Self { head, tail, border: 0, starts, rows, columns });
        }
        let (rows, columns): (Vec<_>, Vec<_>) =
            rows.into_iter().zip(columns).filter(|(row, _)| in_head(row)).unzip();
        let starts = (0..=head as u32).map(|j| columns.partition_point(|&own| own < j)).collect();
        Ok(Self { head, tail, border: tail, starts, rows, columns })
    }

    fn tail_start(&self) -> usize {
        self.head + self.rows.len()
    }

    fn border_start(&self) -> usize {
        self.tail_start() + self.tail * self.tail
    }

    pub fn values(&self) -> usize {
        self.border_start() + self.border * self.head
    }

    /// The head's diagonal, its other entries, the tail and the border.
    #[inline(always)]
    fn parts<'a>(&self, values: &'a [f64]) -> [&'a [f64]; 4] {
        let ends = [0, self.head, self.tail_start(), self.border_start(), self.values()];
        std::array::from_fn(|part| &values[ends[part]..ends[part + 1]])
    }

    fn parts_mut<'a>(&self, values: &'a mut [f64]) -> [&'a mut [f64]; 4] {
        let (diagonal, rest) = values.split_at_mut(self.head);
        let (entries, rest) = rest.split_at_mut(self.rows.len());
        let (tail, border) = rest.split_at_mut(self.tail * self.tail);
        [diagonal, entries, tail, border]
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
        if self.border > 0 && row >= self.head {
            return Some(self.border_start() + (row - self.head) * self.head + column);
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

    /// Whether column `j` and the next belong to one supernode.
    fn continues(&self, j: usize) -> bool {
        let own = self.entries(j);
        own.len() > SUPERNODE_ROWS
            && self.rows[own.start] as usize == j + 1
            && j + 1 < self.head
            && self.entries(j + 1).len() + 1 == own.len()
    }

    /// Eliminates column `j` from the `later` ones of its supernode. Its other entries, over the
    /// root of its pivot, are added to `panel`.
    fn eliminate_within(&self, values: &mut [f64], j: usize, later: usize, panel: &mut Vec<f64>) {
        let [diagonal, entries, ..] = self.parts_mut(values);
        let (own, mut rest) = entries[self.starts[j]..].split_at_mut(self.entries(j).len());
        let (inverse, root) = (diagonal[j], diagonal[j].sqrt());
        vectorised(
            #[inline(always)]
            || {
                for a in 0..later {
                    let next = rest.split_off_mut(..own.len() - a - 1).expect("the next column");
                    diagonal[j + a + 1] -= inverse * own[a] * own[a];
                    add_scaled(next, -inverse * own[a], &own[a + 1..]);
                }
                panel.extend(own[later..].iter().map(|value| value * root));
                own.iter_mut().for_each(|value| *value *= inverse);
            },
        );
    }

    /// Takes what a supernode explains from the `rows` below it. `panel` has a row for each column.
    fn eliminate_panel(
        &self,
        values: &mut [f64],
        rows: &[u32],
        panel: &[f64],
        products: &mut Vec<f64>,
    ) {
        products.resize(rows.len().pow(2), 0.0);
        let lower = matrix_mut(products, rows.len()).reversed_axes();
        lower_gram_into(lower, matrix(panel, panel.len() / rows.len()).t());
        for ((a, &row), own) in rows.iter().enumerate().zip(products.chunks_exact(rows.len())) {
            values[self.diagonal(row as usize)] -= own[a];
            self.walk(row as usize, &rows[a + 1..], |b, at| values[at] -= own[a + 1 + b]);
        }
    }

    /// Factorise in place, with the head's diagonal left inverted. Gives the log-determinant, or
    /// nothing if the matrix is not positive definite.
    pub fn factorize(&self, values: &mut [f64], control: &Control) -> Result<Option<f64>> {
        let (mut log_det, mut product, mut column) = (0.0, 1.0f64, Vec::new());
        let (mut panel, mut products, mut last) = (Vec::new(), Vec::new(), 0);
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
            if panel.is_empty() {
                last = j + (j..).take(SUPERNODE_COLUMNS).take_while(|&k| self.continues(k)).count();
            }
            if last > j || !panel.is_empty() {
                self.eliminate_within(values, j, last - j, &mut panel);
                if j == last {
                    self.eliminate_panel(values, rows, &panel, &mut products);
                    panel.clear();
                }
                continue;
            }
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
        if self.border > 0 {
            self.eliminate_border(values, control)?;
        }
        let [_, _, tail, _] = self.parts_mut(values);
        if !stoppably(tail, self.tail, factorize_dense, control)? {
            return Ok(None);
        }
        let dense: f64 = tail.iter().step_by(self.tail + 1).map(|pivot| pivot.ln()).sum();
        Ok(Some(log_det + product.ln() + 2.0 * dense))
    }

    /// Turns the border into multipliers, and takes what it explains from the tail.
    fn eliminate_border(&self, values: &mut [f64], control: &Control) -> Result<()> {
        let [inverse_diagonal, multipliers, tail, border] = self.parts_mut(values);
        let roots: Vec<f64> = inverse_diagonal.iter().map(|inverse| inverse.sqrt()).collect();
        let scale = |row: &mut [f64]| {
            vectorised(
                #[inline(always)]
                || {
                    for (x, root) in row.iter_mut().zip(&roots) {
                        *x *= root;
                    }
                },
            );
        };
        for row in border.chunks_exact_mut(self.head) {
            control.check()?;
            self.forward::<1>(multipliers, row.as_chunks_mut().0);
            scale(row);
        }
        let mut tail = matrix_mut(tail, self.tail).reversed_axes();
        tail.mapv_inplace(|x| -x);
        add_lower_gram(tail.view_mut(), matrix(border, self.border), control)?;
        tail.mapv_inplace(|x| -x);
        border.chunks_exact_mut(self.head).for_each(scale);
        Ok(())
    }

    /// Substitution by the head's sparse entries.
    #[inline(always)]
    fn forward<const L: usize>(&self, multipliers: &[f64], x: &mut [[f64; L]]) {
        for ((&row, &column), multiplier) in self.rows.iter().zip(&self.columns).zip(multipliers) {
            let known = x[column as usize];
            add_scaled(&mut x[row as usize], -multiplier, &known);
        }
    }

    #[inline(always)]
    fn backward<const L: usize>(&self, multipliers: &[f64], x: &mut [[f64; L]]) {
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

    /// `x = A⁻¹ x` for `L` vectors side by side, from the factor of `A`.
    #[inline(always)]
    pub fn solve<const L: usize>(&self, factor: &[f64], x: &mut [[f64; L]]) {
        let [inverse_diagonal, multipliers, tail, border] = self.parts(factor);
        let border = border.chunks_exact(self.head.max(1));
        self.forward(multipliers, x);
        let (sparse, dense) = x.split_at_mut(self.head);
        for (row, x) in border.clone().zip(&mut *dense) {
            add_scaled(x, -1.0, &combination(row, sparse));
        }
        for (x, &inverse) in sparse.iter_mut().zip(inverse_diagonal) {
            *x = times(inverse, *x);
            keep_lanes::<L>();
        }
        let column = |j: usize| &tail[j * self.tail..][j..self.tail];
        for j in 0..self.tail {
            let known = times(column(j)[0].recip(), dense[j]);
            dense[j] = known;
            subtract_multiples(&mut dense[j + 1..], &column(j)[1..], known);
        }
        for j in (0..self.tail).rev() {
            let later = combination(&column(j)[1..], &dense[j + 1..]);
            add_scaled(&mut dense[j], -1.0, &later);
            dense[j] = times(column(j)[0].recip(), dense[j]);
        }
        for (row, &known) in border.zip(&*dense) {
            subtract_multiples(sparse, row, known);
        }
        self.backward(multipliers, x);
    }

    /// The border of `A⁻¹` from its tail, and what the border adds to the sums for the head.
    fn invert_border(&self, factor: &[f64], out: &mut [f64], control: &Control) -> Result<()> {
        let ([_, multipliers, _, given], size) = (self.parts(factor), self.tail);
        let [diagonal, sums, tail, border] = self.parts_mut(out);
        for j in 0..size {
            (j + 1..size).for_each(|i| tail[i * size + j] = tail[j * size + i]);
        }
        let width = ((1 << 31) / (size * size)).max(64);
        let (mut whole, from) = (matrix_mut(border, size), matrix(given, size));
        let pieces = whole.axis_chunks_iter_mut(Axis(1), width);
        for (piece, from) in pieces.zip(from.axis_chunks_iter(Axis(1), width)) {
            control.check()?;
            add_product(piece, -1.0, matrix(tail, size), from);
        }
        for (row, given) in border.chunks_exact_mut(self.head).zip(given.chunks_exact(self.head)) {
            control.check()?;
            self.backward::<1>(multipliers, row.as_chunks_mut().0);
            vectorised(
                #[inline(always)]
                || {
                    diagonal
                        .iter_mut()
                        .zip(&*row)
                        .zip(given)
                        .for_each(|((sum, a), b)| *sum -= a * b);
                },
            );
            for ((sum, &i), &j) in sums.iter_mut().zip(&self.rows).zip(&self.columns) {
                *sum += row[i as usize] * given[j as usize];
            }
        }
        Ok(())
    }

    /// [`Pattern::invert`] for the columns of one supernode, on a dense copy of what they need.
    #[inline(always)]
    fn invert_supernode(
        &self,
        factor: &[f64],
        out: &mut [f64],
        columns: Range<usize>,
        dense: &mut Vec<f64>,
    ) {
        let (rows, width) = (&self.rows[self.entries(columns.end - 1)], columns.len());
        let size = width + rows.len();
        dense.resize(size * size, 0.0);
        for (a, &row) in (width..).zip(rows) {
            dense[a * size + a] = out[self.diagonal(row as usize)];
            self.walk(row as usize, &rows[a + 1 - width..], |b, at| {
                (dense[a * size + a + 1 + b], dense[(a + 1 + b) * size + a]) = (out[at], out[at]);
            });
        }
        for (a, j) in columns.enumerate().rev() {
            let places = self.head + self.starts[j]..self.head + self.starts[j + 1];
            let multipliers = &factor[places.clone()];
            for (b, at) in (a + 1..).zip(places.clone()) {
                out[at] = -out[at] - dot(&dense[b * size + a + 1..], multipliers);
                (dense[a * size + b], dense[b * size + a]) = (out[at], out[at]);
            }
            out[j] -= dot(&out[places], multipliers);
            dense[a * size + a] = out[j];
        }
    }

    /// The entries of `A⁻¹` that the pattern has, from the factor of `A` (Takahashi's recurrence).
    pub fn invert(&self, factor: &[f64], out: &mut Vec<f64>, control: &Control) -> Result<()> {
        let [diagonal, _, tail, _] = self.parts(factor);
        out.clear();
        out.resize(factor.len(), 0.0);
        let [own_diagonal, _, own_tail, _] = self.parts_mut(out);
        own_diagonal.copy_from_slice(diagonal);
        own_tail.copy_from_slice(tail);
        stoppably(own_tail, self.tail, invert_dense, control)?;
        if self.border > 0 {
            self.invert_border(factor, out, control)?;
        }
        let (mut column, mut dense, mut done) = (Vec::new(), Vec::new(), usize::MAX);
        for j in self.linked().rev().filter(|&j| !self.entries(j).is_empty()) {
            control.check()?;
            if j >= done {
                continue;
            }
            done = j - (0..j).rev().take_while(|&k| self.continues(k)).count();
            if done < j {
                vectorised(
                    #[inline(always)]
                    || self.invert_supernode(factor, out, done..j + 1, &mut dense),
                );
                continue;
            }
            let (rows, start) = (&self.rows[self.entries(j)], self.head + self.starts[j]);
            let multipliers = &factor[start..start + rows.len()];
            column.clear();
            column.extend_from_slice(&out[start..start + rows.len()]);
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

fn matrix(values: &[f64], rows: usize) -> ArrayView2<'_, f64> {
    ArrayView2::from_shape((rows, values.len() / rows), values).expect("whole rows")
}

fn matrix_mut(values: &mut [f64], rows: usize) -> ArrayViewMut2<'_, f64> {
    ArrayViewMut2::from_shape((rows, values.len() / rows), values).expect("whole rows")
}
