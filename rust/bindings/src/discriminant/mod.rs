use pyo3::prelude::*;

mod grouping;
mod variational;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    grouping::register(module)?;
    variational::register(module)
}
