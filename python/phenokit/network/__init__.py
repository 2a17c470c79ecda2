"""Gaussian Bayesian networks: structure, its uncertainty, and interventions."""
