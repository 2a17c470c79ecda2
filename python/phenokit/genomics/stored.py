"""A GBLUP in a saved fit: its records, its kinship and its estimates. Loading fits nothing.

A `gblup` or a `bayesian gblup` has:

- `formula`, `data`, `learnt`, `design_columns` and `permanent`.
- Any further `kernels` and `cov`, as known covariances by name; any `residual` and `dispersion`.
- `kinship`: its `lower_triangle` by row or a large pedigree's `parents`, its `ids`, the
  `given_order` of its lines, and whether it was a `frame`.
- Each row's place in `lines` (−1 for none), the `line_column`, whether the `rows_had_ids`, and any
  `labels` that those gave the lines.
- `parameters`, `parameter_names` and `converged`.
- `effects` and `effect_errors`: of the lines, the fixed effects and then, unless there is a
  `theta`, the random terms' levels.
- By REML, `loglik` and `at_boundary`. For one trait, `theta` holds the groupings' Cholesky factors
  over σ, for orthonormal effects and a kinship of mean diagonal 1. Several traits have a `theta` if
  the spectral solver did not fit them. Each effect is then one for each trait, in units of its SD
  about the fixed effects, and the last grouping is the records.
- If Bayesian, a `posterior`, and any `inverse_wishart_priors` with their `df` and `scale`.

A `wide gblup` has:

- `formula`, `traits`, the number of `records`, those `dropped`, their `mean`, and any `links`.
- On the scores of an orthonormal `basis`: the `covariances` of the `parts`; the `contrasts` z, for
  which Σ `contrast_weights` z zᵀ estimates the genetic one; and the `breeding_values` of the
  `lines`.
- `parameters`, the kinship's mean `diagonal`, the number of `recorded_lines`, `design_columns` and
  `coefficients`.
- `saturated`: whether the records are too few to span the variables.
"""

import numpy as np

from phenokit.data import restore_dataset, store_dataset
from phenokit.formula import dot_columns, parse_formula, restore_learnt, store_learnt
from phenokit.genomics.bayesian import BayesianGblup
from phenokit.genomics.kernels import Kernels
from phenokit.genomics.kinship import Kinship
from phenokit.genomics.lines import Matching
from phenokit.genomics.parameters import PARTS
from phenokit.genomics.problem import InverseWishart, Problem
from phenokit.genomics.records import Records, responses_of
from phenokit.genomics.reml import Gblup
from phenokit.genomics.result import GenomicModel
from phenokit.genomics.specification import AnimalModel
from phenokit.genomics.stacked import Stacked
from phenokit.genomics.univariate import UnivariateGblup
from phenokit.posterior import Sampling, restore_posterior, store_posterior
from phenokit.result import Entries, Record, provenance
from phenokit.structure import Pedigree, restore_known, store_known

SAMPLING = ("chains", "draws", "warmup", "thin", "seed")


def _store_records(records: Records) -> Entries:
    matching, kinship = records.matching, records.kinship
    lower = kinship.matrix[np.tri(len(kinship.matrix), dtype=bool)]
    return {
        "formula": records.formula.text,
        "data": store_dataset(
            records.data, list(dict.fromkeys(records.formula.columns + records.kernels.columns))
        ),
        "learnt": store_learnt(records.frame.design.learnt),
        "design_columns": records.frame.design.columns,
        "kinship": {
            "lower_triangle": None if kinship.pedigree else lower,
            "parents": kinship.pedigree and kinship.pedigree.parents,
            "ids": kinship.ids,
            "given_order": kinship.shown,
            "frame": kinship.is_frame,
        },
        "lines": matching.lines,
        "labels": None if kinship.ids else matching.labels,
        "line_column": matching.column,
        "rows_had_ids": matching.has_ids,
        "permanent": records.permanent,
        "kernels": store_known(records.kernels.of_lines) if records.kernels.of_lines else None,
        "residual": records.kernels.residual and store_known(records.kernels.residual),
        "dispersion": records.kernels.dispersion,
        "cov": store_known(records.kernels.cov) if records.kernels.cov else None,
    }


def _restore_kinship(record: Record) -> Kinship:
    size = len(record.array("given_order", "iu", "lines"))
    shown = record.indices("given_order", size, below=size, unique=True)
    if "parents" in record:
        parents = record.indices("parents", size, 2, below=size, least=-1)
        pedigree = Pedigree._of(record.labels("ids", size), parents)
        return Kinship(np.empty((0, 0)), pedigree.ids, shown, record.flag("frame"), pedigree)
    entries = record.floats("lower_triangle", size * (size + 1) // 2)
    matrix, lower = np.empty((size, size)), np.tri(size, dtype=bool)
    matrix[lower] = matrix.T[lower] = entries
    return Kinship(matrix, record.maybe(record.labels, "ids", size), shown, record.flag("frame"))


def _restore_records(record: Record) -> Records:
    data, kinship = restore_dataset(record.part("data")), _restore_kinship(record.part("kinship"))
    column = record.maybe(record.text, "line_column")
    others = [name for name in dot_columns(data) if name != column]
    formula = parse_formula(record.text("formula"), others, random=True, data=data)
    formula = formula.having(restore_learnt(record.parts("learnt")))
    values, traits = responses_of(formula, data)
    lines = record.indices("lines", len(data), below="lines", least=-1)
    record.require(np.isnan(values[lines < 0]).all(), "lines", "name the line of every record")
    labels = kinship.ids or record.maybe(record.labels, "labels", "lines")
    matching = Matching(kinship, lines, labels, column, record.flag("rows_had_ids"))
    record.require(len(set(matching.names)) == len(kinship), "kinship", "not repeat a line")
    known = [record.optional(name, restore_known) or {} for name in ("kernels", "cov")]
    record.require(all(isinstance(x, dict) for x in known), "kernels", "be by name, as cov is")
    noise = record.optional("residual", restore_known), record.maybe(record.text, "dispersion")
    given = record.flag("permanent"), Kernels(known[0], known[1], *noise)
    records = Records.of(formula, data, matching, values, traits, *given)
    same = record.texts("design_columns") == records.frame.design.columns
    record.require(same, "design_columns", "be those that the formula gives")
    return records


def store_gblup(fit: GenomicModel) -> Entries:
    entries = _store_records(fit._records) | {
        "parameter_names": tuple(fit._layout.names),
        "parameters": fit._parameters,
        "effects": fit._means,
        "effect_errors": fit._errors,
        "converged": fit.converged,
        **provenance(fit),
    }
    if isinstance(fit, BayesianGblup):
        priors = [{"df": float(df), "scale": scale} for df, scale in fit._priors or ()] or None
        own: Entries = {
            "posterior": store_posterior(fit.posterior),
            "inverse_wishart_priors": priors,
        }
        return {"kind": "bayesian gblup", **entries, **own}
    assert isinstance(fit, Gblup)
    own = {"loglik": fit.loglik, "at_boundary": fit.at_boundary, "theta": fit._theta}
    return {"kind": "gblup", **entries, **own}


def restore_gblup(record: Record) -> GenomicModel:
    is_bayesian = record.kind(("gblup", "bayesian gblup")) != "gblup"
    records = _restore_records(record)
    problem, names, traits = Problem.of(records), records.parameters.names, len(records.traits)
    same = record.texts("parameter_names") == tuple(names)
    record.require(same, "parameter_names", "be those that the formula gives")
    has_levels = is_bayesian or (traits > 1 and "theta" not in record)
    if has_levels:
        records.check_can_sample()
        record.require(not records.needs_engine, "theta", "be given for such a model")
    shape = records.fixed.stop + problem.levels * has_levels, traits
    fields = (
        record.floats("parameters", len(names), 4, finite=False),
        record.flag("converged"),
        records,
        problem,
        record.floats("effects", *shape),
        record.floats("effect_errors", *shape, finite=False),
    )
    if is_bayesian:
        posterior, priors = restore_posterior(record.part("posterior")), None
        record.require(posterior.names == tuple(names), "posterior", "be of these parameters")
        if "inverse_wishart_priors" in record:
            parts = record.parts("inverse_wishart_priors", len(PARTS[: 2 + records.permanent]))
            priors = [
                InverseWishart(x.number("df"), x.floats("scale", traits, traits)) for x in parts
            ]
        given = record.provenance(
            confidence=float, standardize=bool, **dict.fromkeys(SAMPLING, int)
        )
        sampling = Sampling(*(given["settings"][name] for name in SAMPLING))
        return BayesianGblup(*fields, posterior, priors, sampling, **given)
    own = record.number("loglik"), record.flag("at_boundary")
    given = record.provenance(confidence=float, like_r=bool)
    if has_levels:
        return Gblup(*fields, *own, None, **given)
    if records.needs_engine or traits > 1:
        count = len(Stacked.of(records).start)
    else:
        groupings = {x.grouping for x in (records.own_permanent, *records.further) if x}
        count = sum(len(g.start) for g in groupings) + len(AnimalModel(records).added)
    theta = record.floats("theta", count)
    if traits > 1:
        return Gblup(*fields, *own, theta, **given)
    return UnivariateGblup(*fields, *own, theta, **given)
