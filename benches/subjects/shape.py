"""Superimposition."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method, large
from benches.timing import Inputs, R

FIXED = 20
R_ARRAY = "A <- aperm(coords, c(2, 3, 1))"


def shells(n: int, p: int, missing: int = 0) -> Inputs:
    """Points on an ellipsoid, bent and jittered anew for each specimen, which lies anywhere."""
    rng = np.random.default_rng(1)
    directions = rng.normal(size=(p, 3))
    mean = directions / np.linalg.norm(directions, axis=1, keepdims=True) * [1.5, 1.2, 1]
    coords = mean + 0.05 * np.sin(mean @ rng.normal(size=(n, 3, 3)))
    coords += rng.normal(0, 0.01, coords.shape)
    turns = np.linalg.qr(rng.normal(size=(n, 3, 3)))[0]
    turns *= np.linalg.det(turns)[:, None, None]
    coords = coords @ turns * rng.uniform(1, 2, (n, 1, 1)) + rng.normal(0, 5, (n, 1, 3))
    coords[np.arange(missing), rng.integers(p, size=missing)] = np.nan
    return {"coords": coords}


def total_ss(inputs: Inputs, fit: Any = pk.gpa, **options: Any) -> Any:
    aligned = fit(inputs["coords"], **options)
    return np.einsum("ijk,ijk", aligned.coords, aligned.coords) - len(aligned) * np.sum(
        aligned.mean**2
    )


def slide(inputs: Inputs) -> Any:
    return total_ss(inputs, surfaces=range(FIXED, inputs["coords"].shape[1]))


def nine_passes(inputs: Inputs) -> Any:
    surfaces = range(FIXED, inputs["coords"].shape[1])
    with warnings.catch_warnings(action="ignore", category=pk.ConvergenceWarning):
        return total_ss(inputs, surfaces=surfaces, like_r=True, tolerance=1e-12)


def filled(inputs: Inputs) -> Any:
    return np.abs(pk.estimate_missing(inputs["coords"])).sum()


def gpagen(arguments: str = "") -> dict[str, R]:
    fit = f"g <- gpagen(A, print.progress = FALSE{arguments})"
    return {"geomorph": R(f"{fit}; sum((g$coords - c(g$consensus))^2)", R_ARRAY, ("geomorph",))}


SLIDING = f", surfaces = {FIXED + 1}:dim(A)[1], tol = 1e-12"
MISSING = R("sum(abs(estimate.missing(A)))", R_ARRAY, ("geomorph",))

SKULLS, SIZES = "n × 40 × 3", (30, 300)
skulls = partial(shells, p=40)


def geomorph(code: str, setup: str = "") -> dict[str, R]:
    return {"geomorph": R(code, f"{R_ARRAY}; {setup}", ("geomorph",))}


def digitised(n: int) -> Inputs:
    """Two replicates of each individual."""
    coords = skulls(n)["coords"]
    landmarks = pk.Landmarks(coords, [f"skull{i}" for i in range(n)])
    groups = np.array([f"animal{i // 2:05}" for i in range(n)])
    return {"coords": coords, "landmarks": landmarks, "groups": groups}


def aligned(n: int) -> Inputs:
    inputs = digitised(n)
    fit = pk.gpa(inputs["landmarks"])
    table = fit.to_frame().iloc[::-1, :8]
    return {**inputs, "raw": inputs["coords"], "coords": fit.coords, "fit": fit, "table": table}


def outlines(n: int) -> Inputs:
    """Four landmarks, and an open curve of 60 points that are unevenly spaced."""
    rng = np.random.default_rng(1)
    angles = np.sort(np.linspace(0.2, 3, 60) + rng.normal(0, 0.005, (n, 60)))
    radii = 1 + rng.normal(0, 0.05, (n, 1)) * np.sin(3 * angles)
    curve = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2)
    fixed = rng.normal([[-1, -0.2], [1, -0.2], [0, -0.5], [0, 0.3]], 0.02, (n, 4, 2))
    coords = np.hstack([fixed, curve])
    return {"coords": coords, "landmarks": pk.Landmarks(coords, curves=[range(4, 64)])}


def damaged(n: int) -> Inputs:
    return shells(n, 40, n // 5)


def cloud(n: int, k: int) -> Inputs:
    rng = np.random.default_rng(1)
    reference = rng.normal(size=(100, k))
    target = reference + rng.normal(0, 0.05, reference.shape)
    return {"points": rng.normal(size=(n, k)), "reference": reference, "target": target}


def warp(inputs: Inputs) -> Any:
    return pk.warp(inputs["points"], inputs["reference"], inputs["target"])[:5]


def scipy_warp(inputs: Inputs) -> Any:
    from scipy.interpolate import RBFInterpolator

    kernel = "linear" if inputs["points"].shape[1] == 3 else "thin_plate_spline"
    spline = RBFInterpolator(inputs["reference"], inputs["target"], kernel=kernel, degree=1)
    return spline(inputs["points"])[:5]


def scipy_distances(inputs: Inputs) -> Any:
    from scipy.spatial.distance import pdist

    return np.array([pdist(shape) for shape in inputs["coords"]])[-1]


def alone(name: str, inputs: Callable[[int], Inputs], ours: Callable[[Inputs], Any]) -> Method:
    """A method that no package offers."""
    return Method(name, SKULLS, SIZES, inputs, ours)


def ss_of(fit: Any, **options: Any) -> Callable[[Inputs], Any]:
    return partial(total_ss, fit=fit, **options)


CURVE = "sliders <- define.sliders(5:64, write.file = FALSE)"
RESAMPLED = "apply(A[5:64, , ], 3, function(x) digit.curves(x[1, ], x, 28, closed = FALSE))"
METHODS = [
    Method("gpa", SKULLS, SIZES, skulls, total_ss, gpagen(), 1e-5),
    Method(
        "gpa.curves",
        "n × 64 × 2, 58 sliding",
        (20, 100),
        outlines,
        lambda x: total_ss(x, curves=pk.sliders_along(range(4, 64))),
        geomorph("gpagen(A, curves = sliders, print.progress = FALSE)$Csize[1]", CURVE),
        None,
    ),
    Method(
        "gpa.surfaces",
        "n × 100 × 3, 80 sliding",
        (10, 50),
        partial(shells, p=100),
        slide,
        gpagen(SLIDING),
        None,
    ),
    Method(
        "gpa.like_r",
        "n × 100 × 3, 80 sliding",
        (10, 50),
        partial(shells, p=100),
        nine_passes,
        gpagen(SLIDING),
    ),
    alone("weighted_gpa", skulls, ss_of(pk.weighted_gpa)),
    alone("weighted_gpa.directions", skulls, ss_of(pk.weighted_gpa, covariance="directions")),
    alone("weighted_gpa.separable", skulls, ss_of(pk.weighted_gpa, covariance="separable")),
    Method(
        "weighted_gpa.landmarks",
        "300 × n × 3",
        (40, 300),
        partial(shells, 300),
        ss_of(pk.weighted_gpa),
    ),
    alone("resistant_gpa", skulls, ss_of(pk.resistant_gpa)),
    alone("bookstein", skulls, ss_of(pk.bookstein)),
    Method(
        "estimate_missing",
        f"{SKULLS}, a fifth incomplete",
        SIZES,
        damaged,
        filled,
        {"geomorph": MISSING},
        1e-4,
    ),
    Method(
        "estimate_missing.regression",
        f"{SKULLS}, a fifth incomplete",
        (200, 300),
        damaged,
        lambda x: pk.estimate_missing(x["coords"], "regression")[0],
        geomorph("estimate.missing(A, method = 'Reg')[, , 1]"),
        None,
    ),
    Method(
        "outliers",
        SKULLS,
        SIZES,
        skulls,
        lambda x: pk.outliers(x["coords"]).threshold,
        geomorph("plotOutliers(gpagen(A, print.progress = FALSE)$coords)[1]"),
        None,
    ),
    alone("mirror_half", outlines, lambda x: pk.mirror_half(x["coords"], [0, 1]).coords[0]),
    alone("flip_mirrored", skulls, lambda x: pk.flip_mirrored(x["coords"])[0]),
    Method(
        "fix_angle",
        "n × 64 × 2",
        SIZES,
        outlines,
        lambda x: pk.fix_angle(x["coords"], 0, (1, 3), range(4, 64))[0],
        geomorph("fixed.angle(A, art.pt = 1, angle.pts.1 = 2, angle.pts.2 = 4, rot.pts = 4:64)[1]"),
        None,
    ),
    *(
        Method(
            f"warp.{k}d",
            f"n points, 100 landmarks in {k}D",
            (500, 20_000),
            partial(cloud, k=k),
            warp,
            {"SciPy": scipy_warp},
        )
        for k in (2, 3)
    ),
    alone("bending_energy", aligned, lambda x: pk.bending_energy(x["fit"].mean, x["fit"])),
    alone("partial_warps", aligned, lambda x: pk.partial_warps(x["fit"]).energies),
    alone("Landmarks", digitised, lambda x: len(pk.Landmarks(x["coords"], x["groups"]))),
    alone("Landmarks.average", digitised, lambda x: len(x["landmarks"].average(x["groups"]))),
    Method(
        "Landmarks.distances",
        f"{SKULLS}, all pairs",
        SIZES,
        digitised,
        lambda x: x["landmarks"].distances().to_numpy()[-1],
        {"SciPy": scipy_distances},
    ),
    Method(
        "Landmarks.resample_curves",
        "n curves of 60 points",
        SIZES,
        outlines,
        lambda x: x["landmarks"].resample_curves(30).coords[-1, 4:].sum(),
        geomorph(f"sum({RESAMPLED}[, dim(A)[3]])"),
        None,
    ),
    Method(
        "Landmarks.with_sliders",
        "n curves of 60 points",
        SIZES,
        outlines,
        lambda x: x["landmarks"].with_sliders().sliders,
    ),
    alone("concatenate", digitised, lambda x: len(pk.concatenate([x["landmarks"]] * 2))),
    alone("Alignment.transform", aligned, lambda x: x["fit"].transform(x["raw"]).size),
    Method(
        "Alignment.average",
        f"{SKULLS}, in pairs",
        SIZES,
        aligned,
        lambda x: x["fit"].average(x["groups"]).coords[-1].ravel(),
        geomorph("m <- rowsum(two.d.array(A), groups) / c(table(groups)); m[nrow(m), ]"),
    ),
    Method(
        "Alignment.nearest_mean",
        SKULLS,
        SIZES,
        aligned,
        lambda x: int(x["fit"].nearest_mean().removeprefix("skull")) + 1,
        geomorph("findMeanSpec(A)"),
    ),
    Method(
        "sliders_along",
        "n points",
        (20, 200),
        lambda n: {"n": n},
        lambda x: pk.sliders_along(range(x["n"])) + 1,
        {"geomorph": R("t(define.sliders(1:n, write.file = FALSE))", "", ("geomorph",))},
    ),
    alone("Alignment.join", aligned, lambda x: x["fit"].join(x["table"]).array("x0")),
]
METHODS += [
    large("gpa-2000", partial(shells, 2000, 100), total_ss, gpagen(), {"geomorph": 25}),
    large("gpa-large", partial(shells, 300, 3000), total_ss, gpagen(), {"geomorph": 2}),
    large("gpa-slide", partial(shells, 100, 500), nine_passes, gpagen(SLIDING), {"geomorph": 40}),
    large("gpa-slide-converged", partial(shells, 100, 500), slide),
    large("gpa-slide-large", partial(shells, 300, 2000 + FIXED), slide),
    large("gpa-weighted", partial(shells, 2000, 100), partial(total_ss, fit=pk.weighted_gpa)),
    large("gpa-resistant", partial(shells, 200, 100), partial(total_ss, fit=pk.resistant_gpa)),
    large(
        "missing", partial(shells, 300, 100, 100), filled, {"geomorph": MISSING}, {"geomorph": 2}
    ),
]
