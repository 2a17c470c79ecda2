use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s, stack};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use phenokit_core::model;
use phenokit_core::model::gaussian::{self, Gaussian, GaussianFit, Method, ResponseSums};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::runtime::{owned, run};
use crate::structure::Structure;

type Floats1<'py> = PyReadonlyArray1<'py, f64>;
type Floats2<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;
/// Any correlation, and the columns of the log SD as rows.
type Residual<'py> = (Option<PyRef<'py, Structure>>, Floats2<'py>);
type Stack<'py> = Bound<'py, PyArray3<f64>>;

/// `phenokit.model.terms.Grouping`.
#[derive(FromPyObject)]
pub struct Grouping<'py> {
    slot: usize,
    codes: Indices<'py>,
    nodes: usize,
    values: Floats2<'py>,
    sizes: Vec<usize>,
    loads: Vec<(usize, usize)>,
    structure: Option<PyRef<'py, Structure>>,
}

impl Grouping<'_> {
    pub fn to_core(&self) -> model::Term {
        let (factors, rows) = (self.loads.len(), self.values.as_array());
        let mut values = Array2::zeros((rows.nrows(), factors + rows.ncols()));
        values.slice_mut(s![.., factors..]).assign(&rows);
        model::Term {
            slot: self.slot,
            codes: self.codes.as_array().iter().map(|&code| code as u32).collect(),
            levels: self.nodes,
            values: values.into_raw_vec_and_offset().0,
            runs: self.sizes.clone(),
            loads: self.loads.iter().map(|(start, end)| factors + start..factors + end).collect(),
            structure: self.structure.as_ref().map(|it| it.core.clone()),
        }
    }
}

/// The fits of some sets of responses. See the core's `GaussianFit`.
#[pyclass(frozen, get_all, module = "phenokit._core")]
struct GaussianFits {
    theta: Py<PyArray2<f64>>,
    traces: Vec<Vec<f64>>,
    converged: Vec<bool>,
    covariances: Py<PyArray3<f64>>,
    variances: Py<PyArray1<f64>>,
    fixed: Py<PyArray2<f64>>,
    random: Py<PyArray2<f64>>,
}

/// `phenokit.model.terms.Combinations`.
#[derive(FromPyObject)]
struct Combinations<'py> {
    starts: Indices<'py>,
    effects: Indices<'py>,
    weights: Floats1<'py>,
}

impl Combinations<'_> {
    fn to_core(&self) -> gaussian::Combinations {
        let effects = self.effects.as_array().into_iter().map(|&effect| effect as usize);
        gaussian::Combinations {
            starts: self.starts.as_array().iter().map(|&start| start as usize).collect(),
            entries: effects.zip(self.weights.as_array().iter().copied()).collect(),
        }
    }
}

/// `phenokit.model.components.Quantity`.
#[derive(FromPyObject)]
struct Quantity<'py> {
    forms: PyReadonlyArray3<'py, f64>,
    absolute: bool,
    range: [f64; 2],
    scale: f64,
}

fn stacked<'a>(matrices: impl Iterator<Item = ArrayView2<'a, f64>>) -> ndarray::Array3<f64> {
    stack(Axis(0), &matrices.collect::<Vec<_>>()).expect("one or more of one shape")
}

fn joined(fits: &[GaussianFit], part: fn(&GaussianFit) -> &Array2<f64>) -> Array2<f64> {
    let parts: Vec<_> = fits.iter().map(|fit| part(fit).view()).collect();
    ndarray::concatenate(Axis(0), &parts).expect("one or more of one width")
}

/// `Z` and the pattern of `Λ`. In the methods, `basis` is `Xᵀ` with orthonormal rows.
#[pyclass(frozen, module = "phenokit._core")]
pub struct RandomEffects(pub model::RandomEffects, Py<PyTuple>);

#[pymethods]
impl RandomEffects {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(py: Python<'_>, arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        let (rows, groupings, residual): (usize, Vec<Grouping<'_>>, Option<Residual<'_>>) =
            arguments.extract()?;
        let residual = residual.map(|(correlation, spread)| gaussian::Residual {
            correlation: correlation.and_then(|it| it.correlation.clone()),
            spread: spread.as_array().to_owned(),
        });
        let groupings = groupings.iter().map(Grouping::to_core).collect();
        let effects = run(py, |_| {
            let effects = model::RandomEffects::new(rows, groupings)?;
            residual.into_iter().try_fold(effects, model::RandomEffects::with_residual)
        })?;
        Ok(Self(effects, arguments.unbind()))
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.1
    }

    /// Where each grouping starts in a vector of effects.
    fn starts(&self) -> Vec<usize> {
        (0..self.0.terms().len()).map(|g| self.0.range(g).start).collect()
    }

    fn gather<'py>(&self, py: Python<'py>, y: Floats2<'py>) -> PyResult<Matrix<'py>> {
        let y = y.as_array();
        Ok(run(py, |_| ResponseSums::new(&self.0, y))?.sums.into_pyarray(py))
    }

    #[allow(clippy::too_many_arguments)]
    fn fit<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        residuals: Floats2<'py>,
        reml: bool,
        ends: Vec<usize>,
        start: Vec<f64>,
        method: &str,
    ) -> PyResult<GaussianFits> {
        let (basis, residuals) = (basis.as_array(), residuals.as_array());
        let sets: Vec<_> = ends.windows(2).map(|ends| ends[0]..ends[1]).collect();
        let method = match method {
            "em" => Method::Em,
            "fixed" => Method::Fixed,
            _ => Method::Newton,
        };
        let (fits, fixed, random, covariances) = run(py, |control| {
            let responses = ResponseSums::new(&self.0, residuals)?;
            let model = Gaussian::new(&self.0, basis, reml)?;
            let fits = model.fit_each(&responses, &sets, &start, method, control)?;
            let (fixed, random) =
                (joined(&fits, |fit| &fit.fixed), joined(&fits, |fit| &fit.random));
            let covariances = stacked(fits.iter().map(|fit| fit.covariance.view()));
            Ok((fits, fixed, random, covariances))
        })?;
        let thetas: Vec<_> = fits.iter().map(|fit| ArrayView1::from(&fit.theta)).collect();
        let variances: Vec<f64> = fits.iter().flat_map(|fit| &fit.variances).copied().collect();
        Ok(GaussianFits {
            theta: stack(Axis(0), &thetas).expect("of one length").into_pyarray(py).unbind(),
            traces: fits.iter().map(|fit| fit.trace.clone()).collect(),
            converged: fits.iter().map(|fit| fit.converged).collect(),
            covariances: covariances.into_pyarray(py).unbind(),
            variances: variances.into_pyarray(py).unbind(),
            fixed: fixed.into_pyarray(py).unbind(),
            random: random.into_pyarray(py).unbind(),
        })
    }

    /// The Hessian and the slopes for each response, which has its own row of `thetas`.
    fn sensitivities<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        residuals: Floats2<'py>,
        reml: bool,
        thetas: Vec<Vec<f64>>,
    ) -> PyResult<Vec<(Matrix<'py>, Stack<'py>)>> {
        let (basis, residuals) = (basis.as_array(), residuals.as_array());
        let found: Vec<gaussian::Sensitivity> = run(py, |control| {
            let responses = ResponseSums::new(&self.0, residuals)?;
            Gaussian::new(&self.0, basis, reml)?.sensitivities(&responses, &thetas, control)
        })?;
        Ok(found
            .into_iter()
            .map(|x| (x.hessian.into_pyarray(py), x.slopes.into_pyarray(py)))
            .collect())
    }

    fn estimate_slopes<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        residuals: Floats2<'py>,
        reml: bool,
        theta: Vec<f64>,
    ) -> PyResult<Option<Matrix<'py>>> {
        let (basis, residuals) = (basis.as_array(), residuals.as_array());
        let slopes = run(py, |control| {
            let responses = ResponseSums::new(&self.0, residuals)?;
            Gaussian::new(&self.0, basis, reml)?.estimate_slopes(&responses, &theta, control)
        });
        Ok(slopes?.map(|slopes| slopes.into_pyarray(py)))
    }

    #[allow(clippy::too_many_arguments)]
    fn limits<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        residuals: Floats2<'py>,
        reml: bool,
        theta: Vec<f64>,
        quantities: Vec<Quantity<'py>>,
        critical: f64,
    ) -> PyResult<Vector<'py>> {
        let (basis, residuals) = (basis.as_array(), residuals.as_array());
        let to_core = |Quantity { forms, absolute, range, scale }| gaussian::Quantity {
            forms: forms.as_array().to_owned(),
            absolute,
            range,
            scale,
        };
        let quantities: Vec<_> = quantities.into_iter().map(to_core).collect();
        let limits = run(py, |control| {
            let responses = ResponseSums::new(&self.0, residuals)?;
            Gaussian::new(&self.0, basis, reml)?.limits(
                &responses,
                &theta,
                &quantities,
                critical,
                control,
            )
        });
        Ok(limits?.into_pyarray(py))
    }

    /// The least and the greatest value of each of `θ`.
    fn bounds(&self) -> Vec<(f64, f64)> {
        self.0.bounds(|_| f64::INFINITY)
    }

    fn deviance<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        residuals: Floats2<'py>,
        theta: Vec<f64>,
        variance: f64,
    ) -> PyResult<(f64, Vector<'py>)> {
        let (basis, residuals) = (basis.as_array(), residuals.as_array());
        let (value, gradient) = run(py, |control| {
            let responses = ResponseSums::new(&self.0, residuals)?;
            Gaussian::new(&self.0, basis, true)?.deviance(&responses, &theta, variance, control)
        })?;
        Ok((value, gradient.into_pyarray(py)))
    }

    fn residuals<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        theta: Vec<f64>,
        y: Floats2<'py>,
    ) -> PyResult<Matrix<'py>> {
        let (basis, y) = (basis.as_array(), y.as_array());
        let transposed = run(py, |control| {
            Gaussian::new(&self.0, basis, false)?.residuals(&theta, basis, y, control)
        });
        Ok(transposed?.reversed_axes().into_pyarray(py))
    }

    fn information<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        theta: Vec<f64>,
        combinations: Combinations<'py>,
    ) -> PyResult<Matrix<'py>> {
        let (basis, combinations) = (basis.as_array(), combinations.to_core());
        let information = run(py, |control| {
            Gaussian::new(&self.0, basis, false)?.information(&theta, &combinations, control)
        });
        Ok(information?.into_pyarray(py))
    }

    /// Given `β`: each grouping's blocks, level by level, and the variance of each combination in
    /// `z`, or else each row's leverage on it. `weights` has a row for each pair of predictors.
    #[pyo3(signature = (theta, weights=None, z=None))]
    fn conditional_variances<'py>(
        &self,
        py: Python<'py>,
        theta: Vec<f64>,
        weights: Option<Floats2<'py>>,
        z: Option<Combinations<'py>>,
    ) -> PyResult<(Vec<Vector<'py>>, Vector<'py>)> {
        let (effects, z) = (&self.0, z.map(|z| z.to_core()));
        let weights: Option<Vec<_>> =
            weights.map(|it| it.as_array().outer_iter().map(|row| row.to_vec()).collect());
        let (moments, variances) = run(py, |control| {
            let given = model::Conditional::new(effects, &theta, weights.as_deref(), control)?;
            let variances = match &z {
                Some(z) => given.variances(z, control)?,
                None => given.leverages(control)?,
            };
            Ok((given.covariance, variances))
        })?;
        let blocks = |g| effects.level_blocks(&moments, g).to_vec().into_pyarray(py);
        Ok(((0..effects.terms().len()).map(blocks).collect(), variances.into_pyarray(py)))
    }

    fn prediction_variances<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        theta: Vec<f64>,
        x: Floats2<'py>,
        z: Combinations<'py>,
    ) -> PyResult<Vector<'py>> {
        let (basis, x, z) = (basis.as_array(), x.as_array(), z.to_core());
        let variances = run(py, |control| {
            Gaussian::new(&self.0, basis, false)?.prediction_variances(&theta, x, &z, control)
        });
        Ok(variances?.into_pyarray(py))
    }

    #[allow(clippy::too_many_arguments)]
    fn permuted<'py>(
        &self,
        py: Python<'py>,
        basis: Floats2<'py>,
        residuals: Floats2<'py>,
        fitted: Option<Floats2<'py>>,
        smoothers: Vec<(Floats2<'py>, Vec<f64>)>,
        schedule: &Schedule,
        flip: bool,
    ) -> PyResult<Matrix<'py>> {
        let to_core = |(fixed, theta): (Floats2<'py>, _)| {
            Ok(gaussian::Smoother { fixed: owned(&fixed)?, theta })
        };
        let smoothers = smoothers.into_iter().map(to_core).collect::<PyResult<Vec<_>>>()?;
        let data = gaussian::Permuted {
            effects: &self.0,
            basis: basis.as_array(),
            residuals: residuals.as_array(),
            fitted: fitted.as_ref().map(|fitted| fitted.as_array()),
            flip,
        };
        let values = run(py, |control| {
            data.sums_of_squares(&smoothers, &schedule.schedule, schedule.range(), control)
        });
        Ok(values?.into_pyarray(py))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<GaussianFits>()?;
    module.add_class::<RandomEffects>()
}
