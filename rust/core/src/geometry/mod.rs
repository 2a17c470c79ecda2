//! Points and triangle meshes: closest points, rays, normals and pictures.

mod hierarchy;
mod oriented;
mod picture;
pub mod point;
mod queries;
mod surface;
mod triangles;

pub use hierarchy::Hierarchy;
pub use oriented::{Oriented, OrientedTree};
pub use picture::{rasterise, visible};
pub use queries::{Hits, cast_rays, closest_points};
pub use surface::{Hit, Search, Surface};
pub use triangles::{TriangleMesh, Triangles};
