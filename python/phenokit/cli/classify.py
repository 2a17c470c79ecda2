"""phenokit classify"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.options import FILE, fit_options, id_option, threads_option
from phenokit.cli.tables import by_id, new_sheet_option, read_new_rows, read_table, table_options
from phenokit.data import as_factor, id_text
from phenokit.errors import InputError, listing, warn
from phenokit.io import find_column
from phenokit.resample import row_folds
from phenokit.result import Result

if TYPE_CHECKING:
    import pandas as pd

_OWN_OPTIONS = {
    "multida": ("penalty", "equal_variance", "partitions"),
    "genda": ("families", "n_latent", "common_covariance", "row_effects"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Result):
    """Each row's predicted class and probabilities.

    References
    ----------
    Romanes, S. E., Ormerod, J. T. and Yang, J. Y. H. (2018). Diagonal discriminant analysis with
    feature selection for high dimensional data. arXiv:1807.01422.

    Hui, F. K. C., Warton, D. I., Ormerod, J. T., Haapaniemi, V. and Taskinen, S. (2017).
    Variational approximations for generalized linear latent variable models. Journal of
    Computational and Graphical Statistics 26, 35-43.
    """

    table: pd.DataFrame

    def _heading(self) -> str:
        return f"Predicted classes of {len(self.table):,} rows"

    def __repr__(self) -> str:
        return f"{self._heading()}\n\n{self.table.to_string(float_format='{:.4f}'.format)}"


@click.command()
@click.argument("table", type=FILE)
@click.option(
    "--class", "--target", "target", default="class", metavar="COLUMN", help="[default: class]"
)
@click.option(
    "--method",
    type=click.Choice(list(_OWN_OPTIONS), case_sensitive=False),
    default="genda",
    show_default=True,
)
@click.option("--predict", type=FILE, help="Classify this table's rows, and give those instead.")
@click.option("--cv", type=click.IntRange(2), metavar="FOLDS", help="Report the held-out error.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the folds.")
@id_option
@click.option("--drop", multiple=True, metavar="COLUMN", help="No feature; may be repeated.")
@click.option("--equal-priors", is_flag=True, help="Not the classes' shares of the rows.")
@click.option("--penalty", help="multida: ebic, bic or a number.  [default: ebic]")
@click.option(
    "--equal-variance/--unequal-variance",
    default=None,
    help="multida  [default: moderated class variances]",
)
@click.option("--partitions", help="multida: exhaustive, one_vs_rest or ordinal.")
@click.option(
    "--family", "families", multiple=True, metavar="[COLUMN=]NAME", help="genda; may be repeated."
)
@click.option("--n-latent", type=click.IntRange(0), help="genda  [default: from the data]")
@click.option(
    "--common-covariance/--separate-covariance", default=None, help="genda  [default: common]"
)
@click.option("--row-effects", is_flag=True, default=None, help="genda")
@table_options("--missing")
@new_sheet_option
@fit_options
@threads_option
def classify(table: Path, predict: Path | None, **given: Any) -> None:
    """Learn the classes in TABLE, a text file or a workbook, from its other columns.

    genda suits correlated columns of mixed types, and multida very many, of which few matter.

    \b
    phenokit classify plants.csv --class species --cv 5 --predict unknown.csv -o named.csv
    phenokit classify genes.csv --class tumour --method multida
    """
    output.check(given, [table, predict])
    data = by_id(read_table(table, given, id=given["id_column"]))
    columns = list(data.columns)
    target, *dropped = (columns[find_column(columns, x)] for x in (given["target"], *given["drop"]))
    x = _features(data.drop(columns=[target, *dropped]))
    y = data[target].set_axis(x.index)
    model, notes = _model(given, list(x.columns)), []
    with pk.options(threads=given["threads"]):
        result = model.fit(x, y).summary()
        if given["cv"]:
            wrong = _held_out_mistakes(model, x, y, given["cv"], given["seed"])
            notes.append(_errors(f"{given['cv']}-fold cross-validation", wrong))
        if predict is not None:
            new = by_id(read_new_rows(predict, given, id=given["id_column"]))
            if x.index.name in new.columns:
                new = new.set_index(x.index.name)
            result = Predictions(
                model.predict_table(new).rename_axis("id"), settings=result.settings
            )
            if wrong := _mistakes(model, result.table["predicted"], new, target):
                notes.append(_errors(predict.name, wrong))
        if given["figure"] is not None:
            _draw(model, given["figure"])
    output.write_result(result, given, saved=model)
    if notes:
        output.write_note("\n".join(notes), given)


def _features(x: pd.DataFrame) -> pd.DataFrame:
    """The numeric columns. A first column of distinct text names the rows."""
    from phenokit.discriminant import stray_text

    text = [name for name, dtype in x.dtypes.items() if dtype.kind not in "biuf"]
    if text and x.index.name is None and x[text[0]].is_unique and x.columns[0] == text[0]:
        # One typo makes text of a column of measurements, which must not pass for names.
        measured = x[text[0]].astype(str).str.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
        if measured.mean() <= 0.5:
            x = x.set_index(text.pop(0))
    if text:
        cell = stray_text(x[text[0]])
        raise InputError(
            f"{listing(text)} must be numbers{f', but {cell}' if cell else ''}; "
            "correct them, or use --drop or --id"
        )
    return x


def _mistakes(model: Any, predicted: pd.Series, new: pd.DataFrame, target: str) -> list[bool]:
    """Whether each row of `new` whose class is given was misclassified."""
    named = [name for name in new.columns if name.casefold() == target.casefold()]
    if not named:
        return []
    truth = new[target if target in named else named[0]]
    known = truth.notna().to_numpy()
    labels = [id_text(label) for label in truth[known]]
    if unseen := sorted(set(labels) - set(map(id_text, model.classes_))):
        warn(
            f"the training table lacks the classes {listing(unseen)}, whose rows count as "
            "misclassified; leave a class empty where it is unknown"
        )
    return [id_text(a) != b for a, b in zip(predicted[known], labels, strict=True)]


def _model(given: dict[str, Any], columns: list[str]) -> Any:
    method = given["method"]
    chosen = {x: given[x] for xs in _OWN_OPTIONS.values() for x in xs if given[x] not in (None, ())}
    if foreign := [name for name in chosen if name not in _OWN_OPTIONS[method]]:
        raise click.UsageError(f"--method {method} has no {foreign[0].replace('_', ' ')} to set")
    if "penalty" in chosen and not chosen["penalty"].isalpha():
        chosen["penalty"] = click.FLOAT(chosen["penalty"])
    if "families" in chosen:
        pairs = [entry.rpartition("=")[::2] for entry in chosen["families"]]
        rest = dict(pairs).get("", "auto")
        named = {columns[find_column(columns, column)]: name for column, name in pairs if column}
        chosen["families"] = [named.get(column, rest) for column in columns]
    estimator = pk.MultiDA if method == "multida" else pk.GenDA
    return estimator(**chosen, priors="equal" if given["equal_priors"] else None)


def _held_out_mistakes(model: Any, x: pd.DataFrame, y: pd.Series, folds: int, seed: int) -> Any:
    """Stratified, even where a class has fewer rows than there are folds."""
    from sklearn.base import clone

    if folds > len(y):
        raise InputError(f"--cv {folds} needs that many rows, and the table has {len(y)}")
    ids = None if x.index.name is None else list(x.index)
    codes = row_folds(len(y), folds, seed, ids, as_factor(y.to_numpy(), "class").codes).codes
    wrong = np.zeros(len(y), bool)
    for held in (codes == fold for fold in range(folds)):
        wrong[held] = clone(model).fit(x[~held], y[~held]).predict(x[held]) != y[held].to_numpy()
    return wrong


def _errors(source: str, wrong: Any) -> str:
    return f"{source}: {sum(wrong):,} of {len(wrong):,} rows misclassified ({np.mean(wrong):.1%})"


def _draw(model: Any, path: Path) -> None:
    """multiDA's three best features, or genDA's correlations."""
    if isinstance(model, pk.MultiDA):
        drawing, panels = output.new_figure(min(3, max(1, model.n_significant_)))
        for rank, ax in enumerate(panels, 1):
            model.plot(ax, rank=rank)
    elif model.common_covariance:
        drawing, panels = output.new_figure(1)
        model.plot(panels[0])
    else:
        from phenokit.discriminant import grid_of_maps

        drawing, _ = output.new_figure(1)
        drawing.clear()
        model.plot(grid_of_maps(drawing, len(model.classes_)))
    output.save_figure(drawing, path)
