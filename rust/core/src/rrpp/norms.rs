//! Sums of squares within a subspace, from the cell sums, by the cheapest of several routes.

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};

use super::cells::{Cells, Groupings, members};
use super::operator::{Operator, support};
use super::panels::{PANEL, Rows};
use crate::linalg::aligned::LINE;
use crate::linalg::{complement, gram, matmul, sum_of_squares, symmetric_eigen};

/// Below this many dimensions a dense basis is as cheap as a sparse one.
const WORTH_SEARCHING: usize = 7;
/// Groups with more cell sums than this are not searched.
const LARGEST_GROUP: usize = 64;

/// A squared length in a subspace, as the squares along some vectors less those along others.
pub(super) struct Norm {
    /// `None` stands for all that the cell sums span.
    added: Option<Array2<f64>>,
    subtracted: Array2<f64>,
    /// The work for one column, in multiplications.
    pub cost: usize,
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
    if sum_of_squares(outside.view()) > 1e-24 * found.nrows().max(10) as f64 {
        found.slice_collapse(s![..0, ..]);
    }
    found
}

/// The subspace in a basis that is sparse but for a few vectors, where the groupings allow one.
fn sparse_basis(
    basis: ArrayView2<'_, f64>,
    cells: &Cells,
    groupings: Groupings<'_>,
) -> Array2<f64> {
    if basis.nrows() < WORTH_SEARCHING || cells.specimens.is_empty() {
        return basis.to_owned();
    }
    let candidates = groupings.outer_iter().map(|levels| {
        within_groups(basis, &members(basis.ncols(), |sum| levels[cells.specimens[sum]]))
    });
    match candidates.max_by_key(Array2::nrows) {
        Some(sparse) => concatenate![Axis(0), sparse, complement(basis, sparse.view())],
        None => basis.to_owned(),
    }
}

impl Norm {
    fn difference(added: Option<Array2<f64>>, subtracted: Array2<f64>) -> Self {
        let mut operator = Operator::default();
        added.iter().chain([&subtracted]).for_each(|part| operator.extend(part.view()));
        let cost = operator.cost() + if added.is_none() { subtracted.ncols() } else { 0 };
        Self { added, subtracted, cost }
    }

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
            return Self::difference(None, Array2::zeros((0, sums)));
        }
        let full = matmul(full, cells.coordinates.view());
        let (lesser, added) = full.view().split_at(Axis(0), reduced);
        let direct = Self::difference(Some(added.to_owned()), Array2::zeros((0, sums)));
        if added.nrows() < WORTH_SEARCHING {
            return direct;
        }
        let added = (full.nrows() < sums).then(|| sparse_basis(full.view(), cells, groupings));
        let indirect = Self::difference(added, sparse_basis(lesser, cells, groupings));
        if indirect.cost < direct.cost { indirect } else { direct }
    }
}

/// Several norms in one product, whose dense vectors read the cell sums together.
pub(super) struct Norms {
    operator: Operator,
    /// The norms that add all squares of so many cell sums.
    whole: Vec<usize>,
    sums: usize,
}

impl Norms {
    /// There must be at least one.
    pub fn new(norms: &[&Norm]) -> Self {
        let (mut rows, mut whole, sums) = (Vec::new(), Vec::new(), norms[0].subtracted.ncols());
        for (number, norm) in norms.iter().enumerate() {
            match &norm.added {
                Some(added) => rows.extend(added.outer_iter().map(|row| (row, (number, 1.0)))),
                None => whole.push(number),
            }
            rows.extend(norm.subtracted.outer_iter().map(|row| (row, (number, -1.0))));
        }
        // Vectors that read the same sums become neighbours, the widest first, and share a block.
        rows.sort_by_cached_key(|(row, _)| {
            let used = support(row.view());
            (used.len() == sums, used.first().copied(), std::cmp::Reverse(used.len()))
        });
        let mut operator = Operator::default();
        operator.extend(Array2::from_shape_fn((rows.len(), sums), |(i, j)| rows[i].0[j]).view());
        operator.aim(rows.iter().map(|&(_, target)| target));
        Self { operator, whole, sums }
    }

    /// The rows of a panel that `scratch` must hold.
    pub fn scratch_rows(&self) -> usize {
        self.operator.outputs()
    }

    /// Add each norm's squared lengths of all columns of `sums` to its line of partial totals.
    pub fn add(&self, sums: Rows<'_>, scratch: &mut [f64], totals: &mut [[f64; LINE]]) {
        if !self.whole.is_empty() {
            let squares = sums.squares(self.sums);
            self.whole.iter().for_each(|&norm| totals[norm][0] += squares);
        }
        for first in (0..sums.columns).step_by(PANEL) {
            let panel = sums.slice(first..sums.columns.min(first + PANEL));
            self.operator.add_squares(None, panel, scratch, totals);
        }
    }
}
