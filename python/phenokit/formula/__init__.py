"""From a formula and data to matrices, terms and predictions.

The details that docs/formulas.md leaves out:

Names and constants. `Q("head length")` is a name in backticks, and `.` is every other column but
`id`. `T`, `F`, `TRUE`, `FALSE` and `pi` are constants, unless a column has that name. Within
`cbind`, `+` adds. Within `I`, both `^` and `**` are powers. Functions may have the prefix `np.`.

Arguments are R's: `log(x, base=)`, `scale(x, center=, scale=)`, `poly(x, degree, raw=)`,
`ns(x, df, knots=, Boundary.knots=)`, and `bs` with those of `ns` and `degree`. As in R, means and
knots come from every row that has `x`, even one that is dropped for lacking something else.

Logic. A comparison with a missing value is unknown, and its row is dropped with a warning. `&` and
`|` follow R, so `I(x > 2 & log(x - 2) > 0)` is false where x is 1. Any other NaN that a function
makes is an error, as are `<` and `>` on text or factors.

Factors. Levels are sorted by code point. Blank levels, levels that differ only in spaces, and
levels that the fit has not seen are errors. `factor(x, levels=)` must list every level. The
baseline is given by label in `C(x, reference=3)` and `relevel(x, "b")`, and by position from 1 in
`C(x, base=2)`, `C(x, contr.treatment(3, base=2))` and `relevel(x, 2)`. The codings are `treatment`,
`sum`, `helmert`, `poly` and `SAS`. Of a binomial response's two levels, the first is failure.

Quantities. Dates count days from 1 January 1970, durations count days, and 12% is 0.12, also where
they are text. `C(date)` makes a factor, and `I(date > "2021-03-25")` compares. Other text that
spells amounts is refused until it is converted or wrapped in `C`: `01/02/2024`, `2021-03`, `14:30`,
`1,250`, many levels like `12 mm`, and padded numbers such as `07`, which `I(+x)` converts.

A column is aliased when less than 1e-9 of its length lies outside the span of the earlier ones.
That gives a warning, unless nesting alone causes it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
