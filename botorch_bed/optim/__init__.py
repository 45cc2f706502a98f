"""Optimizers of designs."""

from botorch_bed.optim.candidates import gen_candidates_guided_es
from botorch_bed.optim.strategies import GuidedES, PlainES, SelfGuidedES

__all__ = ["GuidedES", "PlainES", "SelfGuidedES", "gen_candidates_guided_es"]
