/// Why a computation gave no answer.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The input is at fault; the message names the place and the remedy.
    #[error("{0}")]
    Input(String),
    /// One specimen is at fault. A caller that knows its id can put that before `problem`.
    #[error("specimen {specimen}: {problem}")]
    Specimen { specimen: usize, problem: String },
    /// A symmetric matrix has no Cholesky factor; `row` is where the factorisation stopped.
    #[error("the matrix is not positive definite, from row {row} on")]
    NotPositiveDefinite { row: usize },
    #[error("the {0} did not converge; check the input for extreme values")]
    NoConvergence(&'static str),
    #[error(
        "a step needs {:.2} GB more memory, which is not available; use fewer rows, columns or draws",
        *bytes as f64 / 1e9
    )]
    OutOfMemory { bytes: usize },
    #[error("cancelled")]
    Cancelled,
}

pub type Result<T> = std::result::Result<T, Error>;
