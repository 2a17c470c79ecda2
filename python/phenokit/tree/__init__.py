"""Phylogenies, and the covariance that they give their tips."""

from phenokit.tree.simulate import simulate_tree
from phenokit.tree.tree import Tree, check_tree

__all__ = ["Tree", "check_tree", "simulate_tree"]
