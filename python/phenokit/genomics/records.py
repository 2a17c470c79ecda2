"""Phenotypic records, each tied to its line of the relationship matrix."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenokit import _core, linalg
from phenokit.data import (
    Dataset,
    Floats,
    Ids,
    Indices,
    as_dataset,
    check_finite,
    check_not_singular,
    column_labels,
    named_coordinates,
)
from phenokit.errors import InputError, check_choice, listing, warn
from phenokit.formula import (
    INTERCEPT,
    Design,
    Evaluator,
    Formula,
    ModelFrame,
    Name,
    Response,
    as_written,
    columns_used,
    describe_dropped,
    dot_columns,
    incomplete_rows,
    learnt_from,
    parse_formula,
)
from phenokit.genomics.kernels import Kernels, split_kernels
from phenokit.genomics.kinship import Kinship
from phenokit.genomics.lines import Matching
from phenokit.genomics.parameters import Parameters
from phenokit.genomics.terms import Component, Term, check_component, components_of
from phenokit.model import Grouping, RandomStructure, check_separable

MAX_TRAITS = 30
MAX_RECORDS = 20_000
DOT = re.compile(r"(?<![\w.])\.(?![\w.])")


class WideResponseError(InputError):
    """Shapes, or more traits than a likelihood can take. `gblup` then fits them by moments."""

    def __init__(
        self, formula: Formula, values: Floats, names: tuple[str, ...], shape: tuple[int, ...]
    ) -> None:
        super().__init__(
            f"these {len(names)} traits are more than the records can determine, or than the limit "
            f"of {MAX_TRAITS}; use gblup, or reduce them first, with pca, efa or cfa"
        )
        self.formula, self.values, self.names, self.shape = formula, values, names, shape

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def _is_wide(values: Floats, is_shape: bool) -> bool:
    size = values.shape[1]
    if size <= 3 or size > MAX_TRAITS:
        return size > MAX_TRAITS
    complete = values[~np.isnan(values).any(axis=1)]
    if len(complete) < 4:
        return False
    if size >= np.any(~np.isnan(values), axis=1).sum():
        return True
    # Superimposition leaves coordinates dependent.
    return is_shape and bool(linalg.rank(complete - complete.mean(axis=0), 1e-4) < size)


def read_responses(
    formula: Formula, data: Dataset
) -> tuple[Floats, tuple[str, ...], tuple[int, ...]]:
    """One column a trait, with NaN where it was not recorded; their names; and a row's shape."""
    if not formula.responses:
        raise InputError(f'the formula needs a response, as in "yield {formula.text.strip()}"')
    blocks, names = [], list[str]()
    for node in formula.responses:
        seen = (
            np.ones(len(data), bool) if isinstance(node, Name) else ~incomplete_rows([node], data)
        )
        rows = data if seen.all() else data[seen]
        with np.errstate(all="ignore"):
            values = Evaluator(rows, {}).numbers(node)
        if values.ndim == 0:
            raise InputError(f"the response {node} must be a column or a matrix")
        recorded = np.where(np.isnan(values), 0, values) if isinstance(node, Name) else values
        check_finite(recorded, str(node), rows.ids)
        own = data.column_names(str(node)) or column_labels(values.shape[1:])
        alone = len(formula.responses) == 1
        names += [str(node)] if values.ndim == 1 else [x if alone else f"{node}[{x}]" for x in own]
        blocks.append(np.full((len(data), len(own)), np.nan))
        blocks[-1][seen] = values.reshape(-1, len(own))
    return np.hstack(blocks), tuple(names), values.shape[1:] if alone else (len(names),)


def responses_of(formula: Formula, data: Dataset) -> tuple[Floats, tuple[str, ...]]:
    """Those that a likelihood can take."""
    values, names, shape = read_responses(formula, data)
    if _is_wide(values, len(shape) == 2 or named_coordinates(names) is not None):
        raise WideResponseError(formula, values, names, shape)
    return values, names


def fixed_columns(formula: Formula) -> list[str]:
    """Those of the traits and the fixed effects, none of which can name the lines."""
    return replace(formula, random=()).columns


def repeated_traits(lines: Indices, values: Floats) -> NDArray[np.bool_]:
    """Whether some line has several records of each trait."""
    return np.array([np.bincount(lines[~np.isnan(own)]).max(initial=0) > 1 for own in values.T])


def _is_permanent(
    wanted: bool | None, repeats: bool, own: Component | None, column: str | None
) -> bool:
    """`own` is any term of the formula that gives each line an intercept."""
    if own and own.grouping.name == column and (wanted is False or not repeats):
        raise InputError(
            f"remove {own.grouping.term} from the formula: the lines' random effect comes from "
            "kinship, and permanent= decides on a second one"
        )
    if own and wanted and len(own.effects) > 1:
        raise InputError(f"{own.grouping.term} holds a permanent effect already; drop permanent=")
    if (wanted or own) and not repeats:
        raise InputError(
            "no line has two records of a trait, so a permanent effect cannot be told from the "
            f"residual; drop {own.grouping.term if own else 'permanent='}"
        )
    return len(own.effects) == 1 if own else repeats if wanted is None else bool(wanted)


def _genetic_grouping(
    groupings: list[Grouping], matching: Matching, lines: Indices
) -> Grouping | None:
    """That of any terms such as `(0 + env | line)`, whose effects follow the kinship."""
    for own in (g for g in groupings if g.effects != (INTERCEPT,) and g.known is None):
        if own.name == matching.column:
            return own
        labels = np.array(own.labels, object)[own.codes]
        if matching.column is None and (labels == matching.named(lines)).all():
            raise InputError(
                f"{own.term} could follow the kinship, or have independent lines; for the first, "
                f"pass id={own.name!r}, and for the second name a copy of that column in id="
            )
    return None


@dataclass(frozen=True, eq=False)
class Records:
    """Rows with at least one trait, in an order that does not depend on the user's."""

    data: Dataset
    matching: Matching
    frame: ModelFrame
    """The same rows, in the user's order."""
    permanent: bool
    own_permanent: Component | None
    """The permanent effect, if the formula spells it."""
    further: tuple[Component, ...]
    """The lines' further kernels, and the formula's other random terms."""
    rows: Indices
    """Each record's row in `data`."""
    values: Floats
    """Less the formula's offset."""
    design: Floats
    kernels: Kernels
    genetic: Grouping | None
    """The lines' effects, if the formula gives them more than an intercept."""

    @classmethod
    def read(
        cls,
        text: str,
        table: Any,
        relationships: Any,
        column: str | None,
        permanent: bool | None,
        cov: Any = None,
        noise: Kernels | None = None,
        *,
        sparse: bool = True,
    ) -> Records:
        """Unless `sparse`, a pedigree becomes a matrix. `noise` has the residuals' model."""
        check_choice("permanent", permanent, (None, True, False))
        first, others = split_kernels(relationships)
        data, kinship = as_dataset(table), Kinship.of(first, sparse=sparse)
        formula = parse_formula(
            text, [name for name in dot_columns(data) if name != column], random=True, data=data
        )
        values, traits = responses_of(formula, data)
        recorded = ~np.isnan(values).all(axis=1)
        matching = Matching.of(table, data, kinship, column, fixed_columns(formula), recorded)
        if independent := [name for name, x in others.items() if x is None]:
            if permanent is not None:
                raise InputError(
                    f"the kernel {independent[0]!r} is a permanent effect; drop permanent="
                )
            terms = (x.effects.terms for x in formula.random if x.group == matching.column)
            permanent = not any(terms) or independent[0] == "permanent"
            if permanent:
                del others[independent[0]]
        kernels = (noise or Kernels()).matched(others, cov, formula, matching)
        records = cls.of(formula, data.snapshot(()), matching, values, traits, permanent, kernels)
        if records.frame.dropped:
            warn(describe_dropped(records.frame.dropped))
        return records

    @classmethod
    def of(
        cls,
        formula: Formula,
        data: Dataset,
        matching: Matching,
        values: Floats,
        traits: tuple[str, ...],
        permanent: bool | None,
        kernels: Kernels,
    ) -> Records:
        recorded = ~np.isnan(values).all(axis=1)
        if len(traits) > 1 and (kernels.residual or kernels.dispersion):
            raise InputError(
                "residual= and dispersion= are for one trait; fit each by itself, or stack them in "
                'one column and write "y ~ trait + us(0 + trait | line)"'
            )
        needed = [*formula.right_side, *map(Name, kernels.columns)]
        lost = recorded & incomplete_rows(needed, data)
        labels = matching.labels if matching.has_ids else None
        dropped = tuple(
            labels[matching.lines[row]] if labels else row for row in np.flatnonzero(lost).tolist()
        )
        rows = np.flatnonzero(recorded & ~lost)
        if len(rows) < 3 or (len(rows) > MAX_RECORDS and not matching.kinship.pedigree):
            raise InputError(
                f"{len(rows):,} rows have a record and all its predictors, but a fit takes 3 to "
                f"{MAX_RECORDS:,}, or more in gblup of a large Pedigree"
            )
        fitted = data if len(rows) == len(data) else data[rows]
        design = Design.of(formula if fitted is data else learnt_from(formula, data), fitted)
        frame = ModelFrame(
            fitted, design, Response(traits, (len(traits),)), rows, len(data), dropped
        )
        lines, values = matching.lines[rows], values[rows] - frame.offset
        groupings = list(RandomStructure.of(frame, kernels.cov)) if formula.random else []
        genetic = _genetic_grouping(groupings, matching, lines)
        further = components_of(g for g in groupings if g is not genetic)
        own = next((x for x in further if x.is_of_lines(lines)), None)
        repeats = bool(repeated_traits(lines, values).any())
        permanent = _is_permanent(permanent, repeats, own, matching.column or "id")
        own = own if permanent else None
        others = (*kernels.components(lines), *(x for x in further if x is not own))
        given = rows, values, design.matrix(), kernels, genetic
        records = cls(data, matching, frame, permanent, own, others, *given)
        records = records.take(np.lexsort([*records.design.T, *values.T, lines]))
        records._check_columns()
        if permanent:
            records._check_not_copies()
        return records

    @property
    def formula(self) -> Formula:
        return self.frame.design.formula

    @property
    def traits(self) -> tuple[str, ...]:
        return self.frame.response.columns

    @property
    def kinship(self) -> Kinship:
        return self.matching.kinship

    @property
    def labels(self) -> Ids | None:
        return self.matching.labels

    @cached_property
    def lines(self) -> Indices:
        """Each record's line in `kinship`."""
        return self.matching.lines[self.rows]

    @property
    def _places(self) -> Indices:
        """Each record's row in `frame`."""
        return np.searchsorted(self.frame.kept, self.rows)

    @property
    def terms(self) -> list[Term]:
        """Each of the further effects by itself."""
        return [term[self._places] for own in self.further for term in own.terms]

    @property
    def fixed(self) -> slice:
        """Where the fixed effects lie among a fit's targets: after the lines, before any levels."""
        return slice(len(self.kinship), len(self.kinship) + self.design.shape[1])

    @property
    def parameters(self) -> Parameters:
        diagonal = float(self.kinship.diagonal[self.lines].mean())
        further = tuple(own.name for own in self.further)
        return Parameters(self.traits, self.permanent, further, diagonal or 1.0)

    def of_trait(self, position: int) -> Records:
        """The records of one trait, under a formula that has it alone."""
        formula, data, name = self.formula, self.data, self.traits[position]
        values, right = responses_of(formula, data)[0][:, [position]], formula.text.split("~", 1)[1]
        own = next((node for node in formula.responses if str(node) == name), None)
        if own is None:
            while name in data:
                name += "_"
            data = data.assign(**{name: values[:, 0]})
        left = as_written(own or Name(name))
        if DOT.search(right):
            used = dict.fromkeys(x for node in formula.responses for x in columns_used(node))
            right += "".join(f" - `{x}`" for x in used)
        others = [x for x in dot_columns(data) if x != self.matching.column]
        alone = parse_formula(f"{left} ~{right}", others, random=True, data=data)
        permanent = None if self.permanent else False
        return Records.of(alone, data, self.matching, values, (name,), permanent, self.kernels)

    @property
    def needs_engine(self) -> bool:
        """Whether the spectral solver, and so the sampler, knows no such model."""
        has_slopes = len(self.traits) > 1 and any(len(x.effects) > 1 for x in self.further)
        return has_slopes or any((self.kinship.pedigree, self.kernels, self.genetic))

    def check_can_sample(self) -> None:
        if self.kernels.of_lines or self.genetic:
            fault = (
                f"{self.genetic.term} in place of one breeding value"
                if self.genetic
                else "several kernels"
            )
            raise InputError(f"bayesian_gblup does not take {fault}; use gblup")
        for own in (x for x in self.further if len(x.effects) > 1):
            term = own.grouping.term
            raise InputError(
                f"the effects in {term} are correlated, which bayesian_gblup does not allow; "
                f"write ({term.effects.text} || {term.group}), or use gblup"
            )

    def _check_separable(self, span: Floats) -> None:
        """In the order of `frame`. The engine checks its own models."""
        lines, size = self.matching.lines[self.frame.kept], len(self.kinship)

        def sums(x: Floats) -> Any:
            return np.bincount(lines, x, size)

        others = {
            "the genetic variance": lambda x: linalg.product(self.kinship.matrix, sums(x))[lines]
        }
        groupings = [x.grouping for x in (self.own_permanent, *self.further) if x]
        if self.permanent and not self.own_permanent:
            others["the permanent variance"] = lambda x: sums(x)[lines]
        check_separable(list(dict.fromkeys(groupings)), span, np.ones((len(lines), 1)), others)

    def _check_columns(self) -> None:
        """Refuse a fixed effect, or a trait, that the others determine."""
        span, kept = _core.span(self.design.T)
        if aliased := [term for j, term in enumerate(self.frame.design.columns) if j not in kept]:
            raise InputError(
                f"the records do not determine the effect of {listing(aliased)}; merge that level "
                "with another, or remove the term"
            )
        for own in self.further[len(self.kernels.of_lines) :]:
            check_component(own, span[:, np.argsort(self.rows)])
        if self.further and not self.needs_engine:
            self._check_separable(span[:, np.argsort(self.rows)])
        complete = ~np.isnan(self.values).any(axis=1)
        values = self.values[complete]
        if values.shape[1] > 1 and len(values) > values.shape[1] + len(kept):
            span = span if complete.all() else _core.span(self.design[complete].T)[0]
            residuals = values - span.T @ (span @ values)
            if (np.abs(residuals).max(axis=0) > 1e-12 * np.abs(values).max(axis=0)).all():
                check_not_singular(residuals.T @ residuals, self.traits)

    def _check_not_copies(self) -> None:
        for trait, values in zip(self.traits, self.values.T, strict=True):
            seen = ~np.isnan(values)
            steps, within = np.diff(values[seen]), np.diff(self.lines[seen]) == 0
            if within.any() and steps.any() and not steps[within].any():
                raise InputError(
                    f"each line's records of {trait!r} are identical, so they are copies and not "
                    "replicates; keep one of them for each line, and leave the others missing"
                )

    def take(self, chosen: Any) -> Records:
        fields = ("values", "design", "rows")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})
