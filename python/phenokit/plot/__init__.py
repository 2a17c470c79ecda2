"""Figures. A result's `.plot()` imports its module from here on call."""
