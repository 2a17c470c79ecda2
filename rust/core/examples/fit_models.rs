use std::sync::Arc;

use ndarray::{Array2, Axis, array, aview1};
use phenokit_core::Result;
use phenokit_core::additive::Smooth;
use phenokit_core::family::{DISPERSION, Distribution, Family, Link};
use phenokit_core::model::solver::spectral::{self, Records};
use phenokit_core::model::{Block, Design, Fit, Model, Penalties, RandomEffects, Term, fit};
use phenokit_core::runtime::Control;
use phenokit_core::structure::Dense;
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use rand_distr::{Distribution as _, Poisson, StandardNormal};

const ROWS: usize = 400;
const ONES: &[f64] = &[1.0; ROWS];

fn normal(count: usize, seed: u64) -> Vec<f64> {
    StandardNormal.sample_iter(ChaCha8Rng::seed_from_u64(seed)).take(count).collect()
}

fn maximum(model: &Model<'_>) -> Result<Fit> {
    fit(model, &model.start(), &Control::default())
}

/// By REML, with one residual variance. Its coefficient is `log σ`.
fn gaussian<'a>(y: &'a [f64], mean: Design<'a>) -> Model<'a> {
    let mut model = Model::new(Family::new(Distribution::Gaussian, Link::Identity), y, mean);
    model.designs[DISPERSION] = Design::of(&[ONES]);
    Model { restricted: true, ..model }
}

/// `count ~ x + (1 | site)`: the slope, which is 0.5, and the sites' SD, which is 0.7.
fn mixed_model() -> Result<(f64, f64)> {
    let (x, effects, mut rng) = (normal(ROWS, 1), normal(40, 2), ChaCha8Rng::seed_from_u64(3));
    let mean = |row: usize| (1.0 + 0.5 * x[row] + 0.7 * effects[row % 40]).exp();
    let draw = |row| Poisson::new(mean(row)).expect("a positive mean").sample(&mut rng);
    let counts: Vec<f64> = (0..ROWS).map(draw).collect();

    let sites = Term::intercepts((0..ROWS as u32).map(|row| row % 40).collect());
    let random = RandomEffects::new(ROWS, vec![sites])?;
    let family = Family::new(Distribution::Poisson, Link::Log);
    let fixed = Model::new(family, &counts, Design::of(&[ONES, &x]));
    let found = maximum(&Model { random: Some(&random), ..fixed })?;
    Ok((found.coefficients[1], found.coefficients[2]))
}

/// `y ~ s(x)`: the largest error of the curve.
fn additive_model() -> Result<f64> {
    let x: Vec<f64> = (0..ROWS).map(|row| 6.0 * row as f64 / ROWS as f64).collect();
    let y: Vec<f64> = x.iter().zip(normal(ROWS, 4)).map(|(x, e)| x.sin() + 0.3 * e).collect();

    let smooth = Smooth::cubic(&x, 10)?;
    let columns: Vec<f64> = smooth.columns(&x)?.iter().copied().collect();
    let mut mean = Design::of(&[ONES]);
    mean.blocks.push(Block::dense(1, &columns, smooth.penalty().len()));
    mean.width += smooth.penalty().len();
    let strengths = Vec::from_iter([0.0].iter().chain(smooth.penalty()).copied());
    let penalties = Penalties::diagonal(aview1(&strengths).insert_axis(Axis(0)).to_owned());
    let model = Model { penalties: Some(&penalties), scale_power: 2.0, ..gaussian(&y, mean) };
    let curve = maximum(&model)?.predictors.swap_remove(0);
    Ok(curve.iter().zip(&x).map(|(fitted, x)| (fitted - x.sin()).abs()).fold(0.0, f64::max))
}

/// `y ~ 1 + (1 | line)` with a kinship: the heritability, which is 0.5.
fn gblup() -> Result<f64> {
    let markers = Array2::from_shape_vec((ROWS, 100), normal(ROWS * 100, 5)).expect("full") / 10.0;
    let y = (markers.dot(&aview1(&normal(100, 6))) + aview1(&normal(ROWS, 7))).to_vec();

    let kinship = Arc::new(Dense::new(markers.dot(&markers.t())));
    let lines = Term::intercepts((0..ROWS as u32).collect()).with(kinship);
    let random = RandomEffects::new(ROWS, vec![lines])?;
    let found = maximum(&Model { random: Some(&random), ..gaussian(&y, Design::of(&[ONES])) })?;
    let (genetic, residual) = (found.coefficients[2].powi(2), (2.0 * found.coefficients[1]).exp());
    Ok(genetic / (genetic + residual))
}

/// `a + b ~ 1 + (1 | block)` with a kinship: the genetic correlation, which is 0.8.
fn gblup_of_two_traits() -> Result<f64> {
    let table = |rows, columns, seed| {
        Array2::from_shape_vec((rows, columns), normal(rows * columns, seed)).expect("full")
    };
    let (markers, codes) =
        (table(ROWS, 100, 5) / 10.0, Vec::from_iter((0..ROWS).map(|row| row % 8)));
    let genetic = markers.dot(&table(100, 2, 8)).dot(&array![[1.0, 0.8], [0.0, 0.6]]);
    let mut values = genetic + table(8, 2, 9).select(Axis(0), &codes) + table(ROWS, 2, 10);
    values[[0, 1]] = f64::NAN;

    let (kinship, intercept) = (markers.dot(&markers.t()), Array2::ones((ROWS, 1)));
    let records = Records {
        kinship: kinship.view(),
        lines: &Vec::from_iter(0..ROWS),
        design: intercept.view(),
        values: values.view(),
        traits: &["a".into(), "b".into()],
        permanent: false,
        terms: &[Term::intercepts(codes.iter().map(|&code| code as u32).collect())],
    };
    let found = spectral::gblup(&records, &Control::default())?.covariances;
    Ok(found[[0, 0, 1]] / (found[[0, 0, 0]] * found[[0, 1, 1]]).sqrt())
}

fn main() -> Result<()> {
    let (slope, sd) = mixed_model()?;
    println!("Mixed model: slope {slope:.2}, SD among sites {sd:.2}");
    println!("Additive model: the curve is within {:.2} of the truth", additive_model()?);
    println!("GBLUP: heritability {:.2}", gblup()?);
    println!("GBLUP of two traits: genetic correlation {:.2}", gblup_of_two_traits()?);
    Ok(())
}

#[test]
fn each_model_recovers_its_truth() -> Result<()> {
    let (slope, sd) = mixed_model()?;
    assert!((slope - 0.5).abs() < 0.08 && (sd - 0.7).abs() < 0.2, "{slope}, {sd}");
    assert!(additive_model()? < 0.2);
    assert!((gblup()? - 0.5).abs() < 0.12);
    assert!((gblup_of_two_traits()? - 0.8).abs() < 0.15);
    Ok(())
}
