"""Generalised linear and mixed models, and likelihoods that the user writes."""
