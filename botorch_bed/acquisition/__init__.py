"""BoTorch acquisition functions."""

from botorch_bed.acquisition import ax_inputs
from botorch_bed.acquisition.coupled import qCoupledSeparation
from botorch_bed.acquisition.emulated import qSeparation
from botorch_bed.acquisition.information_gain import qExpectedInformationGain
from botorch_bed.acquisition.laplace import qLaplace
from botorch_bed.acquisition.mutual_information import qMutualInformation
from botorch_bed.acquisition.regressed import qRegressedSeparation

ax_inputs.register()

__all__ = [
    "qCoupledSeparation",
    "qExpectedInformationGain",
    "qLaplace",
    "qMutualInformation",
    "qRegressedSeparation",
    "qSeparation",
]
