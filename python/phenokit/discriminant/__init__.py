"""Classifiers for wide and mixed-type data. Their modules import scikit-learn, which is slow."""
