"""Models of evolution, discrete characters, shifts, convergence and disparity."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import phenokit as pk

from benches.method import Method
from benches.references import check
from benches.subjects.histories import with_states
from benches.subjects.phylo import species
from benches.timing import Inputs, R

TIPS = 40
SETUP = """phy <- ape::read.tree(text = newick); rownames(y) <- as.character(tips)
y <- y[phy$tip.label, , drop = FALSE]"""


def in_r(code: str, *packages: str) -> R:
    return R(code, SETUP, packages)


def evolved(transform: tuple[str, float], error: float, n: int, slope: float = 0.5) -> Inputs:
    """One trait and a predictor, with a clade of about a third of the tips painted."""
    tree, rng = pk.simulate_tree(n, seed=1), np.random.default_rng(1)
    x, se = rng.normal(size=n), error * rng.uniform(0.5, 1.5, n)
    y = tree.simulate(1, transform=transform, seed=1) + rng.normal(slope * x, se)[:, None]
    clade = min(map(tree.clade, tree.ancestor_nodes), key=lambda tips: abs(len(tips) - n / 3))
    frame = pd.DataFrame({"y": y.iloc[:, 0], "x": x, "se": se})
    frame["shifted"] = frame["y"] - slope * x + 3 * frame.index.isin(clade)
    for_r = {"y": frame.to_numpy(), "tips": frame.index.to_numpy(str), "clade": np.array(clade)}
    return {"tree": tree, "frame": frame, "newick": tree.to_newick(), **for_r}


PULLED = partial(evolved, ("ou", 2), 0)
FRAME = "d <- setNames(data.frame(y), c('y', 'x', 'se', 'shifted'))"
PAINTED = "painted <- paintSubTree(phy, getMRCA(phy, as.character(clade)), 'b', 'a', stem = TRUE)"


def phylolm(
    name: str, drawn: tuple[str, float], model: str, error: float = 0, **more: Any
) -> Method:
    def ours(x: Inputs) -> Any:
        fit = pk.lm("y ~ x", x["frame"], tree=x["tree"], transform=drawn[0], reml=False, **more)
        found = fit.evolution()
        return [found.loglik, fit.transform[1], *fit.coef.iloc[:, 0], *found.coefficients["se"]]

    code = f"""{FRAME}; m <- phylolm(y ~ x, d, phy, {model})
    c(m$logLik, m$optpar, coef(m), sqrt(diag(vcov(m))))"""
    inputs = partial(evolved, drawn, error)
    return check(f"lm.tree.{name}", inputs, 100, ours, in_r(code, "phylolm"), 1e-3)


def known_errors(x: Inputs) -> Any:
    fit = pk.lm("y ~ 1", x["frame"], tree=x["tree"], transform="ou", tip_error="se", reml=False)
    return [fit.loglik, fit.transform[1], fit.evolution().table.loc["rate", "estimate"]]


def by_regime(x: Inputs, formula: str, transform: str) -> Any:
    painted = x["tree"].paint({"b": x["clade"].tolist()}, background="a")
    return pk.lm(formula, x["frame"], regimes=painted, transform=transform, reml=False).evolution()


def optima(x: Inputs) -> Any:
    found = by_regime(x, "shifted ~ 1", "ou")
    alpha = found.table.loc["alpha", "estimate"]
    return [found.loglik, alpha, *found.optima.loc[["a", "b"], "estimate"]]


def rates(x: Inputs) -> Any:
    found = by_regime(x, "y ~ 1", "brownian")
    return [found.loglik, *found.table.loc[["rate[a]", "rate[b]"], "estimate"]]


def shift(x: Inputs) -> Any:
    found = pk.optimum_shifts(x["frame"]["shifted"], x["tree"], n_shifts=1, tip_error=False)
    size = len(found.clades[0])
    # Beside the root, a shift of either side is the same model.
    return [found.alpha, min(size, len(x["frame"]) - size)]


def pooled(x: Inputs) -> Any:
    def coefficients(tree: pk.Tree) -> Any:
        return pk.lm("y ~ x", x["frame"], tree=tree, transform="brownian").evolution().coefficients

    trees = [x["tree"].transform("lambda", value) for value in (0.3, 0.6, 0.9)]
    return pk.over_trees(coefficients, trees).table[["estimate", "se"]].T


def ancestors(x: Inputs) -> Any:
    fit = pk.fit_discrete(x["states"], x["tree"], "sym")
    return [fit.loglik, *(1 + fit.ancestors.to_numpy().ravel("F"))]


def convergence(x: Inputs) -> Any:
    draws = pk.Permutations(0, like_r=True)
    found = pk.convergence(x["frame"], x["tree"], x["tips"][:4], permutations=draws)
    return found.table["statistic"].iloc[:4]


def through_time(x: Inputs) -> Any:
    curve = pk.disparity_through_time(x["frame"], x["tree"], permutations=0).table
    return 1 + curve[["time", "disparity"]].T


def imputed(x: Inputs) -> Any:
    found = pk.phylo_impute(x["frame"], x["tree"], transform="brownian")
    return [found.loglik, *np.diag(found.rate_matrix()), *np.diag(found.within)]


def individuals(n: int) -> Inputs:
    """Three of each species, with a seventh of the cells missing."""
    inputs, rows = species(n, 2), np.arange(n).repeat(3)
    y = np.random.default_rng(2).normal(inputs["y"][rows], 0.3)
    y.flat[::7] = np.nan
    frame = pd.DataFrame(y, inputs["tips"][rows])
    return {**inputs, "frame": frame, "records": y, "species": inputs["tips"][rows]}


def signal(x: Inputs) -> Any:
    draws = pk.Permutations(199, like_r=True)
    found = pk.phylo_signal(x["frame"].loc[list(x["tree"].tips)], x["tree"], permutations=draws)
    return found.null[:6]


TRAITS = partial(species, p=3)
CHECKS = [
    phylolm("ou", ("ou", 2), "'OUfixedRoot'"),
    phylolm("ou_stationary", ("ou", 2), "'OUrandomRoot'", root="stationary"),
    phylolm("ou_error", ("ou", 2), "'OUfixedRoot', measurement_error = TRUE", 0.2, tip_error=True),
    phylolm("eb", ("eb", -2), "'EB', lower.bound = -12"),
    phylolm("kappa", ("kappa", 0.5), "'kappa'"),
    phylolm("delta", ("delta", 0.5), "'delta'"),
    check(
        "lm.tree.known_errors",
        partial(evolved, ("ou", 2), 0.2, slope=0),
        TIPS,
        known_errors,
        in_r(
            """m <- fitContinuous(phy, y[, 1], y[, 3], 'OU', list(alpha = c(0.01, 100)),
            list(niter = 10), ncores = 1); m$opt[c('lnL', 'alpha', 'sigsq')]""",
            "geiger",
        ),
        1e-3,
    ),
    check(
        "lm.regimes.optima",
        PULLED,
        TIPS,
        optima,
        in_r(
            f"""{PAINTED}; regime <- ifelse(rownames(y) %in% clade, 'b', 'a')
            m <- OUwie(painted, data.frame(rownames(y), regime, y[, 4]), 'OUM', simmap.tree = TRUE,
              root.station = FALSE, algorithm = 'invert', quiet = TRUE, check.identify = FALSE)
            c(m$loglik, m$solution['alpha', 1], m$theta[, 1])""",
            "OUwie",
            "phytools",
        ),
        2e-3,
    ),
    check(
        "lm.regimes.rates",
        PULLED,
        TIPS,
        rates,
        in_r(
            f"{PAINTED}; brownie.lite(painted, y[, 1])[c('logL.multiple', 'sig2.multiple')]",
            "phytools",
        ),
        1e-3,
    ),
    check(
        "optimum_shifts",
        PULLED,
        TIPS,
        shift,
        in_r(
            """m <- OUshifts(y[, 4], phy, 'mbic', nmax = 1)
            size <- ape::Ntip(ape::extract.clade(phy, phy$edge[m$pshift, 2]))
            c(m$alpha, min(size, nrow(y) - size))""",
            "phylolm",
        ),
        1e-3,
    ),
    check(
        "over_trees",
        PULLED,
        TIPS,
        pooled,
        in_r(
            f"""{FRAME}; m <- MIcombine(lapply(c(0.3, 0.6, 0.9), function(lambda)
              gls(y ~ x, cbind(d, tip = rownames(d)), corPagel(lambda, phy, ~ tip, fixed = TRUE))))
            c(coef(m), sqrt(diag(vcov(m))))""",
            "mitools",
            "nlme",
            "ape",
        ),
    ),
    check(
        "fit_discrete.ancestors",
        with_states,
        TIPS,
        ancestors,
        in_r(
            """m <- fitMk(phy, setNames(factor(codes), phy$tip.label), 'SYM', pi = 'equal')
            c(m$logLik, 1 + ancr(m)$ace)""",
            "phytools",
        ),
        1e-4,
    ),
    check(
        "convergence",
        TRAITS,
        TIPS,
        convergence,
        in_r("calcConv(phy, y, as.character(tips[1:4]))", "convevol"),
    ),
    check(
        "disparity_through_time",
        TRAITS,
        TIPS,
        through_time,
        in_r("m <- dtt(phy, y, plot = FALSE); 1 + c(m$times, m$dtt)", "geiger"),
    ),
    check(
        "disparity",
        TRAITS,
        TIPS,
        lambda x: pk.disparity(x["y"], x["diet"], permutations=19).table["disparity"].sort_index(),
        # geomorph divides by n, and we by n − 1.
        R(
            """d <- geomorph.data.frame(y = y, diet = diet); n <- c(table(diet))
            morphol.disparity(y ~ diet, ~ diet, data = d, iter = 9)$Procrustes.var * n / (n - 1)""",
            packages=("geomorph",),
        ),
    ),
    check(
        "phylo_impute.individuals",
        individuals,
        TIPS,
        imputed,
        in_r(
            """m <- phylopars(data.frame(species = as.character(species), records), phy)
            c(m$logLik, diag(m$pars$phylocov), diag(m$pars$phenocov))""",
            "Rphylopars",
        ),
        2e-3,
    ),
    check(
        "phylo_signal.like_r",
        TRAITS,
        12,
        signal,
        in_r("physignal(y, phy, iter = 199)$random.K[1:6]", "geomorph"),
    ),
]
