"""What observations teach about theta."""

from botorch_bed.inference.calibration import Calibration
from botorch_bed.inference.conditioning import condition
from botorch_bed.inference.observation import Observation
from botorch_bed.inference.posterior import Posterior

__all__ = ["Calibration", "Observation", "Posterior", "condition"]
