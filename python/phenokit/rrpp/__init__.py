"""Linear models of many variables, tested by randomising residuals (RRPP)."""
