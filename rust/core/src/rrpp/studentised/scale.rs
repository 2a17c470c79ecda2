//! What a sum of squares is divided by: its expectation under the null, in each draw.
//!
//! Let `W` be a contrast's basis among the rows, `M` the projection that leaves its null residuals
//! `R`, and `V` the rows' variances. In a draw `Π`, `‖WᵀΠR‖²` has the expectation
//! `tr(WᵀΠ MVM ΠᵀW)`. The scale is that trace, with its diagonal part measured on `R` itself:
//!
//! `Σᵢ ‖Wᵢ‖² ‖(ΠR)ᵢ‖²  ×  tr(WᵀΠ MVM ΠᵀW) / Σᵢ ‖Wᵢ‖² (Π MVM Πᵀ)ᵢᵢ`
//!
//! The first factor studentises a permutation. The second allows for the correlation that fitting
//! the other effects puts among the residuals (De Santis and others 2025).

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, azip, concatenate, s};

use super::contrasts::Contrast;
use super::variances::{
    FITTED_EXACTLY, ROWS_AT_ONCE, column_products, quadratic_forms, weighted_gram,
};
use crate::linalg::{add_product, dot, matmul, product_into};
use crate::resample::Draw;
use crate::rrpp::Model;

/// A draw whose trace is below this share of its diagonal part lies within the null model.
const DEGENERATE: f64 = 1e-9;
/// From this many degrees of freedom on, a trace is quicker by matrix products than by rows.
const MANY_DF: usize = 12;
/// A row with a smaller weight in a contrast has none.
const WEIGHTLESS: f64 = 1e-20;

/// The rows' variances, and what all contrasts need of them.
pub(super) struct Dispersion {
    pub variances: Array1<f64>,
    /// `QᵀVQ`.
    pub covariance: Array2<f64>,
    leverage: Array1<f64>,
    /// The diagonal of `Q QᵀVQ Qᵀ`.
    fitted_variances: Array1<f64>,
    residual_squares: Array1<f64>,
}

impl Dispersion {
    pub fn new(model: &Model<'_>, variances: ArrayView1<'_, f64>) -> Self {
        // Only ratios count. A variance of zero would leave some traces at zero too.
        let mean = variances.mean().unwrap_or(1.0);
        let variances = variances.mapv(|variance| variance / mean + 1e-6);
        let covariance = weighted_gram(model.basis, &variances);
        Self {
            fitted_variances: quadratic_forms(model.basis, &covariance),
            leverage: column_products(model.basis, model.basis),
            residual_squares: model.residuals.outer_iter().map(|row| row.dot(&row)).collect(),
            variances,
            covariance,
        }
    }

    /// Some rows of `[Q, VQ - Q QᵀVQ / 2]`, whose product with a contrast gives its trace.
    pub fn columns(&self, model: &Model<'_>, rows: std::ops::Range<usize>) -> Array2<f64> {
        let basis = model.basis.slice(s![.., rows.clone()]);
        let weighted = &basis * &self.variances.slice(s![rows]);
        let weighted = weighted - 0.5 * matmul(self.covariance.view(), basis);
        concatenate![Axis(1), basis.t(), weighted.t()]
    }
}

/// For one row, or summed over the rows with their weights in a contrast.
#[derive(Debug, Clone, Copy, Default)]
struct Moments {
    /// The squared length of the null residual.
    square: f64,
    /// Its expectation, from the variances.
    expected: f64,
    variance: f64,
}

impl Moments {
    fn scale(self, trace: f64) -> f64 {
        match trace > DEGENERATE * self.variance {
            true => self.square * trace / self.expected,
            false => f64::INFINITY,
        }
    }
}

/// A row that counts in a contrast.
struct Place {
    row: usize,
    weight: f64,
    /// Such a row, as a group of one, has no dispersion of its own, and is given the pooled one.
    fitted_exactly: bool,
}

/// One contrast's scale.
pub(super) struct Scale {
    /// `WᵀY`.
    pub effects: Array2<f64>,
    /// `term QᵀVQ`.
    pub covariance: Array2<f64>,
    /// `term QᵀVQ termᵀ`, row after row.
    own_covariance: Vec<f64>,
    /// The weighted mean square of the null model's leverage.
    pub squared_leverage: f64,
    /// As in [`super::Contrasts::effective_sizes`].
    pub effective_size: f64,
    in_place: Moments,
    pooled_square: f64,
    /// Kept only for draws that move the rows.
    rows: Vec<Moments>,
    places: Vec<Place>,
}

impl Scale {
    pub fn new(model: &Model<'_>, shared: &Dispersion, contrast: &Contrast, moves: bool) -> Self {
        let (term, n) = (contrast.term.view(), model.residuals.nrows());
        let (effects, covariance) =
            (matmul(term, model.effects), matmul(term, shared.covariance.view()));
        let (effect_products, own_covariance) =
            (matmul(effects.view(), effects.t()), matmul(covariance.view(), term.t()));
        let (mut rows, mut places, mut squared_leverage) = (Vec::with_capacity(n), Vec::new(), 0.0);
        for first in (0..n).step_by(ROWS_AT_ONCE) {
            let block = first..n.min(first + ROWS_AT_ONCE);
            let basis = model.basis.slice(s![.., block.clone()]);
            let along = matmul(term, basis);
            let residuals = model.residuals.slice(s![block.clone(), ..]);
            let with = |other: Array2<f64>| column_products(along.view(), other.view());
            let squares = with(
                2.0 * matmul(effects.view(), residuals.t())
                    + matmul(effect_products.view(), along.view()),
            );
            let variances = with(
                matmul(own_covariance.view(), along.view())
                    - 2.0 * matmul(covariance.view(), basis),
            );
            let weights = column_products(along.view(), along.view());
            azip!((index i, &weight in &weights, &square in &squares, &fitted in &variances) {
                let row = first + i;
                let (variance, leverage) = (shared.variances[row], shared.leverage[row] - weight);
                let expected = variance * (1.0 - 2.0 * leverage) + shared.fitted_variances[row];
                let square = (shared.residual_squares[row] + square).max(0.0);
                rows.push(Moments { square, expected: expected + fitted, variance });
                squared_leverage += weight * leverage * leverage / term.nrows() as f64;
                if weight > WEIGHTLESS {
                    let fitted_exactly = 1.0 - shared.leverage[row] <= FITTED_EXACTLY;
                    places.push(Place { row, weight, fitted_exactly });
                }
            });
        }
        let pooled_square = rows.iter().map(|row| row.square).sum::<f64>() / n as f64;
        let in_place = Moments::default();
        let squared_weights: f64 = places.iter().map(|place| place.weight.powi(2)).sum();
        let effective_size = term.nrows().pow(2) as f64 / squared_weights;
        let own_covariance = own_covariance.into_iter().collect();
        let mut scale = Self {
            effects,
            covariance,
            own_covariance,
            squared_leverage,
            effective_size,
            in_place,
            pooled_square,
            rows,
            places,
        };
        scale.in_place = scale.sums(|row| row);
        if !moves {
            (scale.rows, scale.places) = (Vec::new(), Vec::new());
        }
        scale
    }

    fn sums(&self, source: impl Fn(usize) -> usize) -> Moments {
        self.places.iter().fold(Moments::default(), |sums, place| {
            let (row, weight) = (self.rows[source(place.row)], place.weight);
            let square = if place.fitted_exactly { self.pooled_square } else { row.square };
            Moments {
                square: sums.square + weight * square,
                expected: sums.expected + weight * row.expected,
                variance: sums.variance + weight * row.variance,
            }
        })
    }

    /// The scale of the observed data.
    pub fn observed(&self) -> f64 {
        self.of_flip(self.in_place.variance)
    }

    /// The scale of a flip of signs, from its trace.
    pub fn of_flip(&self, trace: f64) -> f64 {
        self.in_place.scale(trace)
    }

    /// The mean scale over all flips of the rows' signs.
    pub fn mean_of_flips(&self) -> f64 {
        self.in_place.square
    }

    /// The scale in `draw`, from `Wᵀ Π` times the columns of [`Dispersion::columns`].
    /// It is infinite if the draw lies within the null model. `own` becomes `WᵀΠW`.
    #[inline(always)]
    pub fn of(
        &self,
        draw: &Draw,
        contrast: &Contrast,
        products: ArrayView2<'_, f64>,
        own: &mut [f64],
    ) -> f64 {
        let sums = match self.places.is_empty() {
            true => self.in_place,
            false => self.sums(|row| draw.rows[row] as usize),
        };
        let (df, rank) = contrast.term.dim();
        if df >= MANY_DF {
            return sums.scale(sums.variance + self.gain_in_trace(contrast, products, own));
        }
        let term = contrast.term.as_slice().expect("rows are contiguous");
        let covariance = self.covariance.as_slice().expect("rows are contiguous");
        let mut trace = sums.variance;
        for (product, own) in products.outer_iter().zip(own.chunks_mut(df)) {
            let (basis, weighted) = product.to_slice().expect("contiguous").split_at(rank);
            own.iter_mut().zip(term.chunks(rank)).for_each(|(own, term)| *own = dot(basis, term));
            trace -= 2.0 * dot(basis, weighted);
            let each = own.iter().zip(term.chunks(rank)).zip(covariance.chunks(rank));
            for (((&along, term), covariance), among) in each.zip(self.own_covariance.chunks(df)) {
                trace +=
                    along * (2.0 * dot(term, weighted) - dot(covariance, basis) + dot(among, own));
            }
        }
        sums.scale(trace)
    }

    /// What the loop of [`Scale::of`] adds to the trace, by matrix products.
    fn gain_in_trace(
        &self,
        contrast: &Contrast,
        products: ArrayView2<'_, f64>,
        own: &mut [f64],
    ) -> f64 {
        let (df, rank) = contrast.term.dim();
        let (basis, weighted) = products.split_at(Axis(1), rank);
        let mut own = ArrayViewMut2::from_shape((df, df), own).expect("it is square");
        let among = ArrayView2::from_shape((df, df), &self.own_covariance).expect("it is square");
        product_into(own.view_mut(), basis, contrast.term.t());
        let mut factors = matmul(own.view(), among.t());
        add_product(factors.view_mut(), 2.0, weighted, contrast.term.t());
        add_product(factors.view_mut(), -1.0, basis, self.covariance.t());
        (&factors * &own).sum() - 2.0 * (&basis * &weighted).sum()
    }
}
