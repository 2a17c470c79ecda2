//! Sums of squares within a subspace, from the cell sums, by the cheapest of several routes.

use ndarray::{Array2, ArrayView2, Axis, s};
use pulp::{Arch, Simd, WithSimd};

use super::cells::{Cells, Groupings, members};
use super::operator::Operator;
use super::panels::{PANEL, Rows};
use crate::linalg::{complement, gram, matmul, sum_of_squares, symmetric_eigen};

/// Below this many dimensions a dense basis is as cheap as a sparse one.
const WORTH_SEARCHING: usize = 7;
/// Groups with more cell sums than this are not searched.
const LARGEST_GROUP: usize = 64;

/// A squared length in a subspace, as one sum of squares less another.
pub(super) enum Norm {
    /// The subspace is all that the cell sums span.
    Whole(usize),
    Difference {
        added: Operator,
        subtracted: Operator,
    },
}

/// Unit vectors of the row space of `basis` that are zero outside one group each.
fn within_groups(basis: ArrayView2<'_, f64>, groups: &[Vec<usize>]) -> Array2<f64> {
    let mut found = Array2::zeros((0, basis.ncols()));
    for group in groups.iter().filter(|group| group.len() <= LARGEST_GROUP) {
        let part = basis.select(Axis(1), group);
        let Ok(eigen) = symmetric_eigen(gram(part.t()).view()) else { continue };
        let inside = eigen.values.iter().take_while(|&&share| share > 1.0 - 1e-10).count();
        for direction in eigen.vectors.columns().into_iter().take(inside) {
            let mut vector = ndarray::Array1::zeros(basis.ncols());
            group.iter().zip(direction).for_each(|(&at, &value)| vector[at] = value);
            found.push_row(vector.view()).expect("the lengths agree");
        }
    }
    // The eigenvalues resolve angles to 1e-5 only, so the vectors are checked themselves.
    let outside = &found - &matmul(matmul(found.view(), basis.t()).view(), basis);
    if sum_of_squares(outside.view()) > 1e-23 {
        found.slice_collapse(s![..0, ..]);
    }
    found
}

fn operator(parts: &[ArrayView2<'_, f64>]) -> Operator {
    let mut operator = Operator::default();
    parts.iter().for_each(|&part| operator.extend(part));
    operator
}

/// The subspace in a basis that is sparse but for a few vectors, where the groupings allow one.
fn sparse_basis(basis: ArrayView2<'_, f64>, cells: &Cells, groupings: Groupings<'_>) -> Operator {
    if basis.nrows() < WORTH_SEARCHING || cells.specimens.is_empty() {
        return operator(&[basis]);
    }
    let candidates = groupings.outer_iter().map(|levels| {
        within_groups(basis, &members(basis.ncols(), |sum| levels[cells.specimens[sum]]))
    });
    match candidates.max_by_key(Array2::nrows) {
        Some(sparse) => operator(&[sparse.view(), complement(basis, sparse.view()).view()]),
        None => operator(&[basis]),
    }
}

impl Norm {
    /// The subspace that the rows of `full` add to its first `reduced` ones. They are orthonormal,
    /// in the coordinates of the vectors that `cells` was built for.
    pub fn new(
        full: ArrayView2<'_, f64>,
        reduced: usize,
        cells: &Cells,
        groupings: Groupings<'_>,
    ) -> Self {
        let sums = cells.sums.outputs();
        if full.nrows() - reduced == sums {
            return Self::Whole(sums);
        }
        let full = matmul(full, cells.coordinates.view());
        let (lesser, added) = full.view().split_at(Axis(0), reduced);
        let direct = Self::Difference { added: operator(&[added]), subtracted: operator(&[]) };
        if added.nrows() < WORTH_SEARCHING {
            return direct;
        }
        let added = match full.nrows() == sums {
            true => operator(&[Array2::eye(sums).view()]),
            false => sparse_basis(full.view(), cells, groupings),
        };
        let indirect =
            Self::Difference { added, subtracted: sparse_basis(lesser, cells, groupings) };
        if indirect.cost() < direct.cost() { indirect } else { direct }
    }

    /// The work for one column, in multiplications.
    pub fn cost(&self) -> usize {
        match self {
            Self::Whole(sums) => *sums,
            Self::Difference { added, subtracted } => added.cost() + subtracted.cost(),
        }
    }

    /// The squared lengths of all columns of `sums`, added up. `scratch` holds one panel of them.
    pub fn of(&self, sums: Rows<'_>, scratch: &mut [f64]) -> f64 {
        let (added, subtracted) = match self {
            Self::Whole(count) => return Arch::new().dispatch(Squares(sums, *count)),
            Self::Difference { added, subtracted } => (added, subtracted),
        };
        let mut total = 0.0;
        for first in (0..sums.columns).step_by(PANEL) {
            let panel = sums.slice(first..sums.columns.min(first + PANEL));
            for (sign, part) in [(1.0, added), (-1.0, subtracted)] {
                if part.outputs() > 0 {
                    part.apply(panel, scratch, PANEL);
                    let product = Rows { values: scratch, stride: PANEL, columns: panel.columns };
                    total += sign * Arch::new().dispatch(Squares(product, part.outputs()));
                }
            }
        }
        total
    }
}

/// The sum of squares of so many rows.
struct Squares<'a>(Rows<'a>, usize);

impl WithSimd for Squares<'_> {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        let Self(Rows { values, stride, columns }, rows) = self;
        let mut sums = [simd.splat_f64s(0.0); 4];
        for row in 0..rows {
            let (vectors, rest) = S::as_simd_f64s(&values[row * stride..][..columns]);
            let (fours, odd) = vectors.as_chunks::<4>();
            for four in fours {
                for (sum, &x) in sums.iter_mut().zip(four) {
                    *sum = simd.mul_add_e_f64s(x, x, *sum);
                }
            }
            for &x in odd {
                sums[0] = simd.mul_add_e_f64s(x, x, sums[0]);
            }
            if !rest.is_empty() {
                let x = simd.partial_load_f64s(rest);
                sums[1] = simd.mul_add_e_f64s(x, x, sums[1]);
            }
        }
        let pairs = (simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
        simd.reduce_sum_f64s(simd.add_f64s(pairs.0, pairs.1))
    }
}
