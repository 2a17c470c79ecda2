"""Factor analysis: exploratory, confirmatory and Bayesian."""
