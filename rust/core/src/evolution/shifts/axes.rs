//! The directions in which both evolution and the tips' error are uncorrelated.

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::Result;
use crate::linalg::{Eigen, cholesky, gram, inverse, matmul, symmetric_eigen};
use crate::tree::{Pruning, Tree};

/// The error, as a share of the tree's height, at which contrasts are taken as independent.
const USUAL_ERROR: f64 = 0.05;
/// Only the axes are wanted, and they settle long before the variances do.
const ROUNDS: usize = 30;

/// Scores of linearly independent `values` on those directions.
///
/// A contrast has the covariance `g G + (1 − g) E`, where `g` is evolution's share of its variance.
/// `G` and `E` climb the likelihood by minorisation and maximisation (MM).
///
/// # Errors
/// The variables are collinear.
pub fn canonical_scores(tree: &Tree, values: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    let (p, mut errors) = (values.ncols(), vec![0.0; tree.nodes()]);
    tree.tips().into_iter().for_each(|tip| errors[tip] = USUAL_ERROR);
    let pruning =
        Pruning::new(tree, tree.lengths().iter().zip(&errors).map(|(a, b)| a + b).collect());
    let mut rows = Array2::zeros((tree.nodes(), p));
    pruning.rise(&mut tree.at_tips(values), rows.as_slice_mut().unwrap_or_default(), p);
    let kept: Vec<usize> = pruning.contrasted().collect();
    let by_error = Array1::from(pruning.sensitivities(&errors)).select(Axis(0), &kept);
    let shares = [by_error.mapv(|e| (1.0 - e).max(0.0)), by_error];

    // Each round works in the last one's axes, where `G` is diagonal and `G + E` the identity.
    let (mut contrasts, mut scores) = (rows.select(Axis(0), &kept), values.to_owned());
    let start = gram(contrasts.t()) / kept.len() as f64;
    let mut parts = [start.clone(), start];
    for _ in 0..ROUNDS {
        let whitening = inverse(cholesky((&parts[0] + &parts[1]).view())?.view());
        let evolved = matmul(matmul(whitening.view(), parts[0].view()).view(), whitening.t());
        let Eigen { values: evolved, vectors: axes } = symmetric_eigen(evolved.view())?;
        let turn = matmul(whitening.t(), axes.view());
        contrasts = matmul(contrasts.view(), turn.view());
        scores = matmul(scores.view(), turn.view());

        let evolved = evolved.mapv(|x| x.clamp(1e-6, 1.0 - 1e-6));
        let variances = [evolved.clone(), 1.0 - evolved];
        let weights = Array2::from_shape_fn(contrasts.dim(), |(i, j)| {
            (shares[0][i] * variances[0][j] + shares[1][i] * variances[1][j]).recip()
        });
        for ((part, share), variance) in parts.iter_mut().zip(&shares).zip(&variances) {
            let share = share.view().insert_axis(Axis(1));
            let scales = (&weights * &share).sum_axis(Axis(0)).mapv(|x| x.sqrt().max(1e-100));
            let slopes = &contrasts * &weights * share.mapv(f64::sqrt) * (variance * &scales);
            let Eigen { values: squares, vectors: axes } =
                symmetric_eigen(gram(slopes.t()).view())?;
            let root = axes * squares.mapv(|x| x.max(0.0).powf(0.25)) / scales.insert_axis(Axis(1));
            *part = gram(root.view());
        }
    }
    Ok(scores)
}
