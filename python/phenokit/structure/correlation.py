"""What users write to ask for correlation in time or space."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from phenokit.errors import InputError, check_choice, warn, whole_number

SMOOTHNESS = (0.5, 1.5, 2.5, np.inf)
MAX_NEIGHBOURS = 200
LONGITUDE, LATITUDE = (
    re.compile(rf"(?i)(decimal)?_?{x}") for x in ("lon(g|gitude)?", "lat(itude)?")
)


def _names(given: Any, argument: str) -> tuple[str, ...]:
    names = () if given is None else (given,) if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)):
        raise InputError(f"{argument} takes the name of a column, or a list of names")
    if len(set(names)) < len(names):
        raise InputError(f"{argument} names a column twice: {list(names)}")
    return tuple(names)


def _written(value: Any) -> str:
    """The value as Python source."""
    if isinstance(value, tuple):
        value = value[0] if len(value) == 1 else list(value)
    if isinstance(value, str | list):
        return json.dumps(value, ensure_ascii=False)
    return 'float("inf")' if value == np.inf else repr(value)


@dataclass(frozen=True, repr=False)
class Correlation:
    """A correlation in time or space, from `ar1` or `matern`, for `residual=` or `cov=`.

    Notes
    -----
    **Where it goes.** As `residual=` of a Gaussian model with the identity link, it correlates the
    residuals. `fitted`, `residuals`, `predict()` without new rows, marginal means and a GAM's
    `sample` then leave that correlation out. In any other family, each row gets a latent effect on
    the scale of the link, named as in `site:year (ar1)`, and a nugget is a second, independent
    effect. These count as random effects, so `fitted` includes them. A Gaussian gets this latent
    form too if its dispersion has random terms, or a link other than the log. In `cov=`, it
    correlates the effects of a grouping's levels, and its columns must be constant within each
    level.

    **Inference.** `correlation_parameters` has the estimates, and for one response `derive` gives
    their limits. `lmm` and `glmm` also list them in `variance_intervals`, and test the correlation
    as a whole in `random_tests`. Tests of fixed terms allow for its uncertainty by Satterthwaite's
    degrees of freedom. Where maximum likelihood would underestimate it, `glmm` takes its errors
    from the restricted fit. A smooth and a correlation can explain the same pattern, so `gam` tests
    each smooth by refitting without it. `like_r=True` takes the parameters as known, as glmmTMB and
    mgcv do.

    In a single series or field, the best fit can be a random walk, whose correlation hardly falls
    over the data. The fit then warns that its variance and mean are undetermined. Slopes and
    forecasts remain valid.

    **Data.** A row without its time or place is dropped, with a warning. These are refused:

    - A time that is repeated within a series. For replicates,
      `matern("year", within="site", nugget=True)` is the same model with a nugget.
    - Several rows at one site, in a Gaussian model without a nugget.
    - A level of `by` that has no two rows in one series or field.
    - Series that are too short: two times cannot separate ρ from a nugget, or from a random
      intercept.

    The rows of one series or field may have up to 5,000 random effects among them, and time grows
    with the number of rows times that number.
    """

    kind: Literal["ar1", "matern"]
    axes: tuple[str, ...]
    within: tuple[str, ...] = ()
    smoothness: float = 0.5
    nugget: bool = False
    by: str | None = None
    geographic: bool = False
    neighbours: int | None = None
    order: Literal["spread", "given"] = "spread"

    def __post_init__(self) -> None:
        if not self.axes:
            raise InputError(f"{self.kind} needs the name of a column of times or coordinates")
        check_choice("nugget", self.nugget, (False, True))
        check_choice("smoothness", self.smoothness, SMOOTHNESS)
        check_choice("order", self.order, ("spread", "given"))
        if not isinstance(self.by, str | None):
            raise InputError("by takes the name of one column")
        if self.neighbours is not None:
            whole_number("neighbours", self.neighbours, 1, MAX_NEIGHBOURS)
        if self.geographic and len(self.axes) != 2:
            raise InputError("geographic=True needs two columns: longitude, and then latitude")
        if twice := set(self.axes) & set(self.blocks):
            raise InputError(f"{twice.pop()!r} cannot be both a coordinate and a group")

    @property
    def blocks(self) -> tuple[str, ...]:
        """The columns whose combinations are independent of each other."""
        return tuple(dict.fromkeys([self.by, *self.within] if self.by else self.within))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.blocks + self.axes

    def __mul__(self, other: Correlation) -> Correlation:
        """AR(1) × AR(1)."""
        if not (isinstance(other, Correlation) and self.kind == other.kind == "ar1"):
            raise InputError('only ar1 multiplies ar1, as in pk.ar1("row") * pk.ar1("column")')
        if self.by and other.by and self.by != other.by:
            raise InputError("the two factors must have the same by=")
        return replace(
            self,
            axes=_names(self.axes + other.axes, "the product"),
            within=tuple(dict.fromkeys(self.within + other.within)),
            nugget=self.nugget or other.nugget,
            by=self.by or other.by,
        )

    def __repr__(self) -> str:
        own = (
            (x.name, value)
            for x in fields(self)[2:]
            if (value := getattr(self, x.name)) != x.default
        )
        options = "".join(f", {name}={_written(value)}" for name, value in own)
        return f"pk.{self.kind}({_written(self.axes)}{options})"


def ar1(
    time: str | Sequence[str],
    within: str | Sequence[str] | None = None,
    nugget: bool = False,
    *,
    by: str | None = None,
) -> Correlation:
    """First-order autoregression: two values that are `t` apart have the correlation ρᵗ.

    Give it as `residual=` to `lmm`, `glmm`, `gam` or `gblup`, or in `cov=` for a grouping's levels.

    Parameters
    ----------
    time : str or list of str
        A column of numbers, dates (in days) or ordered categories. Times may have gaps or be
        irregular; ρ can be negative only if they are evenly spaced. Two columns, such as a field's
        rows and columns, give AR(1) × AR(1).
    within : str or list of str, optional
        The columns that name each series. Series are independent, and share ρ.
    nugget : bool
        Whether a share of the variance is independent noise, such as measurement error. glmmTMB's
        `ar1` has one, and nlme's `corAR1` has none.
    by : str, optional
        A column whose levels are independent and each have their own parameters. To give each its
        own variance too, add the column to the model's `dispersion`.

    Notes
    -----
    ρ is the correlation at one unit of the column. If it is negative, predictions are possible only
    at whole steps. `ar1("row") * ar1("column")` is the same as `ar1(["row", "column"])`.

    One series is always fitted exactly, in linear time. AR(1) × AR(1) without a nugget is exact
    too, unless most of the grid is empty; then it is treated as `matern` treats a field.
    `Correlation` says how each model uses the structure.

    Examples
    --------
    >>> ar1("year", within="site")
    pk.ar1("year", within="site")
    """
    return Correlation("ar1", _names(time, "time"), _names(within, "within"), nugget=nugget, by=by)


def matern(
    coordinates: str | Sequence[str],
    smoothness: float = 0.5,
    nugget: bool = False,
    *,
    within: str | Sequence[str] | None = None,
    by: str | None = None,
    geographic: bool | None = None,
    neighbours: int | None = None,
    order: Literal["spread", "given"] = "spread",
) -> Correlation:
    """A Matérn field, whose correlation falls with the distance `d` over an estimated range ℓ.

    Give it as `residual=` to `lmm`, `glmm`, `gam` or `gblup`, or in `cov=` for a grouping's levels.

    Parameters
    ----------
    coordinates : str or list of str
        Columns in one unit of length.
    smoothness : {0.5, 1.5, 2.5, inf}
        ν. With a = √(2ν) d/ℓ, the correlation is e⁻ᵃ (the exponential), (1 + a)e⁻ᵃ or
        (1 + a + a²/3)e⁻ᵃ. Infinity gives the Gaussian, exp(−d²/2ℓ²).
    nugget : bool
        Whether a share of the variance is independent noise. Rows at one site need it.
    within, by : str, optional
        As in `ar1`.
    geographic : bool, optional
        Whether the columns are longitude and latitude in degrees. Distances are then straight
        lines between points on the globe, in km.
    neighbours : int, optional
        Condition each site on only so many earlier ones (Vecchia's approximation). By default a
        field is exact up to 2,500 sites, or 1,000 if it is latent, and has 20 or 10 beyond.
    order : {"spread", "given"}
        For that approximation: from far apart to close together, or in the order of the rows.

    Notes
    -----
    The approximation takes linear time for residuals, and kriging then uses the 60 nearest sites. A
    latent field may have 15,000 sites, and its time grows faster than their number. Giving
    `neighbours` asks for the approximation at any size. Compare likelihoods only between fits with
    the same `neighbours`. To choose the smoothness, use `compare_models`. `Correlation` says how
    each model uses the structure.

    Examples
    --------
    >>> matern(["east", "north"], smoothness=1.5, nugget=True)
    pk.matern(["east", "north"], smoothness=1.5, nugget=True)
    """
    axes = _names(coordinates, "coordinates")
    check_choice("geographic", geographic, (None, False, True))
    named = [any(x.fullmatch(name) for name in axes) for x in (LONGITUDE, LATITUDE)]
    if all(named) and geographic is None:
        warn(
            f"{' and '.join(axes)} are taken as coordinates on a plane; for degrees, give "
            "longitude first and geographic=True, and otherwise geographic=False"
        )
    if all(named) and geographic and LATITUDE.fullmatch(axes[0]):
        raise InputError("geographic=True takes longitude first, and then latitude")
    blocks = _names(within, "within")
    return Correlation(
        "matern", axes, blocks, smoothness, nugget, by, bool(geographic), neighbours, order
    )


def as_correlation(given: Any) -> Correlation | None:
    """The user's `residual=`."""
    if not isinstance(given, Correlation | None):
        raise InputError(
            'residual must be pk.ar1("time", within="subject") or pk.matern(["x", "y"]); '
            f"got {type(given).__name__}"
        )
    return given
