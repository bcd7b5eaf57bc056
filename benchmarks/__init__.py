"""Measurements of speed and memory. `make bench` runs them; see docs/benchmarks.md."""
