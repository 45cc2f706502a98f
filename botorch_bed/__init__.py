"""Bayesian experimental design for black-box simulators."""
