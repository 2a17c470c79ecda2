"""Relationship matrices, and breeding values by GBLUP."""
