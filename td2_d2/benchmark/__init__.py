"""Benchmarks of each stage against its baseline, in a single run."""
