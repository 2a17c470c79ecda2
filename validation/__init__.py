"""Simulations with a known truth. Each module that has `SECTION` covers one subject."""
