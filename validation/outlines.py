"""Neither the pose of an outline nor its start may count as shape."""

from functools import partial

import numpy as np
import phenokit as pk

from validation.harness import Section, Study

GROUP = np.repeat([0, 1], 12)


def outlines(rng: np.random.Generator, stretch: float, effect: bool, points: int) -> np.ndarray:
    """Three-cornered outlines as complex numbers, whose radii vary by about 1%."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    radius = 1 + (0.12 + 0.008 * effect * GROUP[:, None]) * np.cos(3 * angle)
    for wave in (f(k * angle) for k in range(2, 6) for f in (np.cos, np.sin)):
        radius += rng.normal(0, 0.005, (len(GROUP), 1)) * wave
    return radius * (stretch * np.cos(angle) + 1j * np.sin(angle))


def pixels_inside(z: np.ndarray, side: int) -> np.ndarray:
    """Those whose centres lie beyond an odd number of a polygon's sides, along their row."""
    rows, end = np.arange(side)[:, None], np.roll(z, -1)
    row, edge = np.nonzero((z.imag <= rows) != (end.imag <= rows))
    step = (end - z)[edge]
    columns = z.real[edge] + (row - z.imag[edge]) * step.real / step.imag
    crossings = np.zeros((side, side), np.uint8)
    np.add.at(crossings, (row, np.ceil(columns).astype(int)), 1)
    return crossings.cumsum(axis=1, dtype=np.uint8) % 2


def p_value(described: pk.Alignment | pk.EllipticFourier, permutations: pk.Permutations) -> float:
    data = described.to_dataset().assign(group=GROUP)
    return pk.lm("shape ~ group", data).anova(permutations=permutations).table["p"].iloc[0]


def scanned(
    stretch: float, rng: np.random.Generator, effect: bool, permutations: pk.Permutations
) -> dict[str, float]:
    masks = []
    for z in outlines(rng, stretch, effect, 120) * np.exp(1j * np.pi / 8 * GROUP[:, None]):
        z = 90 / stretch * z + [1, 1j] @ rng.uniform(120, 121, 2)
        masks.append(pixels_inside(z, 240))
    traced = pk.read_outlines(masks)
    fourier = pk.elliptic_fourier(traced)
    return {"anova of coefficients": p_value(fourier, permutations)}


def loops(
    rng: np.random.Generator, effect: bool, permutations: pk.Permutations
) -> dict[str, float]:
    z = outlines(rng, 2, effect, 36)
    z[GROUP == 1] = np.roll(z[GROUP == 1], 11, axis=1)[:, ::-1]
    aligned = pk.gpa(np.dstack([z.real, z.imag]), pk.sliders_along(range(36), closed=True))
    return {"anova after sliding": p_value(aligned, permutations)}


SECTION = Section(
    "Outlines",
    "Two groups of 12 outlines. Masks are about 200 pixels long, and one group's lie at 22.5° to "
    "the other's. Loops slide by bending energy, which costs power where no landmark is fixed.",
    [
        Study("masks of long outlines", partial(scanned, 2)),
        Study("masks of nearly round outlines", partial(scanned, 1)),
        Study("one group's loops start elsewhere, and run backwards", loops),
    ],
)
