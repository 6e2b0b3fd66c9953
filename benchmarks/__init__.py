"""Benchmarks. Each module says what it measures."""
