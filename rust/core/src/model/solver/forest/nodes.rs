//! The nodes that a factor's levels belong to, and parallel passes over them.

use rayon::prelude::*;

/// The nodes are cut into this many pieces, unless those would be too short.
const PIECES: usize = 64;
const SHORTEST_PIECE: usize = 128;
/// Entries below which a piece is not worth handing to another thread.
const WORTHWHILE: usize = 1 << 13;

/// Each node comes after its parent. In preorder, most passes share out well among threads.
#[derive(Debug, Clone)]
pub struct Forest {
    /// A node without a parent hangs from zero.
    pub(crate) parents: Vec<Option<usize>>,
    /// One over the length of the branch to each node.
    pub(crate) stiffness: Vec<f64>,
    /// The other nodes are ancestors, which are integrated out.
    pub(crate) is_level: Vec<bool>,
    piece: usize,
    /// Whether a node, or one of its descendants, has its parent in another piece.
    in_trunk: Vec<bool>,
}

impl Forest {
    pub fn new(parents: Vec<Option<usize>>, stiffness: Vec<f64>, is_level: Vec<bool>) -> Self {
        let piece = parents.len().div_ceil(PIECES).max(SHORTEST_PIECE);
        let mut in_trunk = vec![false; parents.len()];
        for (node, parent) in parents.iter().enumerate().rev() {
            if let Some(parent) = parent.filter(|&up| in_trunk[node] || up / piece < node / piece) {
                (in_trunk[node], in_trunk[parent]) = (true, true);
            }
        }
        Self { parents, stiffness, is_level, piece, in_trunk }
    }

    pub(crate) fn nodes(&self) -> usize {
        self.parents.len()
    }

    /// Visit each node after its children. `records` holds as many entries for one node as for
    /// another, and `visit` gets the node, its record, its parent's, and `room` entries of scratch.
    pub(crate) fn upwards(
        &self,
        records: &mut [f64],
        room: usize,
        visit: impl Fn(usize, &mut [f64], Option<&mut [f64]>, &mut [f64]) + Sync,
    ) {
        self.pass(true, records, room, visit);
    }

    /// The same, with each node before its children.
    pub(crate) fn downwards(
        &self,
        records: &mut [f64],
        room: usize,
        visit: impl Fn(usize, &mut [f64], Option<&mut [f64]>, &mut [f64]) + Sync,
    ) {
        self.pass(false, records, room, visit);
    }

    fn pass(
        &self,
        upwards: bool,
        records: &mut [f64],
        room: usize,
        visit: impl Fn(usize, &mut [f64], Option<&mut [f64]>, &mut [f64]) + Sync,
    ) {
        if records.is_empty() {
            return;
        }
        let size = records.len() / self.nodes();
        let walk = |first: usize, records: &mut [f64], trunk: bool| {
            let (count, mut scratch) = (records.len() / size, vec![0.0; room]);
            let order = (0..count).map(|i| if upwards { count - 1 - i } else { i });
            for i in order.filter(|i| self.in_trunk[first + i] == trunk) {
                let (before, own) = records.split_at_mut(i * size);
                let up =
                    self.parents[first + i].map(|up| &mut before[(up - first) * size..][..size]);
                visit(first + i, &mut own[..size], up, &mut scratch);
            }
        };
        if !upwards {
            walk(0, records, true);
        }
        let pieces = records.par_chunks_mut(self.piece * size).enumerate();
        pieces
            .with_min_len(WORTHWHILE.div_ceil(self.piece * size))
            .for_each(|(number, records)| walk(number * self.piece, records, false));
        if upwards {
            walk(0, records, true);
        }
    }
}
