"""Everything that a report computes."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenokit.cli.analysis import analyse
from phenokit.cli.report.surface import Surface
from phenokit.cli.script import Name, Script
from phenokit.errors import CheckpointError, DataWarning, InputError
from phenokit.tree import species_column

# More levels than this are compared only on request.
MAX_GROUPS = 20


@dataclass(frozen=True, eq=False)
class Study:
    given: dict[str, Any]
    script: Script
    comparisons: dict[str, Any]
    """For each factor its pairwise tests, or the reason why there are none."""
    warnings: list[str]
    surface: Surface | None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Study:
        script = Script()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataWarning)
            analyse(script, given)
            script.show("anova")
            surface = given["mesh"] and Surface.of(script, given)
            comparisons = _compare(script, given)
            _describe(script, given)
        for one in caught:
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
        notes = (str(one.message) for one in caught if issubclass(one.category, DataWarning))
        return cls(given, script, comparisons, list(dict.fromkeys(notes)), surface)

    def __getitem__(self, name: str) -> Any:
        return self.script[name]

    @property
    def came_aligned(self) -> bool:
        return not self["aligned"].settings

    @property
    def tests(self) -> dict[str, Any]:
        return {name: x for name, x in self.comparisons.items() if not isinstance(x, str)}

    @property
    def possible_codes(self) -> dict[str, int]:
        """The covariates that could be numbered groups, with how many values each has."""
        design, found = self["fit"]._problem.design, {}
        for name, x in design.variables.items():
            if name not in design.factors and x.shape[1] == 1 and (x == np.round(x)).all():
                found[name] = len(np.unique(x))
        # Two values give the same fit either way.
        most = min(MAX_GROUPS, design.rows // 2)
        return {name: count for name, count in found.items() if 2 < count <= most}

    @property
    def estimated(self) -> Any:
        """How many landmarks of each specimen were missing."""
        return np.isnan(self["landmarks"].coords).any(axis=2).sum(axis=1)


def _compare(script: Script, given: dict[str, Any]) -> dict[str, Any]:
    factors, terms = script["fit"].factors, script["anova"].table.index
    errors = dict(given["error"])
    units = {given["subjects"], f"C({given['subjects']})", *errors.values()}
    wanted = given["groups"] or [name for name in factors if name in terms and name not in units]
    comparisons: dict[str, Any] = {}
    for number, groups in enumerate(dict.fromkeys(wanted), 1):
        if not given["groups"] and (levels := factors[groups].nunique()) > MAX_GROUPS:
            comparisons[groups] = f"it has {levels} levels; to compare them all, use --groups"
            continue
        name, how = f"pairs{number}", {"error": errors.get(groups)}
        how["equal_variance"] = given["equal_variance"] or None
        try:
            if given["like_r"] and not (how["error"] or given["subjects"]):
                # R's own null lacks the last term alone, and so may hold these groups' effects.
                shared = script["fit"].pairwise(groups, permutations=0, equal_variance=True)
                how["null"] = shared.settings["null"]
            script.call(name, "fit.pairwise", groups, permutations=Name("permutations"), **how)
        except InputError as error:
            if given["groups"] or isinstance(error, CheckpointError):
                raise
            comparisons[groups] = str(error)
        else:
            comparisons[groups] = script[name]
            script.show(name)
    return comparisons


def _describe(script: Script, given: dict[str, Any]) -> None:
    # Sliding hides errors, so the points are screened as they were digitised.
    points = Name("completed" if given["estimate_missing"] else "landmarks")
    script.call("outliers", "pk.outliers", points)
    script.show("outliers")
    shapes = Name("aligned")
    if dropped := script["fit"].dropped:
        shapes = script.call("modelled", "aligned.drop", list(dropped))
    script.call("pca", "pk.pca", shapes)
    script.show("pca")
    if given["tree"] is not None:
        _on_tree(script, given)
    if given["links"] is not None:
        script.call("links", "pk.read_links", given["links"], script["aligned"].coords.shape[1])


def _on_tree(script: Script, given: dict[str, Any]) -> None:
    shapes, tree, data = Name("aligned"), Name("tree"), script.get("data")
    if data is not None and (x := given["subjects"] or species_column(data, script["tree"].tips)):
        shapes = script.call("means", "aligned.average", script.call("species", "data.array", x))
    script.call("phylomorphospace", "pk.pca", shapes, tree)
    draws = {"seed": given["seed"], "like_r": given["like_r"] or None}
    unblocked = script.call("shuffles", "pk.Permutations", given["permutations"], **draws)
    script.call("signal", "pk.phylo_signal", shapes, tree, permutations=unblocked)
    script.show("signal")
