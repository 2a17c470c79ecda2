//! `phenokit._core`: borrows arrays, releases the GIL and translates errors.

use pyo3::prelude::*;

mod additive;
mod covariation;
mod discriminant;
mod evolution;
mod family;
mod gam;
mod genomics;
mod io;
mod latent;
mod linalg;
mod mixed;
mod network;
mod ordination;
mod posterior;
mod regression;
mod resample;
mod rrpp;
mod runtime;
mod shape;
mod studentised;
mod tree;
mod whiten;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    runtime::register(module)?;
    family::register(module)?;
    regression::register(module)?;
    gam::register(module)?;
    additive::register(module)?;
    io::register(module)?;
    covariation::register(module)?;
    discriminant::register(module)?;
    linalg::register(module)?;
    resample::register(module)?;
    rrpp::register(module)?;
    studentised::register(module)?;
    genomics::register(module)?;
    network::register(module)?;
    whiten::register(module)?;
    shape::register(module)?;
    ordination::register(module)?;
    tree::register(module)?;
    mixed::register(module)?;
    evolution::register(module)?;
    posterior::register(module)?;
    latent::register(module)?;
    Ok(())
}
