use ndarray::Array2;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use phenokit_core::Result;
use phenokit_core::genomics::{self, InverseWishart, Prior};
use phenokit_core::model::solver::spectral::{self, Banded, Decomposition, Problem, Records};
use phenokit_core::runtime::Control;
use pyo3::prelude::*;

use crate::gaussian::Grouping;
use crate::linalg::Matrix;
use crate::posterior::Chains;
use crate::runtime::run;

#[derive(FromPyObject)]
struct GblupRecords<'py> {
    kinship: PyReadonlyArray2<'py, f64>,
    lines: PyReadonlyArray1<'py, i64>,
    design: PyReadonlyArray2<'py, f64>,
    values: PyReadonlyArray2<'py, f64>,
    traits: Vec<String>,
    permanent: bool,
    terms: Vec<Grouping<'py>>,
}

impl GblupRecords<'_> {
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Records<'_>, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let lines: Vec<_> = self.lines.as_array().iter().map(|&line| line as usize).collect();
        let terms: Vec<_> = self.terms.iter().map(Grouping::to_core).collect();
        let records = Records {
            kinship: self.kinship.as_array(),
            lines: &lines,
            design: self.design.as_array(),
            values: self.values.as_array(),
            traits: &self.traits,
            permanent: self.permanent,
            terms: &terms,
        };
        run(py, |control| work(&records, control))
    }
}

#[derive(FromPyObject)]
struct Ratio {
    traits: [usize; 2],
    numerator: Vec<f64>,
    denominator: Vec<f64>,
}

#[derive(FromPyObject)]
struct WishartPrior<'py> {
    df: f64,
    scale: PyReadonlyArray2<'py, f64>,
}

#[derive(FromPyObject)]
enum Priors<'py> {
    Shares(f64),
    InverseWishart(Vec<WishartPrior<'py>>),
}

#[pyclass(frozen, get_all, module = "phenokit._core")]
struct GblupPredictions {
    means: Py<PyArray2<f64>>,
    variances: Py<PyArray2<f64>>,
}

#[pyclass(frozen, get_all, module = "phenokit._core")]
struct GblupReml {
    covariances: Py<PyArray3<f64>>,
    information: Py<PyArray2<f64>>,
    loglik: f64,
    converged: bool,
    means: Py<PyArray2<f64>>,
    variances: Py<PyArray2<f64>>,
}

impl GblupReml {
    fn of(py: Python<'_>, fit: spectral::Reml) -> Self {
        Self {
            covariances: fit.covariances.into_pyarray(py).unbind(),
            information: fit.information.into_pyarray(py).unbind(),
            loglik: fit.loglik,
            converged: fit.converged,
            means: fit.predictions.means.into_pyarray(py).unbind(),
            variances: fit.predictions.variances.into_pyarray(py).unbind(),
        }
    }
}

/// As [`SpectralBasis`], for REML of one trait with one record a line.
#[pyclass(frozen, module = "phenokit._core")]
struct BandedBasis(Banded);

#[pymethods]
impl BandedBasis {
    #[staticmethod]
    fn of(py: Python<'_>, records: GblupRecords<'_>) -> PyResult<Option<Self>> {
        Ok(records.run(py, Banded::new)?.map(Self))
    }

    fn is_definite(&self, py: Python<'_>, records: GblupRecords<'_>, added: f64) -> PyResult<bool> {
        records.run(py, |records, _| Ok(self.0.is_definite(records, added)))
    }

    fn reml(&self, py: Python<'_>, records: GblupRecords<'_>) -> PyResult<GblupReml> {
        Ok(GblupReml::of(py, records.run(py, |records, control| self.0.reml(records, control))?))
    }

    #[getter]
    fn strata(&self) -> (Vec<spectral::Group>, f64) {
        (self.0.strata().0.to_vec(), self.0.strata().1)
    }
}

#[pyclass(frozen, get_all, module = "phenokit._core")]
struct KinshipEigen {
    values: Py<PyArray1<f64>>,
    vectors: Py<PyArray2<f64>>,
}

/// Its methods take records with the kinship, lines and design that it was made from.
#[pyclass(frozen, module = "phenokit._core")]
struct SpectralBasis(Decomposition);

#[pymethods]
impl SpectralBasis {
    #[new]
    fn new(py: Python<'_>, records: GblupRecords<'_>) -> PyResult<Self> {
        records.run(py, Decomposition::new).map(Self)
    }

    fn is_definite(&self, py: Python<'_>, records: GblupRecords<'_>, added: f64) -> PyResult<bool> {
        records.run(py, |records, _| Ok(self.0.is_definite(records.kinship, added)))
    }

    fn eigen(&self, py: Python<'_>) -> PyResult<Option<KinshipEigen>> {
        Ok(run(py, |_| Ok(self.0.eigen()))?.map(|eigen| KinshipEigen {
            values: eigen.values.into_pyarray(py).unbind(),
            vectors: eigen.vectors.into_pyarray(py).unbind(),
        }))
    }

    fn reml(&self, py: Python<'_>, records: GblupRecords<'_>) -> PyResult<GblupReml> {
        let fit =
            records.run(py, |records, control| Problem::new(&self.0, records)?.reml(control))?;
        Ok(GblupReml::of(py, fit))
    }

    fn deviance<'py>(
        &self,
        py: Python<'py>,
        records: GblupRecords<'py>,
        factors: PyReadonlyArray3<'py, f64>,
    ) -> PyResult<(f64, Bound<'py, PyArray3<f64>>)> {
        let factors = factors.as_array();
        let (value, slopes) = records.run(py, |records, control| {
            Problem::new(&self.0, records)?.deviance(factors, control)
        })?;
        Ok((value, slopes.into_pyarray(py)))
    }

    #[getter]
    fn strata(&self) -> (Vec<spectral::Group>, f64) {
        (self.0.strata().0.to_vec(), self.0.strata().1)
    }

    fn integrate(
        &self,
        py: Python<'_>,
        records: GblupRecords<'_>,
        concentration: f64,
    ) -> PyResult<GblupPredictions> {
        let found = records.run(py, |records, control| {
            Problem::new(&self.0, records)?.integrated_predictions(concentration, control)
        })?;
        Ok(GblupPredictions {
            means: found.means.into_pyarray(py).unbind(),
            variances: found.variances.into_pyarray(py).unbind(),
        })
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        records: GblupRecords<'py>,
        priors: Priors<'py>,
        chains: Chains,
    ) -> PyResult<Matrix<'py>> {
        let owned = |own: &WishartPrior<'_>| InverseWishart {
            df: own.df,
            scale: own.scale.as_array().to_owned(),
        };
        let prior = match priors {
            Priors::Shares(concentration) => Prior::Shares(concentration),
            Priors::InverseWishart(all) => Prior::InverseWishart(all.iter().map(owned).collect()),
        };
        let rows = records.run(py, |records, control| {
            genomics::sample(&Problem::new(&self.0, records)?, prior, &chains.into(), control)
        });
        Ok(rows?.into_pyarray(py))
    }
}

#[pyfunction]
fn stabilised_limits<'py>(
    py: Python<'py>,
    strata: (Vec<spectral::Group>, f64),
    covariances: PyReadonlyArray3<'py, f64>,
    ratios: Vec<Ratio>,
    margins: Vec<[f64; 2]>,
) -> PyResult<Matrix<'py>> {
    let (covariances, strata) = (covariances.as_array(), (&strata.0[..], strata.1));
    let quantities = ratios.into_iter().map(|Ratio { traits, numerator, denominator }| {
        spectral::Ratio { traits, numerator, denominator }
    });
    let limits =
        |_: &Control| Ok(spectral::stabilised_limits(strata, covariances, quantities.zip(margins)));
    Ok(Array2::from(run(py, limits)?).into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(stabilised_limits, module)?)?;
    module.add_class::<SpectralBasis>()?;
    module.add_class::<BandedBasis>()?;
    module.add_class::<GblupReml>()?;
    module.add_class::<GblupPredictions>()?;
    module.add_class::<KinshipEigen>()
}
