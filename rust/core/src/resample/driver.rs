use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use ndarray::{Array2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::{Draw, Schedule};
use crate::runtime::{Control, memory};
use crate::{Error, Result};

/// The most values that one run keeps: 16 GB.
pub const MAX_VALUES: usize = 2_000_000_000;

/// Numbers computed from rearranged data.
///
/// A draw's values must not depend on which draws share its batch or came before it.
pub trait Statistic: Sync {
    /// Scratch memory, one for each thread.
    type Workspace;

    /// How many values a draw gives.
    fn width(&self) -> usize;

    /// The most draws to evaluate at once. A batch should take well under a tenth of a second.
    fn batch(&self) -> usize {
        1
    }

    fn workspace(&self) -> Self::Workspace;

    /// Fill one row of `out`, which starts as zeros, for each draw.
    ///
    /// # Errors
    /// Whatever makes the statistic undefined; it ends the run.
    fn evaluate(
        &self,
        draws: &[Draw],
        workspace: &mut Self::Workspace,
        out: ArrayViewMut2<'_, f64>,
    ) -> Result<()>;
}

/// The statistic's values on the draws numbered `range`, one row a draw.
///
/// # Errors
/// The statistic's own, cancellation, or more values than can be kept.
pub fn run<S: Statistic>(
    schedule: &Schedule,
    range: Range<usize>,
    statistic: &S,
    control: &Control,
) -> Result<Array2<f64>> {
    let (count, width) = (range.len(), statistic.width());
    if count.saturating_mul(width) > MAX_VALUES {
        return Err(Error::Input(format!(
            "{count} draws of {width} values each exceed the limit of {MAX_VALUES} values; \
             use fewer permutations"
        )));
    }
    let mut values = memory::zeros((count, width));
    let batch = statistic.batch().max(1);
    control.expect(count);

    let (shared, end) = (schedule.shared_stream(range.start, control)?, range.start + count);
    let batches = values.axis_chunks_iter_mut(Axis(0), batch).zip(range.step_by(batch));
    let queue = Mutex::new((Some(batches), shared));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);

    let work = || {
        let (mut draws, mut pool) = (vec![schedule.blank_draw(); batch], Vec::new());
        let mut workspace = statistic.workspace();
        loop {
            control.check()?;
            let mut queue = lock();
            let Some((out, first)) = queue.0.as_mut().and_then(Iterator::next) else {
                return Ok(());
            };
            // A shared stream must be read in turn; separate ones need no lock.
            let mut turn = queue.1.is_some().then_some(queue);
            let draws = &mut draws[..out.nrows()];
            for (draw, number) in draws.iter_mut().zip(first..) {
                draw.number = number;
                schedule.fill(draw, turn.as_mut().and_then(|queue| queue.1.as_mut()), &mut pool);
            }
            drop(turn);
            statistic.evaluate(draws, &mut workspace, out).inspect_err(|_| lock().0 = None)?;
            control.advance(draws.len());
        }
    };
    let workers = rayon::current_num_threads().min(count.div_ceil(batch));
    (0..workers).into_par_iter().with_max_len(1).try_for_each(|_| work())?;
    if let Some(stream) = lock().1.take() {
        schedule.bookmark(end, stream);
    }
    Ok(values)
}

struct Each<N, F> {
    width: usize,
    workspace: N,
    evaluate: F,
}

impl<W, N, F> Statistic for Each<N, F>
where
    N: Fn() -> W + Sync,
    F: Fn(&Draw, &mut W, &mut [f64]) -> Result<()> + Sync,
{
    type Workspace = W;

    fn width(&self) -> usize {
        self.width
    }

    fn workspace(&self) -> W {
        (self.workspace)()
    }

    fn evaluate(&self, draws: &[Draw], scratch: &mut W, out: ArrayViewMut2<'_, f64>) -> Result<()> {
        (self.evaluate)(&draws[0], scratch, out.into_slice().expect("one row is contiguous"))
    }
}

/// [`run`], for a statistic of `width` values that takes one draw at a time.
///
/// # Errors
/// As [`run`].
pub fn run_each<W>(
    schedule: &Schedule,
    range: Range<usize>,
    width: usize,
    workspace: impl Fn() -> W + Sync,
    evaluate: impl Fn(&Draw, &mut W, &mut [f64]) -> Result<()> + Sync,
    control: &Control,
) -> Result<Array2<f64>> {
    run(schedule, range, &Each { width, workspace, evaluate }, control)
}

#[cfg(test)]
mod tests {
    use ndarray::s;

    use super::*;
    use crate::resample::{Generator, Scheme};

    fn draws(schedule: &Schedule, range: Range<usize>, control: &Control) -> Result<Array2<f64>> {
        let copy = |draw: &Draw, (): &mut (), out: &mut [f64]| {
            out.iter_mut().zip(&draw.rows).for_each(|(out, &row)| *out = row.into());
            Ok(())
        };
        run_each(schedule, range, schedule.rows(), || (), copy, control)
    }

    #[test]
    fn a_part_of_the_range_repeats_those_draws_of_the_whole() -> Result<()> {
        for generator in [Generator::Native, Generator::R] {
            let blocks = vec![vec![4, 0, 2], vec![1, 3, 5, 6]];
            let schedule = Schedule::new(blocks, 3, generator, Scheme::Permute)?;
            let whole = draws(&schedule, 0..40, &Control::default())?;
            assert_eq!(draws(&schedule, 17..29, &Control::default())?, whole.slice(s![17..29, ..]));
        }
        Ok(())
    }

    #[test]
    fn cancelling_stops_the_run() {
        let control = Control::default();
        control.cancel();
        assert_eq!(draws(&Schedule::free(5, 1), 0..10, &control), Err(Error::Cancelled));
    }
}
