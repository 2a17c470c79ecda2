//! Faster EM: squared extrapolation (SQUAREM) that never gives up descent.

use ndarray::Array1;

use super::Minimum;
use crate::Result;
use crate::runtime::Control;

/// Iterate a map that never raises some function, until no parameter moves by more than
/// `tolerance`, relative to one plus its size.
///
/// `map` gives the function's value at a point, infinite outside its domain, and the next point.
///
/// # Errors
/// Those of `map`, or cancellation.
pub fn accelerate(
    mut map: impl FnMut(&[f64]) -> Result<(f64, Vec<f64>)>,
    start: &[f64],
    tolerance: f64,
    max_cycles: usize,
    control: &Control,
) -> Result<Minimum> {
    let mut apply = |x: &Array1<f64>| {
        control.check()?;
        map(&x.to_vec()).map(|(value, next)| (value, Array1::from(next)))
    };
    let mut x = Array1::from(start.to_vec());
    let (mut value, mut next) = apply(&x)?;
    let (mut trace, mut longest, mut converged) = (vec![value], 4.0f64, false);
    while trace.len() <= max_cycles && value.is_finite() {
        let step = &next - &x;
        if step.iter().zip(&x).all(|(step, x)| step.abs() <= tolerance * (1.0 + x.abs())) {
            converged = true;
            break;
        }
        let (plain_value, second) = apply(&next)?;
        let bend = &second - &next - &step;
        let length = (step.dot(&step) / bend.dot(&bend)).sqrt().max(1.0).min(longest);
        let (_, leap) = apply(&(&x + &(step * (2.0 * length)) + bend * length.powi(2)))?;
        let (leap_value, after_leap) = apply(&leap)?;
        if leap_value <= plain_value {
            longest = longest.max(4.0 * length);
            (x, value, next) = (leap, leap_value, after_leap);
        } else {
            longest = (length / 4.0).max(2.0);
            (x, value, next) = (next, plain_value, second);
        }
        trace.push(value);
    }
    Ok(Minimum { x: x.to_vec(), value, trace, converged })
}
