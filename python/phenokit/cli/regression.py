"""What the commands that fit a regression give: its table, its checks and its figure."""

from pathlib import Path
from typing import Any

import click

from phenokit.cli import output
from phenokit.cli.messages import in_options
from phenokit.cli.options import REGRESSION_OPTIONS
from phenokit.errors import InputError, warn


def write_regression(result: Any, fit: Any, given: dict[str, Any], *, draw: bool = True) -> None:
    """Check `fit`, and write `result`, which is the fit or one of its tests, as the options ask."""
    diagnosis = _diagnosis(fit) if given["diagnose"] else None
    if draw and given["figure"] is not None:
        _draw(fit, diagnosis, given["figure"])
    output.write_result(result, given, fit, table=getattr(result, "table", fit.coef))
    if diagnosis is not None:
        output.write_note(in_options(diagnosis.verdict, REGRESSION_OPTIONS), given)


anova_option = click.option(
    "--anova", type=click.IntRange(1, 3), help="Give the tests of terms, of this type, instead."
)


def _diagnosis(fit: Any) -> Any:
    try:
        return fit.diagnose()
    except InputError as error:
        warn(f"the fit was not checked: {error}")
        return None


def _draw(fit: Any, diagnosis: Any, path: Path) -> None:
    """The fit over the data, and the quantile residuals."""
    if not hasattr(fit, "plot_effect"):
        return output.save_plot(fit.plot, path)
    kinds = ["qq", "residuals"] if diagnosis else []
    effect = len(fit.coef) > 1 or not kinds
    drawing, panels = output.new_figure(effect + len(kinds))
    if effect:
        fit.plot_effect(ax=panels[0])
    for ax, kind in zip(panels[int(effect) :], kinds, strict=True):
        diagnosis.plot(ax, kind=kind)
    return output.save_figure(drawing, path)


def beside(rows: Any, predicted: Any) -> Any:
    """The rows with their predictions, none of which replaces a column."""
    added = {f"{x}{'_predicted' * (x in rows)}": predicted[x].to_numpy() for x in predicted}
    return rows.assign(**added)
