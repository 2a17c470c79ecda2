"""Mixed models: the level of their tests, and the study that chose the default estimator."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from validation.harness import LEVEL, Section, Study, fresh_permutations, markdown_table, replicate

ESTIMATORS = ("pooled", "components", "separate", "surrogate")
SUBJECTS, VARIABLES = 20, 8
ERROR_SETS, NULL_SETS, POWER_SETS = 30, 300, 100
FORMULA = "Y ~ arm + time + (1 | subject)"


def visits(rng: np.random.Generator, subjects: int) -> dict[str, Any]:
    """Subjects in two arms of unequal size, each seen at two to six of six times."""
    times = [rng.permutation(6)[: rng.integers(2, 7)] for _ in range(subjects)]
    subject = np.repeat(np.arange(subjects), [len(own) for own in times])
    return {"subject": subject, "time": np.concatenate(times) * 1.0, "arm": (subject % 5 < 2) * 1.0}


def traits(
    rng: np.random.Generator,
    effect: bool,
    spread: float,
    variables: int = VARIABLES,
    turned: bool = False,
) -> tuple[dict[str, Any], Any, Any]:
    """Data whose variables' Λ range over a factor of `spread`; their true coefficients; and each
    subject's true effects. If `turned`, no variable lies along an axis of Λ."""
    data, ratios = visits(rng, SUBJECTS), np.geomspace(spread**-0.5, spread**0.5, variables)
    random = rng.normal(size=(SUBJECTS, variables)) * ratios
    if turned:
        random = random @ np.linalg.qr(rng.normal(size=(variables, variables)))[0]
    fixed = effect * rng.normal(size=(2, variables)) * [[0.6], [0.09]]
    y = np.column_stack([data["arm"], data["time"]]) @ fixed + random[data["subject"]]
    return data | {"Y": y + rng.normal(size=y.shape)}, fixed, random


def fit(data: dict[str, Any], estimator: str) -> Any:
    few = {"components": 3} if estimator == "components" and data["Y"].shape[1] == VARIABLES else {}
    return pk.lmm(FORMULA, data, estimator=estimator, **few)


def by_estimator(spread: float, effect: bool, rng: np.random.Generator) -> list[float]:
    """P between subjects for each estimator, and then P within them, which all share."""
    data, permutations = traits(rng, effect, spread)[0], fresh_permutations(rng)
    p = [fit(data, x).anova(permutations=permutations, ss="strata").table["p"] for x in ESTIMATORS]
    return [*(own["arm"] for own in p), p[0]["time"]]


def rejection_table() -> str:
    rows = []
    for spread in (16, 1):
        level, power = (
            (
                np.array(replicate(partial(by_estimator, spread, effect), f"{spread} {sets}", sets))
                <= LEVEL
            ).mean(axis=0)
            for effect, sets in [(False, NULL_SETS), (True, POWER_SETS)]
        )
        rows.insert(
            0,
            [f"{spread}-fold", *(f"{a:.1%} / {b:.0%}" for a, b in zip(level, power, strict=True))],
        )
        print(*rows[0], sep=" | ", flush=True)
    header = ["Range of Λ", *(f"Between, {x}" for x in ESTIMATORS), "Within, all"]
    return f"""False positives among {NULL_SETS} data sets (chance gives 2.7% to 7.7%) / power among
{POWER_SETS}, with {VARIABLES} variables. The effect is equally large in every direction.

{markdown_table(header, rows)}"""


def fit_slopes(rng: np.random.Generator, effect: bool, ratios: Any) -> Any:
    data = visits(rng, SUBJECTS)
    subject, time = data["subject"], data["time"][:, None]
    own = rng.normal(size=(2, SUBJECTS, len(ratios))) * ratios
    y = own[0, subject] + 0.3 * own[1, subject, ::-1] * time
    y += rng.normal(size=y.shape) + effect * (0.2 * time + data["arm"][:, None])
    return pk.lmm("Y ~ time + arm + (time | subject)", data | {"Y": y})


def slopes(
    rng: np.random.Generator, effect: bool, permutations: pk.Permutations
) -> dict[str, float]:
    model = fit_slopes(rng, effect, np.geomspace(0.25, 4, VARIABLES))
    p = model.anova(permutations=permutations).table["p"]
    return {"Between subjects, pooled": p["arm"], "A term with a random slope": p["time"]}


def one_response(rng: np.random.Generator, effect: bool, _: pk.Permutations) -> dict[str, float]:
    p = fit_slopes(rng, effect, np.ones(1)).coef["p"]
    return {
        "Satterthwaite, between subjects": p["arm"],
        "Satterthwaite, a term with a random slope": p["time"],
    }


def crossed(
    rng: np.random.Generator, effect: bool, permutations: pk.Permutations
) -> dict[str, float]:
    subject, item = np.divmod(np.flatnonzero(rng.random(16 * 10) < 0.6), 10)
    y = rng.normal(size=(len(item), VARIABLES)) + effect * 0.8 * (subject % 2 + item % 2)[:, None]
    y += (rng.normal(size=(16, VARIABLES)) * np.geomspace(0.25, 4, VARIABLES))[subject]
    y += rng.normal(size=(10, VARIABLES))[item]
    data = {"Y": y, "subject": subject, "item": item, "arm": subject % 2, "kind": item % 2}
    model = pk.lmm("Y ~ arm + kind + (1 | subject) + (1 | item)", data)
    p = model.anova(permutations=permutations).table["p"]
    return {"Between subjects, pooled": p["arm"], "Between items": p["kind"]}


def wide(rng: np.random.Generator, effect: bool, permutations: pk.Permutations) -> dict[str, float]:
    """With many variables the null is narrow, so a small bias would show."""
    subject = np.repeat(np.arange(SUBJECTS), np.where(np.arange(SUBJECTS) < 6, 2, 6))
    arm, time = (subject < 6) * 1.0, rng.normal(size=len(subject))
    y = (rng.normal(size=(SUBJECTS, 200)) * np.geomspace(0.1, 1.6, 200))[subject]
    y += rng.normal(size=y.shape) + effect * (0.25 * arm + 0.05 * time)[:, None]
    model = pk.lmm(FORMULA, {"Y": y, "subject": subject, "arm": arm, "time": time})
    p = model.anova(permutations=permutations).table["p"]
    return {"Between subjects, pooled": p["arm"], "Within subjects": p["time"]}


def errors(spread: float, variables: int, turned: bool, rng: np.random.Generator) -> Any:
    """Squared errors of the subjects' effects and of the fixed ones, for each estimator."""
    data, fixed, random = traits(rng, True, spread, variables, turned)
    fits = [fit(data, estimator) for estimator in ESTIMATORS]
    return [
        [np.square(x.random_effects["subject"].to_numpy() - random).mean() for x in fits],
        [np.square(x.coef.to_numpy()[1:] - fixed).mean() for x in fits],
    ]


def error_table() -> str:
    rows = []
    for variables in (VARIABLES, 60):
        for spread, turned in [(1, False), (4, False), (16, False), (16, True)]:
            case = [str(variables), f"{spread}-fold" + ", rotated" * turned]
            found = replicate(partial(errors, spread, variables, turned), str(case), ERROR_SETS)
            random, fixed = np.sqrt(np.mean(found, axis=0))
            rows.append(
                [*case, *(f"{a:.3f} / {b:.3f}" for a, b in zip(random, fixed, strict=True))]
            )
    table = markdown_table(["Variables", "Range of Λ", *ESTIMATORS], rows)
    return f"""Root mean square error of the subjects' effects / of the fixed effects, over
{ERROR_SETS} data sets. In the rotated case, as in a shape, no variable lies along an axis of Λ.

{table}"""


def estimator_study() -> str:
    return f"""### Estimators of Λ

With {VARIABLES} variables, the components estimator has three components; with 60, its default.

{rejection_table()}

{error_table()}"""


SECTION = Section(
    "Mixed models",
    f"""
Unless stated, {SUBJECTS} subjects in two unequal arms are each seen two to six times, and there are
{VARIABLES} variables. Λ, the ratio of subject SD to residual SD, ranges over them as shown.
""",
    [
        Study("200 variables, Λ ranges 16-fold; the smaller arm is seen less often", wide),
        Study("Random slopes, Λ ranges 16-fold", slopes),
        Study("16 subjects crossed with 10 items, Λ ranges 16-fold", crossed),
        Study("One response, random slopes", one_response),
    ],
    estimator_study,
)
