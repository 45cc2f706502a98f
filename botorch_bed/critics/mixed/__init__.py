"""A learned likelihood of one run, whose rows are independent given a few random effects."""

from botorch_bed.critics.mixed.network import MixedEmulator

__all__ = ["MixedEmulator"]
