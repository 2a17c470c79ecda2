"""The names that `phenokit` offers."""

from importlib import import_module
from typing import TYPE_CHECKING

from phenokit.comparison import compare_models
from phenokit.covariation.compare import compare_effects
from phenokit.covariation.integration import integration, pls
from phenokit.covariation.models import geometric_null, spatial_null
from phenokit.covariation.modularity import modularity
from phenokit.covariation.overall import eigenvalue_variance, global_integration
from phenokit.covariation.partitions import k_modules
from phenokit.covariation.structure import module_eigenanalysis, module_map
from phenokit.data import Dataset
from phenokit.errors import ConvergenceWarning, DataWarning, InputError
from phenokit.genomics.accuracy import CrossValidation
from phenokit.genomics.bayesian import BayesianGblup, bayesian_gblup
from phenokit.genomics.kinship import decorrelate
from phenokit.genomics.relationship import genomic_relationship, pedigree_relationship
from phenokit.genomics.reml import Gblup, gblup
from phenokit.io.indices import read_links, read_sliders
from phenokit.io.landmarks import read_landmarks
from phenokit.io.meshes import read_mesh
from phenokit.io.tables import read_table, write_table
from phenokit.io.trees import read_tree, read_trees, write_tree
from phenokit.io.writing import write_landmarks
from phenokit.latent.bayesian import BayesianFactors, bayesian_cfa
from phenokit.latent.confirmatory import ConfirmatoryFactors, cfa
from phenokit.latent.exploratory import ExploratoryFactors, efa
from phenokit.latent.parallel import parallel_analysis
from phenokit.latent.priors import FactorPriors
from phenokit.latent.screening import correlation_map, kmo
from phenokit.mixed.lmm import lmm
from phenokit.mixed.many import MultivariateMixedModel
from phenokit.mixed.single import MixedModel
from phenokit.network.averaging import AveragedNetwork, bootstrap_network, consensus_network
from phenokit.network.intervention import Intervention
from phenokit.network.learning import fit_network, learn_network
from phenokit.network.result import Network
from phenokit.ordination.groups import GroupOrdination, between_group_pca, cva
from phenokit.ordination.phylogenetic import TreeOrdination
from phenokit.ordination.principal import pca
from phenokit.ordination.result import Ordination
from phenokit.phylo.ancestors import Ancestors, ancestral_states
from phenokit.phylo.rates import EvolutionaryRates, evolutionary_rates
from phenokit.phylo.signal import PhyloSignal, phylo_signal
from phenokit.plot.shapes import plot_difference, plot_shapes
from phenokit.posterior import Posterior
from phenokit.regression.diagnosis import Diagnosis
from phenokit.regression.fit import GeneralizedLinearModel
from phenokit.regression.gam.fields import Penalty, neighbour_graph, random_walk, trait_dendrogram
from phenokit.regression.gam.fit import AdditiveModel
from phenokit.regression.gam.model import gam
from phenokit.regression.gam.scoring import Scores, crps
from phenokit.regression.gam.trends import simulate_trends
from phenokit.regression.glm import glm
from phenokit.regression.glmm import GeneralizedMixedModel, glmm
from phenokit.regression.mle import MaximumLikelihood, mle
from phenokit.resample import Permutations
from phenokit.rrpp.fit import LinearModel
from phenokit.rrpp.lm import lm
from phenokit.rrpp.measurement import measurement_error
from phenokit.rrpp.symmetry import symmetry
from phenokit.runtime import options
from phenokit.shape.alignment import Alignment
from phenokit.shape.concatenation import concatenate
from phenokit.shape.curves import sliders_along
from phenokit.shape.landmarks import Landmarks
from phenokit.shape.mesh import Mesh
from phenokit.shape.missing import estimate_missing
from phenokit.shape.procrustes import gpa
from phenokit.shape.registration import bookstein, fix_angle
from phenokit.shape.screening import Outliers, flip_mirrored, outliers
from phenokit.shape.spline import PartialWarps, bending_energy, partial_warps, warp
from phenokit.shape.weighted import WeightedAlignment, resistant_gpa, weighted_gpa
from phenokit.tree import Tree, simulate_tree

if TYPE_CHECKING:
    from phenokit.discriminant.genda import GenDA
    from phenokit.discriminant.multida import MultiDA
else:

    def __getattr__(name):
        # scikit-learn takes a second to import, so its classifiers wait until they are used.
        if name in ("GenDA", "MultiDA"):
            return getattr(import_module(f"phenokit.discriminant.{name.lower()}"), name)
        raise AttributeError(name)


__all__ = [
    "AdditiveModel",
    "Alignment",
    "Ancestors",
    "AveragedNetwork",
    "BayesianFactors",
    "BayesianGblup",
    "ConfirmatoryFactors",
    "ConvergenceWarning",
    "CrossValidation",
    "DataWarning",
    "Dataset",
    "Diagnosis",
    "EvolutionaryRates",
    "ExploratoryFactors",
    "FactorPriors",
    "Gblup",
    "GenDA",
    "GeneralizedLinearModel",
    "GeneralizedMixedModel",
    "GroupOrdination",
    "InputError",
    "Intervention",
    "Landmarks",
    "LinearModel",
    "MaximumLikelihood",
    "Mesh",
    "MixedModel",
    "MultiDA",
    "MultivariateMixedModel",
    "Network",
    "Ordination",
    "Outliers",
    "PartialWarps",
    "Penalty",
    "Permutations",
    "PhyloSignal",
    "Posterior",
    "Scores",
    "Tree",
    "TreeOrdination",
    "WeightedAlignment",
    "ancestral_states",
    "bayesian_cfa",
    "bayesian_gblup",
    "bending_energy",
    "between_group_pca",
    "bookstein",
    "bootstrap_network",
    "cfa",
    "compare_effects",
    "compare_models",
    "concatenate",
    "consensus_network",
    "correlation_map",
    "crps",
    "cva",
    "decorrelate",
    "efa",
    "eigenvalue_variance",
    "estimate_missing",
    "evolutionary_rates",
    "fit_network",
    "fix_angle",
    "flip_mirrored",
    "gam",
    "gblup",
    "genomic_relationship",
    "geometric_null",
    "glm",
    "glmm",
    "global_integration",
    "gpa",
    "integration",
    "k_modules",
    "kmo",
    "learn_network",
    "lm",
    "lmm",
    "measurement_error",
    "mle",
    "modularity",
    "module_eigenanalysis",
    "module_map",
    "neighbour_graph",
    "options",
    "outliers",
    "parallel_analysis",
    "partial_warps",
    "pca",
    "pedigree_relationship",
    "phylo_signal",
    "plot_difference",
    "plot_shapes",
    "pls",
    "random_walk",
    "read_landmarks",
    "read_links",
    "read_mesh",
    "read_sliders",
    "read_table",
    "read_tree",
    "read_trees",
    "resistant_gpa",
    "simulate_tree",
    "simulate_trends",
    "sliders_along",
    "spatial_null",
    "symmetry",
    "trait_dendrogram",
    "warp",
    "weighted_gpa",
    "write_landmarks",
    "write_table",
    "write_tree",
]
