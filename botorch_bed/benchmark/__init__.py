"""Benchmarks that score designs by their true expected information gain."""
