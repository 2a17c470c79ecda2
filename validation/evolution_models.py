"""Models of evolution: their choice, their intervals, and the tests that rest on them."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from validation.harness import Section, Study, markdown_table, replicate

TRUTHS: dict[str, Any] = {
    "no tree": None,
    "brownian": "brownian",
    "lambda": ("lambda", 0.5),
    "ou": ("ou", 3.0),
    "eb": ("eb", -3.0),
}
CHOICE_SETS, COVERAGE_SETS = 100, 300


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def _tree(rng: np.random.Generator, n: int, fossils: bool = False) -> pk.Tree:
    """A pure-birth tree of height 1. With `fossils`, a third of the tips end early."""
    tree = pk.simulate_tree(n, seed=_seed(rng))
    lengths = tree.lengths / tree.height
    if fossils:
        lengths[tree.tip_nodes[::3]] *= rng.uniform(0.1, 0.9, len(tree.tip_nodes[::3]))
    return tree.with_lengths(lengths)


def _mixing(rng: np.random.Generator, p: int, decay: float) -> np.ndarray:
    """What turns independent variables into correlated ones of mean variance 1, whose j-th
    eigenvalue falls as j^-decay."""
    values = np.arange(1.0, p + 1) ** -decay
    return np.sqrt(values / values.mean())[:, None] * np.linalg.qr(rng.normal(size=(p, p)))[0]


def _evolved(rng: np.random.Generator, tree: pk.Tree, p: int, transform: Any = None) -> np.ndarray:
    return tree.simulate(p, transform=transform, seed=_seed(rng)).to_numpy()


def _fit(formula: str, tree: pk.Tree, columns: dict[str, Any], /, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        return pk.lm(formula, pk.Dataset(columns, tree.tips), **{"tree": tree} | options)


def _clade(tree: pk.Tree, share: float = 1 / 3) -> tuple[str, ...]:
    return min(map(tree.clade, tree.ancestor_nodes), key=lambda x: abs(len(x) - share * len(tree)))


def _penalised(fit: Any, draws: pk.Permutations) -> dict[str, float]:
    table = fit.manova(permutations=draws, penalised=True).table
    return {"`manova(penalised=True)`": table.loc["group", "p"]}


def manova(
    rng: np.random.Generator,
    effect: bool,
    draws: pk.Permutations,
    sizes: tuple[int, ...] = (20, 20),
    p: int = 100,
    spread: float = 1,
    covariates: int = 0,
    tails: float = np.inf,
) -> dict[str, float]:
    n, group = sum(sizes), np.repeat(list("abcd"[: len(sizes)]), sizes)
    y = rng.normal(size=(n, p)) @ _mixing(rng, p, 1)
    y /= np.sqrt(rng.chisquare(tails, (n, 1)) / tails) if tails < np.inf else 1
    y[group == "a"] *= spread
    y[group == "a"] += effect * rng.normal(size=p) * 0.75 * p**-0.25
    x = rng.normal(size=(n, max(covariates, 1)))
    y += x @ rng.normal(size=(x.shape[1], p)) * (covariates > 0)
    fit = pk.lm("y ~ x + group" if covariates else "y ~ group", {"y": y, "x": x, "group": group})
    return _penalised(fit, draws)


def manova_on_tree(
    rng: np.random.Generator, effect: bool, draws: pk.Permutations, truth: Any, of_clade: bool
) -> dict[str, float]:
    tree, p = _tree(rng, 40), 100
    y = _evolved(rng, tree, p, truth) @ _mixing(rng, p, 1)
    group = np.isin(tree.tips, _clade(tree)) if of_clade else _evolved(rng, tree, 1)[:, 0]
    group = group > np.median(group) if not of_clade else group
    y += effect * np.outer(group, rng.normal(size=p)) * (0.6 if of_clade else 0.25)
    return _penalised(_fit("y ~ group", tree, {"y": y, "group": group}), draws)


def with_error(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    tree = _tree(rng, 50)
    errors, group = rng.uniform(0.1, 0.6, 50), np.isin(tree.tips, _clade(tree))
    x = _evolved(rng, tree, 1) + rng.normal(0, 0.3, (50, 1))
    y = _evolved(rng, tree, 5) + errors[:, None] * rng.normal(size=(50, 5)) + effect * 0.25 * x
    found = {}
    for name, given in {"estimated": True, "known": errors}.items():
        fit = _fit("y ~ x + clade", tree, {"y": y, "x": x, "clade": group}, tip_error=given)
        p = fit.anova(2, draws).table["p"]
        found[f"Slope, {name} `tip_error`"] = p["x"]
        found |= {} if effect else {f"Clade, {name} `tip_error`": p["clade"]}
    return found


def _painted(rng: np.random.Generator, tree: pk.Tree) -> pk.PaintedTree:
    """Two regimes that switch about ten times, with at least eight tips in each."""
    while True:
        switches, states = rng.random(len(tree.parents)) < 0.1, np.zeros(len(tree.parents), int)
        for node, parent in enumerate(tree.parents[1:], 1):
            states[node] = states[parent] ^ switches[node]
        if 8 <= states[tree.tip_nodes].sum() <= len(tree) - 8:
            nodes = np.arange(1, len(states))
            names = np.array(["a", "b"])[states[1:]]
            return pk.PaintedTree.from_segments(tree, nodes, names, tree.lengths[1:])


def _faster(rng: np.random.Generator, tree: pk.PaintedTree, p: int, ratio: float) -> np.ndarray:
    return _evolved(rng, tree.with_lengths(tree.times @ [1, ratio]), p)


def rates(rng: np.random.Generator, effect: bool, _: pk.Permutations, p: int) -> dict[str, float]:
    tree = _painted(rng, _tree(rng, 60))
    y = _faster(rng, tree, p, 2.5 if effect else 1) + rng.normal(0, 0.2, (60, p))
    fit = _fit("y ~ 1", tree, {"y": y @ _mixing(rng, p, 1)}, regimes=tree)
    return {"Equal rates among regimes": fit.evolution().table.loc["rate[a]", "p"]}


def _pulled(rng: np.random.Generator, tree: pk.PaintedTree, p: int, gap: float) -> np.ndarray:
    """Traits under α = 3, whose optimum is 0 in regime a and `gap` in b."""
    means = np.full(len(tree.parents), gap * tree.node_states[0], float)
    for node, parent in enumerate(tree.parents[1:], 1):
        optimum = gap * tree.node_states[node]
        means[node] = optimum + (means[parent] - optimum) * np.exp(-3 * tree.lengths[node])
    return _evolved(rng, tree, p, ("ou", 3)) + means[tree.tip_nodes, None]


def optima(
    rng: np.random.Generator, effect: bool, draws: pk.Permutations, p: int
) -> dict[str, float]:
    tree = _painted(rng, _tree(rng, 60))
    y = _pulled(rng, tree, p, effect * 0.6 * p**-0.25) @ _mixing(rng, p, 1)
    fit = _fit("y ~ 1", tree, {"y": y}, regimes=tree, transform="ou")
    return {"Optima: `anova` of `regime`": fit.anova(permutations=draws).table.loc["regime", "p"]}


def _with_gaps(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    gaps = rng.random(y.shape) < 0.25
    return np.where(gaps & ~gaps.all(axis=1, keepdims=True), np.nan, y)


def imputed(rng: np.random.Generator, effect: bool, draws: pk.Permutations) -> dict[str, float]:
    tree = _tree(rng, 50)
    x = _evolved(rng, tree, 1, ("lambda", 0.8))
    y = _evolved(rng, tree, 4, ("lambda", 0.8)) @ _mixing(rng, 4, 1) + effect * 0.25 * x
    columns, few = {"y": _with_gaps(rng, y), "x": x}, pk.Permutations(59, seed=draws.seed)
    table = _fit("y ~ x", tree, columns, missing="impute").anova(permutations=few).table
    return {'`missing="impute"`': table.loc["x", "p"]}


def _uncertain(rng: np.random.Generator, count: int) -> list[pk.Tree]:
    """Draws about one tree, with jittered lengths and swapped neighbours; the first is true."""
    centre = _tree(rng, 40)

    def drawn() -> pk.Tree:
        tips, jitter = np.array(centre.tips), rng.lognormal(0, 0.4, len(centre.lengths))
        names = tips[np.argsort(np.arange(40) + rng.normal(0, 1, 40))]
        return centre.with_lengths(centre.lengths * jitter).rename(
            dict(zip(tips, names, strict=True))
        )

    return [drawn() for _ in range(count + 1)]


def covarying(p: int, effect: bool, rng: np.random.Generator) -> list[bool]:
    truth, *trees = _uncertain(rng, 5)
    x, y = (truth.simulate(p, seed=_seed(rng)) for _ in range(2))
    found = pk.pls(x, y + effect * x, tree=trees, permutations=99)
    return [found.table["p"].iloc[0] <= 0.05, found.each["p"].iloc[0] <= 0.05]


def sampled_trees(
    rng: np.random.Generator, effect: bool, draws: pk.Permutations, p: int = 4
) -> dict[str, float]:
    truth, *trees = _uncertain(rng, 8)
    x, y = _evolved(rng, truth, 1), _evolved(rng, truth, p)
    fit = _fit("y ~ x", truth, {"y": y + effect * 0.3 * x, "x": x}, tree=trees)
    few = pk.Permutations(99, seed=draws.seed)
    found = fit.anova(permutations=few)
    return {"`anova`, pooled over 8 trees": found.table.loc["x", "p"]}


def chosen(truth: str, p: int, decay: float, rng: np.random.Generator) -> bool:
    tree = _tree(rng, 40)
    y = _evolved(rng, tree, p, TRUTHS[truth]) if TRUTHS[truth] else rng.normal(size=(40, p))
    columns = {"y": y @ _mixing(rng, p, decay)}
    fits = {name: _fit("y ~ 1", tree, columns, transform=name) for name in list(TRUTHS)[1:]}
    fits["no tree"] = pk.lm("y ~ 1", pk.Dataset(columns, tree.tips))
    return pk.compare_models(fits, permutations=0).best == truth


def _covers(table: pd.DataFrame, truths: dict[Any, float]) -> dict[str, bool]:
    return {
        name if isinstance(name, str) else f"optimum[{name[0]}]": bool(
            table.loc[name, "lower"] <= truth <= table.loc[name, "upper"]
        )
        for name, truth in truths.items()
    }


def covered(scenario: str, rng: np.random.Generator) -> dict[str, bool]:
    tree = _tree(rng, 60, fossils="fossils" in scenario)
    p = int(scenario.split()[0])
    mixing, errors = _mixing(rng, p, 1), rng.uniform(0.1, 0.4, 60)
    if "gaps" in scenario:
        rows = np.repeat(_evolved(rng, tree, p, ("lambda", 0.7)) @ mixing, 3, axis=0)
        y = _with_gaps(rng, rows + rng.normal(0, 0.4, rows.shape))
        found = pk.phylo_impute(pd.DataFrame(y, np.repeat(tree.tips, 3), list("xyz")), tree)
        rate = mixing.T @ mixing
        r = rate[0, 1] / np.sqrt(rate[0, 0] * rate[1, 1])
        truths = {"lambda": 0.7, "rate[x]": rate[0, 0], "rate correlation[x, y]": r}
        misses = np.abs(found.means.to_numpy() - rows[::3]) / found.se.to_numpy()
        covers = _covers(found.parameters(), truths | {"within[x]": 0.16, "root[x]": 0})
        return covers | {"a species' mean": bool(misses[0, 0] < 1.96)}
    if "rates" in scenario:
        tree = _painted(rng, tree)
        y = _faster(rng, tree, p, 3) @ mixing
        model = _fit("y ~ 1", tree, {"y": y}, regimes=tree, transform="brownian").evolution()
        return _covers(model.table, {"rate[a]": 1, "rate[b]": 3})
    if "optima" in scenario:
        tree = _painted(rng, tree)
        y = _pulled(rng, tree, p, 1)[:, 0]
        model = _fit("y ~ 1", tree, {"y": y}, regimes=tree, transform="ou").evolution()
        covers = _covers(model.optima, {("a", "y"): 0, ("b", "y"): 1})
        return _covers(model.table, {"alpha": 3, "rate": 1}) | covers
    if "error" in scenario:
        known = "known" in scenario
        noise = (errors[:, None] if known else 0.3) * rng.normal(size=(60, p))
        y = (_evolved(rng, tree, p, ("ou", 2)) + noise) @ mixing
        fit = _fit("y ~ 1", tree, {"y": y}, transform="ou", tip_error=errors if known else True)
        truths = {"alpha": 2.0, "rate": 1} | ({} if known else {"tip error": 0.09})
        return _covers(fit.evolution().table, truths)
    if "pull" in scenario:
        y = _evolved(rng, tree, p, ("ou", 2)) @ mixing
        return _covers(
            _fit("y ~ 1", tree, {"y": y}, transform="ou").evolution().table, {"alpha": 2}
        )
    y = _evolved(rng, tree, p, ("lambda", 0.6)) @ mixing
    fit = _fit("y ~ 1", tree, {"y": y}, penalised="penalised" in scenario)
    return _covers(fit.evolution().table, {"lambda": 0.6, "rate": 1})


CHOICES = [(5, 1), (90, 0), (90, 1), (90, 2)]
INTERVALS = [
    "1 trait",
    "6 traits",
    "100 traits",
    "100 traits, penalised",
    "100 traits, a pull, fossils",
    "1 trait, known errors, fossils",
    "6 traits, estimated error, fossils",
    "1 trait, two optima",
    "1 trait, two rates",
    "100 traits, two rates",
    "3 traits, 3 individuals, gaps",
]


def _rates(results: Iterable[dict[str, bool]]) -> str:
    return ", ".join(f"`{name}` {x:.0%}" for name, x in pd.DataFrame(results).mean().items())


def extra() -> str:
    def share(truth: str, p: int, decay: float) -> str:
        name = f"{truth} {p} {decay}"
        return f"{np.mean(replicate(partial(chosen, truth, p, decay), name, CHOICE_SETS)):.0%}"

    spectra = ["equal", "1/j", "1/j²"]
    choices = [
        [str(p), spectra[decay], *(share(truth, p, decay) for truth in TRUTHS)]
        for p, decay in CHOICES
    ]
    coverage = [[x, _rates(replicate(partial(covered, x), x, COVERAGE_SETS))] for x in INTERVALS]
    blocks = [
        [
            name,
            *(
                f"{x:.0%}"
                for x in np.mean(replicate(partial(covarying, *case), name, sets), axis=0)
            ),
        ]
        for name, case, sets in [
            ("Independent, 3 + 3 variables, 100 sets", (3, False), 100),
            ("Independent, 15 + 15 variables, 100 sets", (15, False), 100),
            ("Correlated by 0.7, 3 + 3 variables, 25 sets", (3, True), 25),
        ]
    ]
    header = ["Variables", "Eigenvalues", "No tree", "Brownian", "λ = 0.5", "α = 3", "r = −3"]
    return "\n\n".join(
        [
            "### Choosing a model of evolution",
            f"How often `compare_models` picks the true one of these, in {CHOICE_SETS} sets of "
            "40 species.",
            markdown_table(header, choices),
            "### Intervals",
            f"How often a 95% interval holds the truth, in {COVERAGE_SETS} sets of 60 species.",
            markdown_table(["Scenario", "Coverage"], coverage),
            "### Covariation on an uncertain tree",
            "How often `pls` gives P ≤ 0.05 for 40 species, when no tree at hand is the true one.",
            markdown_table(["Blocks", "Pooled over 5 trees", "On one of them"], blocks),
        ]
    )


SECTION = Section(
    "Models of evolution",
    """
Trees are pure-birth trees of height 1. The variables are correlated, with eigenvalues that fall as
1/j. The MANOVA has 100 of them unless a row says otherwise. An uncertain tree is a sample with
jittered lengths and swapped neighbours, of which the truth is one more draw.
""",
    [
        Study("20 v 20", manova),
        Study("10 v 40, the 10 with SD × 1.5", partial(manova, sizes=(10, 40), spread=1.5)),
        Study("10 v 40, the 10 with SD × 0.6", partial(manova, sizes=(10, 40), spread=0.6)),
        Study("3 v 30, the 3 with SD × 2", partial(manova, sizes=(3, 30), spread=2)),
        Study(
            "three groups of 15, after 8 covariates", partial(manova, sizes=(15,) * 3, covariates=8)
        ),
        Study(
            "heavy tails (t₄), 8 v 24, 20 variables", partial(manova, sizes=(8, 24), p=20, tails=4)
        ),
        Study(
            "40 species, λ = 0.8, a clade against the rest",
            partial(manova_on_tree, truth=("lambda", 0.8), of_clade=True),
        ),
        Study(
            "40 species, α = 2 but λ fitted, a group that evolves",
            partial(manova_on_tree, truth=("ou", 2), of_clade=False),
        ),
        Study("50 species with unequal errors, 5 traits", with_error),
        Study("60 species with error at the tips, 1 trait", partial(rates, p=1)),
        Study("60 species with error at the tips, 50 traits", partial(rates, p=50)),
        Study("60 species, α = 3, 1 trait", partial(optima, p=1)),
        Study("60 species, α = 3, 50 traits", partial(optima, p=50)),
        Study("50 species, 4 traits, a quarter of the cells missing", imputed),
        Study("40 species, 4 traits, an uncertain tree", sampled_trees),
        Study("40 species, 50 traits, an uncertain tree", partial(sampled_trees, p=50)),
    ],
    extra,
)
