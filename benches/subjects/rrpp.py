"""Linear models and their tests. Each time includes the fit."""

from functools import partial
from typing import Any

import numpy as np
import phenokit as pk

from benches import tuned_numpy
from benches.method import Method, large
from benches.subjects import anova
from benches.subjects.anova import FORMULA, R_DATA, specimens, variables
from benches.timing import Inputs, R


def fit(inputs: Inputs, formula: str = FORMULA, **options: Any) -> pk.LinearModel:
    return pk.lm(formula, variables(inputs), **options)


def repeated(n: int, p: int, species: int) -> Inputs:
    """Each subject twice, with a symmetric shape in 2D."""
    inputs, rng, half = dict(specimens(n, p, species)), np.random.default_rng(2), p // 4
    right = rng.uniform([10, -50], [40, 50], (half, 2))
    inputs["y"] = inputs["y"] + np.vstack([right, right * [-1, 1]]).ravel()
    inputs["subject"] = np.array([f"s{row // 2:03}" for row in range(n)])
    inputs["group"] = np.array([f"g{row // 2 % species}" for row in range(n)])
    inputs["session"] = np.array(list("ab") * (n // 2))
    return inputs


def pairwise(inputs: Inputs) -> Any:
    return fit(inputs).pairwise("species").table["statistic"]


def slopes(inputs: Inputs) -> Any:
    return (
        fit(inputs, "y ~ size * species")
        .pairwise("species", slopes="size", statistic="angle")
        .table["statistic"]
    )


def disparity(inputs: Inputs) -> Any:
    return fit(inputs).disparity("species").variance


def trajectories(inputs: Inputs) -> Any:
    return fit(inputs, "y ~ species * sex").trajectories("species", "sex").size


def allometry(inputs: Inputs) -> Any:
    result = fit(inputs, "y ~ species * size").allometry()
    return [*result.table["f"].iloc[:2], result.scores["regression_score"].std()]


def manova(inputs: Inputs) -> Any:
    return fit(inputs).manova(components=40).table["statistic"]


def coefficients(inputs: Inputs) -> Any:
    return fit(inputs).test_coefficients("sexM").table["statistic"]


def predict(inputs: Inputs) -> Any:
    new = {"size": 3.0, "species": np.unique(inputs["species"]), "sex": "F"}
    return fit(inputs).predict(new, confidence=0.95).fit.iloc[:, 0]


def compare(inputs: Inputs) -> Any:
    fits = [fit(inputs, f"y ~ size{more}") for more in ("", " + species", " * species")]
    return pk.compare_models(fits, components=40).nested["f"].iloc[1:]


def subjects(inputs: Inputs) -> Any:
    table = fit(inputs, "y ~ subject + group * session", subjects="subject").anova().table
    return table.loc[["session", "group:session"], "f"]


def nested(inputs: Inputs) -> Any:
    table = fit(inputs, "y ~ group + subject").anova(error={"group": "subject"}).table
    return table["f"].iloc[:2]


def symmetry(inputs: Inputs) -> Any:
    coords = inputs["y"].reshape(len(inputs["y"]), -1, 2)
    return pk.symmetry(coords, inputs["subject"], side=inputs["session"]).table["f"].iloc[:2]


def measurement_error(inputs: Inputs) -> Any:
    result = pk.measurement_error(inputs["y"], inputs["subject"], inputs["session"])
    return result.table["snr"].iloc[:2]


def r_fit(formula: str = FORMULA, function: str = "lm.rrpp") -> str:
    return f"{function}({formula}, data = d, iter = iter, turbo = TRUE, print.progress = FALSE)"


R_CODE = {
    pairwise: f"summary(pairwise({r_fit()}, groups = species))$summary.table$d",
    slopes: f"w <- pairwise({r_fit('y ~ size * species')}, groups = species, covariate = size);"
    "summary(w, test.type = 'VC')$summary.table$angle",
    disparity: "morphol.disparity(y ~ size * species + sex, groups = ~ species, data = g,"
    "iter = iter, print.progress = FALSE)$Procrustes.var",
    trajectories: f"t <- trajectory.analysis({r_fit('y ~ species * sex')}, groups = species,"
    "traj.pts = sex); summary(t); summary(t, attribute = 'TC'); t$PD[[1]]",
    allometry: f"f <- {r_fit('y ~ species * size')}; c(anova(f)$table$F[2:3],"
    "sd(plot(f, type = 'regression', predictor = size, reg.type = 'RegScore')$RegScore))",
    manova: f"m <- manova.update({r_fit()}, PC.no = 40, print.progress = FALSE);"
    "summary(m, test = 'Pillai')$rand.stats[, 1]",
    coefficients: f"betaTest({r_fit()}, coef.no = nlevels(species) + 2)$random.stats[[1]][1]",
    predict: f"predict({r_fit()}, data.frame(size = 3, species = factor(levels(species)),"
    "sex = factor('F', levels(sex))))$random.predicted[[1]][, 1]",
    compare: f"a <- {r_fit('y ~ size')}; b <- {r_fit('y ~ size + species')};"
    f"c <- {r_fit('y ~ size * species')}; model.comparison(a, b, c, type = 'Z', pc.no = 40);"
    "anova(a, b, c, print.progress = FALSE)$table$F[2:3]",
    subjects: "f <- "
    + r_fit("y ~ subject + group * session, subjects = 'subject'", function="lm.rrpp.ws")
    + "; anova(f)$table[c('session', 'group:session'), 'F']",
    nested: f"f <- {r_fit('y ~ group + subject')};"
    "anova(f, error = c('subject', 'Residuals'))$table$F[1:2]",
    symmetry: "bilat.symmetry(arrayspecs(y, ncol(y) / 2, 2), ind = subject, side = session,"
    "iter = iter, print.progress = FALSE)$shape.anova$F[1:2]",
    measurement_error: "measurement.error(data = d, Y = 'y', subjects = 'subject',"
    "replicates = 'session', iter = iter, print.progress = FALSE)$AOV$SNR[1:2]",
}
R_SETUP = (
    f"{R_DATA}; d$subject <- subject; d$group <- group; d$session <- session;"
    "g <- geomorph.data.frame(y = y, size = size, species = species, sex = sex)"
)

# These give RRPP's numbers only with `like_r`, under which benches/references compares them.
OWN_DEFAULTS = (pairwise, manova)


def on_many_specimens(ours: Any) -> Method:
    peer = R(R_CODE[ours], f"{R_SETUP}; iter <- 999", ("RRPP", "geomorph"))
    name, inputs = f"{ours.__name__.replace('_', '-')}-typical", partial(repeated, 500, 300, 10)
    targets = {"R": 200 if ours is pairwise else 30}
    return large(name, inputs, ours, {"R": peer}, targets, None if ours in OWN_DEFAULTS else 1e-4)


SIZES = (60, 300)
SPECIMENS = partial(repeated, p=120, species=4)
ABOUT, TWICE = "n × 120, 4 species", "n × 120, each subject twice"


def rrpp(code: str) -> dict[str, R]:
    return {"RRPP": R(code, f"{R_SETUP}; iter <- 999", ("RRPP", "geomorph"))}


def question(name: str, ours: Any, about: str = ABOUT, package: str = "RRPP") -> Method:
    peers = {package: rrpp(R_CODE[ours])["RRPP"]}
    return Method(
        name, about, SIZES, SPECIMENS, ours, peers, None if ours in OWN_DEFAULTS else 1e-4
    )


def with_covariance(n: int) -> Inputs:
    times = np.random.default_rng(3).uniform(0, 10, n)
    return {**few_variables(n), "K": np.exp(-np.abs(times[:, None] - times)) + np.eye(n)}


def gls(inputs: Inputs) -> Any:
    data = {name: inputs[name] for name in ("y", "size", "species", "sex")}
    return pk.lm(anova.FORMULA, data, cov=inputs["K"]).anova().table["f"].iloc[:-2]


def few_variables(n: int) -> Inputs:
    return repeated(n, 12, 4)


def skulls(inputs: Inputs) -> Any:
    coords = inputs["y"].reshape(len(inputs["y"]), -1, 2)
    pairs = np.arange(coords.shape[1]).reshape(2, -1).T
    return pk.symmetry(coords, inputs["subject"], pairs=pairs).table["ss"].iloc[:4]


def icc_by_dimension(inputs: Inputs) -> Any:
    error = pk.measurement_error(inputs["y"], inputs["subject"], inputs["session"], permutations=0)
    return error.icc_by_dimension


METHODS = [
    Method(
        "lm",
        ABOUT,
        SIZES,
        SPECIMENS,
        lambda inputs: fit(inputs).coef.iloc[1],
        {"R's lm": R(f"coef(lm({anova.FORMULA}))[2, ]", packages=())},
    ),
    Method(
        "lm.loglik",
        "n × 12, 4 species",
        SIZES,
        few_variables,
        lambda inputs: fit(inputs).loglik,
        rrpp(f"iter <- 0; logLik({r_fit()})$logL"),
    ),
    Method(
        "lm.anova",
        ABOUT,
        SIZES,
        partial(anova.specimens, p=120, species=4),
        anova.ours,
        {"NumPy": tuned_numpy.anova, "RRPP": anova.rrpp()},
    ),
    Method(
        "lm.anova.cov",
        "n × 12, 4 species, a dense covariance",
        (60, 200),
        with_covariance,
        gls,
        rrpp(f"na.omit(anova({r_fit(f'{anova.FORMULA}, Cov = K')})$table$F)"),
        order=3,
    ),
    question("lm.anova.subjects", subjects, TWICE),
    question("lm.anova.error", nested, TWICE),
    question("lm.manova", manova),
    question("lm.test_coefficients", coefficients),
    question("lm.predict", predict),
    question("lm.pairwise", pairwise),
    question("lm.pairwise.slopes", slopes),
    question("lm.disparity", disparity, package="geomorph"),
    question("lm.trajectories", trajectories),
    question("lm.allometry", allometry),
    question("compare_models", compare),
    question("symmetry", symmetry, "n × 60 × 2, two sides", "geomorph"),
    Method(
        "symmetry.object",
        "n × 60 × 2, each subject twice",
        SIZES,
        SPECIMENS,
        skulls,
        {
            "geomorph": rrpp(
                "bilat.symmetry(arrayspecs(y, 60, 2), ind = subject, replicate = session,"
                "object.sym = TRUE, land.pairs = matrix(1:60, 30), print.progress = FALSE"
                ")$shape.anova$SS[1:4]"
            )["RRPP"]
        },
        1e-3,
    ),
    question("measurement_error", measurement_error, TWICE),
    Method(
        "measurement_error.icc_by_dimension",
        "n × 12, each subject twice",
        SIZES,
        few_variables,
        icc_by_dimension,
        rrpp(
            "iter <- 0; f <- "
            + r_fit("y ~ subject + session, subjects = 'subject'", function="lm.rrpp.ws")
            + "; ICCstats(f, 'subject', 'session', multivariate = TRUE, print.AOV = FALSE)$ICC"
        ),
        None,
    ),
    Method(
        "Permutations.draws",
        "n rows",
        SIZES,
        lambda n: {"n": n},
        lambda inputs: pk.Permutations().draws(inputs["n"])[0],
        {
            "NumPy": lambda inputs: np.random.default_rng(0).permuted(
                np.tile(np.arange(inputs["n"]), (1000, 1)), axis=1
            )[0]
        },
        None,
    ),
]
METHODS += map(on_many_specimens, R_CODE)
