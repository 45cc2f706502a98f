"""Fitting small networks quickly and precisely."""

from botorch_bed.learning.fitting import fit_network
from botorch_bed.learning.soap import Soap

__all__ = ["Soap", "fit_network"]
