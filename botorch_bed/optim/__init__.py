"""Optimizers of designs, and the strategies of Guided ES."""

from botorch_bed.optim.base import Optimizer
from botorch_bed.optim.bayesian import BayesianOptimization, gen_candidates_bo
from botorch_bed.optim.coordinate import CoordinateSearch
from botorch_bed.optim.exchange import Exchange
from botorch_bed.optim.gradient import GradientAscent
from botorch_bed.optim.guided import GuidedAscent, gen_candidates_guided_es
from botorch_bed.optim.strategies import GuidedES, PlainES, SelfGuidedES

OPTIMIZERS: dict[str, Optimizer] = {
    "guided-es": GuidedAscent(),
    "bo": BayesianOptimization(),
    "gradient": GradientAscent(),
    "exchange": Exchange(),
}

__all__ = [
    "OPTIMIZERS",
    "BayesianOptimization",
    "CoordinateSearch",
    "Exchange",
    "GradientAscent",
    "GuidedAscent",
    "GuidedES",
    "Optimizer",
    "PlainES",
    "SelfGuidedES",
    "gen_candidates_bo",
    "gen_candidates_guided_es",
]
