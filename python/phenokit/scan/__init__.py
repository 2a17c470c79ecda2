"""Genome scans of one trait, several, or a whole shape."""
