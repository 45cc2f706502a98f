"""BoTorch acquisition functions."""

from botorch_bed.acquisition.mutual_information import qMutualInformation

__all__ = ["qMutualInformation"]
