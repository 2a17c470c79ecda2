"""One call of every public method, on inputs that can be given in several equivalent ways."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
import phenokit as pk
import polars as pl
from scans import POINTS, TEMPLATE, Animal

MODULES = [0] * 4 + [1] * 4
PAIRS = [[1, 7], [2, 6], [3, 5]]
TRAITS = [f"t{i}" for i in range(6)]
FACTORS = {"f": TRAITS[:3], "g": TRAITS[3:]}


@dataclass
class Study:
    """The same specimens, whatever the order of rows, the memory layout or the kind of frame."""

    n: int = 48
    shuffled: bool = False
    layout: str = "C"
    polars: bool = False
    draws: int = 19
    # Each array or frame that was handed out, and a copy of it.
    given: list = field(default_factory=list)

    def _order(self, seed):
        return np.random.default_rng(seed).permutation(self.n) if self.shuffled else np.s_[:]

    def _handed_out(self, value):
        self.given.append(
            (value, value.clone() if isinstance(value, pl.DataFrame) else value.copy())
        )
        return value

    def array(self, values):
        if self.layout == "strided":
            return self._handed_out(np.repeat(values[::-1], 2, axis=0)[::-2])
        return self._handed_out(np.array(values, order=self.layout))

    def frame(self, columns, seed):
        columns = {"id": np.array(self.ids)} | columns
        columns = {name: self.array(x[self._order(seed)]) for name, x in columns.items()}
        return self._handed_out(
            pl.DataFrame(columns) if self.polars else pd.DataFrame(columns, copy=False)
        )

    @cached_property
    def tree(self):
        return pk.simulate_tree(self.n, seed=1)

    @cached_property
    def ids(self):
        return sorted(self.tree.tips)

    @cached_property
    def columns(self):
        rng, rows = np.random.default_rng(2), np.arange(self.n)
        x, factors = rng.uniform(0, 2, self.n), rng.normal(size=(2, self.n))
        factors[1] += 0.5 * factors[0]
        site = rng.normal(0, 1, self.n // 6)[rows % (self.n // 6)]
        return {
            "x": x,
            "y": np.sin(2 * x) + site + rng.normal(0, 0.4, self.n),
            "count": rng.poisson(np.exp(1 + 0.5 * x + 0.5 * site)),
            "group": np.array(["a", "b", "c"])[rows // 4 % 3],
            "site": np.char.add("site", (rows % (self.n // 6)).astype(str)),
            "animal": np.char.add("animal", (rows // 2).astype(str)),
            "session": np.array(["first", "second"])[rows % 2],
        } | {name: factors[i // 3] + rng.normal(0, 0.6, self.n) for i, name in enumerate(TRAITS)}

    @cached_property
    def table(self):
        return self.frame(self.columns, 3)

    @cached_property
    def traits(self):
        return self.frame({name: self.columns[name] for name in TRAITS}, 4)

    @cached_property
    def markers(self):
        counts = np.random.default_rng(8).binomial(2, 0.4, (self.n, 60))
        counts[:, :30] = np.digitize(self.columns["t0"][:, None] + counts[:, :30], [0, 1.5])
        return self.frame({f"m{i}": column for i, column in enumerate(counts.T)}, 9)

    @cached_property
    def kinship(self):
        return pk.genomic_relationship(self.markers)

    @cached_property
    def groups(self):
        return pd.Series(self.columns["group"], self.ids, name="group").iloc[self._order(5)]

    @cached_property
    def coords(self):
        rng, angles = np.random.default_rng(6), np.arange(8) * np.pi / 4
        coords = np.column_stack([2 * np.cos(angles), np.sin(angles)])
        coords = coords + rng.normal(0, 0.05, (self.n, 8, 2))
        coords[self.columns["group"] == "b", 2, 1] += 0.2
        return coords * rng.uniform(1, 2, (self.n, 1, 1)) + rng.normal(0, 3, (self.n, 1, 2))

    def digitised(self, coords):
        order = self._order(7)
        return pk.Landmarks(self.array(coords[order]), np.array(self.ids)[order].tolist())

    @cached_property
    def landmarks(self):
        return self.digitised(self.coords)

    @property
    def damaged(self):
        coords = self.coords.copy()
        coords[3, 2], coords[5, :, 0] = np.nan, -coords[5, :, 0]
        return self.digitised(coords)

    @cached_property
    def aligned(self):
        return pk.gpa(self.landmarks)

    @cached_property
    def data(self):
        return self.aligned.join(self.table, on="id")

    @cached_property
    def fit(self):
        return pk.lm("shape ~ log(size) + group", self.data)

    @property
    def test(self):
        return {"permutations": self.draws}


def _covariances(s):
    table = pd.DataFrame({name: s.columns[name] for name in TRAITS})
    return [table[:21].cov(), table[21:42].cov()]


def _normal(s):
    y = s.array(s.columns["y"])
    return pk.mle(lambda mean, sd: -np.log(sd) - ((y - mean) / sd) ** 2 / 2, {"mean": 0, "sd": 1})


def _counts(s):
    return pk.glm("count ~ x + group", s.table, family="negative_binomial")


def _additive(s):
    return pk.gam('y ~ s(x, k=5) + s(id, bs="mrf") + s(site, bs="re")', s.table, tree=s.tree)


def _mixed(s):
    return pk.lmm("y ~ x + (1 | site)", s.table)


def _mixed_shapes(s):
    return pk.lmm("shape ~ group + (1 | site)", s.data)


def _shifted(s):
    y = s.tree.simulate(2, transform=("ou", 2)).loc[s.ids]
    y.loc[list(s.tree.clade(2))] += 4
    return pk.optimum_shifts(s.frame({name: y[name].to_numpy() for name in y}, 4), s.tree)


def _compared_effects(s):
    first = pk.modularity(s.aligned, MODULES, **s.test)
    return pk.compare_effects(a=first, b=pk.modularity(s.aligned, [0, 1] * 4, **s.test))


# A name is that of the public function, and then anything that tells its cases apart.
CASES = {
    "Pedigree": lambda s: pk.Pedigree({"id": s.ids[2:], "sire": s.ids[:-2], "dam": s.ids[1:-1]}),
    "Covariance": lambda s: pk.Covariance(s.tree.covariance()),
    "GenDA": lambda s: pk.GenDA(n_latent=1).fit(s.traits, s.groups),
    "MultiDA": lambda s: pk.MultiDA(penalty=1).fit(s.aligned, s.groups),
    "ancestral_states": lambda s: pk.ancestral_states(s.aligned, s.tree),
    "bayesian_gblup": lambda s: pk.bayesian_gblup(
        "t0 + t1 ~ x", s.table, s.kinship, chains=2, draws=500, warmup=200 + s.draws
    ),
    "between_group_pca": lambda s: pk.between_group_pca(s.aligned, s.groups),
    "bookstein": lambda s: pk.bookstein(s.landmarks, baseline=[0, 4]),
    "bootstrap_network": lambda s: pk.bootstrap_network(s.traits, replicates=s.draws),
    "branch_rates": lambda s: pk.branch_rates(s.aligned, s.tree, **s.test),
    "compare_covariances": lambda s: pk.compare_covariances(_covariances(s), df=20, draws=99),
    "compare_effects": _compared_effects,
    "compare_models": lambda s: pk.compare_models(pk.lm("shape ~ group", s.data), s.fit, **s.test),
    "concatenate": lambda s: pk.concatenate([s.landmarks[s.ids[9:]], s.landmarks[s.ids[:9]]]),
    "consensus_network": lambda s: pk.consensus_network(s.traits, replicates=s.draws),
    "bayesian_cfa": lambda s: pk.bayesian_cfa(FACTORS, s.traits, warmup=500 + s.draws),
    "cfa": lambda s: pk.cfa(FACTORS, s.traits),
    "convergence": lambda s: pk.convergence(s.aligned, s.tree, s.ids[::12], **s.test),
    "correlation_map": lambda s: pk.correlation_map(s.traits),
    "cva": lambda s: pk.cva(s.aligned, s.groups),
    "cva.tree": lambda s: pk.cva(s.traits, s.groups, tree=s.tree),
    "disparity": lambda s: pk.disparity(s.aligned, s.groups, **s.test),
    "disparity_through_time": lambda s: pk.disparity_through_time(s.traits, s.tree, **s.test),
    "efa": lambda s: pk.efa(s.traits, 2),
    "eigenvalue_variance": lambda s: pk.eigenvalue_variance(s.traits),
    "elliptic_fourier": lambda s: pk.elliptic_fourier(s.landmarks),
    "estimate_missing": lambda s: pk.estimate_missing(pk.flip_mirrored(s.damaged)),
    "evolvability": lambda s: pk.evolvability(_covariances(s)[0], {"t0": 1}, df=20, draws=99),
    "evolutionary_rates": lambda s: pk.evolutionary_rates(
        s.aligned, s.tree, groups=s.groups, **s.test
    ),
    "fit_discrete": lambda s: pk.fit_discrete(s.groups, s.tree),
    "fit_network": lambda s: pk.fit_network([("t0", "t1"), ("t2", "t1")], s.traits),
    "fix_angle": lambda s: pk.fix_angle(s.landmarks, joint=0, arms=(2, 6), moving=[6, 7]),
    "flip_mirrored": lambda s: pk.flip_mirrored(s.damaged),
    "gam": _additive,
    "gam.check_basis": lambda s: _additive(s).check_basis(s.draws),
    "gam.cross_validate": lambda s: _additive(s).cross_validate("site", folds=2),
    "gam.random": lambda s: pk.gam("y ~ s(x, k=5) + (1 | site)", s.table),
    "gam.diagnose": lambda s: _additive(s).diagnose(),
    "genome_scan": lambda s: pk.genome_scan("t0 + t1 ~ x", s.table, s.markers, s.kinship, **s.test),
    "genome_scan.shapes": lambda s: pk.genome_scan("shape ~ x", s.data, s.markers, **s.test),
    "gblup": lambda s: pk.gblup("t0 + t1 ~ x", s.table, s.kinship),
    "gblup.cross_validate": lambda s: pk.gblup("t0 ~ x", s.table, s.kinship).cross_validate(3),
    "gblup.shapes": lambda s: pk.gblup("shape ~ x", s.data, id="group"),
    "gblup.random": lambda s: pk.gblup("t0 ~ x + (1 | site)", s.table, s.kinship),
    "geometric_null": lambda s: pk.geometric_null(s.aligned),
    "glm": _counts,
    "glm.anova": lambda s: _counts(s).anova(),
    "glm.diagnose": lambda s: _counts(s).diagnose(),
    "glm.contrasts": lambda s: _counts(s).contrasts("group"),
    "glm.marginal_means": lambda s: _counts(s).marginal_means("group"),
    "glmm": lambda s: pk.glmm("count ~ x + (1 | site)", s.table, family="poisson"),
    "glmm.tree": lambda s: pk.glmm("count ~ x + (1 | id)", s.table, "poisson", tree=s.tree),
    "global_integration": lambda s: pk.global_integration(s.aligned),
    "gpa": lambda s: pk.gpa(s.landmarks),
    "gpa.sliding": lambda s: pk.gpa(s.landmarks, curves=pk.sliders_along(range(4))),
    "integration": lambda s: pk.integration(s.aligned, MODULES, **s.test),
    "k_modules": lambda s: pk.k_modules(s.aligned, 2, **s.test),
    "k_modules.rank": lambda s: pk.k_modules(s.aligned, MODULES, **s.test),
    "kmo": lambda s: pk.kmo(s.traits),
    "learn_network": lambda s: pk.learn_network(s.traits, restarts=s.draws),
    "learn_network.intervene": lambda s: pk.learn_network(s.traits, "exact").intervene("t0"),
    "lm": lambda s: pk.lm("shape ~ log(size) * group", s.data),
    "lm.allometry": lambda s: s.fit.allometry(**s.test),
    "lm.evolution": lambda s: pk.lm("shape ~ group", s.data, tree=s.tree).evolution(),
    "lm.penalised": lambda s: s.fit.manova(penalised=True, **s.test),
    "lm.trees": lambda s: pk.lm("shape ~ group", s.data, tree=[s.tree, s.tree.transform("eb", 1)]),
    "over_trees": lambda s: pk.over_trees(
        partial(pk.phylo_signal, s.aligned, **s.test), [s.tree, s.tree.transform("eb", 1)]
    ),
    "phylo_impute": lambda s: pk.phylo_impute(s.traits, s.tree),
    "trait_models": lambda s: pk.trait_models(s.traits, s.tree),
    "lm.anova": lambda s: s.fit.anova(type=2, **s.test),
    "lm.coefficients": lambda s: s.fit.test_coefficients(**s.test),
    "lm.disparity": lambda s: s.fit.disparity("group", **s.test),
    "lm.manova": lambda s: s.fit.manova(**s.test),
    "lm.pairwise": lambda s: s.fit.pairwise("group", **s.test),
    "lm.predict": lambda s: s.fit.predict(
        {"size": [5.0], "group": ["a"]}, confidence=0.9, **s.test
    ),
    "lm.trajectories": lambda s: pk.lm("shape ~ group * session", s.data).trajectories(
        "group", "session", **s.test
    ),
    "lm.tree": lambda s: pk.lm("shape ~ x", s.data, tree=s.tree).anova(**s.test),
    "lmm": _mixed,
    "lmm.anova": lambda s: _mixed(s).anova(),
    "lmm.residual": lambda s: pk.lmm(
        "y ~ t0", s.table, residual=pk.matern("x", 1.5, True, within="site")
    ),
    "lmm.shapes": _mixed_shapes,
    "lmm.shapes.anova": lambda s: _mixed_shapes(s).anova(**s.test),
    "measurement_error": lambda s: pk.measurement_error(
        s.aligned, "animal", "session", data=s.table, **s.test
    ),
    "mle": _normal,
    "mirror_half": lambda s: pk.mirror_half(s.landmarks[:, :5], [0, 4]),
    "modularity": lambda s: pk.modularity(s.aligned, MODULES, tree=s.tree, **s.test),
    "module_eigenanalysis": lambda s: pk.module_eigenanalysis(s.aligned, MODULES),
    "module_map": lambda s: pk.module_map(s.aligned, MODULES),
    "neighbour_graph": lambda s: pk.neighbour_graph(PAIRS),
    "optimum_shifts": _shifted,
    "outliers": lambda s: pk.outliers(s.landmarks),
    "parallel_analysis": lambda s: pk.parallel_analysis(s.traits),
    "partial_warps": lambda s: pk.partial_warps(s.aligned),
    "pca": lambda s: pk.pca(s.traits),
    "pca.tree": lambda s: pk.pca(s.aligned, tree=s.tree, gls=True),
    "phylo_signal": lambda s: pk.phylo_signal(s.traits, s.tree, **s.test),
    "phylo_signal.effect": lambda s: pk.phylo_signal(s.aligned, s.tree, **s.test).effect_size(),
    "phylo_signal.eigen": lambda s: pk.phylo_signal(s.traits, s.tree, **s.test).eigen(),
    "place_landmarks": lambda s: pk.place_landmarks(
        {name: Animal(i).mesh(300) for i, name in enumerate("ab")},
        TEMPLATE.mesh(300),
        s.array(TEMPLATE.at(POINTS)),
    ),
    "pls": lambda s: pk.pls(s.aligned, s.traits, **s.test),
    "random_walk": lambda s: pk.random_walk(s.table["x"]),
    "resistant_gpa": lambda s: pk.resistant_gpa(s.landmarks),
    "simulate_tree": lambda s: pk.simulate_tree(s.n),
    "spatial_null": lambda s: pk.spatial_null(s.aligned),
    "spread_points": lambda s: pk.spread_points(TEMPLATE.mesh(300), 20, outer=False),
    "symmetry": lambda s: pk.symmetry(s.landmarks, pairs=PAIRS, **s.test),
    "trait_dendrogram": lambda s: pk.trait_dendrogram(s.traits),
    "weighted_gpa": lambda s: pk.weighted_gpa(s.landmarks),
}
# These return no result: a file, a figure, a plain array or a setting.
WITHOUT_RESULTS = {
    "ar1",
    "matern",
    "bending_energy",
    "choose_templates",
    "crps",
    "decorrelate",
    "fourier_outline",
    "genomic_relationship",
    "load",
    "options",
    "pedigree_relationship",
    "simulate_trends",
    "sliders_along",
    "warp",
}
PREFIXES_WITHOUT_RESULTS = ("plot_", "read_", "write_")
