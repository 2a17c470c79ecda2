"""What each family is called, and what it allows. Its mathematics is in the core."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Literal

from phenokit.errors import InputError, check_choice, unknown

if TYPE_CHECKING:
    from phenokit.family.ordinal import Categories

MEAN, DISPERSION, ZERO, SHAPE, SLOTS = 0, 1, 2, 3, 5
"""The positions of a family's linear predictors. Shapes take the last two."""

Support = Literal[
    "real", "positive", "non-negative", "count", "trials", "open unit", "unit", "categories"
]
Zeros = Literal["plain", "inflated", "hurdle", "truncated"]

_POSITIVE = ("log", "identity", "sqrt", "inverse")
_BOUNDED = ("logit", "probit", "cloglog", "cauchit")


@dataclass(frozen=True)
class Traits:
    title: str
    support: Support
    links: tuple[str, ...]
    """The first is the default."""
    dispersion: str | None = None
    """The parameter whose log is modelled."""
    power: float = 1
    """The variance is linear in the dispersion parameter to the power of 1 / `power`."""
    scaled: bool = False
    """The dispersion only scales the variance, so the means can be fitted without it."""
    limit: str | None = None
    """The family that it becomes as its extra variance vanishes."""
    shapes: tuple[str, ...] = ()


_TRAITS = {
    "gaussian": Traits(
        "Gaussian", "real", ("identity", "log", "sqrt", "inverse"), "sigma", 0.5, True
    ),
    "lognormal": Traits("log-normal", "positive", _POSITIVE, "sigma", 0.5, True),
    "gamma": Traits("Gamma", "positive", _POSITIVE, "shape", -1, True),
    "poisson": Traits("Poisson", "count", _POSITIVE),
    "quasipoisson": Traits("quasi-Poisson", "non-negative", _POSITIVE, "phi", 1, True),
    "negative_binomial": Traits(
        "negative binomial", "count", _POSITIVE, "theta", -1, limit="poisson"
    ),
    "nbinom1": Traits("linear negative binomial", "count", _POSITIVE, "alpha", limit="poisson"),
    "com_poisson": Traits("Conway-Maxwell-Poisson", "count", _POSITIVE, "phi"),
    "binomial": Traits("binomial", "trials", (*_BOUNDED, "log", "identity")),
    "quasibinomial": Traits(
        "quasibinomial", "trials", (*_BOUNDED, "log", "identity"), "phi", 1, True
    ),
    "beta_binomial": Traits("beta-binomial", "trials", _BOUNDED, "phi", -1, limit="binomial"),
    "beta": Traits("beta", "open unit", _BOUNDED, "phi", -1),
    "ordered_beta": Traits(
        "ordered beta", "unit", ("logit",), "phi", -1, shapes=("lower cut", "upper cut")
    ),
    "ordinal": Traits("ordinal", "categories", ("logit", "probit")),
    "tweedie": Traits("Tweedie", "non-negative", _POSITIVE, "phi", shapes=("power",)),
}
FAMILIES = tuple(_TRAITS)
_SPELLINGS = {name.replace("_", ""): name for name in _TRAITS} | {
    "normal": "gaussian",
    "nbinom2": "negative_binomial",
    "nb": "negative_binomial",
    "negbin": "negative_binomial",
    "bernoulli": "binomial",
    "compois": "com_poisson",
    "cmp": "com_poisson",
    "conwaymaxwellpoisson": "com_poisson",
    "betafamily": "beta",
    "ordbeta": "ordered_beta",
    "cumulative": "ordinal",
    "ocat": "ordinal",
}


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    zeros: Zeros = "plain"
    linear_dispersion: bool = False
    """The dispersion's predictor is what the variance is linear in, such as σ², not a log."""
    categories: Categories | None = field(default=None, repr=False)
    """Of an ordinal response."""

    @property
    def traits(self) -> Traits:
        return _TRAITS[self.name]

    @property
    def is_normal(self) -> bool:
        """Whether a response is its linear predictor plus Gaussian noise."""
        return (self.name, self.link, self.zeros) == ("gaussian", "identity", "plain")

    @property
    def quasi(self) -> bool:
        return self.name.startswith("quasi")

    @property
    def distribution(self) -> str:
        """The distribution whose equations give the estimates."""
        return self.name.removeprefix("quasi")

    @property
    def discrete(self) -> bool:
        return self.traits.support in ("count", "trials") or self.quasi

    @property
    def predictor_range(self) -> tuple[float, float]:
        """The range of the linear predictor in which the family allows the mean."""
        trials = self.traits.support == "trials"
        positive = self.link in ("identity", "sqrt", "inverse") and self.name != "gaussian"
        highest = {"identity": 1.0, "log": 0.0}.get(self.link, inf) if trials else inf
        return (0.0 if positive else -inf), highest

    @property
    def title(self) -> str:
        zeros = {"inflated": "zero-inflated ", "hurdle": "hurdle ", "truncated": "zero-truncated "}
        return zeros.get(self.zeros, "") + self.traits.title

    def instead(self, name: str, link: str | None = None) -> str:
        """The arguments that turn a model of this family into one of another, as advice.

        >>> Family("nbinom1", "log", "truncated").instead("poisson")
        'family="truncated_poisson"'
        """
        traits, given = _TRAITS[name], self.link != self.traits.links[0]
        prefix = "truncated_" * (self.zeros == "truncated" and traits.support == "count")
        kept = self.link if given else traits.links[0]
        link = link or (kept if kept in traits.links else traits.links[0])
        text = f'family="{prefix}{name}"' + f' with link="{link}"' * (link != kept)
        takes_zeros = not name.startswith(("quasi", "ordered"))
        if self.zeros in ("inflated", "hurdle") and not takes_zeros:
            return f"{text} without the model of the zeros"
        return text


def as_family(name: str, link: str | None = None) -> Family:
    """The family of that name, whatever its letter case and separators.

    >>> as_family("Negative Binomial")
    Family(name='negative_binomial', link='log', zeros='plain', linear_dispersion=False)
    """
    if not isinstance(name, str):
        raise InputError(f'family must be a name, such as "poisson"; got {type(name).__name__}')
    spelling = re.sub(r"[\s_.-]", "", name.casefold())
    plain = spelling.removeprefix("truncated")
    if plain not in _SPELLINGS:
        raise unknown("family", name, FAMILIES)
    traits = _TRAITS[_SPELLINGS[plain]]
    if plain != spelling and traits.support != "count":
        raise InputError(f"only counts can be truncated at zero, not the {traits.title} family")
    link = traits.links[0] if link is None else str(link).casefold()
    check_choice(f"the link of the {traits.title} family", link, traits.links)
    return Family(_SPELLINGS[plain], link, "plain" if plain == spelling else "truncated")
