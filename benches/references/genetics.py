"""Animal models, genomic prediction, scans, and the measures of a G matrix."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches.references import check
from benches.subjects import genomics, scans, structures
from benches.timing import Inputs, R

UPPER = np.triu_indices(2)
REGRESS = """cells <- list(diag(1:0), 1 - diag(2), diag(0:1)); trait <- gl(2, nrow(y)); Y <- c(y)
V <- c(lapply(cells, kronecker, G), lapply(cells, kronecker, diag(nrow(y))))
for (k in 1:6) assign(paste0("V", k), V[[k]])
fit <- function(fixed) regress(fixed, ~ V1 + V2 + V3 + V4 + V5 + V6, identity = FALSE,
  start = c(1, 0, 1, 1, 0, 1) / 2, tol = 1e-10)"""
TWO_TRAITS = partial(genomics.trial, traits=2)


def covariances(fit: Any) -> Any:
    return [x.to_numpy()[UPPER] for x in (fit.genetic_covariance, fit.residual_covariance)]


def in_families(n: int) -> Inputs:
    """Close relatives, without whom BGLR's chain mixes too slowly to compare."""
    rng, family = np.random.default_rng(1), np.arange(n) // 5
    kinship = 0.8 * np.equal.outer(family, family) + 0.2 * np.eye(n)
    y = np.linalg.cholesky(kinship + np.eye(n)) @ rng.normal(size=(n, 2))
    return {"y": y @ [[1, 0.5], [0.5, 1]], "G": kinship}


def posterior_means(x: Inputs) -> Any:
    # BGLR adds the number of traits to the genetic df0.
    options = {"priors": {"genetic_df": 4}, "standardize": False}
    return covariances(pk.bayesian_gblup("y ~ 1", {"y": x["y"]}, x["G"], **options))


def breeding_values(x: Inputs) -> Any:
    return pk.gblup("y ~ 1", {"y": x["y"]}, x["G"]).breeding_values


def wald_scan(x: Inputs) -> Any:
    options = {"statistic": "wald", "exact": True, "min_maf": 0}
    found = pk.genome_scan("y ~ 1", {"y": x["y"]}, x["counts"][:, :20], x["kinship"], **options)
    return [[found.effect(marker).item() for marker in range(20)], found.table["se"]]


def with_markers(n: int) -> Inputs:
    rng = np.random.default_rng(2)
    inputs, counts = in_families(n), rng.binomial(2, 0.4, (n, 2))
    site = np.arange(n) % 10
    plots = inputs["y"][:, 0] + rng.normal(size=10)[site]
    return {**inputs, "counts": counts, "site": site, "plots": plots}


def joint_scan(x: Inputs) -> Any:
    options = {"statistic": "wald", "exact": True}
    found = pk.genome_scan("y ~ 1", {"y": x["y"]}, x["counts"], x["G"], **options)
    return [[*found.effect(marker), found.table["statistic"].iloc[marker]] for marker in (0, 1)]


def among_sites(x: Inputs) -> Any:
    fit = pk.gblup("y ~ 1 + (1 | site)", {"y": x["plots"], "site": x["site"]}, x["G"])
    return fit.variances[["genetic", "site", "residual"]]


def along_gradients(x: Inputs) -> Any:
    found = pk.evolvability(x["a"], x["b"][:3], like_r=True)
    return found.table["estimate"]


def compared(x: Inputs) -> Any:
    found = pk.compare_covariances(x["a"], x["b"], dimensions=2)
    return [*found.table["estimate"].iloc[1:], *found.relative_eigenvalues["estimate"]]


def matrices(n: int) -> Inputs:
    rng = np.random.default_rng(1)
    return {name: np.cov(rng.normal(size=(n, n)) @ rng.normal(size=(n, 50))) for name in "ab"}


def on_tree(n: int) -> Inputs:
    """Three records of each species."""
    tree, rng, row = pk.simulate_tree(n, seed=1), np.random.default_rng(1), np.arange(n).repeat(3)
    x, own = rng.normal(size=3 * n), tree.simulate(1, seed=1).to_numpy()[row, 0]
    columns = {"x": x, "y": rng.normal(x + own), "count": rng.poisson(np.exp(1 + x / 2 + own / 2))}
    columns["species"] = np.array(tree.tips)[row]
    return {**columns, "data": columns, "tree": tree, "newick": tree.to_newick()}


def fitted_on_tree(fit: Any, x: Inputs) -> Any:
    found = fit(data=x["data"], tree=x["tree"])
    return [found.loglik, *found.coef["estimate"], *found.coef["se"]]


def glmm_tmb_on_tree(response: str, arguments: str) -> R:
    return R(
        f"""m <- glmmTMB({response} ~ x + propto(0 + species | all, C), d, {arguments})
        c(logLik(m), coef(summary(m))$cond[, 1:2])""",
        """C <- ape::vcv(ape::read.tree(text = newick))[levels(species), levels(species)]
        dimnames(C) <- rep(list(paste0("species", levels(species))), 2)
        d <- data.frame(x, y, count, species, all = factor(1))""",
        ("glmmTMB", "ape"),
    )


CHECKS = [
    check(
        "genomic_relationship.rrblup",
        partial(genomics.genotypes, markers=200),
        20,
        genomics.relationship,
        R("A.mat(x - 1, min.MAF = 0)[1:3, 1:3]", packages=("rrBLUP",)),
    ),
    check(
        "gblup.breeding_values",
        partial(genomics.trial, traits=1),
        100,
        breeding_values,
        R("mixed.solve(y, K = G)$u", packages=("rrBLUP",)),
        1e-3,
    ),
    check(
        "gblup.two_traits",
        TWO_TRAITS,
        120,
        lambda x: covariances(pk.gblup("y ~ 1", {"y": x["y"]}, x["G"])),
        R("fit(Y ~ trait)$sigma", REGRESS, ("regress",)),
        1e-3,
    ),
    check(
        "bayesian_gblup.means",
        in_families,
        100,
        posterior_means,
        R(
            """prior <- list(type = "UN", df0 = 2, S0 = diag(2))
            m <- Multitrait(y, list(list(K = G, model = "RKHS", Cov = prior)), resCov = prior,
              nIter = 20000, burnIn = 1000, saveAt = tempfile(), verbose = FALSE)
            c(m$ETA[[1]]$Cov$Omega[-2], m$resCov$R[-2])""",
            packages=("BGLR",),
        ),
        0.05,
    ),
    check(
        "Pedigree.animal_model",
        partial(structures.herd, sires=5),
        150,
        structures.animal_model,
        R(
            """A <- 2 * kinship(seq_along(sire), sire, dam)[animal, animal]
            K <- list(A, outer(animal, animal, "==") + 0, outer(mother, mother, "==") + 0)
            lmm.aireml(y, cbind(1, x), K, eps = 1e-8, verbose = FALSE)[c("tau", "sigma2")]""",
            packages=("gaston", "kinship2"),
        ),
        1e-3,
    ),
    check(
        "lmm.three_kernels",
        partial(structures.panel, traits=1, records=1),
        200,
        structures.three_kernels,
        structures.GASTON,
        1e-3,
    ),
    check(
        "lmm.two_factors",
        partial(structures.trials, environments=6),
        60,
        structures.two_factors,
        structures.GLMMTMB,
    ),
    check(
        "lmm.tree.estimates",
        on_tree,
        30,
        partial(fitted_on_tree, partial(pk.lmm, "y ~ x + (1 | species)", reml=False)),
        glmm_tmb_on_tree("y", "gaussian"),
        5e-3,
    ),
    check(
        "glmm.tree",
        on_tree,
        30,
        partial(
            fitted_on_tree,
            partial(pk.glmm, "count ~ x + (1 | species)", family="poisson", like_r=True),
        ),
        glmm_tmb_on_tree("count", "poisson"),
        1e-3,
    ),
    check(
        "genome_scan.wald",
        partial(scans.inputs, markers=500, traits=1),
        100,
        wald_scan,
        R(
            """k <- eigen(kinship, symmetric = TRUE)
            m <- lapply(1:20, function(j) lmm.diago(y, cbind(1, counts[, j]), k, tol = 1e-10,
              verbose = FALSE))
            c(sapply(m, function(x) x$BLUP_beta[2]),
              sqrt(sapply(m, function(x) x$varbeta[2, 2])))""",
            packages=("gaston",),
        ),
        1e-3,
    ),
    check(
        "genome_scan.two_traits",
        with_markers,
        100,
        joint_scan,
        R(
            """sapply(1:2, function(j) {
              marker <<- rep(counts[, j], 2); m <- fit(Y ~ 0 + trait + trait:marker)
              b <- m$beta[3:4]; c(b, b %*% solve(m$beta.cov[3:4, 3:4], b))
            })""",
            REGRESS,
            ("regress",),
        ),
        1e-3,
    ),
    check(
        "gblup.random",
        with_markers,
        100,
        among_sites,
        R(
            """K <- list(G, outer(site, site, "==") + 0)
            lmm.aireml(plots, K = K, eps = 1e-8, verbose = FALSE)[c("tau", "sigma2")]""",
            packages=("gaston",),
        ),
        1e-3,
    ),
    check(
        "evolvability",
        matrices,
        5,
        along_gradients,
        R(
            """along <- evolvabilityBeta(a, t(b[1:3, ] / sqrt(rowSums(b[1:3, ]^2))))
            c(evolvabilityMeans(a)[c("e_mean", "r_mean", "c_mean", "a_mean")],
              do.call(rbind, along[c("e", "r", "c", "a")]))""",
            packages=("evolvability",),
        ),
    ),
    check(
        "compare_covariances",
        matrices,
        5,
        compared,
        R(
            """c(KrzCor(a, b, 2), PCAsimilarity(a, b), MatrixCor(cov2cor(a), cov2cor(b)),
            RiemannDist(a, b), RelativeEigenanalysis(a, b)$values)""",
            packages=("evolqg",),
        ),
    ),
]
