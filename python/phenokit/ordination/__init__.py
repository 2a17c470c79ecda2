"""Ordinations: a few axes that summarise many variables, and the way back to shapes."""
