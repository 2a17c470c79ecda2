//! Minima and profile limits in one variable.

use crate::Result;

/// The minimum of `f` on `[lower, upper]`, located to about `tolerance`, by Brent's method.
///
/// Published effect sizes depend on the very steps of this method, in their fifth digit.
pub fn minimize_scalar(
    mut f: impl FnMut(f64) -> f64,
    (mut lower, mut upper): (f64, f64),
    tolerance: f64,
) -> f64 {
    let golden = (3.0 - 5f64.sqrt()) / 2.0;
    let start = lower + golden * (upper - lower);
    // The three lowest points so far, as (position, value).
    let mut best = (start, f(start));
    let (mut second, mut third) = (best, best);
    let (mut step, mut earlier_step) = (0.0f64, 0.0f64);
    loop {
        let middle = (lower + upper) / 2.0;
        let least_step = f64::EPSILON.sqrt() * best.0.abs() + tolerance / 3.0;
        if (best.0 - middle).abs() <= 2.0 * least_step - (upper - lower) / 2.0 {
            return best.0;
        }
        let near = (best.0 - second.0) * (best.1 - third.1);
        let far = (best.0 - third.0) * (best.1 - second.1);
        let to_vertex =
            ((best.0 - second.0) * near - (best.0 - third.0) * far) / (2.0 * (far - near));
        let vertex = best.0 + to_vertex;
        let shrinking =
            earlier_step.abs() > least_step && to_vertex.abs() < earlier_step.abs() / 2.0;
        if shrinking && lower < vertex && vertex < upper {
            earlier_step = step;
            let at_edge = (vertex - lower).min(upper - vertex) < 2.0 * least_step;
            step = if at_edge { least_step.copysign(middle - best.0) } else { to_vertex };
        } else {
            earlier_step = if best.0 < middle { upper - best.0 } else { lower - best.0 };
            step = golden * earlier_step;
        }
        let position = best.0 + step.abs().max(least_step).copysign(step);
        let trial = (position, f(position));
        if trial.1 <= best.1 {
            *(if position < best.0 { &mut upper } else { &mut lower }) = best.0;
            (best, second, third) = (trial, best, second);
        } else {
            *(if position < best.0 { &mut lower } else { &mut upper }) = position;
            if trial.1 <= second.1 || second.0 == best.0 {
                (second, third) = (trial, second);
            } else if trial.1 <= third.1 || third.0 == best.0 || third.0 == second.0 {
                third = trial;
            }
        }
    }
}

/// Where a profile deviance, which is 0 at `from`, first `rises` to `height` on the way to `end`.
/// That is `end` itself if it never does.
///
/// # Errors
/// Those of `rise`.
pub fn crossing(
    mut rise: impl FnMut(f64) -> Result<f64>,
    (from, end): (f64, f64),
    height: f64,
) -> Result<f64> {
    if height <= 0.0 {
        return Ok(from);
    }
    // The root of a deviance is nearly linear.
    let mut excess = |x: f64| rise(x).map(|rise| (rise.max(0.0) / height).sqrt().min(10.0) - 1.0);
    let (mut inside, mut step) = ((from, -1.0), 0.2f64);
    let mut outside = loop {
        if inside.0 == end {
            return Ok(end);
        }
        let x = if step < (end - from).abs() { from + step.copysign(end - from) } else { end };
        let point = (x, excess(x)?);
        if point.1 >= 0.0 {
            break point;
        }
        (inside, step) = (point, step * (1.2 / (1.0 + point.1)).clamp(1.5, 4.0));
    };
    // False position, with the Illinois rule for an end that stays.
    let (mut x, mut was_inside) = (outside.0, None);
    for _ in 0..40 {
        x = (inside.0 * outside.1 - outside.0 * inside.1) / (outside.1 - inside.1);
        let value = excess(x)?;
        if value.abs() < 1e-4 {
            break;
        }
        let (moved, kept) =
            if value < 0.0 { (&mut inside, &mut outside) } else { (&mut outside, &mut inside) };
        *moved = (x, value);
        if was_inside.replace(value < 0.0) == Some(value < 0.0) {
            kept.1 /= 2.0;
        }
    }
    Ok(x)
}

#[cfg(test)]
mod tests {
    use super::minimize_scalar;

    #[test]
    fn finds_an_inner_minimum_and_one_at_the_edge() {
        let inner = minimize_scalar(|x| x.exp() - 2.0 * x, (-5.0, 5.0), 1e-8);
        assert!((inner - 2f64.ln()).abs() < 1e-7);
        assert!(minimize_scalar(|x| -x, (-5.0, 5.0), 1e-6) > 5.0 - 1e-5);
    }
}
