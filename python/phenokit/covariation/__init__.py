"""Integration and modularity: how the parts of a phenotype covary."""
