"""A learned likelihood of one measurement, for simulators whose measurements are independent."""

from botorch_bed.critics.emulator.measurements import Measurements
from botorch_bed.critics.emulator.network import Emulator

__all__ = ["Emulator", "Measurements"]
