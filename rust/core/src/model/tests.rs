//! One model, written for each solver that can take it, has one maximum.

use std::sync::Arc;

use ndarray::Array2;

use super::{Block, Design, Fit, Model, Penalties, RandomEffects, Term, fit, marginal};
use crate::Result;
use crate::family::{DISPERSION, Distribution, Family, Link, MEAN};
use crate::runtime::Control;
use crate::structure::Dense;

const ROWS: usize = 60;
const LEVELS: usize = 8;
const ONES: &[f64] = &[1.0; ROWS];

fn solved(model: &Model<'_>) -> Result<Fit> {
    fit(model, &model.start(), &Control::default())
}

/// `y ~ x + (1 | g)` by the sparse solver, its Laplace approximation, the spectral and the forest.
fn by_every_solver(family: Family, restricted: bool) -> Result<[Fit; 4]> {
    let (control, normal) = (Control::default(), family.distribution == Distribution::Gaussian);
    let codes: Vec<u32> = (0..ROWS).map(|row| (row * row / 7 % LEVELS) as u32).collect();
    let x: Vec<f64> = (0..ROWS).map(|row| (row as f64).sin()).collect();
    let mean = |row: usize| 6.0 + 2.0 * x[row] + 3.0 * f64::from(codes[row]).cos();
    let y: Vec<f64> =
        (0..ROWS).map(|row| (mean(row) + ((row * row) as f64).cos()).round()).collect();
    let mut fixed = Model { restricted, ..Model::new(family, &y, Design::of(&[ONES, &x])) };
    if normal {
        fixed.designs[DISPERSION] = Design::of(&[ONES]);
    }

    let identity = Arc::new(Dense::new(Array2::eye(LEVELS)));
    let term = Term::intercepts(codes.clone());
    let dense = RandomEffects::new(ROWS, vec![term.clone().with(identity)])?;
    let independent = RandomEffects::new(ROWS, vec![term])?;
    let sparse = Model { random: Some(&independent), ..fixed.clone() };
    let spectral = Model { random: Some(&dense), ..fixed.clone() };

    let indicator = |i: usize| f64::from(codes[i / LEVELS] as usize == i % LEVELS);
    let indicators: Vec<f64> = (0..ROWS * LEVELS).map(indicator).collect();
    let ridge = Array2::from_shape_fn((1, 2 + LEVELS), |(_, j)| f64::from(j >= 2));
    let (ridge, scale_power) = (Penalties::diagonal(ridge), if normal { 2.0 } else { 0.0 });
    let mut forest = Model { penalties: Some(&ridge), scale_power, ..fixed };
    forest.designs[MEAN].blocks.push(Block::dense(2, &indicators, LEVELS));
    forest.designs[MEAN].width += LEVELS;

    let laplace = marginal::fit(&sparse, &independent, &sparse.start(), &control)?;
    Ok([solved(&sparse)?, laplace, solved(&spectral)?, solved(&forest)?])
}

fn assert_alike(fits: &[Fit]) {
    for (solver, other) in fits.iter().enumerate() {
        let pairs = other.predictors[MEAN].iter().zip(&fits[0].predictors[MEAN]);
        assert!(other.converged && pairs.map(|(a, b)| (a - b).abs()).all(|gap| gap < 1e-4));
        assert!((other.loglik - fits[0].loglik).abs() < 1e-6, "solver {solver}");
    }
}

#[test]
fn solvers_agree_on_a_gaussian_model() -> Result<()> {
    let family = Family::new(Distribution::Gaussian, Link::Identity);
    assert_alike(&by_every_solver(family, true)?);
    assert_alike(&by_every_solver(family, false)?);
    Ok(())
}

#[test]
fn solvers_agree_on_counts() -> Result<()> {
    assert_alike(&by_every_solver(Family::new(Distribution::Poisson, Link::Log), true)?);
    Ok(())
}
