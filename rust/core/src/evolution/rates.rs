//! Sums of squared whitened residuals under equal rates, with one column a group or a module.
//!
//! Whitened Brownian traits are independent normal rows whatever the tree, so a simulation draws
//! only the few statistics that the sums depend on.

use std::ops::Range;

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use rand_chacha::ChaCha8Rng;
use rand_distr::{ChiSquared, Distribution, StandardNormal};

use crate::Result;
use crate::linalg::{add_lower_gram, dot, gram, product_into};
use crate::resample::{Draw, Schedule, run_each};
use crate::runtime::Control;

/// The most modules whose rate matrices are all kept.
const FEW_MODULES: usize = 32;
/// The rows of a triangle that are multiplied together.
const BAND: usize = 48;

fn chi_squared(freedom: usize, random: &mut ChaCha8Rng) -> f64 {
    ChiSquared::new(freedom as f64).map_or(0.0, |distribution| distribution.sample(random))
}

fn count(labels: &[usize]) -> usize {
    labels.iter().max().map_or(0, |last| last + 1)
}

/// The weighted sum of the permuted `squares` under each label. The weights stay in place.
///
/// # Errors
/// Cancellation.
pub fn permuted_rates(
    squares: ArrayView1<'_, f64>,
    weights: ArrayView1<'_, f64>,
    labels: &[usize],
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let sums = |draw: &Draw, (): &mut (), out: &mut [f64]| {
        for ((&label, weight), &row) in labels.iter().zip(weights).zip(&draw.rows) {
            out[label] += weight * squares[row as usize];
        }
        Ok(())
    };
    run_each(schedule, range, count(labels), || (), sums, control)
}

/// For groups of species of the given `sizes`, and a rate matrix with these `eigenvalues`.
///
/// `leverages` are the groups' shares in the estimate of the root, and sum to 1.
///
/// # Errors
/// Cancellation.
pub fn simulated_group_rates(
    sizes: &[usize],
    leverages: ArrayView1<'_, f64>,
    eigenvalues: ArrayView1<'_, f64>,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let direction = leverages.mapv(f64::sqrt);
    let sums = |draw: &Draw, means: &mut ndarray::Array1<f64>, out: &mut [f64]| {
        let mut random = draw.rng();
        for eigenvalue in eigenvalues {
            means.map_inplace(|mean| *mean = StandardNormal.sample(&mut random));
            let root = means.dot(&direction);
            means.scaled_add(-root, &direction);
            for ((sum, size), mean) in out.iter_mut().zip(sizes).zip(&*means) {
                *sum +=
                    eigenvalue * (chi_squared(size.saturating_sub(1), &mut random) + mean * mean);
            }
        }
        Ok(())
    };
    run_each(schedule, range, sizes.len(), || direction.clone(), sums, control)
}

/// For variables with the rate matrix `factorᵀ factor`, each in the module that `labels` gives.
///
/// # Errors
/// Cancellation.
pub fn simulated_module_rates(
    factor: ArrayView2<'_, f64>,
    labels: &[usize],
    freedom: usize,
    schedule: &Schedule,
    range: Range<usize>,
    control: &Control,
) -> Result<Array2<f64>> {
    let (rank, variables) = factor.dim();
    let rows = rank.min(freedom);
    // A module's sum ‖TF‖² is also the inner product of TᵀT with FFᵀ, which is cheaper if F is wide.
    let is_wide = variables > rank && count(labels) <= FEW_MODULES;
    let folded = |module: usize| {
        let own: Vec<usize> = (0..variables).filter(|&j| labels[j] == module).collect();
        let products = gram(factor.select(Axis(1), &own).view());
        let entries = products.indexed_iter();
        entries.map(|((i, j), x)| x * f64::from(u8::from(i >= j) + u8::from(i > j))).collect()
    };
    let modules: Vec<Vec<f64>> = (0..count(labels)).filter(|_| is_wide).map(folded).collect();
    let products = if is_wide { (rank, rank) } else { (rows, variables) };
    let workspace = || (Array2::zeros((rows, rank)), Array2::zeros(products));
    let sums = |draw: &Draw, scratch: &mut (Array2<f64>, Array2<f64>), out: &mut [f64]| {
        // Bartlett's triangle has the cross-products of `freedom` rows of standard normals.
        let ((triangle, products), mut random) = (scratch, draw.rng());
        for (i, mut row) in triangle.rows_mut().into_iter().enumerate() {
            row[i] = chi_squared(freedom - i, &mut random).sqrt();
            row.iter_mut().skip(i + 1).for_each(|x| *x = StandardNormal.sample(&mut random));
        }
        if is_wide {
            products.fill(0.0);
            for (band, first) in triangle.axis_chunks_iter(Axis(0), BAND).zip((0..).step_by(BAND)) {
                let own = products.slice_mut(s![first.., first..]);
                add_lower_gram(own, band.slice(s![.., first..]).t(), control)?;
            }
            let products = products.as_slice().unwrap_or_default();
            out.iter_mut().zip(&modules).for_each(|(sum, module)| *sum = dot(products, module));
            return Ok(());
        }
        product_into(products.view_mut(), triangle.view(), factor);
        let mut squares = vec![0.0; variables];
        for row in products.as_slice().unwrap_or_default().chunks(variables.max(1)) {
            squares.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x);
        }
        labels.iter().zip(squares).for_each(|(&label, sum)| out[label] += sum);
        Ok(())
    };
    run_each(schedule, range, count(labels), workspace, sums, control)
}
