"""A learned likelihood of a whole run, whose rows may share noise or act on each other."""

from botorch_bed.critics.coupled.network import CoupledEmulator

__all__ = ["CoupledEmulator"]
