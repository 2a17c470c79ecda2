use numpy::{IntoPyArray, PyArray1, PyArray3, PyReadonlyArray1, PyReadonlyArray2};
use phenokit_core::geometry::point::as_matrix;
use phenokit_core::geometry::{self, Hits, TriangleMesh, Triangles};
use pyo3::prelude::*;

use crate::linalg::{Matrix, Vector};
use crate::runtime::run;

/// Vertices and faces.
pub type MeshArrays<'py> = (PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, i64>);

pub fn view<'a>((vertices, faces): &'a MeshArrays<'_>) -> TriangleMesh<'a> {
    TriangleMesh { vertices: vertices.as_array(), faces: faces.as_array() }
}

type Found<'py> = (Matrix<'py>, Vector<'py>, Bound<'py, PyArray1<i64>>, Matrix<'py>);

fn export(py: Python<'_>, Hits { points, distances, faces, normals }: Hits) -> Found<'_> {
    let (points, distances) = (points.into_pyarray(py), distances.into_pyarray(py));
    (points, distances, faces.into_pyarray(py), normals.into_pyarray(py))
}

#[pyfunction]
fn closest_points<'py>(
    py: Python<'py>,
    mesh: MeshArrays<'py>,
    points: PyReadonlyArray2<'py, f64>,
    normals: Option<PyReadonlyArray2<'py, f64>>,
) -> PyResult<Found<'py>> {
    let (mesh, points) = (view(&mesh), points.as_array());
    let normals = normals.as_ref().map(|x| x.as_array());
    Ok(export(py, run(py, |control| geometry::closest_points(mesh, points, normals, control))?))
}

#[pyfunction]
fn cast_rays<'py>(
    py: Python<'py>,
    mesh: MeshArrays<'py>,
    origins: PyReadonlyArray2<'py, f64>,
    directions: PyReadonlyArray2<'py, f64>,
) -> PyResult<Found<'py>> {
    let (mesh, origins, directions) = (view(&mesh), origins.as_array(), directions.as_array());
    Ok(export(py, run(py, |control| geometry::cast_rays(mesh, origins, directions, control))?))
}

#[pyfunction]
fn vertex_normals<'py>(py: Python<'py>, mesh: MeshArrays<'py>) -> PyResult<Matrix<'py>> {
    let mesh = view(&mesh);
    Ok(run(py, |_| Ok(as_matrix(&Triangles::new(mesh)?.vertex_normals(), 3)))?.into_pyarray(py))
}

#[pyfunction]
fn area_and_volume(py: Python<'_>, mesh: MeshArrays<'_>) -> PyResult<(f64, f64)> {
    let mesh = view(&mesh);
    run(py, |_| Triangles::new(mesh).map(|mesh| (mesh.area().0, mesh.signed_volume())))
}

#[pyfunction]
fn rasterise<'py>(
    py: Python<'py>,
    mesh: MeshArrays<'py>,
    values: PyReadonlyArray1<'py, f64>,
    palette: PyReadonlyArray2<'py, f64>,
    size: [usize; 2],
) -> PyResult<Bound<'py, PyArray3<u8>>> {
    let (mesh, values, palette) = (view(&mesh), values.as_array(), palette.as_array());
    let picture = run(py, |control| geometry::rasterise(mesh, values, palette, size, control))?;
    Ok(picture.into_pyarray(py))
}

#[pyfunction]
fn visible<'py>(
    py: Python<'py>,
    mesh: MeshArrays<'py>,
    points: PyReadonlyArray2<'py, f64>,
    towards: [f64; 3],
) -> PyResult<Bound<'py, PyArray1<bool>>> {
    let (mesh, points) = (view(&mesh), points.as_array());
    Ok(run(py, |control| geometry::visible(mesh, points, towards, control))?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(rasterise, module)?)?;
    module.add_function(wrap_pyfunction!(visible, module)?)?;
    module.add_function(wrap_pyfunction!(closest_points, module)?)?;
    module.add_function(wrap_pyfunction!(cast_rays, module)?)?;
    module.add_function(wrap_pyfunction!(vertex_normals, module)?)?;
    module.add_function(wrap_pyfunction!(area_and_volume, module)?)
}
