"""A likelihood at given rows, fitted in closed form to runs that share their noise."""

from botorch_bed.critics.regression.surrogate import Regression

__all__ = ["Regression"]
