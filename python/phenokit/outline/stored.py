"""Elliptic Fourier analyses in a saved fit.

`elliptic fourier` has `ids`, `size`, `size_problem`, `centers` and a `table` of named variables;
the `series` of at least 20 harmonics, each outline's total power in `powers`, and a
`normalization`, which the space of an ordination or classifier of outlines has too.

A normalisation has the `harmonics` kept; the `method` (`none`, `ellipse` or `mean`) and its
`reference`; whether it is `classical`, as with normalize="ellipse"; and any `curve`.
"""

from phenokit.data import restore_variable, store_variable
from phenokit.outline.fourier import MAX_HARMONICS, EllipticFourier
from phenokit.outline.normalization import METHODS, Normalization
from phenokit.result import Entries, Record, provenance


def store_normalization(frame: Normalization) -> Entries:
    return dict(vars(frame))


def restore_normalization(record: Record) -> Normalization:
    method = record.kind(METHODS, "method")
    return Normalization(
        record.whole("harmonics", 1, MAX_HARMONICS),
        method,
        None if method == "none" else record.floats("reference", "compared harmonics", 4),
        record.flag("classical"),
        record.maybe(record.value, "curve", int | str),
    )


def store_fourier(x: EllipticFourier) -> Entries:
    return {
        "kind": "elliptic fourier",
        **{name: getattr(x, name) for name in ("ids", "size", "centers", "size_problem")},
        "series": x._series,
        "powers": x._powers,
        "table": [{"name": name, **store_variable(values)} for name, values in x._fields.items()],
        "normalization": store_normalization(x._normalization),
        **provenance(x),
    }


def restore_fourier(record: Record) -> EllipticFourier:
    series = record.floats("series", "specimens", "harmonics", 4)
    frame = restore_normalization(record.part("normalization"))
    record.require(frame.harmonics <= series.shape[1], "series", "have all the harmonics")
    return EllipticFourier(
        record.floats("size", "specimens"),
        record.floats("centers", "specimens", 2),
        record.maybe(record.labels, "ids", "specimens"),
        record.maybe(record.text, "size_problem"),
        {x.text("name"): restore_variable(x, "specimens") for x in record.parts("table")},
        series,
        record.floats("powers", "specimens", positive=True),
        frame,
        **record.provenance(),
    )
