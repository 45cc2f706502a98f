"""Benchmarks that score designs by their true expected information gain."""

from botorch_bed.benchmark.cases import Case, Run, run_case
from botorch_bed.benchmark.report import Report
from botorch_bed.benchmark.suite import grid, run_benchmark
from botorch_bed.benchmark.truth import REFERENCE_EIG, gain, true_eig, true_posterior

__all__ = [
    "REFERENCE_EIG",
    "Case",
    "Report",
    "Run",
    "gain",
    "grid",
    "run_benchmark",
    "run_case",
    "true_eig",
    "true_posterior",
]
