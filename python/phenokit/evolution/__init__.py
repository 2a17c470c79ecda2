"""Phylogenetic signal, evolutionary rates and ancestral states."""
