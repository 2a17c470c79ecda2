//! `phenokit._core`: borrows arrays, releases the GIL and translates errors.

use pyo3::prelude::*;

mod additive;
mod correlation;
mod covariation;
mod curves;
mod discrete;
mod discriminant;
mod evolution;
mod family;
mod forest;
mod gaussian;
mod genomics;
mod geometry;
mod io;
mod latent;
mod linalg;
mod mesh_files;
mod model;
mod network;
mod optimize;
mod ordination;
mod outline;
mod posterior;
mod process;
mod resample;
mod rrpp;
mod runtime;
mod scan;
mod shape;
mod shifts;
mod spectral;
mod spread;
mod structure;
mod studentised;
mod surface;
mod tree;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    runtime::register(module)?;
    family::register(module)?;
    model::register(module)?;
    forest::register(module)?;
    additive::register(module)?;
    io::register(module)?;
    mesh_files::register(module)?;
    correlation::register(module)?;
    covariation::register(module)?;
    discriminant::register(module)?;
    linalg::register(module)?;
    optimize::register(module)?;
    resample::register(module)?;
    rrpp::register(module)?;
    studentised::register(module)?;
    genomics::register(module)?;
    scan::register(module)?;
    spectral::register(module)?;
    network::register(module)?;
    structure::register(module)?;
    geometry::register(module)?;
    shape::register(module)?;
    curves::register(module)?;
    surface::register(module)?;
    ordination::register(module)?;
    outline::register(module)?;
    tree::register(module)?;
    process::register(module)?;
    discrete::register(module)?;
    shifts::register(module)?;
    spread::register(module)?;
    gaussian::register(module)?;
    evolution::register(module)?;
    posterior::register(module)?;
    latent::register(module)?;
    Ok(())
}
