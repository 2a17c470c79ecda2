//! Carries a template's points to scanned surfaces.
//!
//! A mesh becomes surfels at several resolutions (`scan`). A search over many starts finds its pose
//! (`pose`), and a smooth field (`lattice`, `field`) then deforms the template onto it
//! (`registration`). `verdict` chooses among the poses and judges the fit, and `placing` combines
//! the templates and puts each point on the mesh.

mod cloud;
mod field;
mod lattice;
mod matches;
mod placing;
mod pose;
mod registration;
mod scan;
mod similarity;
mod spread;
mod template;
mod verdict;

pub use placing::{Placed, place};
pub use spread::spread;
pub use template::Template;
pub use verdict::{Mirrors, Problem};
