use ndarray::Array2;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::Error;
use phenokit_core::structure::correlation::{
    Axis, Blocks, Correlation, Kernel, Method, Product, Sets, Smoothness,
};
use phenokit_core::structure::{Parameter, Structure as _};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::{owned, run, translate};
use crate::structure::Structure;

type Indices<'py> = PyReadonlyArray1<'py, i64>;

fn numbers<T>(indices: &Indices<'_>, convert: impl Fn(i64) -> T) -> Vec<T> {
    indices.as_array().iter().copied().map(convert).collect()
}

/// `phenokit.structure.points.Points`.
#[derive(FromPyObject)]
pub struct Points<'py> {
    coordinates: PyReadonlyArray2<'py, f64>,
    order: Indices<'py>,
    ends: Indices<'py>,
    sections: Indices<'py>,
    smoothness: Option<f64>,
    whole: Vec<bool>,
    nugget: bool,
    jitter: f64,
    parameters: Vec<(Vec<f64>, (f64, f64))>,
    method: String,
    sets: Option<(Indices<'py>, Indices<'py>)>,
}

impl Points<'_> {
    pub fn to_core(&self) -> PyResult<Correlation> {
        let axis = |&whole: &bool| if whole { Axis::Whole } else { Axis::Continuous };
        let kernel = match self.smoothness {
            None => Kernel::Autoregressive(self.whole.iter().map(axis).collect()),
            Some(0.5) => Kernel::Matern(Smoothness::Half),
            Some(1.5) => Kernel::Matern(Smoothness::ThreeHalves),
            Some(2.5) => Kernel::Matern(Smoothness::FiveHalves),
            Some(_) => Kernel::Matern(Smoothness::Infinite),
        };
        let method = match (&self.sets, self.method.as_str()) {
            (Some((starts, members)), _) => Method::Neighbours(Sets {
                starts: numbers(starts, |i| i as usize),
                members: numbers(members, |i| i as u32),
            }),
            (None, "series") => Method::Series,
            (None, _) => Method::Exact,
        };
        let blocks = Blocks {
            points: owned(&self.coordinates)?,
            order: numbers(&self.order, |i| i as u32),
            ends: numbers(&self.ends, |i| i as usize),
            sections: numbers(&self.sections, |i| i as usize),
            jitter: self.jitter,
        };
        let parameters = self.parameters.iter().cloned();
        let parameters = parameters.map(|(starts, bounds)| Parameter { starts, bounds }).collect();
        Correlation::new(kernel, self.nugget, parameters, blocks, &method).map_err(translate)
    }
}

fn correlation_of(structure: &Structure) -> PyResult<&Correlation> {
    structure.correlation.as_deref().ok_or_else(|| PyValueError::new_err("it has no points"))
}

/// `x` times the `W` that whitens, its inverse, or the correlation itself; and `log|R|`.
#[pyfunction]
fn correlation_product<'py>(
    py: Python<'py>,
    structure: &Structure,
    parameters: Vec<f64>,
    kind: &str,
    x: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Matrix<'py>, f64)> {
    let (correlation, mut x) = (correlation_of(structure)?, owned(&x)?);
    let products: &[Product] = match kind {
        "whiten" => &[Product::Whiten],
        "colour" => &[Product::Colour],
        _ => &Product::FORWARD,
    };
    let log_det = run(py, |control| {
        let factor = correlation.factor(&parameters, false, control)?;
        let factor = factor.filter(|_| x.nrows() == correlation.nodes());
        let factor = factor
            .ok_or_else(|| Error::Input("the correlation is singular, or of other rows".into()))?;
        factor.apply(products, &mut x);
        Ok(factor.log_det())
    })?;
    Ok((x.into_pyarray(py), log_det))
}

/// Kriging of runs of `new` points, each from its own set of points. Each row of `groups` has a
/// section, and the ends of its set among `members` and of its run. Gives each new point's weights
/// in turn, and its variance.
#[pyfunction]
fn krige<'py>(
    py: Python<'py>,
    structure: &Structure,
    parameters: Vec<f64>,
    groups: Vec<[usize; 3]>,
    members: Indices<'py>,
    new: PyReadonlyArray2<'py, f64>,
) -> PyResult<(Vector<'py>, Vector<'py>)> {
    let (correlation, members, new) =
        (correlation_of(structure)?, numbers(&members, |i| i as usize), new.as_array());
    let found: Vec<(Array2<f64>, Vec<f64>)> = run(py, |control| {
        let one = |g: usize| {
            control.check()?;
            let ([section, set, end], [_, first, start]) =
                (groups[g], g.checked_sub(1).map_or([0; 3], |g| groups[g]));
            correlation.krige(
                &parameters,
                (section, &members[first..set]),
                new.slice(ndarray::s![start..end, ..]),
                control,
            )
        };
        (0..groups.len()).into_par_iter().map(one).collect()
    })?;
    let weights: Vec<f64> = found.iter().flat_map(|(weights, _)| weights.t()).copied().collect();
    let variances: Vec<f64> = found.into_iter().flat_map(|(_, variances)| variances).collect();
    Ok((weights.into_pyarray(py), variances.into_pyarray(py)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(correlation_product, module)?)?;
    module.add_function(wrap_pyfunction!(krige, module)?)
}
