"""phenokit predict"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli import output
from phenokit.cli.options import FILE, table_result_options, threads_option
from phenokit.cli.outlines import coefficient_table
from phenokit.cli.reading import landmark_options, read_landmarks
from phenokit.cli.regression import beside
from phenokit.cli.tables import by_id, read_table, table_options
from phenokit.errors import InputError
from phenokit.io import files_of, image_files
from phenokit.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Result):
    """What a fit gives for each of some new rows."""

    table: Any

    def _heading(self) -> str:
        return f"Predictions for {len(self.table):,} rows"

    def __repr__(self) -> str:
        return f"{self._heading()}\n\n{self.table.to_string(float_format='{:.5g}'.format)}"


@click.command()
@click.argument("saved", type=FILE, metavar="FIT")
@click.argument("new")
@click.option("--no-random", is_flag=True, help="Leave out a mixed model's random effects.")
@click.option(
    "--interval",
    type=click.Choice(["confidence", "prediction"]),
    help="Limits of the mean, or of one new record.  [default: confidence]",
)
@click.option("--id", "on", metavar="COLUMN", help="The table's ids.  [default: id]")
@table_options()
@landmark_options("landmark-")
@table_result_options
@threads_option
def predict(saved: Path, new: str, **given: Any) -> None:
    """Apply a FIT that --save or .save() wrote to the specimens or rows in NEW.

    An alignment superimposes new landmarks, and principal components and factors score them. A
    classifier gives each row's class, and a model its expected response. A Fourier analysis traces
    new masks; give it the same --scale.

    \b
    phenokit predict alignment.phenokit fossils.tps --output aligned.csv
    phenokit predict growth.phenokit next_year.csv
    """
    output.check(given, [saved, new])
    fit = pk.load(saved)
    # Which files of a folder are read depends on the fit.
    files = image_files(new) if isinstance(fit, pk.EllipticFourier) else files_of([new])
    output.check(given, files)
    with pk.options(threads=given["threads"]):
        if isinstance(fit, pk.Alignment):
            if given["format"]:
                raise click.UsageError("landmarks take the format of --output; leave out --format")
            aligned = fit.transform(read_landmarks(new, given, prefix="landmark-"))
            return output.write_landmarks(aligned, None, given["destination"])
        table = _applied(fit, new, given)
    settings = {"fit": type(fit).__name__, "fitted_by": getattr(fit, "version", None)}
    return output.write_result(Predictions(table, settings=settings), given)


def _applied(fit: Any, new: str, given: dict[str, Any]) -> Any:
    options: dict[str, Any] = {"random": False} if given["no_random"] else {}
    if isinstance(fit, pk.Fitted):
        options |= {"se": True, "interval": given["interval"] or "confidence"}
    elif given["interval"]:
        raise click.UsageError("--interval is for a regression of one response; leave it out")
    elif options and not isinstance(fit, pk.MultivariateMixedModel | pk.Gblup | pk.BayesianGblup):
        raise click.UsageError("--no-random is for a mixed model; leave it out")
    if not any(hasattr(fit, name) for name in ("predict", "transform")):
        raise InputError(f"a {type(fit).__name__} predicts nothing; open it with pk.load in Python")

    if isinstance(fit, pk.EllipticFourier):
        return coefficient_table(fit.transform(pk.read_outlines(new, scale=given["scale"])))
    if isinstance(fit, pk.Ordination) and fit.center.ndim == 2:
        rows = read_landmarks(new, given, prefix="landmark-")
    else:
        rows = read_table(new, given, id=given["on"])
    if isinstance(fit, pk.Ordination):
        scores = fit.transform(rows)
        return scores.assign(predicted=fit.predict(rows)) if hasattr(fit, "predict") else scores
    if hasattr(fit, "predict_table"):
        return fit.predict_table(by_id(rows)).rename_axis("id")
    predicted = fit.predict(rows, **options)
    if predicted.ndim == 3:
        predicted = pk.Landmarks(predicted).to_frame()
    return beside(rows, predicted.to_frame() if predicted.ndim == 1 else predicted)
