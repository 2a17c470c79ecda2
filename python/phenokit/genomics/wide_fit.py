"""The covariances of shapes, or of more traits than REML can take, by moments.

The estimator is Rao's MINQUE, at variance ratios that are pooled over the variables. It is unbiased
however many those are, and a rotation of them only rotates it. In a balanced design it is MANOVA's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from phenokit import _core, linalg
from phenokit.data import Floats, as_dataset, named_coordinates
from phenokit.errors import InputError, listing
from phenokit.formula import columns_used
from phenokit.genomics.moments import Contrasts, Moments, nearest_semidefinite
from phenokit.genomics.records import DOT, Records, WideResponseError
from phenokit.genomics.wide import WideGblup
from phenokit.model import critical_value
from phenokit.runtime import check_memory
from phenokit.shape import drawn_links, is_unaligned

LEAST_SHARE, SETTLED, MAX_PASSES = 0.01, 0.01, 6
"""Of the pooled variance. The shares only weigh the contrasts, so they need not be exact."""


def _checked(wide: WideResponseError) -> tuple[Floats, tuple[str, ...], tuple[int, ...]]:
    """The values, their names, and the shape of one row's."""
    values, names, shape = wide.values, wide.names, wide.shape
    gaps = np.isnan(values)
    if (partial := np.flatnonzero(gaps.any(axis=1) & ~gaps.all(axis=1))).size:
        raise InputError(
            f"the rows {listing(partial.tolist())} lack some of the {len(names)} variables, but "
            "wide data must be complete; fill them in, as with estimate_missing, or drop those rows"
        )
    return as_aligned(values, names, shape)


def as_aligned(
    values: Floats, names: tuple[str, ...], shape: tuple[int, ...]
) -> tuple[Floats, tuple[str, ...], tuple[int, ...]]:
    """With any coordinates in the landmarks' order. They must be superimposed."""
    if found := named_coordinates(names):
        order, shape = found[1].ravel(), found[1].shape
        values, names = values[:, order], tuple(names[i] for i in order)
    complete = values[~np.isnan(values).any(axis=1)]
    if len(shape) == 2 and is_unaligned(complete.reshape(-1, *shape), digitised=False):
        raise InputError(
            "the specimens are not superimposed, so their positions and orientations would count "
            "as variation; align them with gpa"
        )
    return values, names, shape


def _stand_in(wide: WideResponseError, text: str, table: Any, values: Floats) -> tuple[str, Any]:
    """The formula and the data, with one haphazard combination of the variables as the response."""
    data, name, right = as_dataset(table), "response", text.split("~", 1)[1]
    while name in data:
        name += "_"
    if DOT.search(right):
        used = dict.fromkeys(x for node in wide.formula.responses for x in columns_used(node))
        right += "".join(f" - `{x}`" for x in used)
    return f"{name} ~{right}", data.assign(
        **{name: values @ np.cos(np.arange(values.shape[1]) ** 2)}
    )


def _kernels(records: Records) -> list[Floats]:
    """The covariance among the records that a unit of each part adds."""
    lines, (recorded, codes) = records.lines, np.unique(records.lines, return_inverse=True)
    records.kinship.check_semidefinite(lambda _: False)
    kernels = [records.kinship.among(recorded)[np.ix_(codes, codes)], np.eye(len(lines))]
    kernels += [np.equal.outer(lines, lines).astype(float)] * records.permanent
    places = np.searchsorted(records.frame.kept, records.rows)
    for own, run in records.further:
        if run.stop - run.start > 1:
            raise InputError(
                f"shapes and other wide data cannot have correlated effects, as in {own.term}; "
                "write || in place of |"
            )
        codes, values = own.factor.codes[places], own.values[places, run]
        root = own.known.observed_root() if own.known else None
        among = (
            np.equal.outer(codes, codes)
            if root is None
            else linalg.product(root, root.T)[np.ix_(codes, codes)] * own.scale
        )
        kernels.append(among * linalg.product(values, values.T))
    return kernels


def _whitened(kernels: list[Floats], scores: Floats, parts: tuple[str, ...]) -> tuple[Floats, ...]:
    """At the pooled variances: those, the whitening matrix, the kernels under it, and the inverse
    of their inner products."""
    sizes = np.array([np.trace(x) for x in kernels])
    shares = np.full(len(kernels), 1 / len(kernels))
    for _ in range(MAX_PASSES):
        pooled = shares / np.maximum(sizes, 1e-300)
        lower = linalg.cholesky(np.tensordot(pooled, kernels, 1))
        whitening = _core.solve_lower(lower, np.eye(len(lower)))
        white = np.array([linalg.product(whitening, x, whitening.T) for x in kernels])
        flat, own = white.reshape(len(white), -1), linalg.product(whitening, scores)
        products = linalg.product(flat, flat.T)
        _check_separable(products, sizes, parts)
        inverse = linalg.inverse(products)
        found = (inverse @ linalg.product(flat, linalg.product(own, own.T).ravel()) * sizes).clip(0)
        found = np.maximum(found / found.sum(), LEAST_SHARE)
        if np.abs(found - shares).max() < SETTLED:
            break
        shares = found
    return pooled, whitening, white, inverse


def _check_separable(products: Floats, sizes: Floats, parts: tuple[str, ...]) -> None:
    lengths = np.sqrt(np.diag(products)) + (sizes < 1e-9 * sizes[1])
    values, axes = linalg.eigh(products / lengths / lengths[:, None])
    if values[0] < 1e-9:
        tied = [part for part, weight in zip(parts, axes[:, 0], strict=True) if abs(weight) > 0.01]
        raise InputError(
            f"the records cannot tell apart the variances {listing(tied)}; lines need relatives or "
            "several records, and must stay out of the formula"
        )


def _heritability(
    moments: Moments, totals: Floats, inverse: Floats, confidence: float
) -> list[float]:
    """Of the total variance. The other variances follow their regression on the genetic one."""
    se, *limits = moments.trace(confidence)
    genetic, rest = totals[0], totals[1:].sum()
    slope = inverse[0, 1:].sum() / inverse[0, 0]
    beside = se * max(inverse[1:, 1:].sum() / inverse[0, 0] - slope**2, 0) ** 0.5
    share, total = genetic / (genetic + rest), genetic + rest
    ends = np.array([x / (x + max(rest + slope * (x - genetic), 1e-12 * total)) for x in limits])
    further = critical_value(np.inf, confidence) * share * beside / total
    ends = share + np.hypot(ends - share, further) * [-1, 1]
    error = np.hypot(se * (1 - share - share * slope), share * beside) / total
    return [share, float(error), *ends.clip(0, 1)]


def _predictions(
    related: Floats, pooled: float, matrices: Floats, scores: Floats
) -> tuple[Floats, Floats]:
    """The weight of each whitened contrast in the breeding values, and those contrasts' axes.

    Each genetic axis is shrunk by its own heritability. The variables' joint BLUP would need the
    inverse of a covariance that the records cannot determine.
    """
    spectrum, vectors = linalg.eigh(related)
    variances, axes = linalg.eigh(matrices[0])
    rest = np.einsum("ij,ij->j", axes, linalg.product(matrices[1], axes))
    spectrum, variances = spectrum.clip(0)[:, None], variances.clip(0)
    total = spectrum * variances + (1 - pooled * spectrum).clip(0) * rest
    shrunk = (
        linalg.product(vectors.T, scores, axes) * variances / np.where(total > 0, total, np.inf)
    )
    return vectors, linalg.product(shrunk, axes.T)


def fit_wide(
    wide: WideResponseError,
    text: str,
    table: Any,
    read: Callable[[str, Any], Records],
    confidence: float,
) -> WideGblup:
    """`read` makes the records of a formula and a table."""
    values, names, shape = _checked(wide)
    records = read(*_stand_in(wide, text, table, values))
    if not records.matching.has_ids:
        records.kinship.refuse_lost_ids(table, None, "data")
    if records.genetic:
        raise InputError(
            "shapes and other wide data can have only one genetic effect for each line; "
            f"remove {records.genetic.term}"
        )
    layout, (n, fixed) = records.parameters, records.design.shape
    check_memory("the records' covariances", 2 * len(layout.parts) + 6, n, n, remedy="use fewer")
    offset = np.broadcast_to(records.frame.offset, (n, 1))
    y = values[records.rows] - offset[np.searchsorted(records.frame.kept, records.rows)]
    contrasts = linalg.qr(records.design, complete=True)[0][:, fixed:] if fixed else np.eye(n)
    left, lengths, basis = linalg.svd(linalg.product(contrasts.T, y))
    kept = lengths > max(1e-6 * lengths[0], 1e-13 * np.abs(y).max() * y.size**0.5)
    if not kept.any() or n - fixed < 4:
        raise InputError("the fixed effects leave too little variation; add records, or drop terms")
    scores, basis = (left * lengths)[:, kept], basis[:, kept]

    kernels = _kernels(records)
    pooled, whitening, white, inverse = _whitened(
        [linalg.product(contrasts.T, x, contrasts) for x in kernels], scores, layout.parts
    )
    scores, estimators = linalg.product(whitening, scores), np.tensordot(inverse, white, 1)
    weights, axes = linalg.eigh(estimators[0])
    independent = Contrasts(linalg.product(axes.T, scores), weights)
    moments = independent.moments
    matrices = nearest_semidefinite(linalg.product(scores.T, estimators, scores))
    totals = np.trace(matrices, axis1=1, axis2=2)

    others = np.array([matrices[0], matrices[1:].sum(axis=0) / pooled[1:].sum()])
    vectors, weights = _predictions(white[0], pooled[0], others, scores)
    back = linalg.product(contrasts, whitening.T)
    sums = np.zeros((len(records.kinship), basis.shape[1]))
    np.add.at(sums, records.lines, linalg.product(back, linalg.product(vectors, weights)))
    predicted = linalg.product(records.kinship.among(np.arange(len(sums))), sums)
    covariance = sum(x * kernel for x, kernel in zip(pooled, kernels, strict=True))
    random = linalg.product(covariance, linalg.product(back, scores), basis.T)
    source = table.get(str(wide.formula.responses[0])) if isinstance(table, Mapping) else table
    shown, labels = records.kinship.shown, records.labels
    return WideGblup(
        formula=text,
        traits=names,
        n=n,
        dropped=records.frame.dropped,
        _mean=values[records.rows].mean(axis=0).reshape(shape),
        _links=drawn_links(source) if len(shape) == 2 and not hasattr(source, "columns") else None,
        _basis=basis,
        _parts=layout.parts,
        _matrices=matrices,
        _contrasts=independent,
        _summaries=np.array(
            [
                [totals[0], *moments.trace(confidence)],
                _heritability(moments, totals, inverse, confidence),
            ]
        ),
        _diagonal=layout.diagonal,
        _lines=labels and tuple(labels[i] for i in shown),
        _recorded=len(np.unique(records.lines)),
        _predicted=predicted[shown],
        _terms=records.frame.design.columns,
        _coefficients=linalg.lstsq(records.design, y - random) if fixed else y[:0],
        _saturated=bool(kept.all() and len(kept) < len(names)),
        settings={"formula": text, "permanent": records.permanent, "confidence": confidence},
    )
