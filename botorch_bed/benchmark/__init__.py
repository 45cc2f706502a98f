"""Benchmarks that score designs by their true expected information gain."""

from botorch_bed.benchmark.truth import REFERENCE_EIG, gain, true_eig, true_posterior

__all__ = ["REFERENCE_EIG", "gain", "true_eig", "true_posterior"]
