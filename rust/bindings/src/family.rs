use numpy::{IntoPyArray, PyReadonlyArray1};
use phenokit_core::family::rows::{self, PerRow};
use phenokit_core::family::{self, Distribution, Dual, Link, Predictors, Real, SLOTS, Zeros};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::linalg::Matrix;
use crate::runtime::run;

pub type Values<'py> = PyReadonlyArray1<'py, f64>;

fn unknown<T>(name: &str) -> PyResult<T> {
    Err(PyValueError::new_err(format!("the core does not know {name:?}")))
}

fn link(name: &str) -> PyResult<Link> {
    Ok(match name {
        "identity" => Link::Identity,
        "log" => Link::Log,
        "sqrt" => Link::Sqrt,
        "inverse" => Link::Inverse,
        "logit" => Link::Logit,
        "probit" => Link::Probit,
        "cloglog" => Link::Cloglog,
        "cauchit" => Link::Cauchit,
        _ => return unknown(name),
    })
}

/// `phenokit.family.Family`.
#[derive(FromPyObject)]
pub struct Family {
    distribution: String,
    link: String,
    zeros: String,
    linear_dispersion: bool,
}

impl Family {
    pub fn to_core(&self) -> PyResult<family::Family> {
        let distribution = match self.distribution.as_str() {
            "gaussian" => Distribution::Gaussian,
            "lognormal" => Distribution::LogNormal,
            "gamma" => Distribution::Gamma,
            "poisson" => Distribution::Poisson,
            "negative_binomial" => Distribution::NegativeBinomial,
            "nbinom1" => Distribution::NegativeBinomial1,
            "com_poisson" => Distribution::ComPoisson,
            "binomial" => Distribution::Binomial,
            "beta_binomial" => Distribution::BetaBinomial,
            "beta" => Distribution::Beta,
            "ordinal" => Distribution::Ordinal,
            "ordered_beta" => Distribution::OrderedBeta,
            "tweedie" => Distribution::Tweedie,
            name => return unknown(name),
        };
        let zeros = match self.zeros.as_str() {
            "plain" => Zeros::Plain,
            "inflated" => Zeros::Inflated,
            "hurdle" => Zeros::Hurdle,
            "truncated" => Zeros::Truncated,
            name => return unknown(name),
        };
        let (link, linear_dispersion) = (link(&self.link)?, self.linear_dispersion);
        Ok(family::Family { distribution, link, zeros, linear_dispersion })
    }
}

pub fn per_row<'a>(values: &'a Values<'_>) -> PyResult<PerRow<'a>> {
    Ok(PerRow(values.as_slice()?))
}

/// `phenokit.family.Responses`.
#[derive(FromPyObject)]
pub struct Responses<'py> {
    y: Values<'py>,
    size: Values<'py>,
    weight: Values<'py>,
}

impl Responses<'_> {
    pub fn to_core(&self) -> PyResult<rows::Responses<'_>> {
        let (y, size) = (per_row(&self.y)?, per_row(&self.size)?);
        Ok(rows::Responses { y, size, weight: per_row(&self.weight)? })
    }
}

/// `phenokit.family.Rows`.
#[derive(FromPyObject)]
struct Rows<'py> {
    family: Family,
    count: usize,
    responses: Responses<'py>,
    predictors: [Values<'py>; SLOTS],
}

impl Rows<'_> {
    fn to_core(&self) -> PyResult<rows::Rows<'_>> {
        let mut predictors = [PerRow(&[]); SLOTS];
        for (core, given) in predictors.iter_mut().zip(&self.predictors) {
            *core = per_row(given)?;
        }
        let (family, responses) = (self.family.to_core()?, self.responses.to_core()?);
        Ok(rows::Rows { family, count: self.count, responses, predictors })
    }
}

fn duals(at: &Predictors<f64>) -> Predictors<Dual<SLOTS>> {
    Predictors(std::array::from_fn(|slot| Dual::variable(at.0[slot], slot)))
}

#[pyfunction]
fn family_values<'py>(py: Python<'py>, rows: Rows<'py>, quantity: &str) -> PyResult<Matrix<'py>> {
    let rows = rows.to_core()?;
    let it = rows.family;
    let values = run(py, |control| match quantity {
        "log_density" => rows.map(control, |seen, at| [it.log_density(seen, at)]),
        "score" => rows.map(control, |seen, at| it.log_density(seen, &duals(at)).first),
        "deviance" => rows.map(control, |seen, at| [it.deviance(seen, at)]),
        "moments" => {
            rows.map(control, |seen, at| [it.mean(seen.size, at), it.variance(seen.size, at)])
        }
        "mean_slopes" => rows.map(control, |seen, at| it.mean(seen.size, &duals(at)).first),
        "working_weight" => rows.map(control, |seen, at| [it.working_weight(seen.size, at)]),
        "dispersion" => rows.map(control, |_, at| [Real::exp(it.ln_dispersion(at))]),
        "cdf" => rows.map(control, |seen, at| it.cdf(seen, at).into()),
        "link" => rows.map(control, |seen, _| [it.link.predictor(seen.y)]),
        "inverse_link" => rows.map(control, |_, at| {
            let mean = it.link.mean(Dual::<1>::variable(at.0[family::MEAN], 0));
            [mean.value, mean.first[0]]
        }),
        _ => Err(phenokit_core::Error::Input(format!("a family has no {quantity:?}"))),
    });
    Ok(values?.into_pyarray(py))
}

#[pyfunction]
fn family_simulate<'py>(
    py: Python<'py>,
    rows: Rows<'py>,
    count: usize,
    seed: u64,
) -> PyResult<Matrix<'py>> {
    let rows = rows.to_core()?;
    Ok(run(py, |control| rows.simulate(count, seed, control))?.into_pyarray(py))
}

#[pyfunction]
fn family_summaries<'py>(
    py: Python<'py>,
    rows: Rows<'py>,
    moments: [Values<'py>; 3],
    seed: u64,
    start: usize,
    stop: usize,
) -> PyResult<Matrix<'py>> {
    let rows = rows.to_core()?;
    let moments = [per_row(&moments[0])?, per_row(&moments[1])?, per_row(&moments[2])?];
    let values = run(py, |control| rows.simulate_summaries(moments, start..stop, seed, control));
    Ok(values?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(family_values, module)?)?;
    module.add_function(wrap_pyfunction!(family_simulate, module)?)?;
    module.add_function(wrap_pyfunction!(family_summaries, module)?)
}
