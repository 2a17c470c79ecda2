"""Features and classes at the door, in every form that scikit-learn or phenokit passes them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d

from phenokit.data import (
    Dataset,
    Floats,
    Ids,
    Indices,
    as_ids,
    column_labels,
    columns_of_landmarks,
    coordinate_columns,
    following_rows,
    has_row_numbers,
    id_text,
    in_order_of,
    index_ids,
    is_frame,
    is_pandas,
    landmark_order,
    refuse_distances,
)
from phenokit.errors import InputError, listing, nearest, warn
from phenokit.ordination import Space
from phenokit.outline import EllipticFourier
from phenokit.shape import Alignment, Landmarks, is_unaligned

MAX_CLASSES = 1000
# With fewer rows than this, a real measurement could run 1, 2, 3 by chance.
LEAST_NUMBERED = 10


@dataclass(frozen=True, eq=False)
class Columns:
    """What is known of the features besides their values."""

    shape: tuple[int, ...]
    """Of one specimen."""
    names: tuple[Any, ...] | None
    landmarks: tuple[str, ...] | None = None
    space: Space | None = None
    """For an alignment, the frame into which new specimens are brought."""

    @property
    def labels(self) -> tuple[Any, ...]:
        if self.names is None and len(self.shape) == 1:
            return tuple(range(self.shape[0]))
        return self.names or column_labels(self.shape)


@dataclass(frozen=True, eq=False)
class Features:
    """One row a specimen, in any memory layout. The values may not be finite."""

    values: Floats
    columns: Columns
    ids: Ids | None

    def place(self, row: int, column: int) -> str:
        specimen = int(row) if self.ids is None else self.ids[row]
        return f"column {self.columns.labels[column]!r}, specimen {specimen!r}"

    def check_finite(self, *, allow_missing: bool = False) -> None:
        bad = np.isinf(self.values) if allow_missing else ~np.isfinite(self.values)
        if bad.any():
            row, column = divmod(int(np.argmax(bad)), bad.shape[1])
            problem = "is infinite; correct it"
            if np.isnan(self.values[row, column]):
                problem = "is missing (NaN); fill it in, or use GenDA, which allows missing cells"
            raise InputError(f"{self.place(row, column)} {problem}")


def _by_name(frame: pd.DataFrame, names: tuple[Any, ...]) -> pd.DataFrame:
    positions = frame.columns.get_indexer(pd.Index(names))
    if (positions < 0).any():
        lacking = [name for name, at in zip(names, positions, strict=True) if at < 0]
        guess = nearest(lacking[0], frame.columns.difference(pd.Index(names), sort=False)[:2000])
        raise InputError(
            f"X lacks the columns {listing(lacking)}, which the model was fitted with; "
            + (f"is {guess!r} meant to be {lacking[0]!r}?" if guess else "add or rename them")
        )
    return frame.iloc[:, positions]


def _as_pandas(table: Any) -> pd.DataFrame:
    if is_pandas(table):
        return table
    if isinstance(table, Mapping):
        try:
            return pd.DataFrame(table)
        except ValueError as error:
            raise InputError(f"X must hold columns of one length: {error}") from None
    import narwhals as nw

    frame = nw.from_native(table, eager_only=True)
    if all(dtype.is_numeric() for dtype in frame.schema.dtypes()):
        return pd.DataFrame(frame.to_numpy(), columns=frame.columns, copy=False)
    return pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns})


def stray_text(column: pd.Series) -> str | None:
    """The first cell of text in a column that is mostly numbers, with its place."""
    cells = column.dropna().astype(str)
    words = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna().to_numpy()
    if not 0 < words.sum() < len(cells) / 2:
        return None
    row = int(np.argmax(words))
    return f"column {column.name!r}, specimen {cells.index.tolist()[row]!r} is {cells.iloc[row]!r}"


def _from_frame(frame: pd.DataFrame, wanted: tuple[Any, ...] | None) -> Features:
    if frame.columns.nlevels > 1:
        frame = frame.set_axis([".".join(map(str, parts)) for parts in frame.columns], axis=1)
    names, ids = tuple(frame.columns.tolist()), index_ids(frame)
    if not frame.columns.is_unique:
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"X has several columns named {listing(repeated)}; rename them")
    for key in ("id", "ID", "Id"):
        if key in frame.columns:
            ids = as_ids(frame[key]) if ids is None or has_row_numbers(frame) else ids
            frame = frame.drop(columns=key)
            names = tuple(frame.columns.tolist())
    if wanted is not None and names != wanted:
        frame, names = _by_name(frame, wanted), wanted
    dtypes = frame.dtypes.to_numpy()
    if any(dtype.kind not in "biuf" for dtype in set(dtypes)):
        text = [x for x, it in zip(names, dtypes, strict=True) if it.kind not in "biuf"]
        allowed = ("boolean", "integer", "floating", "mixed-integer-float", "empty")
        if text := [x for x in text if pd.api.types.infer_dtype(frame[x]) not in allowed]:
            if cell := stray_text(frame[text[0]].set_axis(ids or range(len(frame)))):
                raise InputError(f"{cell}, among numbers; correct it, or make it NaN")
            raise InputError(
                f"X must have numeric columns only, but {listing(text)} are not; drop them, or "
                "code them as 0 and 1 with pandas.get_dummies"
            )
    if not all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in set(dtypes)):
        frame = frame.astype("Float64")
        return Features(frame.to_numpy(float, na_value=np.nan), Columns((len(names),), names), ids)
    return Features(frame.to_numpy(float), Columns((len(names),), names), ids)


def _from_array(x: Any) -> Features:
    ids, labels = getattr(x, "ids", None), getattr(x, "labels", None)
    space = Space(x.mean, align=x._align) if isinstance(x, Alignment) and x._align else None
    if isinstance(x, EllipticFourier):
        space = Space(x.mean, fourier=x._normalization)
    if isinstance(x, list) and x and all(hasattr(one, "ids") for one in x):
        # scikit-learn splits an alignment into folds one specimen at a time.
        ids = None if x[0].ids is None else tuple(name for one in x for name in one.ids)
        x = np.concatenate([np.asarray(one) for one in x])
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(np.float64), np.nan)
    try:
        values = check_array(x, dtype=np.float64, ensure_all_finite=False, allow_nd=True)
    except ValueError as error:
        raise InputError(f"X must be a table of numbers, one row a specimen. {error}") from None
    columns = Columns(values.shape[1:], None, labels, space)
    return Features(values.reshape(len(values), -1), columns, ids)


def _as_fitted(x: Any, own: Columns, fitted: Columns) -> Indices | None:
    """The order of the columns, where landmarks are on either side and names decide it."""
    if len(own.shape) == 1:
        return coordinate_columns(own.names, fitted.shape, fitted.landmarks)
    if fitted.names:
        return columns_of_landmarks(fitted.names, x)
    if (
        own.shape != fitted.shape
        or (order := landmark_order(own.landmarks, fitted.landmarks)) is None
    ):
        return None
    return np.arange(np.prod(own.shape)).reshape(own.shape)[order].ravel()


def as_features(x: Any, fitted: Columns | None = None, owner: str = "") -> Features:
    """Read `x`. Its columns are matched to those `fitted`: by name, if both have names."""
    if isinstance(x, Dataset):
        raise InputError("X is a whole Dataset; pass its features, such as data['shape']")
    if is_frame(x) or (isinstance(x, Mapping) and not issparse(x)):
        features = _from_frame(_as_pandas(x), fitted.names if fitted else None)
    else:
        features = _from_array(x)
    if features.values.size == 0:
        raise InputError(f"X has no values: its shape is {features.values.shape}")
    features = replace(features, values=np.require(features.values, requirements="A"))
    if fitted is None:
        if isinstance(x, Landmarks) and is_unaligned(x.coords, digitised=True):
            raise InputError(
                "the specimens of X are not superimposed, so their positions and orientations "
                "would count as features; align them with gpa, or pass X.coords to keep them so"
            )
        return features
    if (columns := _as_fitted(x, features.columns, fitted)) is not None:
        return Features(features.values[:, columns], fitted, features.ids)
    shape, expected = features.columns.shape, int(np.prod(fitted.shape))
    if features.values.shape[1] != expected:
        raise InputError(
            f"X has {features.values.shape[1]} features, but {owner} is expecting {expected} "
            "features as input"
        )
    if len(shape) > 1 and len(fitted.shape) > 1 and shape != fitted.shape:
        raise InputError(f"each specimen must have the shape {fitted.shape}; got {shape}")
    if features.columns.names is None and fitted.names and isinstance(fitted.names[0], str):
        warn(
            f"X does not have valid feature names, but {owner} was fitted with feature names; "
            "its columns are taken to be in the same order",
            UserWarning,
        )
    return replace(features, columns=fitted)


@dataclass(frozen=True, eq=False)
class Classes:
    """Each row's position among the sorted `levels`."""

    codes: Indices
    levels: Any
    order: Indices
    """The levels' positions, in a categorical's own order if they have one."""
    name: str

    @property
    def counts(self) -> Indices:
        return np.bincount(self.codes)

    @property
    def labels(self) -> list[str]:
        return [id_text(level) for level in self.levels.tolist()]


def by_row(values: Any, x: Any, features: Features, name: str) -> Any:
    """One value for each row of `x`, matched by id or by pandas' row numbers if both have them."""
    return in_order_of(features.ids, len(features.values), following_rows(x, values), name)


def as_classes(y: Any, x: Any, features: Features, least: int = 2) -> Classes:
    """The class of each row of `x`, matched by id if both carry ids."""
    if is_frame(y) and y.shape[1] == 1:
        y = y[y.columns[0]]
    name = getattr(y, "name", None)
    values = by_row(y, x, features, "y")
    categories = getattr(values, "categories", None)
    try:
        values = column_or_1d(np.asarray(values), warn=True)
    except ValueError as error:
        raise InputError(f"y must have one class for each row: {error}") from None
    absent = pd.isna(values) | (np.isinf(values) if values.dtype.kind == "f" else False)
    if absent.any():
        row = int(np.argmax(absent))
        raise InputError(
            f"y has no class (NaN or infinity) for specimen "
            f"{row if features.ids is None else features.ids[row]!r}; fill it in or drop the row"
        )
    if values.dtype.kind == "O" and not all(isinstance(value, str) for value in values):
        if any(isinstance(value, str) for value in values):
            raise InputError("y mixes text and numbers; make its labels all of one kind")
        values = np.array(values.tolist())
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        raise InputError("Unknown label type: y is continuous, but must name each row's class")
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) < least:
        raise InputError(f"y has one class, {listing(levels.tolist())}; at least two are needed")
    if len(levels) > MAX_CLASSES:
        raise InputError(f"y has {len(levels):,} classes, and the limit is {MAX_CLASSES:,}")
    ranks = range(len(levels)) if categories is None else categories.get_indexer(levels)
    return Classes(codes, levels, np.argsort(ranks), "class" if name is None else str(name))


def _check_spellings(classes: Classes) -> None:
    labels = classes.labels
    if "" in labels:
        raise InputError("y is blank in some rows; fill in their classes, or drop them")
    forms, counts = list(zip(classes.levels.tolist(), labels, strict=True)), Counter(labels)
    if alike := [level for level, label in forms if counts[label] > 1]:
        raise InputError(
            f"y has the classes {listing(alike)}, which differ only in spaces or in how an accent "
            "is stored; make them alike, as with y.str.strip()"
        )
    counts = Counter(label.casefold() for label in labels)
    # Genotypes such as AA, Aa and aa differ so on purpose.
    if alike := [label for label in labels if counts[label.casefold()] > 1]:
        warn(
            f"the classes {listing(alike)} differ only in letter case, and are kept apart; "
            "spell them alike if they are one"
        )


def _check_leaks(features: Features, classes: Classes) -> None:
    """Columns that give the classes away, and so make cross-validation look perfect."""
    refuse_distances(features.values, "X")
    names, first = features.columns.names, features.values[:, 0]
    if names is None:
        return
    if classes.name in names:
        column = features.values[:, names.index(classes.name)]
        if np.array_equal(column, classes.levels[classes.codes]):
            raise InputError(f"X holds the classes themselves, as {classes.name!r}; drop it")
    counts_rows = (
        len(first) >= LEAST_NUMBERED
        and np.array_equal(np.sort(first), first.min() + np.arange(len(first)))
        and float(first[0]).is_integer()
    )
    if counts_rows or names[0] == "Unnamed: 0":
        raise InputError(
            f"column {names[0]!r} seems to number the rows, which as a feature gives the classes "
            "away if the rows were sorted by them; drop it, or name it 'id'. If it holds ranks, "
            "divide it by the number of rows"
        )


def training_classes(y: Any, x: Any, features: Features) -> Classes:
    """The classes to learn, checked for the slips that would spoil a fit unseen."""
    classes = as_classes(y, x, features)
    _check_spellings(classes)
    _check_leaks(features, classes)
    return classes


def log_priors(priors: Any, classes: Classes) -> Floats:
    """The log of each class's prior probability."""
    if priors is None:
        return np.log(classes.counts / len(classes.codes))
    if isinstance(priors, str) and priors == "equal":
        return np.full(len(classes.levels), -np.log(len(classes.levels)))
    try:
        shares = np.array(by_class(priors, classes, "priors"), float)
    except (TypeError, ValueError) as error:
        raise InputError(f'priors must be "equal" or a number for each class: {error}') from None
    if not (shares.ndim == 1 and np.isfinite(shares).all() and (shares > 0).all()):
        raise InputError(f"priors must be positive numbers; got {priors!r}")
    return np.log(shares / shares.sum())


def by_class(values: Any, classes: Classes, name: str) -> Sequence[Any]:
    """One value for each class: by name from a mapping or series, or else in sorted order."""
    if isinstance(values, Mapping | pd.Series):
        named = {id_text(label): value for label, value in values.items()}
        if lacking := [label for label in classes.labels if label not in named]:
            raise InputError(f"{name} lacks the classes {listing(lacking)}")
        return [named[label] for label in classes.labels]
    if len(values) != len(classes.levels):
        raise InputError(
            f"{name} has {len(values)} entries, but the classes are {listing(classes.labels)}"
        )
    return list(values)
