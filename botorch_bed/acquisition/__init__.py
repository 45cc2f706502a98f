"""BoTorch acquisition functions."""

from botorch_bed.acquisition import ax_inputs
from botorch_bed.acquisition.emulated import qSeparation
from botorch_bed.acquisition.information_gain import qExpectedInformationGain
from botorch_bed.acquisition.mutual_information import qMutualInformation

ax_inputs.register()

__all__ = ["qExpectedInformationGain", "qMutualInformation", "qSeparation"]
