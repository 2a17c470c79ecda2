"""Registration, splines, outlines, meshes, ordination and covariation."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.method import Method
from benches.references import check
from benches.subjects import covariation, meshes, ordination, outline, shape
from benches.timing import Inputs, R

AS_IN_R = pk.Permutations(199, like_r=True)
SPREADS = "s <- rowSums(apply(B, 1:2, var)); sqrt(s / sum(s))"
FLAT = partial(covariation.shapes, landmarks=12, dimensions=2, modules=2)


def in_r(code: str, package: str) -> R:
    return R(code, f"options(rgl.useNULL = TRUE); {shape.R_ARRAY}", (package,))


def like_r(coords: Any) -> Any:
    """In the order in which R holds landmarks × dimensions × specimens."""
    return np.transpose(coords, (0, 2, 1))


def tested(name: str, call: str, statistic: str, **options: Any) -> Method:
    def ours(x: Inputs) -> Any:
        found = getattr(pk, name)(x["coords"], x["modules"], permutations=AS_IN_R, **options)
        return [found.statistic, found.z, *found.null[1:6]]

    code = f"m <- {call}; c(m${statistic}[1], m$Z, m${statistic}[2:6])"
    return check(f"{name}.like_r", FLAT, 30, ours, in_r(code, "geomorph"), 1e-3)


def compared(x: Inputs) -> Any:
    halves = (np.s_[:15], np.s_[15:])
    tests = [pk.integration(x["coords"][own], x["modules"], permutations=AS_IN_R) for own in halves]
    return pk.compare_effects(tests).table[["z", "p"]]


def jaws(n: int) -> Inputs:
    """A joint, two landmarks on the skull and two on the jaw."""
    mean = [[0, 0], [2, 1], [1, 2], [2, -1], [1, -1]]
    return {"coords": np.random.default_rng(1).normal(mean, 0.1, (n, 5, 2))}


def closed(x: Inputs) -> Any:
    coords = pk.fix_angle(x["coords"], 0, (1, 3), [3, 4])
    return like_r(coords[:, 1:] - coords[:, :1])


def halves(n: int) -> Inputs:
    """Six landmarks near the midline's plane, and four on one side of it."""
    rng = np.random.default_rng(1)
    mean = rng.normal(size=(10, 3))
    mean[:, 0] = np.repeat([0, 1], [6, 4])
    mean[:4, 1:] = [[2, 0], [0, 2], [-2, 0], [0, -2]]
    return {"coords": rng.normal(mean, 0.02, (n, 10, 3))}


def aligned(n: int) -> Inputs:
    fit = pk.gpa(FLAT(n)["coords"])
    return {"fit": fit, "coords": fit.coords, "mean": fit.mean}


def interval(x: Inputs) -> Any:
    draws = pk.Permutations(19, like_r=True)
    return pk.modularity(x["coords"], x["modules"], permutations=draws).interval()


def warps(x: Inputs) -> Any:
    found = pk.partial_warps(x["fit"])
    return [*found.energies, *np.linalg.norm(found.scores[0], axis=1)]


def unequal(n: int) -> Inputs:
    """Each landmark has its own variance, and the last a far greater one."""
    rng, sd = np.random.default_rng(1), np.append(np.linspace(1e-3, 3e-3, 7), 0.05)
    return {"coords": rng.normal(rng.normal(size=(8, 2)), sd[:, None], (n, 8, 2)), "v": sd**2}


def spreads(fit: pk.Alignment) -> Any:
    """Each landmark's share of the variance, as a square root."""
    variances = fit.coords.var(axis=0).sum(axis=1)
    return np.sqrt(variances / variances.sum())


def redrawn(x: Inputs) -> Any:
    from pyefd import reconstruct_contour

    return reconstruct_contour(x["coefficients"][0], num_points=21)[:-1]


def raw_coefficients(x: Inputs) -> Any:
    from pyefd import elliptic_fourier_descriptors

    return [elliptic_fourier_descriptors(np.vstack([z, z[:1]]), 5) for z in x["outlines"]]


def near_a_mesh(n: int) -> Inputs:
    vertices, faces = meshes.blob(2)
    return {
        "vertices": vertices,
        "faces": faces,
        "points": np.random.default_rng(1).normal(size=(n, 3)),
    }


def between_groups(x: Inputs) -> Any:
    return np.abs(pk.between_group_pca(x["x"], x["groups"]).fitted_scores.iloc[:2].T)


CHECKS = [
    tested("integration", "integration.test(A, partition.gp = modules, iter = 199)", "random.r"),
    tested("modularity", "modularity.test(A, modules, iter = 199)", "random.CR"),
    check(
        "modularity.interval_like_r",
        FLAT,
        30,
        interval,
        in_r("modularity.test(A, modules, iter = 19, CI = TRUE)$CInterval", "geomorph"),
    ),
    check(
        "compare_effects",
        FLAT,
        30,
        compared,
        in_r(
            """test <- function(i) integration.test(A[, , i], partition.gp = modules, iter = 199)
            m <- compare.pls(a = test(1:15), b = test(16:30))
            c(m$pairwise.z[2], m$pairwise.P[2])""",
            "geomorph",
        ),
        1e-3,
    ),
    check(
        "global_integration.slope",
        shape.aligned,
        30,
        lambda x: pk.global_integration(x["coords"]).slope,
        in_r("globalIntegration(A, ShowPlot = FALSE)", "geomorph"),
    ),
    check(
        "gpa.curves_like_r",
        shape.outlines,
        10,
        lambda x: shape.total_ss(x, curves=pk.sliders_along(range(4, 64)), like_r=True),
        shape.gpagen(", curves = define.sliders(5:64, write.file = FALSE)")["geomorph"],
    ),
    check(
        "weighted_gpa.given",
        unequal,
        20,
        lambda x: spreads(pk.weighted_gpa(x["coords"], x["v"])),
        in_r(f"B <- procWGPA(A, fixcovmatrix = diag(v))$rotated; {SPREADS}", "shapes"),
        0.02,
    ),
    # RPS takes other medians, so only what stays with the wild landmark is compared.
    check(
        "resistant_gpa",
        unequal,
        8,
        lambda x: spreads(pk.resistant_gpa(x["coords"]))[-1],
        in_r(f"B <- robgit_RPS(A); {SPREADS}[8]", "RPS"),
        2e-3,
    ),
    check(
        "fix_angle.coords",
        jaws,
        5,
        closed,
        in_r("fixed.angle(A, 1, 2, 4, rot.pts = 4:5)[-1, , ]", "geomorph"),
    ),
    check(
        "bookstein",
        jaws,
        5,
        lambda x: like_r(pk.bookstein(x["coords"]).coords[:, 2:] - [0.5, 0]),
        in_r("bookstein2d(A)$bshpv[-(1:2), , ]", "shapes"),
    ),
    # The kernel of shapes is r² log r², twice ours, which halves its energies.
    check(
        "bending_energy",
        jaws,
        5,
        lambda x: pk.bending_energy(x["coords"][0], x["coords"][1:]),
        in_r(
            """B <- 2 * bendingenergy(A[, , 1])$gamma11
            apply(A[, , -1], 3, function(x) sum(x * (B %*% x)))""",
            "shapes",
        ),
    ),
    check(
        "partial_warps",
        aligned,
        30,
        warps,
        in_r(
            """m <- bendingenergy(mean)
            scores <- crossprod(m$prinwarps[, 9:1], A[, , 1] - mean)
            c(2 * m$prinwarpeval[9:1], sqrt(rowSums(scores^2)))""",
            "shapes",
        ),
    ),
    check(
        "mirror_half",
        halves,
        3,
        lambda x: like_r(pk.mirror_half(x["coords"], range(6)).coords[:, 10:]),
        in_r(
            """B <- array(NA_real_, dim(A) + c(4, 0, 0)); B[1:10, , ] <- A
            mirrorfill(B, 1:6, cbind(7:10, 11:14))[11:14, , ]""",
            "paleomorph",
        ),
    ),
    check(
        "elliptic_fourier.raw",
        partial(outline.leaves, points=50),
        2,
        lambda x: pk.elliptic_fourier(x["outlines"], 5, normalize=False).coefficients,
        raw_coefficients,
        package="pyefd",
    ),
    check(
        "fourier_outline",
        lambda n: {"coefficients": np.random.default_rng(1).normal(size=(1, n, 4))},
        5,
        lambda x: pk.fourier_outline(x["coefficients"], 20),
        redrawn,
        package="pyefd",
    ),
    check("Mesh.distances", near_a_mesh, 100, meshes.closest, meshes.with_libigl, package="libigl"),
    check(
        "between_group_pca",
        ordination.grouped,
        60,
        between_groups,
        R(
            """m <- dudi.pca(x, scale = FALSE, scannf = FALSE)
            abs(bca(m, groups, scannf = FALSE, nf = 7)$ls[1:2, ])""",
            packages=("ade4",),
        ),
    ),
    check(
        "cva.scores",
        ordination.grouped,
        120,
        lambda x: np.abs(pk.cva(x["x"], x["groups"]).fitted_scores.iloc[:2].T),
        R("abs(predict(lda(x, groups))$x[1:2, ])", packages=("MASS",)),
    ),
]
