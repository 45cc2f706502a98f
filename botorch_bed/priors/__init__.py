"""Beliefs about theta, and the functions of theta that an experiment is meant to reveal."""

from botorch_bed.priors.base import Prior
from botorch_bed.priors.distributions import NamedPrior, as_prior
from botorch_bed.priors.draws import DrawsPrior
from botorch_bed.priors.targets import Targets

__all__ = ["DrawsPrior", "NamedPrior", "Prior", "Targets", "as_prior"]
