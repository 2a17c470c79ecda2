use ndarray::{Array2, ArrayView1, ArrayView2, Axis, stack};
use numpy::{IntoPyArray, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use phenokit_core::mixed::{self, Fit, Method, Model, Responses};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rayon::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::resample::Schedule;
use crate::runtime::{owned, run};

type Floats1<'py> = PyReadonlyArray1<'py, f64>;
type Floats2<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;
type Stack<'py> = Bound<'py, PyArray3<f64>>;

/// `phenokit.structure.known.Precision`.
#[derive(FromPyObject)]
struct Precision<'py> {
    rows: Indices<'py>,
    columns: Indices<'py>,
    values: Floats1<'py>,
    log_det: f64,
}

/// `phenokit.model.terms.Grouping`.
#[derive(FromPyObject)]
struct Grouping<'py> {
    codes: Indices<'py>,
    nodes: usize,
    values: Floats2<'py>,
    sizes: Vec<usize>,
    precision: Option<Precision<'py>>,
}

impl Grouping<'_> {
    fn to_core(&self) -> mixed::Grouping {
        let precision = self.precision.as_ref().map(|p| {
            let places = p.rows.as_array().into_iter().zip(p.columns.as_array());
            let entries =
                places.zip(p.values.as_array()).map(|((&i, &j), &x)| (i as u32, j as u32, x));
            mixed::Precision { entries: entries.collect(), log_det: p.log_det }
        });
        mixed::Grouping {
            codes: self.codes.as_array().iter().map(|&code| code as u32).collect(),
            levels: self.nodes,
            values: self.values.as_array().iter().copied().collect(),
            terms: self.sizes.clone(),
            precision,
        }
    }
}

/// `phenokit.model.terms.Combinations`.
#[derive(FromPyObject)]
struct Combinations<'py> {
    starts: Indices<'py>,
    effects: Indices<'py>,
    weights: Floats1<'py>,
}

impl Combinations<'_> {
    fn to_core(&self) -> mixed::Combinations {
        let effects = self.effects.as_array().into_iter().map(|&effect| effect as usize);
        mixed::Combinations {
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

fn joined(fits: &[Fit], part: fn(&Fit) -> &Array2<f64>) -> Array2<f64> {
    let parts: Vec<_> = fits.iter().map(|fit| part(fit).view()).collect();
    ndarray::concatenate(Axis(0), &parts).expect("one or more of one width")
}

/// `Z` and the pattern of `Λ`. In the methods, `basis` is `Xᵀ` with orthonormal rows.
#[pyclass(frozen, module = "phenokit._core")]
pub struct RandomEffects(pub mixed::RandomEffects, Py<PyTuple>);

#[pymethods]
impl RandomEffects {
    #[new]
    #[pyo3(signature = (*arguments))]
    fn new(py: Python<'_>, arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        let (rows, groupings): (usize, Vec<Grouping<'_>>) = arguments.extract()?;
        let groupings = groupings.iter().map(Grouping::to_core).collect();
        let effects = run(py, |control| mixed::RandomEffects::new(rows, groupings, control))?;
        Ok(Self(effects, arguments.unbind()))
    }

    fn __getnewargs__(&self) -> &Py<PyTuple> {
        &self.1
    }

    /// Where each grouping starts in a vector of effects.
    fn starts(&self) -> Vec<usize> {
        (0..self.0.groupings().len()).map(|g| self.0.range(g).start).collect()
    }

    fn gather<'py>(&self, py: Python<'py>, y: Floats2<'py>) -> PyResult<Matrix<'py>> {
        let y = y.as_array();
        Ok(run(py, |_| Responses::new(&self.0, y))?.sums.into_pyarray(py))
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
    ) -> PyResult<Bound<'py, PyDict>> {
        let (basis, residuals) = (basis.as_array(), residuals.as_array());
        let sets: Vec<_> = ends.windows(2).map(|ends| ends[0]..ends[1]).collect();
        let method = match method {
            "em" => Method::Em,
            "fixed" => Method::Fixed,
            _ => Method::Newton,
        };
        let (fits, fixed, random, covariances) = run(py, |control| {
            let responses = Responses::new(&self.0, residuals)?;
            let model = Model::new(&self.0, basis, reml)?;
            let fits = model.fit_each(&responses, &sets, &start, method, control)?;
            let (fixed, random) =
                (joined(&fits, |fit| &fit.fixed), joined(&fits, |fit| &fit.random));
            let covariances = stacked(fits.iter().map(|fit| fit.covariance.view()));
            Ok((fits, fixed, random, covariances))
        })?;
        let out = PyDict::new(py);
        let thetas: Vec<_> = fits.iter().map(|fit| ArrayView1::from(&fit.theta)).collect();
        out.set_item("theta", stack(Axis(0), &thetas).expect("of one length").into_pyarray(py))?;
        out.set_item("traces", fits.iter().map(|fit| &fit.trace).collect::<Vec<_>>())?;
        out.set_item("converged", fits.iter().map(|fit| fit.converged).collect::<Vec<_>>())?;
        out.set_item("fixed", fixed.into_pyarray(py))?;
        out.set_item("random", random.into_pyarray(py))?;
        let variances: Vec<f64> = fits.iter().flat_map(|fit| &fit.variances).copied().collect();
        out.set_item("variances", variances.into_pyarray(py))?;
        out.set_item("covariances", covariances.into_pyarray(py))?;
        Ok(out)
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
        let found: Vec<mixed::Sensitivity> = run(py, |control| {
            let (model, all) =
                (Model::new(&self.0, basis, reml)?, Responses::new(&self.0, residuals)?);
            let one = |(j, theta): (usize, &Vec<f64>)| {
                model.sensitivity(&all.select(j..j + 1), theta, control)
            };
            thetas.par_iter().enumerate().map(one).collect()
        })?;
        Ok(found
            .into_iter()
            .map(|x| (x.hessian.into_pyarray(py), x.slopes.into_pyarray(py)))
            .collect())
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
        let to_core = |Quantity { forms, absolute, range, scale }| mixed::Quantity {
            forms: forms.as_array().to_owned(),
            absolute,
            range,
            scale,
        };
        let quantities: Vec<_> = quantities.into_iter().map(to_core).collect();
        let limits = run(py, |control| {
            let responses = Responses::new(&self.0, residuals)?;
            Model::new(&self.0, basis, reml)?.limits(
                &responses,
                &theta,
                &quantities,
                critical,
                control,
            )
        });
        Ok(limits?.into_pyarray(py))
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
            Model::new(&self.0, basis, false)?.residuals(&theta, basis, y, control)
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
            Model::new(&self.0, basis, false)?.information(&theta, &combinations, control)
        });
        Ok(information?.into_pyarray(py))
    }

    /// Given `β`: each grouping's blocks, level by level, and the variance of each row's random part.
    fn conditional_variances<'py>(
        &self,
        py: Python<'py>,
        theta: Vec<f64>,
    ) -> PyResult<(Vec<Vector<'py>>, Vector<'py>)> {
        let (effects, none) = (&self.0, Array2::zeros((0, self.0.rows())));
        let (moments, rows) = run(py, |control| {
            let moments =
                Model::new(effects, none.view(), false)?.conditional_covariance(&theta, control)?;
            let rows = effects.row_variances(&moments);
            Ok((moments, rows))
        })?;
        let blocks = |g| effects.level_blocks(&moments, g).to_vec().into_pyarray(py);
        Ok(((0..effects.groupings().len()).map(blocks).collect(), rows.into_pyarray(py)))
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
            Model::new(&self.0, basis, false)?.prediction_variances(&theta, x, &z, control)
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
            Ok(mixed::Smoother { fixed: owned(&fixed)?, theta })
        };
        let smoothers = smoothers.into_iter().map(to_core).collect::<PyResult<Vec<_>>>()?;
        let data = mixed::Permuted {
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
    module.add_class::<RandomEffects>()
}
