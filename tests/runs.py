"""Every kind of resampling at a small size, and work for `distribute` that workers can import."""

import os
import signal
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import phenokit as pk
from linear_models import simulated
from phenokit.runtime.progress import Job


@cache
def inputs():
    rng = np.random.default_rng(0)
    table = simulated(48, 5) | {"subject": np.arange(48) % 12, "visit": np.arange(48) // 12}
    table |= {"arm": table["subject"] % 2, "count": rng.poisson(2, 48)}
    tree = pk.simulate_tree(24, seed=1)
    angles = np.linspace(0.3, 2 * np.pi - 0.3, 8)
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) * np.arange(1, 9)[:, None] ** 0.1
    raw = rng.normal(outline, 0.03, (48, 8, 2))
    return SimpleNamespace(
        table=table,
        fit=pk.lm("y ~ x + a * b", table),
        tree=tree,
        traits=tree.simulate(6, seed=2),
        raw=raw,
        shapes=pk.gpa(raw),
        halves=np.arange(8) // 4,
    )


def rates(d, draws, **how):
    return pk.evolutionary_rates(d.traits, d.tree, permutations=draws, **how).null


def mixed(d, draws, formula):
    return pk.lmm(formula, d.table).anova(permutations=draws).null


def modularity(d, draws, null):
    return pk.modularity(d.shapes, d.halves, null=null, permutations=draws)


def chains(d):
    formula = f"{d.traits.columns[0]} ~ 1"
    fit = pk.bayesian_gblup(formula, d.traits, d.tree.covariance(), chains=5, draws=2000)
    return fit.breeding_values


GROUPS, MODULES = np.arange(24) % 2, [0, 0, 0, 1, 1, 1]
TESTS = {
    "anova": lambda d, n: d.fit.anova(2, n).null,
    "manova": lambda d, n: d.fit.manova(permutations=n).table,
    "coefficients": lambda d, n: d.fit.test_coefficients(permutations=n).table,
    "predictions": lambda d, n: d.fit.predict(confidence=0.9, permutations=n).upper,
    "pairwise": lambda d, n: d.fit.pairwise("a", permutations=n).null,
    "disparity": lambda d, n: d.fit.disparity("a", permutations=n).null,
    "trajectories": lambda d, n: d.fit.trajectories("b", "a", permutations=n).table,
    "allometry": lambda d, n: pk.lm("y ~ x * a", d.table).allometry("x", "a", permutations=n).table,
    "models": lambda d, n: pk.compare_models(pk.lm("y ~ x", d.table), d.fit, permutations=n).table[
        "z"
    ],
    "subjects": lambda d, n: pk.lm("y ~ x", d.table, subjects="subject").anova(1, n).null,
    "symmetry": lambda d, n: (
        pk.symmetry(d.raw, pairs=[(0, 7), (1, 6), (2, 5), (3, 4)], permutations=n).table
    ),
    "measurement error": lambda d, n: (
        pk.measurement_error(d.shapes, d.table["subject"], d.table["visit"], permutations=n).table
    ),
    "pgls": lambda d, n: (
        pk.lm(" ~ ".join(d.traits.columns[:2]), d.traits, tree=d.tree).anova(1, n).null
    ),
    "signal": lambda d, n: pk.phylo_signal(d.traits, d.tree, permutations=n).null,
    "signal by axis": lambda d, n: pk.phylo_signal(d.traits, d.tree, permutations=n).eigen().table,
    "permuted rates": lambda d, n: rates(d, n, groups=GROUPS, null="permutation"),
    "simulated rates": lambda d, n: rates(d, n, groups=GROUPS, null="simulation"),
    "rates of modules": lambda d, n: rates(d, n, modules=MODULES, null="simulation"),
    "pls": lambda d, n: pk.pls(d.table["y"][:, :2], d.table["y"][:, 2:], permutations=n).null,
    "integration": lambda d, n: (
        pk.integration(d.shapes, d.halves, null="geometric", permutations=n).null
    ),
    "shuffled modules": lambda d, n: modularity(d, n, "permutation").null,
    "contiguous modules": lambda d, n: modularity(d, n, "contiguous").null,
    "simulated modules": lambda d, n: modularity(d, n, "geometric").null,
    "bootstrapped modules": lambda d, n: modularity(d, 0, "permutation").bootstrap(n),
    "ranked partition": lambda d, n: pk.k_modules(d.shapes, d.halves, permutations=n).null,
    "best partition": lambda d, n: pk.k_modules(d.shapes, 2, permutations=n).null,
    "mixed": lambda d, n: mixed(d, n, "y ~ visit + x + (1 | subject)"),
    "mixed strata": lambda d, n: mixed(d, n, "y ~ visit + arm + (visit | subject)"),
    "network": lambda d, n: pk.bootstrap_network(d.traits, replicates=n.n).edges["strength"],
    "chains": lambda d, n: chains(d),
    "basis size": lambda d, n: pk.gam("z ~ s(x, k=5)", d.table).check_basis(n).table["p"],
    "diagnosis": lambda d, n: (
        pk.glm("count ~ x", d.table, family="poisson").diagnose(simulations=299).table["p"]
    ),
}


def numbers(name, like_r=False):
    """The bytes of a test's numbers."""
    result = TESTS[name](inputs(), pk.Permutations(41, like_r=like_r))
    return np.asarray(result, float).tobytes()


single_machine = cache(numbers)


def note(folder, word):
    with Path(folder, word).open("a") as file:
        file.write(f"{os.getpid()}\n")


def notes(folder, word):
    """The process behind each `note` of that word."""
    path = Path(folder, word)
    return list(map(int, path.read_text("utf-8").split())) if path.exists() else []


def wait_for(condition):
    """Without a limit of its own: pytest's ends a test that hangs, and shows where."""
    while not condition():
        time.sleep(0.01)


class Traveller:
    """Data that note each process that unpacks them."""

    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        self.folder = state["folder"]
        note(self.folder, "arrived")


def squares(start, stop):
    return np.arange(start, stop)[:, None] ** [1, 2]


def shared_squares(data, start, stop):
    """Waits until two processes have joined in."""
    note(data.folder, "worked")
    wait_for(lambda: len(set(notes(data.folder, "worked"))) > 1)
    return squares(start, stop)


def killing_once(folder, victim, others, statistic, start, stop):
    """`statistic`, whose process dies with `others` when it first meets the item `victim`."""
    if start <= victim < stop and not notes(folder, "killed"):
        note(folder, "killed")
        for process in [*set(others) - {os.getpid()}, os.getpid()]:
            os.kill(process, signal.SIGKILL)
    return statistic(start, stop)


def endless(folder, start, stop):
    """Reports to its job as the core does, until that stops it."""
    job = Job()
    note(folder, "started")
    try:
        wait_for(lambda: job.update(0, 1))
    finally:
        note(folder, "stopped")


def refusing(start, stop):
    raise pk.InputError("these data will not do")


def strides_of(arrays, start, stop):
    return np.array([[(*array.strides, array[-1, 0]) for array in arrays]] * (stop - start))
