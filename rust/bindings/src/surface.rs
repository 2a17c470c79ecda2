use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyReadonlyArray3};
use phenokit_core::geometry::point::{Point, as_matrix};
use phenokit_core::surface::{self, Mirrors, Placed, Problem};
use pyo3::prelude::*;

use crate::geometry::{MeshArrays, view};
use crate::linalg::Matrix;
use crate::runtime::run;

#[pyclass(frozen, module = "phenokit._core")]
struct SurfaceTemplate(surface::Template);

#[pymethods]
impl SurfaceTemplate {
    #[new]
    fn new(
        py: Python<'_>,
        mesh: MeshArrays<'_>,
        landmarks: PyReadonlyArray2<'_, f64>,
    ) -> PyResult<Self> {
        let (mesh, landmarks) = (view(&mesh), landmarks.as_array());
        run(py, |_| surface::Template::new(mesh, landmarks)).map(Self)
    }
}

#[pyclass(frozen, get_all, module = "phenokit._core")]
struct PlacedPoints {
    points: Py<PyArray2<f64>>,
    present: Py<PyArray1<bool>>,
    doubt: Py<PyArray1<f64>>,
    covered: [f64; 2],
    strain: f64,
    templates: usize,
    mirrored: bool,
    problem: Option<&'static str>,
    /// The known landmark at fault.
    culprit: Option<usize>,
}

fn export(py: Python<'_>, placed: Placed) -> PlacedPoints {
    let Placed { points, present, doubt, covered, strain, templates, mirrored, problem } = placed;
    let (problem, culprit) = match problem {
        None => (None, None),
        Some(Problem::Mirrored) => (Some("mirrored"), None),
        Some(Problem::KnownAstray) => (Some("astray"), None),
        Some(Problem::KnownMisplaced(landmark)) => (Some("misplaced"), Some(landmark)),
        Some(Problem::Ambiguous) => (Some("ambiguous"), None),
        Some(Problem::Disagreement) => (Some("disagreement"), None),
        Some(Problem::Unlike) => (Some("unlike"), None),
        Some(Problem::Empty) => (Some("empty"), None),
    };
    PlacedPoints {
        points: as_matrix(&points, 3).into_pyarray(py).unbind(),
        present: present.into_pyarray(py).unbind(),
        doubt: doubt.into_pyarray(py).unbind(),
        covered,
        strain,
        templates,
        mirrored,
        problem,
        culprit,
    }
}

#[pyfunction]
fn place_points(
    py: Python<'_>,
    templates: Vec<Py<SurfaceTemplate>>,
    meshes: Vec<MeshArrays<'_>>,
    known: PyReadonlyArray3<'_, f64>,
    mirrored: &str,
) -> PyResult<Vec<PlacedPoints>> {
    let templates: Vec<_> = templates.iter().map(|template| &template.get().0).collect();
    let (meshes, known): (Vec<_>, _) = (meshes.iter().map(view).collect(), known.as_array());
    let mirrors = match mirrored {
        "keep" => Mirrors::Keep,
        "ignore" => Mirrors::Ignore,
        _ => Mirrors::Refuse,
    };
    let placed = run(py, |_| surface::place(&templates, &meshes, known, mirrors))?;
    Ok(placed.into_iter().map(|it| export(py, it)).collect())
}

#[pyfunction]
fn spread_points<'py>(
    py: Python<'py>,
    mesh: MeshArrays<'py>,
    count: usize,
    fixed: PyReadonlyArray2<'py, f64>,
    outer: bool,
    half: Option<(Point, Point)>,
) -> PyResult<Matrix<'py>> {
    let (mesh, fixed) = (view(&mesh), fixed.as_array());
    let points = run(py, |control| surface::spread(mesh, count, fixed, outer, half, control))?;
    Ok(as_matrix(&points, 3).into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PlacedPoints>()?;
    module.add_class::<SurfaceTemplate>()?;
    module.add_function(wrap_pyfunction!(place_points, module)?)?;
    module.add_function(wrap_pyfunction!(spread_points, module)?)
}
