"""Additive models, whose smooths can borrow strength along a phylogeny."""
