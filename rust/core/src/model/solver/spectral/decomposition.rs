//! The one eigendecomposition of a fit: of the recorded lines' relationships, less the fixed effects
//! that are constant within lines.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};

use super::Records;
use super::fixed::{Orthonormal, column_basis};
use super::limits::{Group, contrast_groups};
use crate::linalg::{
    Eigen, add_product, cholesky, matmul, solve_lower, stoppable_eigen, symmetric_eigen,
};
use crate::model::Term;
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// It depends on the records' lines and design, and not on their values.
///
/// Each line's mean is scaled by its entry of `roots`. In the basis `[vectors, fixed.q]`, the means'
/// relationships divided by `unit` are `[[diag(values), border], [borderᵀ, corner]]`.
pub struct Decomposition {
    /// The kinship's mean diagonal, over the records.
    pub unit: f64,
    /// The lines with records, and the records of each.
    recorded: Vec<usize>,
    pub(super) members: Vec<Vec<usize>>,
    /// The number of records to which every line is made up, if there are permanent effects.
    pub(super) balanced: Option<usize>,
    pub(super) roots: Array1<f64>,
    /// The design's columns that are constant within lines, and the others.
    pub(super) constant: Vec<usize>,
    pub(super) varying: Vec<usize>,
    pub(super) fixed: Orthonormal,
    pub(super) values: Array1<f64>,
    pub(super) vectors: Array2<f64>,
    border: Array2<f64>,
    corner: Array2<f64>,
    pub(super) groups: Vec<Group>,
    /// The targets are the rows of [`Predictions`](super::Predictions). This is each one's
    /// covariance with each contrast through the kinship, as a multiple of `Σu`.
    pub(crate) cross: Array2<f64>,
    /// Each target's variance, as multiples of `Σu` and of `k Σp + Σe`.
    variances: [Array1<f64>; 2],
}

pub(super) fn check(records: &Records<'_>) -> Result<()> {
    let Records { kinship, lines, design, values, traits, .. } = records;
    let agree = kinship.is_square()
        && design.nrows() == lines.len()
        && values.dim() == (lines.len(), traits.len());
    let is_simple =
        |term: &Term| term.is_valid(lines.len()) && term.width() == 1 && term.structure.is_none();
    let problem = if !agree || values.is_empty() || lines.iter().any(|&i| i >= kinship.nrows()) {
        "each record needs a line of the kinship, a row of the design and a cell for each trait"
    } else if values.iter().any(|x| x.is_infinite()) || !design.iter().all(|x| x.is_finite()) {
        "the design must be finite, and the traits finite or NaN"
    } else if !records.terms.iter().all(is_simple) {
        "a further term needs one effect a level, a level for each record, and no structure"
    } else if column_basis(*design).kept.len() < design.ncols() {
        "the design's columns are linearly dependent; drop those that the others determine"
    } else {
        return Ok(());
    };
    Err(Error::Input(problem.into()))
}

/// `kinship[rows, columns]`, with each row and each column scaled.
fn scaled(
    kinship: ArrayView2<'_, f64>,
    rows: &[usize],
    row_scale: impl Fn(usize) -> f64 + Sync,
    columns: &[usize],
    column_scales: &Array1<f64>,
) -> Array2<f64> {
    let mut out = memory::zeros((rows.len(), columns.len()));
    out.outer_iter_mut().into_par_iter().enumerate().for_each(|(i, mut out)| {
        let (row, scale) = (kinship.row(rows[i]), row_scale(i));
        for ((out, &j), other) in out.iter_mut().zip(columns).zip(column_scales) {
            *out = row[j] * scale * other;
        }
    });
    out
}

impl Decomposition {
    /// # Errors
    /// The records are misshapen, their variances cannot be told apart, or the work is cancelled.
    pub fn new(records: &Records<'_>, control: &Control) -> Result<Self> {
        check(records)?;
        let Records { kinship, lines, design, .. } = *records;
        let mut members = vec![Vec::new(); kinship.nrows()];
        lines.iter().enumerate().for_each(|(record, &line)| members[line].push(record));
        let recorded: Vec<_> = (0..members.len()).filter(|&i| !members[i].is_empty()).collect();
        members.retain(|own| !own.is_empty());
        let balanced = members.iter().map(Vec::len).max().filter(|_| records.permanent);
        if balanced == Some(1) {
            return Err(Error::Input("permanent effects need lines with several records".into()));
        }
        let root = |own: &Vec<usize>| (balanced.unwrap_or(own.len()) as f64).sqrt();
        let roots: Array1<f64> = members.iter().map(root).collect();
        let (constant, varying): (Vec<_>, Vec<_>) = (0..design.ncols()).partition(|&j| {
            members.iter().all(|own| own.iter().all(|&i| design[[i, j]] == design[[own[0], j]]))
        });
        let of_lines = |(i, j): (usize, usize)| design[[members[i][0], constant[j]]] * roots[i];
        let fixed = Array2::from_shape_fn((members.len(), constant.len()), of_lines);
        let fixed = Orthonormal::of(fixed.view());

        let unit = lines.iter().map(|&i| kinship[[i, i]]).sum::<f64>() / lines.len() as f64;
        let unit = if unit > 0.0 { unit } else { 1.0 };
        let mut related = scaled(kinship, &recorded, |i| roots[i] / unit, &recorded, &roots);
        let product = matmul(related.view(), fixed.q.view());
        let corner = matmul(fixed.q.t(), product.view());
        // The fixed effects get the eigenvalue −1, which sets them apart from all else.
        let shifted = &corner - &Array2::<f64>::eye(constant.len());
        let half = &product - &(matmul(fixed.q.view(), shifted.view()) / 2.0);
        let (left, right) =
            (concatenate![Axis(1), half, fixed.q], concatenate![Axis(1), fixed.q, half]);
        add_product(related.view_mut(), -1.0, left.view(), right.t());
        let Eigen { values, vectors } = stoppable_eigen(related.view(), control)?;
        drop(related);
        let count = recorded.len() - constant.len();
        let (values, vectors) =
            (values.slice_move(s![..count]), vectors.slice_move(s![.., ..count]));

        let has_residual_stratum = balanced.is_none() && lines.len() > recorded.len();
        let least =
            if has_residual_stratum || count == 0 { 0.0 } else { values[count - 1].max(0.0) };
        if count == 0 || (values[0] - least < 1e-6 && values[count - 1] > -1e-3) {
            let (other, remedy) = match balanced {
                Some(_) => ("permanent", ", or fit their sum with permanent=False"),
                None => ("residual", ""),
            };
            return Err(Error::Input(format!(
                "the fixed effects leave the lines all equally related, so genetic and {other} \
                 variance cannot be told apart; check kinship, and keep lines out of the \
                 formula{remedy}"
            )));
        }
        let targets = kinship.nrows() + design.ncols() + records.levels();
        let mut basis = Self {
            groups: contrast_groups(&values.to_vec(), unit, members.len(), balanced, records),
            unit,
            recorded,
            members,
            balanced,
            roots,
            constant,
            varying,
            fixed,
            values,
            border: matmul(vectors.t(), product.view()),
            vectors,
            corner,
            cross: memory::zeros((targets, count)),
            variances: [0; 2].map(|_| Array1::zeros(targets)),
        };
        basis.relate_targets(kinship);
        Ok(basis)
    }

    /// The lines without records, and their relationships with the scaled means of the others.
    fn unrecorded(&self, kinship: ArrayView2<'_, f64>) -> (Vec<usize>, Array2<f64>) {
        let lacks = |line: &usize| self.recorded.binary_search(line).is_err();
        let others: Vec<_> = (0..kinship.nrows()).filter(lacks).collect();
        let related = scaled(kinship, &others, |_| 1.0 / self.unit, &self.recorded, &self.roots);
        (others, related)
    }

    fn relate_targets(&mut self, kinship: ArrayView2<'_, f64>) {
        let (lines, spectrum) = (kinship.nrows(), self.values.mapv(|d| d.max(0.0)));
        // For a line with records, the decomposition already holds the product.
        let mut along = Array2::zeros((self.cross.nrows(), self.constant.len()));
        for (i, (&line, &root)) in self.recorded.iter().zip(&self.roots).enumerate() {
            along.row_mut(line).assign(&(&self.fixed.q.row(i) / root));
            self.cross.row_mut(line).assign(&(&self.vectors.row(i) * &spectrum / root));
        }
        self.variances[0].slice_mut(s![..lines]).assign(&(&kinship.diag() / self.unit));
        for (&j, solver) in self.constant.iter().zip(self.fixed.inverse.rows()) {
            along.row_mut(lines + j).assign(&-&solver);
            self.variances[0][lines + j] = solver.dot(&self.corner.dot(&solver));
            self.variances[1][lines + j] = solver.dot(&solver);
        }
        add_product(self.cross.view_mut(), 1.0, along.view(), self.border.t());
        let (others, related) = self.unrecorded(kinship);
        for (&line, row) in others.iter().zip(matmul(related.view(), self.vectors.view()).rows()) {
            self.cross.row_mut(line).assign(&row);
        }
    }

    /// The variance that is left of each target and trait. `own` has each trait's two variances in
    /// a contrast, and `explained` what each contrast explains of a target of unit covariance.
    pub(crate) fn unexplained(&self, own: &Array2<f64>, explained: &Array2<f64>) -> Array2<f64> {
        Array2::from_shape_fn((self.cross.nrows(), explained.nrows()), |(target, a)| {
            let terms = self.cross.row(target).into_iter().zip(explained.row(a));
            let prior =
                self.variances[0][target] * own[[0, a]] + self.variances[1][target] * own[[1, a]];
            (prior - terms.map(|(c, x)| c * c * x).sum::<f64>()).max(0.0)
        })
    }

    /// Whether the relationships that a fit uses are positive definite with `added` on their
    /// diagonal. By Schur complements: for the lines with records, and for those with any one other.
    pub fn is_definite(&self, kinship: ArrayView2<'_, f64>, added: f64) -> bool {
        let least = self.roots.fold(f64::INFINITY, |least, root| least.min(root * root));
        let added = added * least / self.unit;
        let values = &self.values + added;
        if values.iter().any(|&d| d <= 0.0) {
            return false;
        }
        let pull = &self.border / &values.view().insert_axis(Axis(1));
        let mut left = &self.corner - &matmul(self.border.t(), pull.view());
        left.diag_mut().mapv_inplace(|x| x + added);
        let Ok(lower) = (if left.is_empty() { Ok(left) } else { cholesky(left.view()) }) else {
            return false;
        };
        let (others, related) = self.unrecorded(kinship);
        let own = self.cross.select(Axis(0), &others);
        let along = matmul(related.view(), self.fixed.q.view()) - matmul(own.view(), pull.view());
        let along = solve_lower(lower.view(), along.t());
        others.iter().enumerate().all(|(i, &line)| {
            let known =
                own.row(i).dot(&(&own.row(i) / &values)) + along.column(i).dot(&along.column(i));
            self.variances[0][line] + added > known
        })
    }

    /// That of the recorded lines' relationships, in no order, if it follows from this one.
    ///
    /// It does if the lines weigh alike and the fixed effects span eigenvectors, as the mean does
    /// where the markers were centred on just these lines.
    pub fn eigen(&self) -> Option<Eigen> {
        let is_bordered = self.border.iter().any(|x| x.abs() > 1e-12 * self.values[0]);
        if is_bordered || self.corner.is_empty() || self.roots.iter().any(|&x| x != self.roots[0]) {
            return None;
        }
        let Eigen { values, vectors } = symmetric_eigen(self.corner.view()).ok()?;
        let (vectors, count) = (self.fixed.q.dot(&vectors), self.values.len());
        let mut all = memory::zeros((self.roots.len(), self.roots.len()));
        all.slice_mut(s![.., ..count]).assign(&self.vectors);
        all.slice_mut(s![.., count..]).assign(&vectors);
        let values =
            concatenate![Axis(0), self.values, values] * (self.unit / self.roots[0].powi(2));
        Some(Eigen { values, vectors: all })
    }
}
