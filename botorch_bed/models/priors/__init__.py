"""Beliefs about theta, and the functions of theta that an experiment is meant to reveal."""

from botorch_bed.models.priors.base import Prior
from botorch_bed.models.priors.distributions import NamedPrior, as_prior
from botorch_bed.models.priors.draws import DrawsPrior
from botorch_bed.models.priors.targets import Targets

__all__ = ["DrawsPrior", "NamedPrior", "Prior", "Targets", "as_prior"]
