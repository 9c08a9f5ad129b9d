"""Benchmarks, run from the Makefile. docs/performance.md has their results."""
