use ndarray::{Array1, ArrayView1};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::latent::{
    self, BayesianModel, Block, Entry, Information, Method, Model, Normal, Part, Priors, Rotation,
    Sample, Start,
};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::posterior::Chains;
use crate::runtime::{run, translate};

type Values<'py> = PyReadonlyArray2<'py, f64>;

/// The numbers of traits and factors; the entries' parts, rows, columns and parameters; and their
/// values.
#[derive(FromPyObject)]
struct Layout<'py>(usize, usize, PyReadonlyArray2<'py, i64>, PyReadonlyArray1<'py, f64>);

impl Layout<'_> {
    fn model(self) -> PyResult<Model> {
        let entry = |(cell, &value): (ArrayView1<'_, i64>, &f64)| {
            let part = match cell[0] {
                0 => Part::Loading,
                1 => Part::Residual,
                2 => Part::Factor,
                _ => Part::Intercept,
            };
            let (row, column) = (cell[1] as usize, cell[2] as usize);
            Entry { part, row, column, parameter: cell[3].try_into().ok(), value }
        };
        let (cells, values) = (self.2.as_array(), self.3.as_array());
        let entries = cells.columns().into_iter().zip(&values).map(entry).collect();
        Model::new(self.0, self.1, entries).map_err(translate)
    }
}

fn method(likelihood: bool) -> Method {
    if likelihood { Method::MaximumLikelihood } else { Method::MinimumResidual }
}

fn kind(observed: bool) -> Information {
    if observed { Information::Observed } else { Information::Expected }
}

#[pyclass(frozen, module = "phenokit._core")]
struct TraitSample(Sample);

#[pymethods]
impl TraitSample {
    #[new]
    fn new(py: Python<'_>, values: Values<'_>) -> PyResult<Self> {
        let values = values.as_array();
        run(py, |_| Ok(Self(Sample::new(values))))
    }

    fn saturated<'py>(&self, py: Python<'py>) -> PyResult<(Vector<'py>, Matrix<'py>, f64, bool)> {
        let it = run(py, |control| self.0.saturated(control))?;
        Ok((it.mean.into_pyarray(py), it.covariance.into_pyarray(py), it.deviance, it.converged))
    }

    fn deviance(&self, py: Python<'_>, mean: Vec<f64>, covariance: Values<'_>) -> PyResult<f64> {
        let covariance = covariance.as_array();
        run(py, |control| self.0.deviance(mean.into(), covariance, control))
    }

    fn residuals<'py>(
        &self,
        py: Python<'py>,
        mean: Vec<f64>,
        covariance: Values<'py>,
    ) -> PyResult<Matrix<'py>> {
        let covariance = covariance.as_array();
        let residuals =
            run(py, |control| self.0.residuals(&Normal::new(mean.into(), covariance)?, control))?;
        Ok(residuals.into_pyarray(py))
    }

    fn bartlett_scores<'py>(
        &self,
        py: Python<'py>,
        mean: Vec<f64>,
        covariance: Values<'py>,
        loadings: Values<'py>,
    ) -> PyResult<Matrix<'py>> {
        let (covariance, loadings) = (covariance.as_array(), loadings.as_array());
        let scores = run(py, |control| {
            let normal = Normal::new(mean.into(), covariance)?;
            latent::bartlett_scores(&self.0, &normal, loadings, control)
        })?;
        Ok(scores.into_pyarray(py))
    }

    fn posterior_scores<'py>(
        &self,
        py: Python<'py>,
        layout: Layout<'py>,
        draws: Values<'py>,
    ) -> PyResult<(Matrix<'py>, Matrix<'py>)> {
        let (model, draws) = (layout.model()?, draws.as_array());
        let found = run(py, |control| latent::posterior_scores(&model, &self.0, draws, control))?;
        Ok((found.0.into_pyarray(py), found.1.into_pyarray(py)))
    }

    fn fit<'py>(
        &self,
        py: Python<'py>,
        layout: Layout<'py>,
        start: Vec<f64>,
        floors: Vec<f64>,
    ) -> PyResult<(Vector<'py>, f64, bool)> {
        let model = layout.model()?;
        let found = run(py, |control| latent::fit(&model, &self.0, &start, &floors, control))?;
        Ok((Array1::from(found.x).into_pyarray(py), found.value, found.converged))
    }

    fn information<'py>(
        &self,
        py: Python<'py>,
        layout: Layout<'py>,
        at: Vec<f64>,
        observed: bool,
    ) -> PyResult<Matrix<'py>> {
        let model = layout.model()?;
        let found =
            run(py, |control| latent::information(&model, &self.0, &at, kind(observed), control))?;
        Ok(found.into_pyarray(py))
    }

    fn standard_errors<'py>(
        &self,
        py: Python<'py>,
        layout: Layout<'py>,
        at: Vec<f64>,
        offset: Vec<f64>,
        varied: Vec<usize>,
        observed: bool,
    ) -> PyResult<Option<[Vector<'py>; 2]>> {
        let model = layout.model()?;
        let found = run(py, |control| {
            let information = latent::information(&model, &self.0, &at, kind(observed), control)?;
            Ok(latent::standard_errors(&model, (&at, &offset), information.view(), &varied))
        })?;
        Ok(found.map(|errors| errors.map(|own| own.into_pyarray(py))))
    }
}

#[pyfunction]
fn standardized_entries<'py>(
    py: Python<'py>,
    layout: Layout<'py>,
    entries: Values<'py>,
) -> PyResult<Matrix<'py>> {
    let (model, entries) = (layout.model()?, entries.as_array());
    Ok(run(py, |control| latent::standardized(&model, entries, control))?.into_pyarray(py))
}

#[pyfunction]
fn pairwise_correlations<'py>(py: Python<'py>, values: Values<'py>) -> PyResult<Matrix<'py>> {
    let values = values.as_array();
    Ok(run(py, |_| Ok(latent::pairwise_correlations(values)))?.into_pyarray(py))
}

#[pyfunction]
fn scree<'py>(py: Python<'py>, matrix: Values<'py>, likelihood: bool) -> PyResult<Vector<'py>> {
    let matrix = matrix.as_array();
    Ok(run(py, |control| latent::eigenvalues(matrix.to_owned(), method(likelihood), control))?
        .into_pyarray(py))
}

#[pyfunction]
fn null_screes<'py>(
    py: Python<'py>,
    values: Values<'py>,
    likelihood: bool,
    seed: u64,
    start: usize,
    stop: usize,
) -> PyResult<Matrix<'py>> {
    let (values, method) = (values.as_array(), method(likelihood));
    let rows =
        run(py, |control| latent::null_eigenvalues(values, method, seed, start..stop, control))?;
    Ok(rows.into_pyarray(py))
}

#[pyfunction]
fn extract_factors<'py>(
    py: Python<'py>,
    correlations: Values<'py>,
    factors: usize,
    likelihood: bool,
    starts: usize,
) -> PyResult<(Matrix<'py>, Vector<'py>, bool)> {
    let (correlations, method) = (correlations.as_array(), method(likelihood));
    let it = run(py, |control| latent::extract(correlations, factors, method, starts, control))?;
    Ok((it.loadings.into_pyarray(py), it.uniquenesses.into_pyarray(py), it.converged))
}

#[pyfunction]
fn rotate_factors<'py>(
    py: Python<'py>,
    loadings: Values<'py>,
    rotation: &str,
) -> PyResult<(Matrix<'py>, Matrix<'py>, bool)> {
    let rotation = match rotation {
        "varimax" => Rotation::Varimax,
        "promax" => Rotation::Promax,
        _ => Rotation::Oblimin,
    };
    let loadings = loadings.as_array();
    let it = run(py, |control| latent::rotate(loadings, rotation, control))?;
    Ok((it.loadings.into_pyarray(py), it.correlations.into_pyarray(py), it.converged))
}

#[pyfunction]
fn one_factor_optima<'py>(
    py: Python<'py>,
    correlations: Values<'py>,
    factors: Vec<Vec<usize>>,
) -> PyResult<Vec<Matrix<'py>>> {
    let correlations = correlations.as_array();
    let found: Vec<_> = run(py, |control| {
        factors.iter().map(|own| latent::one_factor_optima(correlations, own, control)).collect()
    })?;
    Ok(found.into_iter().map(|optima| optima.into_pyarray(py)).collect())
}

type Blocks = Vec<(Vec<usize>, f64, Vec<f64>)>;
type Starts = Vec<(Vec<f64>, Vec<(usize, Vec<f64>)>, Vec<bool>)>;

#[pyfunction]
fn sample_factor_model<'py>(
    py: Python<'py>,
    values: Values<'py>,
    layout: Layout<'py>,
    priors: (Vec<(f64, f64)>, Blocks, Blocks),
    starts: Starts,
    chains: Chains,
) -> PyResult<Matrix<'py>> {
    let (values, model) = (values.as_array(), layout.model()?);
    let block = |(members, freedom, scale)| Block { members, freedom, scale };
    let [residuals, factors] = [priors.1, priors.2].map(|it| it.into_iter().map(block).collect());
    let priors = Priors { normal: priors.0, residuals, factors };
    let start = |(values, rivals, reversible)| Start { values, rivals, reversible };
    let starts: Vec<Start> = starts.into_iter().map(start).collect();
    let rows = run(py, |control| {
        let sample = Sample::new(values);
        BayesianModel::new(&model, &sample, priors)?.sample(&starts, &chains.into(), control)
    })?;
    Ok(rows.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("FLAT_INFORMATION", latent::FLAT)?;
    module.add_class::<TraitSample>()?;
    module.add_function(wrap_pyfunction!(standardized_entries, module)?)?;
    module.add_function(wrap_pyfunction!(pairwise_correlations, module)?)?;
    module.add_function(wrap_pyfunction!(scree, module)?)?;
    module.add_function(wrap_pyfunction!(null_screes, module)?)?;
    module.add_function(wrap_pyfunction!(extract_factors, module)?)?;
    module.add_function(wrap_pyfunction!(rotate_factors, module)?)?;
    module.add_function(wrap_pyfunction!(one_factor_optima, module)?)?;
    module.add_function(wrap_pyfunction!(sample_factor_model, module)?)
}
