"""Optimizers of designs."""

from botorch_bed.gradients import GuidedES, PlainES, SelfGuidedES
from botorch_bed.optim.candidates import gen_candidates_guided_es

__all__ = ["GuidedES", "PlainES", "SelfGuidedES", "gen_candidates_guided_es"]
