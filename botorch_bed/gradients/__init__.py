"""Estimating the gradient of a design's value from probes, and stepping along it."""

from botorch_bed.gradients.ascent import UnitAscent
from botorch_bed.gradients.evolution import GuidedES, PlainES, SelfGuidedES
from botorch_bed.gradients.probing import Probes, ProbingAscent

__all__ = ["GuidedES", "PlainES", "Probes", "ProbingAscent", "SelfGuidedES", "UnitAscent"]
