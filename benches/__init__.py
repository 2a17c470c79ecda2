"""Benchmarks beside the peers. Each module that has `WORKLOADS` covers one subject."""
