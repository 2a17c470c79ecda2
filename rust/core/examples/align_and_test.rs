use std::time::Instant;

use ndarray::{Array2, Array3, s};
use phenokit_core::Result;
use phenokit_core::resample::{Schedule, p_values};
use phenokit_core::rrpp::{Hypothesis, anova, least_squares};
use phenokit_core::runtime::Control;
use phenokit_core::shape::{GpaOptions, gpa};
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use rand_distr::{Distribution, StandardNormal};

const LANDMARKS: usize = 12;
const PERMUTATIONS: usize = 999;

/// Noisy ellipses of many sizes and angles. Every second one has a longer snout.
fn digitise(specimens: usize, snout: f64) -> Array3<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    Array3::from_shape_fn((specimens, LANDMARKS, 2), |(specimen, landmark, axis)| {
        let (y, x) = (std::f64::consts::TAU * landmark as f64 / LANDMARKS as f64).sin_cos();
        let x = 2.0 * x + if landmark == 0 && specimen % 2 == 1 { snout } else { 0.0 };
        let (sin, cos) = (specimen as f64).sin_cos();
        let noise: f64 = StandardNormal.sample(&mut rng);
        (2.0 + sin) * ([x * cos - y * sin, x * sin + y * cos][axis] + 0.05 * noise)
    })
}

/// F and P for the difference in shape between the even and the odd specimens.
fn compare_groups(landmarks: &Array3<f64>) -> Result<(f64, f64)> {
    let (control, n) = (Control::default(), landmarks.dim().0);
    let aligned = gpa(landmarks.view(), GpaOptions::default(), &control)?;

    let design = Array2::from_shape_fn((n, 2), |(row, column)| [1.0, (row % 2) as f64][column]);
    let mut residuals =
        aligned.coords.into_shape_with_order((n, 2 * LANDMARKS)).expect("same size");
    let fit = least_squares(design.view(), residuals.view_mut())?;

    // The group's column, tested after the intercept. Draw 0 is the observed arrangement.
    let tests = [Hypothesis::new(fit.columns.view(), 1)];
    let groups = Array2::from_shape_fn((1, n), |(_, row)| (row % 2) as u32);
    let (model, schedule) =
        (fit.model(residuals.view(), groups.view()), Schedule::free(n as u32, 0));
    let sums = anova(&model, &tests, &schedule, 0..PERMUTATIONS + 1, &control)?;
    let f = &sums.slice(s![.., .., 0]) / &sums.slice(s![.., .., 1]) * (n - 2) as f64;
    Ok((f[[0, 0]], p_values(f.view())[0]))
}

fn main() -> Result<()> {
    let specimens = std::env::args().nth(1).and_then(|text| text.parse().ok()).unwrap_or(60);
    let (landmarks, start) = (digitise(specimens, 0.2), Instant::now());
    let (f, p) = compare_groups(&landmarks)?;
    println!("{specimens} specimens: F = {f:.2}, P = {p:.3}, in {:.1?}", start.elapsed());
    Ok(())
}

#[test]
fn only_a_real_difference_is_found() -> Result<()> {
    assert_eq!(compare_groups(&digitise(60, 0.2))?.1, 0.001);
    assert!(compare_groups(&digitise(60, 0.0))?.1 > 0.01);
    Ok(())
}
