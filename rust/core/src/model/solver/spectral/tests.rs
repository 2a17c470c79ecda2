use std::f64::consts::TAU;

use ndarray::{Array1, Array2, Array3, Axis};

use super::{Records, gblup};
use crate::Result;
use crate::linalg::{cholesky, solve};
use crate::model::Term;
use crate::posterior::Stream;
use crate::runtime::Control;

/// The restricted log-likelihood, and the mean and error variance of each trait's breeding values.
fn by_definition(
    records: &Records<'_>,
    parts: &Array3<f64>,
) -> Result<(f64, Array1<f64>, Array1<f64>)> {
    let Records { kinship, lines, design, values, .. } = *records;
    let cells: Vec<_> =
        values.indexed_iter().filter(|(_, y)| !y.is_nan()).map(|(at, _)| at).collect();
    let (n, traits, effects) = (cells.len(), values.ncols(), design.ncols());
    let y: Array1<f64> = cells.iter().map(|&at| values[at]).collect();
    let x = Array2::from_shape_fn((n, traits * effects), |(c, j)| {
        if cells[c].1 == j / effects { design[[cells[c].0, j % effects]] } else { 0.0 }
    });
    let v = Array2::from_shape_fn((n, n), |(c, d)| {
        let ((i, a), (j, b)) = (cells[c], cells[d]);
        let shared = |term: &Term| {
            f64::from(term.codes[i] == term.codes[j]) * term.values[i] * term.values[j]
        };
        let among = [kinship[[lines[i], lines[j]]], f64::from(i == j)]
            .into_iter()
            .chain(records.permanent.then(|| f64::from(lines[i] == lines[j])))
            .chain(records.terms.iter().map(shared));
        parts.outer_iter().zip(among).map(|(part, among)| part[[a, b]] * among).sum::<f64>()
    });
    let inverse = solve(v.view(), Array2::eye(n).view());
    let weighted = inverse.dot(&x);
    let information = x.t().dot(&weighted);
    let p = &inverse - &weighted.dot(&solve(information.view(), weighted.t()));
    let volume = |a: &Array2<f64>| cholesky(a.view()).map(|lower| lower.diag().mapv(f64::ln).sum());
    let constant = (n - x.ncols()) as f64 * TAU.ln();
    let loglik = -volume(&v)? - volume(&information)? - (constant + y.dot(&p.dot(&y))) / 2.0;
    let cross = Array2::from_shape_fn((kinship.nrows() * traits, n), |(k, c)| {
        kinship[[k / traits, lines[cells[c].0]]] * parts[[0, k % traits, cells[c].1]]
    });
    let prior = Array1::from_shape_fn(cross.nrows(), |k| {
        kinship.diag()[k / traits] * parts[[0, k % traits, k % traits]]
    });
    Ok((loglik, cross.dot(&p.dot(&y)), prior - (cross.dot(&p) * &cross).sum_axis(Axis(1))))
}

#[test]
fn matches_the_dense_definition_at_a_maximum() -> Result<()> {
    let mut random = Stream::new(1, 0);
    let mut normals =
        |shape: (usize, usize)| Array2::from_shape_simple_fn(shape, || random.normal());
    let markers = normals((30, 12));
    let kinship = markers.dot(&markers.t()) / 12.0;
    let of_lines = markers.dot(&normals((12, 2))) / 3.0 + normals((30, 2));
    for (count, permanent, further) in
        [(27, false, 0), (27, false, 1), (70, false, 2), (70, true, 0), (70, true, 2)]
    {
        let lines: Vec<_> = (0..count).map(|i| (i * 5) % 27 + 2).collect();
        let mut design = normals((count, 2));
        design.column_mut(1).fill(1.0);
        let mut values = of_lines.select(Axis(0), &lines) + normals((count, 2)) + 5.0;
        let blocks = Term::intercepts((0..count as u32).map(|i| i % 5).collect());
        let slopes = Term { values: design.column(0).to_vec(), ..blocks.clone() };
        let terms = &[blocks, slopes][..further];
        for term in terms {
            let effects = normals((term.levels, 2));
            for (i, mut row) in values.outer_iter_mut().enumerate() {
                row.scaled_add(term.values[i], &effects.row(term.codes[i] as usize));
            }
        }
        (0..count).step_by(6).for_each(|i| values[[i, i / 6 % 2]] = f64::NAN);
        let records = Records {
            kinship: kinship.view(),
            lines: &lines,
            design: design.view(),
            values: values.view(),
            traits: &["a".into(), "b".into()],
            permanent,
            terms,
        };
        let fit = gblup(&records, &Control::default())?;
        let (loglik, means, variances) = by_definition(&records, &fit.covariances)?;
        assert!(fit.converged && (fit.loglik - loglik).abs() < 1e-8);
        assert!(means.iter().zip(&fit.predictions.means).all(|(a, b)| (a - b).abs() < 1e-8));
        assert!(
            variances.iter().zip(&fit.predictions.variances).all(|(a, b)| (a - b).abs() < 1e-8)
        );
        for part in 0..fit.covariances.len_of(Axis(0)) {
            for factor in [0.99, 1.01] {
                let mut moved = fit.covariances.clone();
                moved.index_axis_mut(Axis(0), part).mapv_inplace(|x| x * factor);
                assert!(by_definition(&records, &moved)?.0 < loglik + 1e-9);
            }
        }
    }
    Ok(())
}
