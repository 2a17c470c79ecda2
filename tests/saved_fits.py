"""The fits in tests/io/saved, which every later release must open.

Running this file adds the files that are missing. Never replace one that a release has written.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import phenokit as pk
from public_methods import FACTORS, Study

FOLDER = Path(__file__).parent / "io" / "saved"


def _distances(s):
    values = s.traits.set_index("id")
    matrix = np.abs(values.to_numpy()[:, None] - values.to_numpy()).sum(axis=2)
    return pd.DataFrame(matrix, values.index, values.index)


def _sliding(s, **more):
    return pk.gpa(s.landmarks, curves=pk.sliders_along(range(4)), **more)


def _mixed(s):
    return s.table.set_index("id")[["t0", "t1", "t2", "x", "count"]]


def regression_table(s):
    return s.table.assign(year=np.arange(s.n) % 12)


def _regression(model, formula, *family, **options):
    def fit(s):
        given = {name: x(s) if callable(x) else x for name, x in options.items()}
        return model(formula, regression_table(s), *family, **given)

    return fit


def _weights(s):
    return 1 + np.arange(s.n) % 2


def _tree(s):
    return s.tree


REGRESSIONS = {
    "glm": _regression(
        pk.glm,
        "count ~ poly(x, 2) + group",
        "nbinom1",
        zero_inflation="~ 1",
        weights=_weights,
        offset=lambda s: s.columns["t0"] / 9,
    ),
    "glm-quasi": _regression(pk.glm, "count ~ x + I(-x)", "quasipoisson", dispersion="~ t0"),
    "lmm": _regression(pk.lmm, "y ~ x + group + (x | site)", weights=_weights),
    "lmm-kinship": _regression(pk.lmm, "t0 ~ x + (1 | id)", cov=lambda s: {"id": s.kinship}),
    "lmm-many": _regression(pk.lmm, "y + t0 + t1 ~ x + (1 | site)", estimator="components"),
    "glmm": _regression(pk.glmm, "count ~ x + group + (1 | site)", "poisson"),
    "glmm-tree": _regression(
        pk.glmm, "count ~ x + (1 | id)", "poisson", tree=_tree, transform="ou"
    ),
    "gam": _regression(
        pk.gam,
        'y ~ group + s(x, k=5) + s(t0, bs="cc") + s(site, bs="re")',
        knots={"t0": [-4, -1, 0, 1, 4]},
    ),
    "gam-fields": _regression(
        pk.gam,
        'count ~ te(x, id, bs=["cr", "mrf"], k=[4, "full"]) + s(year, bs="mrf")',
        "poisson",
        penalties={"year": pk.random_walk(range(13))},
        tree=_tree,
    ),
    "lmm-series": _regression(
        pk.lmm, "y ~ x", residual=pk.ar1("year", "animal"), dispersion="~ session"
    ),
    "glmm-field": _regression(pk.glmm, "count ~ x", "poisson", residual=pk.matern(["t1", "t2"])),
    "gam-field": _regression(
        pk.gam, "y ~ s(x, k=4)", residual=pk.matern(["t1", "t2"], nugget=True)
    ),
    "gam-random": _regression(pk.gam, 'y ~ s(x, session, bs="sz", k=3) + (1 | site)'),
}
TERMS = "y ~ poly(x, 2) + scale(t0) + ns(t1, 2) + C(session, sum)"
FITS = {
    "gpa": lambda s: pk.gpa(s.landmarks),
    "gpa-sliding": lambda s: _sliding(s).average(s.groups),
    "gpa-like-r": lambda s: _sliding(s, like_r=True)[:3],
    "gpa-loop": lambda s: pk.gpa(s.landmarks.replace(curves=[range(8)], closed=True))[:3],
    "bookstein": lambda s: pk.bookstein(s.landmarks, [0, 4]),
    "weighted-gpa": lambda s: pk.weighted_gpa(s.landmarks),
    "resistant-gpa": lambda s: pk.resistant_gpa(s.landmarks),
    "pca": lambda s: pk.pca(s.aligned, components=2),
    "fourier": lambda s: pk.elliptic_fourier(s.landmarks, 3),
    "pca-fourier": lambda s: pk.pca(pk.elliptic_fourier(s.landmarks, 3, "mean"), components=2),
    "pca-distances": lambda s: pk.pca(_distances(s), components=2),
    "pca-tree": lambda s: pk.pca(s.traits, s.tree, components=2, align=True),
    "cva": lambda s: pk.cva(s.aligned, s.groups),
    "lm": lambda s: pk.lm(TERMS, s.table, weights="x"),
    "lm-tree": lambda s: pk.lm("t0 + t1 ~ x + group", s.table, tree=s.tree),
    "lm-cov": lambda s: pk.lm("y ~ x", s.table, cov=s.tree.covariance()),
    "lm-subjects": lambda s: pk.lm("y ~ session", s.table, subjects="animal"),
    "lm-distances": lambda s: pk.lm("d ~ x", {"d": _distances(s), "x": s.columns["x"]}),
    "multida": lambda s: pk.MultiDA(penalty=1).fit(s.aligned, s.groups),
    "genda": lambda s: pk.GenDA(n_latent=1).fit(_mixed(s), s.groups),
    "efa": lambda s: pk.efa(s.traits, 2),
    "cfa": lambda s: pk.cfa(FACTORS, s.traits),
    "bayesian-cfa": lambda s: pk.bayesian_cfa(FACTORS, s.traits, chains=1, draws=8),
    "gblup": lambda s: pk.gblup("t0 ~ x + (1 | group)", s.table, s.kinship),
    "gblup-traits": lambda s: pk.gblup("t0 + t1 ~ poly(x, 2)", s.table, s.kinship),
    "bayesian-gblup": lambda s: pk.bayesian_gblup(
        "t0 ~ x", s.table, s.kinship, priors={}, chains=1, draws=8
    ),
    "network": lambda s: pk.bootstrap_network(s.traits, replicates=9),
} | REGRESSIONS


def regression_answers(fit, rows):
    if isinstance(fit, pk.MultivariateMixedModel):
        return {"fit": fit.predict(rows).to_numpy(), "variances": fit.variances.to_numpy()}
    given = {"offset": np.full(len(rows), 0.5)} if "(offset)" in fit._model.data else {}
    found = {"fit": fit.predict(rows, se=True, **given), "coef": fit.coef}
    found["unconditional"] = fit.predict(rows, se=True, unconditional=True, **given)
    if not fit.family.startswith("quasi"):
        found["responses"] = fit.predict(rows, interval="prediction", **given)
    if "group" in fit.formula.split():
        found["means"] = fit.marginal_means("group").table.select_dtypes(float)
    return {name: x.to_numpy() for name, x in found.items()}


def answers(fit, new):
    """The numbers that a fit gives for new specimens, by name."""
    rows = pd.DataFrame(new["table"])
    match fit:
        case pk.Alignment():
            return {"coords": fit.transform(np.array(new["coords"])).coords}
        case pk.EllipticFourier():
            return {"coefficients": fit.transform(np.array(new["coords"])).coefficients}
        case pk.PrincipalCoordinates():
            return {"scores": fit.transform(np.linspace(5, 9, len(fit.ids))[None]).to_numpy()}
        case pk.Ordination():
            given = np.array(new["coords"]) if fit.center.ndim == 2 else rows[fit.loadings.index]
            return {"scores": fit.transform(given).to_numpy()}
        case pk.LinearModel():
            table = fit.anova(permutations=0).table
            return {
                "fit": np.array(fit.predict(dict(rows, size=[4, 6], m=rows[["t1", "t0"]]))),
                "ss": table["ss"].to_numpy(),
            }
        case pk.Fitted() | pk.MultivariateMixedModel():
            return regression_answers(fit, rows.assign(id=["t1", "t2"], year=[3, 12]))
        case pk.MultiDA() | pk.GenDA():
            given = rows if hasattr(fit, "feature_names_in_") else np.array(new["coords"])
            return {"p": fit.predict_proba(given), "transformed": fit.transform(given)}
        case pk.Gblup() | pk.BayesianGblup():
            return {"fit": np.array(fit.predict(rows)), "values": np.array(fit.breeding_values)}
        case pk.Network():
            return {"means": fit.intervene("t0", 1, how="select").table.select_dtypes(float).values}
    return {"scores": fit.predict(rows).to_numpy()}


def new_specimens():
    study = Study(n=12)
    table = {name: values[:2].tolist() for name, values in study.columns.items()}
    return {"coords": (study.coords[:2, :, ::-1] * [-3, 3.1]).round(3).tolist(), "table": table}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pk.DataWarning)
    index = FOLDER / "expected.json"
    known = json.loads(index.read_text()) if index.exists() else {"new": new_specimens()}
    for name, make in FITS.items():
        if not (FOLDER / f"{name}.zip").exists():
            fit = make(Study(n=18))
            fit.save(FOLDER / f"{name}.zip")
            known[name] = {key: x.tolist() for key, x in answers(fit, known["new"]).items()}
    lines = (f"{json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in known.items())
    index.write_text("{\n" + ",\n".join(lines) + "\n}\n")
