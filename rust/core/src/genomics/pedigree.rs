//! The numerator relationship matrix, by the tabular method.

use ndarray::{ArrayViewMut2, s};

use crate::Result;
use crate::runtime::Control;
use crate::structure::Parents;

/// Fill `out`, which must be row-major and zero. `order` has parents first.
///
/// # Errors
/// Cancellation.
pub fn pedigree_relationship(
    parents: &Parents,
    order: &[usize],
    mut out: ArrayViewMut2<'_, f64>,
    control: &Control,
) -> Result<()> {
    let descents: Vec<_> = order.iter().map(|&line| (line, parents[line])).collect();
    for (place, &(line, own_parents)) in descents.iter().enumerate() {
        control.check()?;
        for parent in own_parents.into_iter().flatten() {
            let (mut own, theirs) = out.multi_slice_mut((s![line, ..], s![parent, ..]));
            own.scaled_add(0.5, &theirs);
        }
        out[[line, line]] = match own_parents {
            [Some(sire), Some(dam)] => 1.0 + out[[sire, dam]] / 2.0,
            _ => 1.0,
        };
        // Later lines may descend from this one. Their cells follow from their parents' in the
        // same row, which spares writing down a column.
        let row = out.row_mut(line).into_slice().expect("row-major");
        for &(later, [sire, dam]) in &descents[place + 1..] {
            row[later] = (sire.map_or(0.0, |i| row[i]) + dam.map_or(0.0, |i| row[i])) / 2.0;
        }
    }
    Ok(())
}
