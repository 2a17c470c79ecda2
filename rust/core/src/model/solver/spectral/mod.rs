//! One dense covariance, in the basis of its eigenvectors.

pub(crate) mod rotation;
