//! The weights of one feature's partitions, and what prediction needs of them.

use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::candidates::{Candidates, Kind, run};
use super::lattice;
use super::noise::Noise;
use super::quadrature::{BATCH, DEPTH, Quadrature};
use crate::Result;
use crate::runtime::{Control, memory};

/// Added to a group's own variance, as a share of the feature's.
const VARIANCE_FLOOR: f64 = 1e-8;
/// A sum of squares below this, for each row, means that the values are tied.
pub(super) const TIED: f64 = 1e-20;

/// The settings that all features share.
#[derive(Debug, Clone, Copy)]
pub struct Search<'a> {
    pub candidates: &'a Candidates,
    pub counts: &'a [f64],
    /// What each further parameter costs, in units of deviance.
    pub penalty: f64,
    pub equal_variance: bool,
    /// With `equal_variance`, how the classes' variances depart from the pooled one.
    pub noise: Option<&'a Noise>,
}

/// A class's log density is `constants − Σⱼ ((xⱼ − centers) roots)² / 2`, in standardised units.
#[derive(Debug, Clone)]
pub struct Verdicts {
    /// Each class's group in the heaviest partition, named by its first class; one row a feature.
    pub groups: Array2<u16>,
    pub weights: Array1<f64>,
    pub null_weights: Array1<f64>,
    /// One row a class.
    pub centers: Array2<f64>,
    pub roots: Array2<f64>,
    pub constants: Array1<f64>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Block {
    /// Its rows, each weighted by its class's relative precision.
    size: f64,
    mean: f64,
    /// The sum of squares among its classes' means.
    between: f64,
    /// The sum of squares within them.
    within: f64,
    /// With unequal variances: its own, and its penalised log-likelihood.
    variance: f64,
    ln_variance: f64,
    score: f64,
    /// Over the partitions that have this block, the sums of weight and of weight / variance.
    share: f64,
    precision: f64,
}

/// Scores are logs of unnormalised weights.
struct Outcome {
    best_score: f64,
    null_score: f64,
    ln_total: f64,
}

/// One feature at a time, in reused memory.
struct Feature<'a> {
    search: Search<'a>,
    half_rows: f64,
    /// Each class's rows, weighted as a block's are.
    counts: Vec<f64>,
    blocks: Vec<Block>,
    /// The sum of squares within the classes.
    within: f64,
    /// The blocks of the heaviest partition.
    best: Vec<usize>,
    /// Of each listed partition, its weight and its pooled sum of squares.
    listed: Vec<(f64, f64)>,
}

impl<'a> Feature<'a> {
    fn new(search: Search<'a>) -> Self {
        let (half_rows, counts) = (search.counts.iter().sum::<f64>() / 2.0, search.counts.to_vec());
        let blocks = vec![Block::default(); search.candidates.blocks.len()];
        Self { search, half_rows, counts, blocks, within: 0.0, best: vec![], listed: vec![] }
    }

    /// Tied values would have an infinite likelihood. They are given the sum of squares that one of
    /// them would add by straying a standard deviation, which is one.
    fn load(&mut self, means: &[f64], squares: &[f64]) {
        let Search { candidates, counts, penalty, equal_variance, noise } = self.search;
        let untied = |sum: f64| if sum > TIED * self.half_rows { sum } else { 1.0 };
        if let Some(Noise { ratios, shared, own }) = noise {
            self.within = untied(squares.iter().zip(ratios).map(|(s, ratio)| s / ratio).sum());
            let precision = (2.0 * self.half_rows - counts.len() as f64) / self.within;
            for (k, count) in self.counts.iter_mut().enumerate() {
                *count = counts[k] / (shared[k] + own[k] * squares[k] * precision);
            }
        } else {
            self.within = untied(squares.iter().sum());
        }
        let counts = &self.counts;
        for (number, members) in candidates.blocks.iter().enumerate() {
            let Some(&last) = members.last() else { continue };
            let (size, mean, between, within) = if let Some(shorter) = candidates.shorter(number) {
                let known = &self.blocks[shorter];
                let size = known.size + counts[last];
                let (share, gap) = (counts[last] / size, means[last] - known.mean);
                let between = known.between + share * known.size * gap * gap;
                (size, known.mean + share * gap, between, known.within + squares[last])
            } else {
                let size: f64 = members.iter().map(|&k| counts[k]).sum();
                let mean = members.iter().map(|&k| counts[k] * means[k]).sum::<f64>() / size;
                let between = members.iter().map(|&k| counts[k] * (means[k] - mean).powi(2)).sum();
                (size, mean, between, members.iter().map(|&k| squares[k]).sum())
            };
            let block = &mut self.blocks[number];
            *block = Block { size, mean, between, within, ..Block::default() };
            if !equal_variance {
                block.variance = untied(between + within) / size + VARIANCE_FLOOR;
                block.ln_variance = block.variance.ln();
                block.score = -0.5 * size * block.ln_variance - penalty;
            }
        }
    }

    /// With equal variances, the score of `groups` groups that leave `between` unexplained.
    fn pooled_score(&self, between: f64, groups: usize) -> f64 {
        -self.half_rows * (self.within + between).ln() - 0.5 * self.search.penalty * groups as f64
    }

    fn enumerate(&mut self, partitions: &[Vec<usize>]) -> Outcome {
        self.listed.clear();
        let (mut best, mut best_score) = (0, f64::NEG_INFINITY);
        for (number, blocks) in partitions.iter().enumerate() {
            let between: f64 = blocks.iter().map(|&b| self.blocks[b].between).sum();
            let score = if self.search.equal_variance {
                self.pooled_score(between, blocks.len())
            } else {
                blocks.iter().map(|&b| self.blocks[b].score).sum()
            };
            if score > best_score {
                (best, best_score) = (number, score);
            }
            self.listed.push((score, self.within + between));
        }
        let (null_score, mut total) = (self.listed[0].0, 0.0);
        for (score, _) in &mut self.listed {
            *score = (*score - best_score).exp();
            total += *score;
        }
        let inverse = 1.0 / total;
        for ((weight, squares), blocks) in self.listed.iter_mut().zip(partitions) {
            *weight *= inverse;
            let precision = *weight * 2.0 * self.half_rows / *squares;
            for &block in blocks {
                self.blocks[block].share += *weight;
                self.blocks[block].precision += precision;
            }
        }
        self.best.clone_from(&partitions[best]);
        Outcome { best_score, null_score, ln_total: best_score + total.ln() }
    }

    /// With unequal variances a partition's weight is a product over its blocks.
    fn recurse(&mut self, control: &Control) -> Result<Outcome> {
        let candidates = self.search.candidates;
        let (mut apart, mut logs) = (vec![], vec![]);
        for (number, (block, members)) in self.blocks.iter().zip(&candidates.blocks).enumerate() {
            let last =
                members.last().map_or(0.0, |&last| self.blocks[candidates.single(last)].score);
            apart.push(last + candidates.shorter(number).map_or(0.0, |shorter| apart[shorter]));
            logs.push([block.score - apart[number]]);
        }
        let mut shares = logs.clone();
        let [ln_total] = lattice::probabilities(candidates, &mut shares, control)?;
        self.blocks.iter_mut().zip(shares).for_each(|(block, [share])| block.share = share);
        let score = |blocks: &[usize]| blocks.iter().map(|&block| logs[block][0]).sum::<f64>();
        // A partition that has most of the weight is the heaviest, and needs no search.
        let likely = |&b: &usize| self.blocks[b].share > 0.6 && !candidates.blocks[b].is_empty();
        self.best = (0..logs.len()).filter(likely).collect();
        let covered: usize = self.best.iter().map(|&block| candidates.blocks[block].len()).sum();
        if covered < candidates.classes || (score(&self.best) - ln_total).exp() < 0.6 {
            self.best = if matches!(candidates.kind, Kind::Runs) {
                let cuts = lattice::cheapest_runs(candidates.classes, |a, b| -logs[run(a, b)][0]);
                let best =
                    cuts.iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a class");
                best.1.iter().map(|&(start, end)| run(start, end)).collect()
            } else {
                lattice::heaviest(&logs, control)?
            };
        }
        Ok(Outcome {
            best_score: score(&self.best),
            null_score: logs[candidates.whole][0],
            ln_total,
        })
    }

    /// With equal variances, the score and the sum of squares of the best partition of each size.
    /// This is k-means in one dimension, so its groups are runs of the sorted means.
    fn best_by_size(&mut self, means: &[f64]) -> Vec<(f64, f64)> {
        let candidates = self.search.candidates;
        let mut order: Vec<usize> = (0..candidates.classes).collect();
        order.sort_by(|&a, &b| means[a].total_cmp(&means[b]));
        let block = |start: usize, end: usize| match candidates.kind {
            Kind::Runs => run(start, end),
            _ => order[start..end].iter().map(|class| 1 << class).sum(),
        };
        let cuts = lattice::cheapest_runs(order.len(), |a, b| self.blocks[block(a, b)].between);
        let sizes: Vec<_> = (cuts.iter())
            .map(|(between, runs)| (self.pooled_score(*between, runs.len()), self.within + between))
            .collect();
        let best = (0..sizes.len()).fold(0, |a, b| if sizes[b].0 > sizes[a].0 { b } else { a });
        self.best = cuts[best].1.iter().map(|&(start, end)| block(start, end)).collect();
        sizes
    }

    /// A partition's `W⁻ᵃ` is a sum over nodes `t` of `exp(−tW)`, which is a product over blocks.
    fn integrate(
        &mut self,
        means: &[f64],
        rule: &Quadrature,
        control: &Control,
    ) -> Result<Outcome> {
        let (candidates, a) = (self.search.candidates, self.half_rows);
        let (classes, cost) = (candidates.classes as f64, 0.5 * self.search.penalty);
        let sizes = self.best_by_size(means);
        let best_score = sizes.iter().fold(f64::NEG_INFINITY, |best, size| best.max(size.0));
        // Partitions below this score are negligible together: there are fewer than Kᴷ of them.
        let least = best_score - DEPTH - classes * classes.ln();
        let smallest = sizes.iter().filter(|it| it.0 >= least).fold(f64::MAX, |w, it| w.min(it.1));
        let largest = sizes[0].1.min((-(least + cost) / a).exp());
        let offset = -cost * classes - best_score;
        let (mut logs, mut total) = (vec![[0.0; BATCH]; self.blocks.len()], 0.0);
        for nodes in rule.nodes(smallest, largest).as_chunks::<BATCH>().0 {
            let t = nodes.map(|(t, _)| t);
            for ((log, block), members) in logs.iter_mut().zip(&self.blocks).zip(&candidates.blocks)
            {
                let joined = cost * (members.len() as f64 - 1.0);
                log.iter_mut().zip(t).for_each(|(log, t)| *log = joined - t * block.between);
            }
            let ln_sums = lattice::probabilities(candidates, &mut logs, control)?;
            let mass: [f64; BATCH] = std::array::from_fn(|l| {
                (nodes[l].1 - t[l] * self.within + ln_sums[l] + offset).exp()
            });
            total += mass.iter().sum::<f64>();
            for (block, shares) in self.blocks.iter_mut().zip(&logs) {
                block.precision +=
                    (0..BATCH).map(|l| 2.0 * t[l] * mass[l] * shares[l]).sum::<f64>();
            }
        }
        self.blocks.iter_mut().for_each(|block| block.precision /= total);
        Ok(Outcome { best_score, null_score: sizes[0].0, ln_total: best_score + total.ln() })
    }

    /// Fills `out` with each class's centre, root of precision and constant, then the two weights.
    fn weigh(
        &mut self,
        means: &[f64],
        rule: Option<&Quadrature>,
        out: &mut [f64],
        control: &Control,
    ) -> Result<()> {
        let candidates = self.search.candidates;
        let outcome = match (&candidates.kind, rule) {
            (Kind::Listed(partitions), _) => self.enumerate(partitions),
            (_, Some(rule)) => self.integrate(means, rule, control)?,
            (_, None) => self.recurse(control)?,
        };
        let (classes, weights) = out.as_chunks_mut::<3>();
        for (block, members) in self.blocks.iter().zip(&candidates.blocks) {
            // A pooled variance's logarithm is the same for every class.
            let (precision, ln_variance) = if self.search.equal_variance {
                (block.precision, 0.0)
            } else {
                (block.share / block.variance, block.share * block.ln_variance)
            };
            if precision == 0.0 {
                continue;
            }
            for &class in members {
                let (sums, gap) = (&mut classes[class], block.mean - means[class]);
                sums[0] += precision * gap;
                sums[1] += precision;
                sums[2] += precision * gap * gap + ln_variance;
            }
        }
        for (sums, mean) in classes.iter_mut().zip(means) {
            let shift = sums[0] / sums[1];
            *sums = [mean + shift, sums[1].sqrt(), -0.5 * (sums[2] - shift * sums[0])];
        }
        weights[0] = (outcome.best_score - outcome.ln_total).exp().min(1.0);
        weights[1] = (outcome.null_score - outcome.ln_total).exp().min(1.0);
        Ok(())
    }
}

impl Search<'_> {
    /// Weigh every feature. `means` and `squares` are the row-major tables of the
    /// [`Moments`](super::Moments) of features that vary.
    ///
    /// # Errors
    /// Cancellation.
    pub fn verdicts(self, means: &[f64], squares: &[f64], control: &Control) -> Result<Verdicts> {
        let k = self.counts.len();
        let p = means.len() / k;
        let (mut packed, mut groups) = (Array2::zeros((p, 3 * k + 2)), Array2::zeros((p, k)));
        let share = (8192 / self.candidates.blocks.len()).max(1);
        let integrated = self.equal_variance && !matches!(self.candidates.kind, Kind::Listed(_));
        let rows: f64 = self.counts.iter().sum();
        let rule = integrated.then(|| Quadrature::new(rows / 2.0)).transpose()?;
        control.expect(p);
        let chunks = packed.axis_chunks_iter_mut(Axis(0), share).into_par_iter();
        chunks.zip(groups.axis_chunks_iter_mut(Axis(0), share)).enumerate().try_for_each_init(
            || Feature::new(self),
            |feature, (chunk, (mut packed, mut groups))| {
                for (row, mut out) in packed.outer_iter_mut().enumerate() {
                    control.check()?;
                    let at = (chunk * share + row) * k;
                    feature.load(&means[at..at + k], &squares[at..at + k]);
                    let out = out.as_slice_mut().expect("the row is contiguous");
                    feature.weigh(&means[at..at + k], rule.as_ref(), out, control)?;
                    for members in feature.best.iter().map(|&b| &self.candidates.blocks[b]) {
                        members.iter().for_each(|&class| groups[[row, class]] = members[0] as u16);
                    }
                }
                control.advance(packed.nrows());
                Ok(())
            },
        )?;
        let by_class =
            |slot: usize| Array2::from_shape_fn((k, p), |(c, j)| packed[[j, 3 * c + slot]]);
        let (centers, roots) = rayon::join(|| by_class(0), || by_class(1));
        Ok(Verdicts {
            groups,
            weights: packed.column(3 * k).to_owned(),
            null_weights: packed.column(3 * k + 1).to_owned(),
            centers,
            roots,
            constants: packed.slice(s![.., 2..3 * k; 3]).sum_axis(Axis(0)),
        })
    }

    /// The weight of every listed partition, one row a feature; no columns unless they are listed.
    pub fn weights(self, means: ArrayView2<'_, f64>, squares: ArrayView2<'_, f64>) -> Array2<f64> {
        let Kind::Listed(partitions) = &self.candidates.kind else {
            return Array2::zeros((means.nrows(), 0));
        };
        let (mut feature, mut out) =
            (Feature::new(self), memory::zeros((means.nrows(), partitions.len())));
        for (j, mut row) in out.outer_iter_mut().enumerate() {
            feature.load(&means.row(j).to_vec(), &squares.row(j).to_vec());
            feature.enumerate(partitions);
            row.iter_mut().zip(&feature.listed).for_each(|(out, listed)| *out = listed.0);
        }
        out
    }
}
