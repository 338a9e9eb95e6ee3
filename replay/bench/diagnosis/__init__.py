"""Benchmarks of the diagnosis: what happened, and where."""
