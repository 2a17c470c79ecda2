//! Models of continuous traits on a tree.

use ndarray::Array2;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::evolution::continuous::{
    self, Criterion, Estimates, Gaps, Parameters, Process, Profile, Records, Regimes, Restriction,
    Scatter, Score, TipError, Within,
};
use phenokit_core::runtime::Control;
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::{run, translate};
use crate::tree::{BorrowedBranches, evolution_model, from_branches, positions};

type Places<'py> = PyReadonlyArray1<'py, i64>;
type Values<'py> = PyReadonlyArray1<'py, f64>;
type Table<'py> = PyReadonlyArray2<'py, f64>;
/// The transform's value, the error and the rates.
type Flat = (f64, f64, Vec<f64>);
/// The deviance, the rows that it counts, its dispersion and γ.
type Summary = (f64, f64, f64, f64);

/// `phenokit.structure.process.CoreProcess`.
#[derive(FromPyObject)]
struct GivenProcess<'py> {
    branches: BorrowedBranches<'py>,
    model: Option<String>,
    fixed: Option<f64>,
    stationary: bool,
    estimates_error: bool,
    known_errors: Option<Values<'py>>,
    segments: Option<(Places<'py>, Places<'py>, Values<'py>, usize)>,
    rates_differ: bool,
    optima_differ: bool,
}

impl GivenProcess<'_> {
    fn to_core(&self) -> PyResult<Process> {
        let error = match &self.known_errors {
            Some(known) => TipError::Known(known.as_array().to_vec()),
            None if self.estimates_error => TipError::Estimated,
            None => TipError::None,
        };
        let regimes = self.segments.as_ref().map(|(nodes, states, lengths, count)| Regimes {
            nodes: positions(nodes),
            states: positions(states),
            lengths: lengths.as_array().to_vec(),
            count: *count,
            rates: self.rates_differ,
            optima: self.optima_differ,
        });
        let (tree, model) = (from_branches(&self.branches)?, self.model.as_deref());
        Process::new(tree, model.map(evolution_model), self.stationary, error, regimes)
            .map_err(translate)
    }
}

/// `phenokit.structure.transforms.Likelihood`.
#[derive(FromPyObject)]
struct Likelihood<'py> {
    design: Table<'py>,
    response: Table<'py>,
    scatter: String,
    metric: Option<Table<'py>>,
    restriction: String,
    variables: usize,
    scale_weight: f64,
}

impl Likelihood<'_> {
    fn criterion(&self) -> Criterion {
        let scatter = match (&self.metric, self.scatter.as_str()) {
            (Some(metric), _) => Scatter::Covarying { metric: metric.as_array().to_owned() },
            (None, "pooled") => Scatter::Pooled,
            (None, name) => Scatter::Penalised { standardised: name == "standardised" },
        };
        let restriction = match self.restriction.as_str() {
            "design" => Restriction::Design,
            "mean" => Restriction::Mean,
            _ => Restriction::None,
        };
        Criterion { scatter, restriction, variables: self.variables }
    }

    fn profiled<T: Send>(
        &self,
        given: &GivenProcess<'_>,
        work: impl FnOnce(&Profile<'_>) -> phenokit_core::Result<T> + Send,
    ) -> PyResult<T> {
        let (process, criterion) = (&given.to_core()?, &self.criterion());
        let (design, response) = (self.design.as_array(), self.response.as_array());
        let (fixed, scale_weight) = (given.fixed, self.scale_weight);
        run(self.design.py(), |control| {
            let (design, response) = (design.view(), response.view());
            work(&Profile { process, design, response, criterion, fixed, scale_weight, control })
        })
    }
}

fn parameters((value, error, rates): Flat) -> Parameters {
    Parameters { value, error, rates }
}

fn flat(Parameters { value, error, rates }: Parameters) -> Flat {
    (value, error, rates)
}

fn summary(score: Score) -> Summary {
    (score.deviance, score.counted, score.dispersion, score.shrinkage)
}

#[pyfunction]
fn process_branches<'py>(
    py: Python<'py>,
    process: GivenProcess<'py>,
    at: Flat,
) -> PyResult<(Vector<'py>, Vector<'py>)> {
    let (lengths, scales) = process.to_core()?.branches(&parameters(at)).map_err(translate)?;
    Ok((lengths.into_pyarray(py), scales.into_pyarray(py)))
}

#[pyfunction]
fn process_range(process: GivenProcess<'_>) -> PyResult<(f64, f64)> {
    Ok(process.to_core()?.ends())
}

#[pyfunction]
fn optimum_weights<'py>(
    py: Python<'py>,
    process: GivenProcess<'py>,
    pull: f64,
) -> PyResult<Matrix<'py>> {
    Ok(process.to_core()?.weights(pull).into_pyarray(py))
}

#[pyfunction]
fn fit_process(
    process: GivenProcess<'_>,
    likelihood: Likelihood<'_>,
) -> PyResult<(Flat, Summary, bool, f64)> {
    let fit = likelihood.profiled(&process, |profile| profile.fit())?;
    Ok((flat(fit.parameters), summary(fit.score), fit.converged, fit.rise_without_signal))
}

#[pyfunction]
fn process_limits(
    process: GivenProcess<'_>,
    likelihood: Likelihood<'_>,
    at: Flat,
    height: f64,
) -> PyResult<[Flat; 2]> {
    let at = parameters(at);
    Ok(likelihood.profiled(&process, |profile| profile.limits(&at, height))?.map(flat))
}

#[pyfunction]
fn process_curve(
    process: GivenProcess<'_>,
    likelihood: Likelihood<'_>,
    at: Flat,
    values: Vec<f64>,
) -> PyResult<Vec<f64>> {
    let at = parameters(at);
    likelihood.profiled(&process, |profile| profile.curve(&at, &values))
}

/// The score of a design and a response that are whitened already.
#[pyfunction]
fn whitened_score(likelihood: Likelihood<'_>, log_determinant: f64) -> PyResult<Summary> {
    let (design, response) = (likelihood.design.as_array(), likelihood.response.as_array());
    let criterion = likelihood.criterion();
    run(likelihood.design.py(), |_| {
        let rows = ndarray::concatenate![ndarray::Axis(1), design, response];
        criterion.score(rows, design.ncols(), log_determinant).map(summary)
    })
}

#[pyfunction]
fn best_shrinkage(residuals: Table<'_>, leverage: Values<'_>, variables: usize) -> PyResult<f64> {
    let (py, residuals, leverage) = (residuals.py(), residuals.as_array(), leverage.as_array());
    let freedom = leverage.len() as f64 - leverage.sum();
    Ok(run(py, |_| continuous::cross_validate(residuals, leverage, variables, freedom))?.gamma)
}

#[pyfunction]
fn fit_each_trait<'py>(
    process: GivenProcess<'py>,
    traits: Table<'py>,
    reml: bool,
    height: f64,
) -> PyResult<Matrix<'py>> {
    let (py, traits, fixed, process) =
        (traits.py(), traits.as_array(), process.fixed, process.to_core()?);
    let fit = |control: &Control| {
        continuous::fit_each_trait(&process, fixed, traits, reml, height, control)
    };
    Ok(run(py, fit)?.into_pyarray(py))
}

/// `phenokit.structure.gaps.Records`.
#[derive(FromPyObject)]
struct GivenRecords<'py> {
    process: GivenProcess<'py>,
    tips: Places<'py>,
    values: Table<'py>,
    design: Table<'py>,
    within: Option<String>,
    reml: bool,
}

impl GivenRecords<'_> {
    fn with<T: Send>(
        &self,
        work: impl FnOnce(&Gaps<'_>) -> phenokit_core::Result<T> + Send,
    ) -> PyResult<T> {
        let (process, tips) = (&self.process.to_core()?, &positions(&self.tips)[..]);
        let (values, design) = (self.values.as_array(), self.design.as_array());
        let within = match self.within.as_deref() {
            None => Within::None,
            Some("diagonal") => Within::Diagonal,
            Some(_) => Within::Full,
        };
        let (restricted, fixed) = (self.reml, self.process.fixed);
        run(self.tips.py(), |control| {
            let records = Records { tips, values: values.view(), design: design.view() };
            work(&Gaps { process, records, within, restricted, fixed, control })
        })
    }
}

/// The transform's value, the factors of the two covariances, and the deviance.
type GivenEstimates<'py> = (f64, [Table<'py>; 2], f64);

fn estimates((value, roots, deviance): GivenEstimates<'_>) -> Estimates {
    let roots = roots.map(|root| root.as_array().to_owned());
    Estimates { value, roots, deviance, converged: true }
}

fn pair(py: Python<'_>, matrices: [Array2<f64>; 2]) -> [Matrix<'_>; 2] {
    matrices.map(|matrix| matrix.into_pyarray(py))
}

#[pyfunction]
fn fit_gaps(records: GivenRecords<'_>) -> PyResult<(f64, [Matrix<'_>; 2], f64, bool)> {
    let found = records.with(|gaps| gaps.fit())?;
    Ok((found.value, pair(records.tips.py(), found.roots), found.deviance, found.converged))
}

#[pyfunction]
fn predict_gaps<'py>(
    records: GivenRecords<'py>,
    at: GivenEstimates<'py>,
) -> PyResult<[[Matrix<'py>; 2]; 3]> {
    let at = estimates(at);
    let found = records.with(|gaps| gaps.predictions(&at))?;
    Ok([found.coefficients, found.rows, found.tips].map(|x| pair(records.tips.py(), x)))
}

#[pyfunction]
fn draw_gaps<'py>(
    records: GivenRecords<'py>,
    at: GivenEstimates<'py>,
    seed: u64,
    count: usize,
) -> PyResult<Matrix<'py>> {
    let at = estimates(at);
    Ok(records.with(|gaps| gaps.draws(&at, seed, 0..count))?.into_pyarray(records.tips.py()))
}

#[pyfunction]
fn gaps_hessian<'py>(records: GivenRecords<'py>, at: GivenEstimates<'py>) -> PyResult<Matrix<'py>> {
    let at = estimates(at);
    Ok(records.with(|gaps| gaps.hessian(&at))?.into_pyarray(records.tips.py()))
}

#[pyfunction]
fn gaps_limits(
    records: GivenRecords<'_>,
    at: GivenEstimates<'_>,
    height: f64,
) -> PyResult<[f64; 2]> {
    let at = estimates(at);
    records.with(|gaps| gaps.limits(&at, height))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(process_branches, module)?)?;
    module.add_function(wrap_pyfunction!(process_range, module)?)?;
    module.add_function(wrap_pyfunction!(optimum_weights, module)?)?;
    module.add_function(wrap_pyfunction!(fit_process, module)?)?;
    module.add_function(wrap_pyfunction!(process_limits, module)?)?;
    module.add_function(wrap_pyfunction!(process_curve, module)?)?;
    module.add_function(wrap_pyfunction!(whitened_score, module)?)?;
    module.add_function(wrap_pyfunction!(best_shrinkage, module)?)?;
    module.add_function(wrap_pyfunction!(fit_each_trait, module)?)?;
    module.add_function(wrap_pyfunction!(fit_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(predict_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(draw_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(gaps_hessian, module)?)?;
    module.add_function(wrap_pyfunction!(gaps_limits, module)?)
}
