//! Sliding of semilandmarks (Bookstein 1997; Gunz, Mitteroecker and Bookstein 2005).
//!
//! Each specimen's points move on that specimen's own curves and surface, to minimise its bending
//! energy or Procrustes distance from a reference. The reference stays as it is: if it followed
//! the points, they could all creep together to where specimens happen to differ least.

mod descent;
mod incomplete;
mod metric;
mod passes;
mod patch;
mod sides;
mod sliders;
mod specimen;
mod track;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, Array3, ArrayView2, ArrayView3};

use super::gpa::check_dimensions;
use crate::geometry::TriangleMesh;
use crate::geometry::point::{as_matrix, points};
use crate::runtime::Control;
use crate::{Error, Result};
pub use passes::{Passes, tangent_passes};
pub use sliders::Sliders;
use specimen::{Specimen, Template};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Criterion {
    BendingEnergy,
    Procrustes,
}

#[derive(Debug, Clone, Copy)]
pub struct SlideOptions {
    pub criterion: Criterion,
    pub max_iterations: usize,
    pub tolerance: f64,
}

/// What is known of one specimen besides its landmarks, in their frame.
#[derive(Debug, Clone, Default)]
pub struct Carrier<'a> {
    /// Polylines, with one vertex a row. Each curve takes the nearest.
    pub outlines: Vec<ArrayView2<'a, f64>>,
    pub mesh: Option<TriangleMesh<'a>>,
}

#[derive(Debug, Clone)]
pub struct Slid {
    /// In the frame and the units of each specimen as digitised.
    pub coords: Array3<f64>,
    /// The objective summed over specimens, before sliding and after each iteration.
    pub objective: Vec<f64>,
    pub unconverged: Vec<usize>,
    /// The direction in which the meshes face at each landmark, in the frame of the reference.
    pub sides: Option<Array2<f64>>,
}

/// Slide each specimen against a centred `reference` of unit size.
///
/// `carriers` is empty, or has one entry a specimen. A specimen has converged when a further step
/// would lower its objective by less than the share `tolerance`. Points on a mesh keep to their
/// `sides`: those of an earlier sample, or else the ones that these specimens agree on.
///
/// # Errors
/// Landmarks coincide, or lie far from their outline or mesh.
pub fn slide(
    coords: ArrayView3<'_, f64>,
    reference: ArrayView2<'_, f64>,
    sliders: &Sliders,
    carriers: &[Carrier<'_>],
    sides: Option<ArrayView2<'_, f64>>,
    options: SlideOptions,
    control: &Control,
) -> Result<Slid> {
    check_dimensions(coords)?;
    sliders.check_fit(&coords.shape()[1..])?;
    sliders.check_fit(reference.shape())?;
    let sides = match sides {
        Some(sides) => sliders.check_fit(sides.shape()).map(|()| points(sides))?,
        None if carriers.iter().all(|carrier| carrier.mesh.is_none()) => Vec::new(),
        None => sides::sides(coords, reference, carriers, control)?,
    };
    let template = Template::new(reference, sliders, options.criterion, sides, control)?;
    let (mut out, bare) = (coords.to_owned(), Carrier::default());
    control.expect(coords.dim().0);
    let specimens = out.outer_iter_mut().into_par_iter().with_max_len(1).enumerate();
    let descents = specimens.map(|(position, mut shape)| {
        control.check()?;
        let carrier = carriers.get(position).unwrap_or(&bare);
        let (specimen, start) = Specimen::new(shape.view(), carrier, &template)
            .map_err(|problem| Error::Specimen { specimen: position, problem })?;
        let (end, descent) = descent::minimise(&specimen, start, options, control)?;
        specimen.write(&end, shape.view_mut());
        control.advance(1);
        Ok(descent)
    });
    let descents = descents.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    let longest = descents.iter().map(|descent| descent.values.len()).max().unwrap_or(0);
    let total = |i: usize| descents.iter().map(|d| d.values[i.min(d.values.len() - 1)]).sum();
    Ok(Slid {
        coords: out,
        sides: (!template.sides.is_empty()).then(|| as_matrix(&template.sides, 3)),
        objective: (0..longest).map(total).collect(),
        unconverged: (0..descents.len()).filter(|&i| !descents[i].converged).collect(),
    })
}
