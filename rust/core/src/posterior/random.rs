//! The draws that conjugate samplers are made of.

use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma, Open01, StandardNormal};

use crate::Result;
use crate::linalg::small::{add_scaled, cholesky, solve_lower, solve_transposed};

/// Random numbers that depend on a seed and a chain's number alone.
#[derive(Debug, Clone)]
pub struct Stream(ChaCha8Rng);

impl Stream {
    pub fn new(seed: u64, number: usize) -> Self {
        Self(crate::resample::stream(seed, number))
    }

    /// Uniform, strictly between 0 and 1.
    #[inline]
    pub fn uniform(&mut self) -> f64 {
        Open01.sample(&mut self.0)
    }

    #[inline]
    pub fn normal(&mut self) -> f64 {
        StandardNormal.sample(&mut self.0)
    }

    pub fn fill_normal(&mut self, out: &mut [f64]) {
        out.iter_mut().for_each(|x| *x = self.normal());
    }

    /// Gamma with rate 1; NaN unless the shape is positive.
    pub fn gamma(&mut self, shape: f64) -> f64 {
        Gamma::new(shape, 1.0).map_or(f64::NAN, |gamma| gamma.sample(&mut self.0))
    }

    pub fn chi_squared(&mut self, freedom: f64) -> f64 {
        2.0 * self.gamma(freedom / 2.0)
    }

    /// Replace `b` by a draw from `N(P⁻¹b, P⁻¹)`, and the precision `P` by its Cholesky factor.
    ///
    /// # Errors
    /// `P` is not positive definite.
    pub fn normal_from_precision(&mut self, precision: &mut [f64], b: &mut [f64]) -> Result<()> {
        cholesky(precision, b.len())?;
        solve_lower(precision, b);
        b.iter_mut().for_each(|x| *x += self.normal());
        solve_transposed(precision, b);
        Ok(())
    }

    /// Bartlett's lower triangular `A`, row-major, for which `A Aᵀ` is Wishart with scale `I`.
    /// With no more than `size − 1` degrees of freedom, which must then be whole, it is singular.
    pub fn wishart_factor(&mut self, freedom: f64, size: usize, out: &mut [f64]) {
        out.fill(0.0);
        for i in 0..size {
            let row = &mut out[i * size..][..size];
            self.fill_normal(&mut row[..i.min(freedom.ceil() as usize)]);
            if freedom > i as f64 {
                row[i] = self.chi_squared(freedom - i as f64).sqrt();
            }
        }
    }

    /// Replace the row-major scale `S`, of which the lower triangle is read, by a draw whose
    /// density is proportional to `|Σ|^(−(freedom + size + 1)/2) exp(−tr(S Σ⁻¹)/2)`.
    ///
    /// # Errors
    /// `S` is not positive definite.
    pub fn inverse_wishart(&mut self, freedom: f64, size: usize, scale: &mut [f64]) -> Result<()> {
        // With S = L Lᵀ, Σ⁻¹ = L⁻ᵀ A Aᵀ L⁻¹, so the rows of L A⁻ᵀ are a root of Σ.
        let mut work = vec![0.0; 2 * size * size];
        let (bartlett, columns) = work.split_at_mut(size * size);
        cholesky(scale, size)?;
        self.wishart_factor(freedom, size, bartlett);
        for i in 0..size {
            let row = &mut scale[i * size..][..size];
            solve_lower(bartlett, row);
            (0..size).for_each(|k| columns[k * size + i] = row[k]);
        }
        scale.fill(0.0);
        for column in columns.chunks_exact(size.max(1)) {
            for (row, &entry) in scale.chunks_exact_mut(size).zip(column) {
                add_scaled(row, entry, column);
            }
        }
        Ok(())
    }
}
