"""The Rao-Blackwellised estimator for discrete outcomes (Rainforth et al. 2024, Eq. 6)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators.base import Runs, TermEstimator, Terms, likelihood_of
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner

MOST_OUTCOMES = 4096
_PILOT_RUNS = 2000
_SCORES_AT_ONCE = 1_000_000
_MOST_MISSING = 0.01
_TINY = 1e-12  # rounding leaves about this much to "any other outcome"


@dataclass(frozen=True, kw_only=True)
class RaoBlackwell(TermEstimator):
    """E KL(p(y | theta) || mean p(y | theta_n)), summed exactly over the joint outcomes.

    Simulations serve only to list those, and any that they miss count together as one more.
    A lower bound, whose bias is of order 1 / `num_samples`.
    """

    num_samples: int = 4000

    kind = "lower"
    differentiable = True

    def terms(self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int) -> Terms:
        count = self.affordable(runner, _PILOT_RUNS)
        runs = Runs.simulate(model, design.detach(), runner, count, seed)
        if (outcomes := list_outcomes(runs.y)) is None:
            raise InputError(
                f"RaoBlackwell sums over every joint outcome, and this design has more than "
                f'{MOST_OUTCOMES:,}, or continuous ones. Use fewer rows, or "pce" or "ace".'
            )
        if not sums_to_one(model, runs.theta[:256], outcomes, runs.design):
            raise InputError(
                f"RaoBlackwell needs the probabilities of the {len(outcomes):,} outcomes that "
                "simulations show to sum to about one, and they do not. Keep every constant in "
                'log_likelihood, or use "pce" or "ace", which need none.'
            )
        return self.summed_over(outcomes, model, design, seed)

    def summed_over(
        self, outcomes: Tensor, model: SimulatorModel, design: Tensor, seed: int
    ) -> Terms:
        """The terms, given the `K x q x m` outcomes that the design can have."""
        theta = model.prior.sample(self.num_samples, split_seed(seed, "enumerated"))
        head, *rest = theta.split(max(1, _SCORES_AT_ONCE // len(outcomes)))
        # Only the first part's masses are kept between the two passes, which bounds the memory.
        first = _masses(model, head, outcomes, design)
        total = sum((_masses(model, part, outcomes, design).sum(1) for part in rest), first.sum(1))
        marginal = total / len(theta)
        values = [_divergence(first, marginal)]
        values += [_divergence(_masses(model, part, outcomes, design), marginal) for part in rest]
        return Terms(torch.cat(values), math.log(len(theta)))


def list_outcomes(y: Tensor) -> Tensor | None:
    """Every combination of the values in `n x q x m` outcomes, or `None` if there are too many."""
    levels = [column.unique() for column in y.flatten(1).T[: MOST_OUTCOMES + 1]]
    if any(len(values) > len(y) / 2 for values in levels):
        return None
    if math.prod(map(len, levels)) > MOST_OUTCOMES or len(levels) > MOST_OUTCOMES:
        return None
    table = y.new_zeros(1, 0)
    for values in levels:
        added = values.repeat(len(table))[:, None]
        table = torch.cat([table.repeat_interleave(len(values), 0), added], 1)
    return table.reshape(-1, *y.shape[1:])


def sums_to_one(model: SimulatorModel, theta: Tensor, outcomes: Tensor, design: Tensor) -> bool:
    """Whether the likelihood gives these outcomes probabilities, and they hold nearly all."""
    missing = _masses(model, theta, outcomes, design)[-1]
    return bool(missing.min() > -1e-4 and missing.mean() < _MOST_MISSING)


def _masses(model: SimulatorModel, theta: Tensor, outcomes: Tensor, design: Tensor) -> Tensor:
    """`(K + 1) x n` probabilities, of which the last is that of any other outcome."""
    listed = likelihood_of(model)(theta[None], outcomes, design).clamp_min(-200.0).exp()
    return torch.cat([listed, 1 - listed.sum(0, keepdim=True)])


def _divergence(masses: Tensor, marginal: Tensor) -> Tensor:
    masses, marginal = masses.clamp_min(_TINY), marginal.clamp_min(_TINY)
    return (masses * (masses.log() - marginal.log()[:, None])).sum(0)
