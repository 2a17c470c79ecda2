use ndarray::ArrayView3;
use numpy::{
    IntoPyArray, PyArray3, PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use phenokit_core::shape::{
    self, Carrier, Cause, Covariance, Criterion, Gauge, GpaOptions, SlideOptions, Sliders, Spline,
    Structure, Superimposition, Weights,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::geometry::{MeshArrays, view};
use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

type Coords<'py> = Bound<'py, PyArray3<f64>>;
type Fit<'py> = (Coords<'py>, Vector<'py>, Matrix<'py>, usize, bool, Vec<usize>);

fn export(py: Python<'_>, fit: Superimposition) -> Fit<'_> {
    let Superimposition { coords, sizes, reference, iterations, converged, mirrored } = fit;
    let (coords, sizes) = (coords.into_pyarray(py), sizes.into_pyarray(py));
    (coords, sizes, reference.into_pyarray(py), iterations, converged, mirrored)
}

#[pyfunction]
fn gpa<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    principal_axes: bool,
    project: bool,
    follow_first: bool,
    max_iterations: usize,
) -> PyResult<Fit<'py>> {
    let coords = coords.as_array();
    let options = GpaOptions { principal_axes, project, follow_first, max_iterations };
    Ok(export(py, run(py, |control| shape::gpa(coords, options, control))?))
}

#[pyfunction]
fn align_to<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
    project: bool,
) -> PyResult<Fit<'py>> {
    let (coords, reference) = (coords.as_array(), reference.as_array());
    Ok(export(py, run(py, |control| shape::align_to(coords, reference, project, control))?))
}

#[pyfunction]
fn mean_specimens<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    groups: Vec<Vec<usize>>,
) -> PyResult<(Coords<'py>, Vec<usize>)> {
    let coords = coords.as_array();
    let (means, mirrored) = run(py, |control| shape::mean_specimens(coords, &groups, control))?;
    Ok((means.into_pyarray(py), mirrored))
}

#[pyfunction]
fn landmark_distances<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    pairs: PyReadonlyArray1<'py, i64>,
) -> PyResult<Matrix<'py>> {
    let (coords, pairs) = (coords.as_array(), pairs.as_slice()?.as_chunks().0);
    Ok(run(py, |control| shape::landmark_distances(coords, pairs, control))?.into_pyarray(py))
}

/// The name of a structure to estimate, or a covariance in one of its forms.
#[derive(FromPyObject)]
enum Weighting<'py> {
    Estimated(String),
    Variances(PyReadonlyArray1<'py, f64>),
    Directions(PyReadonlyArray3<'py, f64>),
    Full(PyReadonlyArray2<'py, f64>),
    Separable(PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>),
}

impl Weighting<'_> {
    fn weights(&self) -> PyResult<Weights> {
        Ok(Weights::Given(match self {
            Self::Estimated(name) => {
                return Ok(Weights::Estimated(match name.as_str() {
                    "variances" => Structure::Variances,
                    "directions" => Structure::Directions,
                    "landmarks" => Structure::Landmarks,
                    "separable" => Structure::Separable,
                    "full" => Structure::Full,
                    _ => return Err(PyValueError::new_err(format!("unknown structure {name}"))),
                }));
            }
            Self::Variances(x) => Covariance::Variances(x.as_array().to_owned()),
            Self::Directions(x) => Covariance::Directions(x.as_array().to_owned()),
            Self::Full(x) => Covariance::Full(x.as_array().to_owned()),
            Self::Separable(a, b) => {
                Covariance::Separable(a.as_array().to_owned(), b.as_array().to_owned())
            }
        }))
    }
}

type Factors<'py> = Vec<Bound<'py, PyArrayDyn<f64>>>;
type WeightedFit<'py> = (Coords<'py>, (Matrix<'py>, Matrix<'py>, bool), Factors<'py>, usize, bool);

#[pyfunction]
fn weighted_gpa<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    weighting: Weighting<'py>,
    max_iterations: usize,
) -> PyResult<WeightedFit<'py>> {
    let (coords, weights) = (coords.as_array(), weighting.weights()?);
    let fit = run(py, |control| shape::weighted_gpa(coords, weights, max_iterations, control))?;
    let factors = match fit.covariance {
        Covariance::Variances(x) => vec![x.into_dyn()],
        Covariance::Directions(x) => vec![x.into_dyn()],
        Covariance::Full(x) => vec![x.into_dyn()],
        Covariance::Separable(a, b) => vec![a.into_dyn(), b.into_dyn()],
    };
    let factors = factors.into_iter().map(|x| x.into_pyarray(py)).collect();
    let Gauge { reference, readings, isotropic } = fit.gauge;
    let gauge = (reference.into_pyarray(py), readings.into_pyarray(py), isotropic);
    Ok((fit.coords.into_pyarray(py), gauge, factors, fit.iterations, fit.converged))
}

#[pyfunction]
fn weighted_fit<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
    readings: PyReadonlyArray2<'py, f64>,
    isotropic: bool,
) -> PyResult<Coords<'py>> {
    let (reference, readings) = (reference.as_array().to_owned(), readings.as_array().to_owned());
    let (coords, gauge) = (coords.as_array(), Gauge { reference, readings, isotropic });
    Ok(run(py, |control| gauge.fit(coords, control))?.into_pyarray(py))
}

#[pyfunction]
fn resistant_gpa<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    max_iterations: usize,
) -> PyResult<(Coords<'py>, Matrix<'py>, usize, bool)> {
    let coords = coords.as_array();
    let fit = run(py, |control| shape::resistant_gpa(coords, max_iterations, control))?;
    Ok((fit.coords.into_pyarray(py), fit.reference.into_pyarray(py), fit.iterations, fit.converged))
}

#[pyfunction]
fn resistant_fit<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
) -> PyResult<Coords<'py>> {
    let (coords, reference) = (coords.as_array(), reference.as_array());
    Ok(run(py, |control| shape::resistant_fit(coords, reference, control))?.into_pyarray(py))
}

/// The rows of `curves`, the surface points, whether by bending energy, iterations and tolerance.
#[derive(FromPyObject)]
struct Sliding(Vec<[i64; 3]>, Vec<i64>, bool, usize, f64);

impl Sliding {
    fn sliders(&self, coords: ArrayView3<'_, f64>) -> phenokit_core::Result<Sliders> {
        Sliders::new(&self.0, &self.1, coords.dim().1, coords.dim().2)
    }

    fn options(&self) -> SlideOptions {
        let criterion = if self.2 { Criterion::BendingEnergy } else { Criterion::Procrustes };
        SlideOptions { criterion, max_iterations: self.3, tolerance: self.4 }
    }
}

type Slid<'py> = (Coords<'py>, Vec<f64>, Vec<usize>, Option<Matrix<'py>>);

#[pyfunction]
fn slide<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
    sliding: Sliding,
    carriers: Vec<(Vec<PyReadonlyArray2<'py, f64>>, Option<MeshArrays<'py>>)>,
    sides: Option<PyReadonlyArray2<'py, f64>>,
) -> PyResult<Slid<'py>> {
    let (coords, reference) = (coords.as_array(), reference.as_array());
    let carriers = carriers.iter().map(|(outlines, mesh)| Carrier {
        outlines: outlines.iter().map(|outline| outline.as_array()).collect(),
        mesh: mesh.as_ref().map(view),
    });
    let (carriers, sides) = (carriers.collect::<Vec<_>>(), sides.as_ref().map(|x| x.as_array()));
    let slid = run(py, |control| {
        let sliders = sliding.sliders(coords)?;
        shape::slide(coords, reference, &sliders, &carriers, sides, sliding.options(), control)
    })?;
    let sides = slid.sides.map(|sides| sides.into_pyarray(py));
    Ok((slid.coords.into_pyarray(py), slid.objective, slid.unconverged, sides))
}

#[pyfunction]
fn tangent_passes<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    references: Option<PyReadonlyArray3<'py, f64>>,
    sliding: Sliding,
    principal_axes: bool,
    project: bool,
) -> PyResult<(Coords<'py>, Matrix<'py>, Coords<'py>, bool)> {
    let (coords, references) = (coords.as_array(), references.as_ref().map(|x| x.as_array()));
    let finish = GpaOptions { principal_axes, project, ..Default::default() };
    let fit = run(py, |control| {
        let sliders = sliding.sliders(coords)?;
        shape::tangent_passes(coords, &sliders, references, sliding.options(), finish, control)
    })?;
    let (coords, distances) = (fit.coords.into_pyarray(py), fit.distances.into_pyarray(py));
    Ok((coords, distances, fit.references.into_pyarray(py), fit.converged))
}

#[pyfunction]
fn warp<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<'py, f64>,
    reference: PyReadonlyArray2<'py, f64>,
    target: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let (points, reference, target) = (points.as_array(), reference.as_array(), target.as_array());
    Ok(run(py, |control| Spline::fit(reference, target)?.apply(points, control))?.into_pyarray(py))
}

#[pyfunction]
fn bending_energy_matrix<'py>(
    py: Python<'py>,
    reference: PyReadonlyArray2<'py, f64>,
) -> PyResult<Matrix<'py>> {
    let reference = reference.as_array();
    Ok(run(py, |control| shape::bending_energy_matrix(reference, control))?.into_pyarray(py))
}

#[pyfunction]
fn mirrored_specimens(py: Python<'_>, coords: PyReadonlyArray3<'_, f64>) -> PyResult<Vec<usize>> {
    let coords = coords.as_array();
    run(py, |control| shape::mirrored_specimens(coords, control))
}

#[pyfunction]
fn estimate_from_others<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    regression: bool,
) -> PyResult<Coords<'py>> {
    let coords = coords.as_array();
    let estimate =
        if regression { shape::estimate_by_regression } else { shape::estimate_by_spline };
    Ok(run(py, |control| estimate(coords, control))?.into_pyarray(py))
}

#[pyfunction]
fn estimate_by_mirroring<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
    pairs: Vec<[usize; 2]>,
    midline: Vec<usize>,
) -> PyResult<(Coords<'py>, Vec<[f64; 4]>)> {
    let coords = coords.as_array();
    let (filled, planes) = run(py, |_| shape::estimate_by_mirroring(coords, &pairs, &midline))?;
    let rows = planes.iter().map(|x| [x.asymmetry, x.squares, x.freedom, x.amplification]);
    Ok((filled.into_pyarray(py), rows.collect()))
}

type Causes = Vec<(&'static str, Vec<usize>)>;

#[pyfunction]
fn screen_specimens<'py>(
    py: Python<'py>,
    coords: PyReadonlyArray3<'py, f64>,
) -> PyResult<(Matrix<'py>, Coords<'py>, f64, Causes)> {
    let coords = coords.as_array();
    let found = run(py, |control| shape::screen(coords, control))?;
    let causes = found.causes.into_iter().map(|cause| match cause {
        None => ("", vec![]),
        Some(Cause::Mirrored) => ("mirrored", vec![]),
        Some(Cause::Swapped(a, b)) => ("swapped", vec![a, b]),
        Some(Cause::Astray(landmark)) => ("astray", vec![landmark]),
    });
    Ok((
        found.median.into_pyarray(py),
        found.coords.into_pyarray(py),
        found.threshold,
        causes.collect(),
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(gpa, module)?)?;
    module.add_function(wrap_pyfunction!(align_to, module)?)?;
    module.add_function(wrap_pyfunction!(landmark_distances, module)?)?;
    module.add_function(wrap_pyfunction!(mean_specimens, module)?)?;
    module.add_function(wrap_pyfunction!(weighted_gpa, module)?)?;
    module.add_function(wrap_pyfunction!(weighted_fit, module)?)?;
    module.add_function(wrap_pyfunction!(resistant_gpa, module)?)?;
    module.add_function(wrap_pyfunction!(resistant_fit, module)?)?;
    module.add_function(wrap_pyfunction!(slide, module)?)?;
    module.add_function(wrap_pyfunction!(tangent_passes, module)?)?;
    module.add_function(wrap_pyfunction!(mirrored_specimens, module)?)?;
    module.add_function(wrap_pyfunction!(estimate_from_others, module)?)?;
    module.add_function(wrap_pyfunction!(estimate_by_mirroring, module)?)?;
    module.add_function(wrap_pyfunction!(screen_specimens, module)?)?;
    module.add_function(wrap_pyfunction!(warp, module)?)?;
    module.add_function(wrap_pyfunction!(bending_energy_matrix, module)?)
}
