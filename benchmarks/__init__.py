"""Benchmarks. docs/measurements.md has their figures and methods."""
