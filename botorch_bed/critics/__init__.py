"""Networks that score how well a theta explains outcomes."""

from botorch_bed.critics.base import Critic, CriticFactory, CriticFunction, Surrogate, batch_scores
from botorch_bed.critics.flat import FlatCritic
from botorch_bed.critics.mixture import MixtureCritic

__all__ = [
    "Critic",
    "CriticFactory",
    "CriticFunction",
    "FlatCritic",
    "MixtureCritic",
    "Surrogate",
    "batch_scores",
]
