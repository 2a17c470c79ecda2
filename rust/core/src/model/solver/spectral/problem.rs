//! The records as independent contrasts, in units near one.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};

use super::fixed::{LeastSquares, Orthonormal};
use super::{Decomposition, Predictions, Records};
use crate::Result;
use crate::linalg::{gram, matmul, product_into, qr, symmetric_eigen};
use crate::runtime::memory;

/// Contrasts with the covariances `dᵢ Σu + k Σp + Σe`. Its arrays are row-major.
#[derive(Debug, Clone)]
pub(crate) struct Stratum {
    /// Each `dᵢ`.
    pub spectrum: Vec<f64>,
    /// `k`.
    pub permanent: f64,
    /// One row a trait, and one column a contrast.
    pub contrasts: Array2<f64>,
    /// One row an unknown: what a unit of it adds to each contrast.
    pub weights: Array2<f64>,
    /// The number of further contrasts, which are zero, as are their `dᵢ` and weights.
    pub zeros: usize,
}

/// What every use of the records starts from.
pub struct Problem<'a> {
    pub(crate) basis: &'a Decomposition,
    /// Among lines and, if records repeat, within them.
    pub(crate) strata: Vec<Stratum>,
    /// The traits that each unknown is added to.
    pub(crate) unknowns: Vec<Vec<usize>>,
    /// For each further term, the unknowns that are a rotation of its levels. They come last.
    pub(crate) terms: Vec<Range<usize>>,
    /// The weight of each unknown in each fixed effect, and in each of those levels.
    pub(crate) direct: Array2<f64>,
    /// Each trait's unit: its spread around the fixed effects.
    spreads: Array1<f64>,
    /// The fixed effects before the contrasts are heard, in the traits' own units.
    coefficients: Array2<f64>,
    estimable: Array2<bool>,
    pub(super) loglik_offset: f64,
}

/// A missing record or a record with missing cells, by its weights in orthonormal coordinates.
struct Gap {
    line: usize,
    /// In its line's scaled mean, and in some contrasts within lines.
    among: f64,
    within: Vec<(usize, f64)>,
    traits: Vec<usize>,
}

/// Columns of the records in orthonormal coordinates.
struct Split {
    /// Each line's scaled mean.
    among: Array2<f64>,
    /// Helmert contrasts within lines. Those of complete records are reduced to their QR triangle,
    /// which leaves `zeros` of them zero.
    within: Array2<f64>,
    zeros: usize,
    gaps: Vec<Gap>,
}

impl Split {
    fn of(
        basis: &Decomposition,
        columns: ArrayView2<'_, f64>,
        traits: usize,
        lacking: &[Vec<usize>],
    ) -> Self {
        let width = columns.ncols();
        let mut among = Array2::zeros((basis.members.len(), width));
        let [mut within, mut complete] = [0; 2].map(|_| Array2::<f64>::zeros((0, width)));
        let (mut gaps, mut members) = (Vec::<Gap>::new(), Vec::new());
        for (line, (mut mean, &root)) in among.outer_iter_mut().zip(&basis.roots).enumerate() {
            // With the complete records first, no gap enters their contrasts.
            members.clone_from(&basis.members[line]);
            members.sort_by_key(|&record| !lacking[record].is_empty());
            let (first_gap, count) = (gaps.len(), members.len() as f64);
            for (earlier, &record) in members.iter().enumerate() {
                let (change, m) = (&columns.row(record) - &mean, earlier as f64);
                let (scale, row) = ((m / (m + 1.0)).sqrt(), within.nrows());
                mean.scaled_add(1.0 / (m + 1.0), &change);
                if earlier > 0 {
                    let rows = if lacking[record].is_empty() { &mut complete } else { &mut within };
                    rows.push_row((change * scale).view()).expect("equal widths");
                }
                if !lacking[record].is_empty() {
                    gaps[first_gap..].iter_mut().for_each(|gap| gap.within.push((row, -scale / m)));
                    let within = if earlier > 0 { vec![(row, scale)] } else { Vec::new() };
                    gaps.push(Gap {
                        line,
                        among: root / count,
                        within,
                        traits: lacking[record].clone(),
                    });
                }
            }
            mean *= root;
            if basis.balanced.is_some_and(|full| members.len() < full) {
                let own = count.sqrt() / root;
                let (among, traits) = ((1.0 - own * own).sqrt(), (0..traits).collect());
                gaps.push(Gap { line, among, within: vec![(within.nrows(), own)], traits });
                within.push_row(Array1::zeros(width).view()).expect("equal widths");
            }
        }
        let zeros = complete.nrows().saturating_sub(width);
        let complete = if zeros > 0 { qr(complete.view(), false).1 } else { complete };
        Self { among, within: concatenate![Axis(0), within, complete], zeros, gaps }
    }
}

impl<'a> Problem<'a> {
    /// `basis` must be that of records with the same kinship, lines and design.
    ///
    /// # Errors
    /// A trait is constant, or has too few records.
    pub fn new(basis: &'a Decomposition, records: &Records<'_>) -> Result<Self> {
        let Records { design, values, .. } = *records;
        let (traits, varying, count) = (values.ncols(), basis.varying.len(), basis.values.len());
        let fit = |a: usize| LeastSquares::of(design, values.column(a), &records.traits[a]);
        let fits: Vec<_> = (0..traits).map(fit).collect::<Result<_>>()?;
        let lacks = |i: usize, a: usize| values[[i, a]].is_nan() && !fits[a].pinned.contains(&i);
        let lacking: Vec<Vec<_>> =
            (0..values.nrows()).map(|i| (0..traits).filter(|&a| lacks(i, a)).collect()).collect();
        let (first_level, levels) = (traits + varying, records.levels());
        let mut columns = memory::zeros((values.nrows(), first_level + levels));
        for (mut column, fit) in columns.columns_mut().into_iter().zip(&fits) {
            column.assign(&(&fit.residuals / fit.spread));
        }
        columns
            .slice_mut(s![.., traits..first_level])
            .assign(&design.select(Axis(1), &basis.varying));
        let mut first = first_level;
        for term in records.terms {
            for (i, (&code, &value)) in term.codes.iter().zip(&term.values).enumerate() {
                columns[[i, first + code as usize]] = value;
            }
            first += term.levels;
        }
        let Split { among, within, zeros, gaps } =
            Split::of(basis, columns.view(), traits, &lacking);
        let mut contrasts = concatenate![Axis(0), matmul(basis.vectors.t(), among.view()), within];
        let effects = Orthonormal::of(contrasts.slice(s![.., traits..first_level]));
        // The sampler draws one unknown at a time, so each term's are made orthogonal to the fixed
        // effects and to each other. A rotation leaves the levels independent.
        let shared = matmul(effects.q.t(), contrasts.slice(s![.., first_level..]));
        let (mut axes, mut first) = (memory::zeros((levels, levels)), 0);
        for term in records.terms {
            let own = first..first + term.levels;
            let mut block =
                contrasts.slice_mut(s![.., first_level + own.start..first_level + own.end]);
            block -= &matmul(effects.q.view(), shared.slice(s![.., own.clone()]));
            let vectors = symmetric_eigen(gram(block.t()).view())?.vectors;
            let turned = matmul(block.view(), vectors.view());
            block.assign(&turned);
            axes.slice_mut(s![own.clone(), own]).assign(&vectors);
            first += term.levels;
        }
        let shared = effects.inverse.dot(&shared).dot(&axes);

        let (flat, unknowns) = (gaps.len() + varying, gaps.len() + varying + levels);
        let stratum = |spectrum: Vec<f64>, permanent: usize, start: usize, zeros: usize| {
            let rows = start..start + spectrum.len();
            let mut weights = memory::zeros((unknowns, spectrum.len()));
            weights
                .slice_mut(s![gaps.len()..flat, ..])
                .assign(&effects.q.slice(s![rows.clone(), ..]).t());
            weights
                .slice_mut(s![flat.., ..])
                .assign(&contrasts.slice(s![rows.clone(), first_level..]).t());
            let contrasts =
                contrasts.slice(s![rows, ..traits]).t().as_standard_layout().into_owned();
            Stratum { spectrum, permanent: permanent as f64, contrasts, weights, zeros }
        };
        let spectrum = basis.values.iter().map(|d| d.max(0.0)).collect();
        let mut strata = vec![stratum(spectrum, basis.balanced.unwrap_or(0), 0, 0)];
        if within.nrows() > 0 {
            strata.push(stratum(vec![0.0; within.nrows()], 0, count, zeros));
        }
        let along = matmul(basis.fixed.q.t(), among.view());
        let mut moved = Array2::zeros((basis.constant.len(), unknowns));
        for (k, gap) in gaps.iter().enumerate() {
            strata[0].weights.row_mut(k).scaled_add(gap.among, &basis.vectors.row(gap.line));
            gap.within.iter().for_each(|&(row, weight)| strata[1].weights[[k, row]] = weight);
            moved.column_mut(k).scaled_add(gap.among, &basis.fixed.q.row(gap.line));
        }
        moved
            .slice_mut(s![.., gaps.len()..flat])
            .assign(&along.slice(s![.., traits..first_level]).dot(&effects.inverse));
        let of_levels = along.slice(s![.., first_level..]).dot(&axes)
            - along.slice(s![.., traits..first_level]).dot(&shared);
        moved.slice_mut(s![.., flat..]).assign(&of_levels);

        let (spreads, shape) =
            (fits.iter().map(|x| x.spread).collect::<Array1<f64>>(), (design.ncols(), traits));
        let mut coefficients = Array2::from_shape_fn(shape, |(j, a)| fits[a].coefficients[j]);
        let mut direct = memory::zeros((design.ncols() + levels, unknowns));
        direct.slice_mut(s![design.ncols().., flat..]).scaled_add(-1.0, &axes);
        for (&j, solver) in basis.constant.iter().zip(basis.fixed.inverse.rows()) {
            direct.row_mut(j).assign(&solver.dot(&moved));
            let shift = solver.dot(&along.slice(s![.., ..traits])) * &spreads;
            coefficients.row_mut(j).scaled_add(1.0, &shift);
        }
        for ((&j, solver), shared) in
            basis.varying.iter().zip(effects.inverse.rows()).zip(shared.rows())
        {
            direct.slice_mut(s![j, flat..]).assign(&shared);
            direct.slice_mut(s![j, gaps.len()..flat]).assign(&-&solver);
        }
        let ln_volume = basis.fixed.ln_volume + effects.ln_volume;
        let of_effects = std::iter::repeat_n((0..traits).collect::<Vec<_>>(), varying + levels);
        let terms = records.terms.iter().scan(flat, |end, term| {
            *end += term.levels;
            Some(*end - term.levels..*end)
        });
        Ok(Self {
            basis,
            strata,
            unknowns: gaps.into_iter().map(|gap| gap.traits).chain(of_effects).collect(),
            terms: terms.collect(),
            direct,
            spreads,
            coefficients,
            estimable: Array2::from_shape_fn(shape, |(j, a)| fits[a].estimable[j]),
            loglik_offset: fits.iter().map(|fit| fit.loglik_offset - ln_volume).sum(),
        })
    }

    pub(crate) fn traits(&self) -> usize {
        self.spreads.len()
    }

    /// The number of covariance matrices: `Σu`, `Σe`, any `Σp` and any `Σₖ`, in this order.
    pub(crate) fn parts(&self) -> usize {
        self.main_parts() + self.terms.len()
    }

    /// Of those that the strata have: all but the further terms'.
    pub(crate) fn main_parts(&self) -> usize {
        2 + usize::from(self.basis.balanced.is_some())
    }

    /// The number of unknowns that have a flat prior.
    pub(crate) fn flat(&self) -> usize {
        self.terms.first().map_or(self.unknowns.len(), |levels| levels.start)
    }

    /// What turns an entry of one of those into the records' own units.
    pub(crate) fn unit(&self, part: usize, a: usize, b: usize) -> f64 {
        self.spreads[a] * self.spreads[b] / if part == 0 { self.basis.unit } else { 1.0 }
    }

    /// Their lower triangles, one after another and row by row, as `(part, row, column)`.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let traits = self.traits();
        (0..self.parts())
            .flat_map(move |part| super::lower_entries(traits).map(move |(a, b)| (part, a, b)))
    }

    /// Each unknown's number, with each trait that it is added to.
    pub(super) fn cells(&self) -> Vec<(usize, usize)> {
        let own = |k: usize| self.unknowns[k].iter().map(move |&a| (k, a));
        (0..self.unknowns.len()).flat_map(own).collect()
    }

    /// The targets' means for each row of `weights`, on this thread. A row has the weight of each
    /// contrast among lines, and then the value of each unknown.
    pub(crate) fn means(&self, weights: ArrayView2<'_, f64>) -> Array2<f64> {
        let cross = &self.basis.cross;
        let (of_contrasts, unknowns) = weights.split_at(Axis(1), cross.ncols());
        let mut means = Array2::zeros((weights.nrows(), cross.nrows()));
        product_into(means.view_mut(), of_contrasts, cross.t());
        let first_fixed = cross.nrows() - self.direct.nrows();
        means.slice_mut(s![.., first_fixed..]).scaled_add(1.0, &unknowns.dot(&self.direct.t()));
        means
    }

    /// In the records' own units.
    pub(crate) fn predictions(
        &self,
        means: ArrayView2<'_, f64>,
        variances: ArrayView2<'_, f64>,
    ) -> Predictions {
        let (mut means, mut variances) =
            (&means * &self.spreads, &variances * &self.spreads * &self.spreads);
        let first_fixed = means.nrows() - self.direct.nrows();
        for ((j, a), &is_estimable) in self.estimable.indexed_iter() {
            means[[first_fixed + j, a]] += self.coefficients[[j, a]];
            if !is_estimable {
                variances[[first_fixed + j, a]] = f64::NAN;
            }
        }
        Predictions { means, variances }
    }
}
