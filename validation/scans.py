"""Genome scans: the far tail of their P values, their thresholds, and their power."""

from functools import cache, partial
from typing import Any

import numpy as np
import phenokit as pk
from scipy.special import chdtri

from validation.harness import Section, Study, markdown_table, replicate

N, KINSHIP_MARKERS, TESTED, POOL = 300, 3000, 15_000, 120_000
TAIL_SETS, POWER_SETS, LOCI, SIGNIFICANT = 25, 40, 5, 1e-5
CHROMOSOMES, ON_EACH, SIBLINGS, SMALL = 10, 100, 6, 120
FAMILIES = np.repeat(np.arange(N), np.resize([2, 4, 6, 12, 16], N))[:N]
POPULATIONS, FST = np.repeat(range(4), [140, 90, 50, 20]), 0.15
PEDIGREE = "normal; the traits follow the pedigree"
DESIGNS = {"families": FAMILIES, "populations": POPULATIONS}


def unlinked(rng: np.random.Generator, design: str, count: int, rarest: float) -> Any:
    """Allele counts, with frequencies that are even on a log scale."""
    frequencies = np.exp(rng.uniform(np.log(rarest), np.log(0.5), count))
    if design == "families":
        parents = rng.random((2, 2, FAMILIES.max() + 1, count), np.float32) < frequencies
        alleles = np.where(rng.integers(0, 2, (2, N, count), bool), *parents[:, :, FAMILIES])
    else:
        size = (1 - FST) / FST
        own = rng.beta(frequencies * size, (1 - frequencies) * size, (4, count)).astype(np.float32)
        alleles = rng.random((2, N, count), np.float32) < own[POPULATIONS]
    return alleles.sum(axis=0, dtype=np.int8)


@cache
def genome(design: str) -> tuple[Any, Any, Any]:
    """Markers to test, and a kinship from others, with its root."""
    rng = np.random.default_rng(1)
    kinship = pk.genomic_relationship(unlinked(rng, design, KINSHIP_MARKERS, 0.05)).to_numpy()
    values, vectors = np.linalg.eigh(kinship)
    return unlinked(rng, design, POOL, 0.005), kinship, vectors * np.sqrt(values.clip(0))


def traits(rng: np.random.Generator, root: Any, size: int, errors: str, groups: Any) -> Any:
    """Their variances fall off, and their heritabilities are 0.8, 0, 0.4 and 0 in turn."""
    shares, noise = np.resize([0.8, 0, 0.4, 0], size), rng.normal(size=(len(root), size))
    if size == 1:
        shares = np.array([0.4])
    if errors == "outlying individuals":
        noise /= np.sqrt(rng.chisquare(3, (len(root), 1)))
    elif errors == "outlying values":
        noise /= np.sqrt(rng.chisquare(3, noise.shape))
    elif errors == "lognormal":
        noise = np.exp(noise) / 2.16
    elif errors == "unequal groups":
        noise *= np.where(groups % 3 == 1, 1.7, 0.85)[:, None]
    genes = root @ rng.normal(size=(root.shape[1], size))
    return (genes * np.sqrt(shares) + noise * np.sqrt(1 - shares)) / np.sqrt(np.arange(size) + 1)


def null_p(design: str, size: int, errors: str, rng: np.random.Generator) -> list[Any]:
    counts, kinship, root = genome(design)
    if errors == PEDIGREE:
        root = np.linalg.cholesky((np.eye(N) + np.equal.outer(FAMILIES, FAMILIES)) / 2)
    data, first = (
        {"y": traits(rng, root, size, errors, DESIGNS[design])},
        rng.integers(POOL - TESTED),
    )
    given = "y ~ 1", data, counts[:, first : first + TESTED], kinship
    found = (pk.genome_scan(*given, statistic=x) for x in ("robust", "score"))
    return [x.table["p"].dropna().to_numpy(np.float32) for x in found]


def calibration(p: Any) -> list[str]:
    """λ, and the P values below 0.001 and 0.0001, over the number that should be."""
    rates = (f"{np.mean(p < level) / level:.1f}" for level in (1e-3, 1e-4))
    return [f"{chdtri(1, np.median(p)) / chdtri(1, 0.5):.2f}", *rates]


TAILS = [
    (1, "lognormal"),
    (1, "unequal groups"),
    (4, "normal"),
    (4, "outlying individuals"),
    (12, "lognormal"),
    (40, "outlying values"),
    (40, "unequal groups"),
    (400, "normal"),
    (400, "outlying individuals"),
]


def tails() -> str:
    rows, least = [], []
    for design in DESIGNS:
        genome(design)
        for size, errors in TAILS + [(4, PEDIGREE), (40, PEDIGREE)] * (design == "families"):
            name = f"{design} {size} {errors}"
            found = replicate(partial(null_p, design, size, errors), name, TAIL_SETS)
            least += [own[0] for own in found]
            robust, score = (calibration(np.concatenate(x)) for x in zip(*found, strict=True))
            rows.append([design.capitalize(), str(size), errors.capitalize(), *robust, *score[::2]])
            print(*rows[-1], sep=" | ", flush=True)
    header = ["Sample", "Traits", "Errors", "λ", "At 10⁻³", "At 10⁻⁴"]
    p = np.concatenate(least)
    return f"""{markdown_table([*header, "Score test's λ", "At 10⁻⁴"], rows)}

Of all these {len(p) / 1e6:.1f} million P values, {np.sum(p < 1e-5)} were below 10⁻⁵ and
{np.sum(p < 1e-6)} below 10⁻⁶."""


def detected(size: int, is_even: bool, length: float, rng: np.random.Generator) -> list[float]:
    """The share of some loci that each way of scanning finds."""
    counts, kinship, root = genome("families")
    counts = counts[:, rng.choice(np.flatnonzero(counts[:, :5000].mean(axis=0) > 0.5), LOCI, False)]
    effects = rng.normal(size=(LOCI, size))
    effects *= length / np.linalg.norm(effects, axis=1, keepdims=True)
    effects /= 1 if is_even else np.sqrt(np.arange(size) + 1)
    y = traits(rng, root, size, "normal", FAMILIES) + counts / counts.std(axis=0) @ effects
    shapes = y.reshape(N, -1, 2) + 100 * np.random.default_rng(0).normal(size=(size // 2, 2))

    def p(values: Any, components: int | None = None) -> Any:
        found = pk.genome_scan("y ~ 1", {"y": values}, counts, kinship, components=components)
        return found.table["p"].to_numpy()

    scores = np.linalg.svd(y - y.mean(axis=0), full_matrices=False)[0]
    singly = 5 * np.min([p(own) for own in scores.T[:5]], axis=0)
    together = [
        p(shapes, components) for components in (10, 30, None, 150, 199)[: 3 + 2 * (size > N)]
    ]
    return [float(np.mean(own < SIGNIFICANT)) for own in (singly, *together)]


def power() -> str:
    rows = []
    for size, is_even, length in [
        (60, True, 0.11),
        (60, False, 0.62),
        (400, True, 0.1),
        (400, False, 1),
    ]:
        trial = partial(detected, size, is_even, length)
        shares = np.mean(replicate(trial, f"power {size} {is_even}", POWER_SETS), axis=0)
        direction = "Any" if is_even else "As the traits vary"
        rows.append([str(size), direction, *(f"{x:.0%}" for x in shares), "", ""][:8])
        print(*rows[-1], sep=" | ", flush=True)
    header = ["Coordinates", "Direction of effect", "PCs 1 to 5, each", "10 together", "30"]
    return markdown_table([*header, "Default: all, or 99", "150", "199"], rows)


def linked(rng: np.random.Generator, is_cross: bool = False) -> tuple[Any, dict[str, Any]]:
    """Full siblings with chromosomes of one morgan, and their map. A cross is an F2."""
    count, places = CHROMOSOMES * ON_EACH, np.arange(CHROMOSOMES * ON_EACH) % ON_EACH
    parents = rng.random((2, 2, SMALL // SIBLINGS, count)) < rng.uniform(0.02, 0.5, count)
    if is_cross:
        parents[0], parents[1] = False, True
    crossings = rng.random((2, SMALL, count), np.float32) < np.where(places, 1 / ON_EACH, 0.5)
    strands = parents[:, :, np.arange(SMALL) // SIBLINGS]
    alleles = np.where(np.logical_xor.accumulate(crossings, axis=2), *strands)
    return alleles.sum(axis=0, dtype=np.int8), {"chr": np.arange(count) // ON_EACH, "pos": places}


def _root(counts: Any) -> Any:
    centred = counts - counts.mean(axis=0)
    return centred / np.sqrt(np.mean(np.sum(centred**2, axis=1)))


def family_wise(
    design: str, size: int, errors: str, rng: np.random.Generator, effect: bool, draws: Any
) -> dict[str, float]:
    (counts, places), families = linked(rng), np.arange(SMALL) // SIBLINGS
    options: dict[str, Any] = {"map": places, "only": range(ON_EACH)}
    root = _root(counts[:, ON_EACH:])
    if design == "given":
        root, options = _root(counts), {"kinship": pk.genomic_relationship(counts).to_numpy()}
    elif design == "unrelated":
        root, options = np.eye(SMALL), {}
        counts = rng.binomial(2, np.geomspace(0.01, 0.5, 1000), (SMALL, 1000))[:, ::-1]
    elif design == "pedigree":
        root = np.hstack([np.eye(SMALL), np.eye(SMALL // SIBLINGS)[families]]) / np.sqrt(2)
    y, gene = traits(rng, root, size, errors, families), counts[:, 40:60].std(axis=0).argmax() + 40
    y += effect * counts[:, [gene]] * y.std(axis=0) * 0.75 * size**-0.35
    found = pk.genome_scan("y ~ 1", {"y": y}, counts, permutations=draws, **options)
    return {"Any marker": found.table["p_adjusted"].min()}


def covered(size: int, rng: np.random.Generator) -> float:
    """Whether the best peak's interval has the gene, which is not among the markers."""
    (counts, places), gene = linked(rng, is_cross=True), rng.integers(10, ON_EACH - 10)
    y = traits(rng, _root(counts[:, ON_EACH:]), size, "normal", FAMILIES)
    y += counts[:, [gene]] * y.std(axis=0) * 0.8 * size**-0.35
    only = np.delete(np.arange(ON_EACH), gene)
    peaks = pk.genome_scan("y ~ 1", {"y": y}, counts, map=places, only=only).peaks()
    return float(peaks["lower"].iloc[0] <= gene <= peaks["upper"].iloc[0]) if len(peaks) else np.nan


def intervals() -> str:
    found = (np.array(replicate(partial(covered, x), f"covered {x}", 200)) for x in (1, 20))
    one, many = (f"{np.nanmean(x):.0%} of {np.sum(x >= 0)}" for x in found)
    return f"""In an F2 cross of {SMALL}, the best peak's interval held the gene in
{one} scans of one trait that had a peak, and in {many} scans of 20 traits."""


def extra() -> str:
    return f"""### The tail

Each row has {TAIL_SETS} sets of traits for {N} individuals, each with {TESTED:,} markers that have
no effect. Families have 2 to 16 full siblings; the four populations have an Fst of {FST}. Allele
frequencies go down to 0.5%. Heritabilities differ among the traits, from 0 to 0.8. Outliers have
Student's t on 3 degrees of freedom, and unequal groups differ fourfold in variance. The kinship is
from {KINSHIP_MARKERS:,} other markers; where the traits follow the pedigree instead, it is wrong.

The rates are multiples of what they should be; at 10⁻⁴, chance alone gives about 0.7 to 1.4. The
last two columns are for `statistic="score"`, the classical test.

{tails()}

### Power against principal components

The share of {POWER_SETS * LOCI} loci with P < 10⁻⁵ in those families, by how many principal
components of the shape are tested. The default is all, up to a third of the individuals.

{power()}

{intervals()}"""


SECTION = Section(
    "Genome scans",
    f"""A false positive is any marker that passes the threshold by permutation. There are {SMALL}
individuals, in families of {SIBLINGS} unless unrelated, and {CHROMOSOMES} chromosomes of {ON_EACH}
markers. Where a chromosome is left out of the kinship, it alone is tested, and has no genes.""",
    [
        Study(name, partial(family_wise, *settings))
        for name, settings in {
            "Given kinship, 4 traits": ("given", 4, "normal"),
            "Chromosome left out, 30 traits with outliers": ("left out", 30, "outlying values"),
            "The same; families alike for reasons that no marker shows": ("pedigree", 30, "normal"),
            "Unrelated, rare alleles, 2 lognormal traits": ("unrelated", 2, "lognormal"),
        }.items()
    ],
    extra,
)
