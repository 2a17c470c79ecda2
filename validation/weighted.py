"""Weights must put variation where it arose, and leave later tests their level."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import phenokit as pk

from validation import shapes
from validation.harness import Section, Study, markdown_table, replicate

SETS, SPECIMENS, MANY = 30, 50, 200
FITS: dict[str, Callable[[np.ndarray], pk.Alignment]] = {
    "gpa": pk.gpa,
    **{
        name: partial(pk.weighted_gpa, covariance=name)
        for name in ("variances", "directions", "landmarks", "separable")
    },
    "resistant": pk.resistant_gpa,
}


def _with_nose(shape: np.ndarray, nose: int) -> np.ndarray:
    return np.diag(np.repeat(np.where(np.arange(len(shape)) == nose, 10.0, 1.0), shape.shape[1]))


def pinocchio(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _with_nose(shape, int(rng.integers(len(shape))))


def long_nose(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return _with_nose(shape, int(np.linalg.norm(shape, axis=1).argmax()))


def correlated_pinocchio(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return pinocchio(rng, shape) @ shapes.exponential(rng, shape)


NOISES = shapes.NOISES | {
    pinocchio: "Pinocchio",
    long_nose: "Pinocchio at the tip",
    correlated_pinocchio: "Pinocchio and decay",
}


def simulate(
    rng: np.random.Generator, name: str, noise: shapes.Noise, n: int = SPECIMENS
) -> tuple[np.ndarray, np.ndarray]:
    """Specimens, and each landmark's true variance."""
    shape = shapes.template(name, False)[0]
    root = noise(rng, shape)
    root = root * shapes.DISTANCE_TO_MEAN / np.linalg.norm(root)
    deviations = rng.normal(size=(n, root.shape[1])) @ root.T
    return shape + deviations.reshape(n, *shape.shape), np.sum(root.reshape(len(shape), -1) ** 2, 1)


def anova(
    name: str, noise: shapes.Noise, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    coords, variances = simulate(rng, name, noise, 30)
    group = np.repeat([0, 1], [10, 20])
    coords[group == 1] += effect * rng.normal(
        0, 0.3 * np.median(variances) ** 0.5, coords.shape[1:]
    )

    def p(fit: str) -> float:
        data = FITS[fit](coords).to_dataset().assign(group=group)
        return pk.lm("shape ~ group", data).anova(permutations=draws).table["p"].iloc[0]

    fits = ("variances", "resistant") if name == "ellipse" else ("variances",)
    return {f"anova after {fit}": p(fit) for fit in fits}


def modules(
    noise: shapes.Noise, rng: np.random.Generator, effect: bool, draws: pk.Permutations
) -> dict[str, float]:
    coords, variances = simulate(rng, "ellipse", noise)
    labels = shapes.Scenario("ellipse", noise).labels
    loadings = effect * rng.normal(0, 0.6, coords.shape[1:]) * np.sqrt(variances)[:, None]
    factors = rng.normal(size=(SPECIMENS, 2, 1))
    results = {}
    for fit in ("variances", "resistant"):
        for test, parts in (pk.modularity, labels), (pk.integration, 0 * labels):
            if effect or test is pk.modularity:
                aligned = FITS[fit](coords + factors[:, parts] * loadings)
                nulls = {"spatial": pk.spatial_null(aligned)}
                if fit == "variances" and noise is shapes.unequal:
                    nulls["geometric"] = pk.geometric_null(aligned)
            for name, null in nulls.items():
                found = test(aligned, labels, null=null, permutations=draws)
                results[f"{test.__name__} ({name}) after {fit}"] = found.p
    return results


def errors(name: str, noise: shapes.Noise, rng: np.random.Generator) -> tuple[list[float], ...]:
    """Each fit's error in the shares of variance, and its squared error in the deviations."""
    coords, variances = simulate(rng, name, noise, MANY)
    truth = coords - coords.mean(axis=0)
    fits = [fit(coords) for fit in FITS.values()] + [pk.weighted_gpa(coords, variances)]
    estimates = [aligned.coords.var(axis=0).sum(axis=1) for aligned in fits]
    estimates.append(pk.weighted_gpa(coords).variances)
    squares = []
    for aligned in fits:
        left, _, right = np.linalg.svd(aligned.mean.T @ coords.mean(axis=0))
        squares.append(np.sum(((aligned.coords - aligned.mean) @ left @ right - truth) ** 2))
    ratios = [found / found.sum() / (variances / variances.sum()) for found in estimates]
    return [np.abs(np.log(ratio)).mean() for ratio in ratios], squares


def recovery() -> str:
    others = shapes.isotropic, shapes.unequal, shapes.directed, shapes.exponential
    cases = [
        *product(("ellipse", "helix", "plethodon"), (pinocchio, long_nose)),
        *product(("ellipse", "helix"), (*others, correlated_pinocchio)),
    ]
    tables: tuple[list[list[str]], ...] = [], []
    for name, noise in cases:
        label = f"{name}, {NOISES[noise]}"
        results = replicate(partial(errors, name, noise), label, SETS)
        shares, squares = (np.mean(kind, axis=0) for kind in zip(*results, strict=True))
        tables[0].append([label, *(f"{x:.2f}" for x in (shares[0], *shares[1:] / shares[0]))])
        tables[1].append([label, *(f"{x:.2f}" for x in squares[1:] / squares[0])])
    fits = [*list(FITS)[1:], "true variances given"]
    return "\n\n".join(
        [
            f"The mean over landmarks of |log(share of variance / true share)|, on {SETS} sets of "
            f"{MANY} specimens:\nthat of `gpa`, and the others as multiples of it. Shares are "
            "those of the aligned coordinates, which\nlack what the fit removed. In the last "
            "column they are those of the default's `.variances`.",
            markdown_table(["Scenario", "gpa", *fits, "`.variances`"], tables[0]),
            "The squared error of the specimens' deviations from the mean, as a multiple of that "
            "of `gpa`.\nIt is all error of position, size and orientation.",
            markdown_table(["Scenario", *fits], tables[1]),
        ]
    )


SECTION = Section(
    "Weighted superimposition",
    "Fits are named by the `covariance` that `weighted_gpa` estimates; `resistant` is "
    "`resistant_gpa`.\nPinocchio has one landmark with ten times the others' standard deviation: "
    "any, or the outermost.\n"
    "The ellipse (2D) and helix (3D) have 16 landmarks. ANOVA compares 10 specimens with 20.",
    [
        Study("ellipse, Pinocchio", partial(anova, "ellipse", pinocchio)),
        Study("helix, exponential decay", partial(anova, "helix", shapes.exponential)),
        Study("ellipse, unequal variances", partial(modules, shapes.unequal)),
        Study("ellipse, Pinocchio and decay", partial(modules, correlated_pinocchio)),
    ],
    recovery,
)
