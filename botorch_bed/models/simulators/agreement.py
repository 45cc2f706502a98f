"""A pilot check that a likelihood is the simulator's, since a wrong one gives a wrong posterior.

A coin picks one of two nearby thetas to simulate from. The true likelihood states the exact odds
on that coin, so no rival odds can win much by betting against it: by Ville's inequality, a
million times the stake at most once in a million checks. Terms free of theta cancel in the odds.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators.likelihood import Likelihood
from botorch_bed.models.simulators.runner import Runner

_PROOF = math.log(1e6)
_SHARPNESS = (-1.0, 0.0, 0.25, 0.5, 0.7, 0.85, 1.2, 1.4, 2.0, 4.0)
_SHIFTS = (-2.0, -0.7, -0.25, 0.25, 0.7, 2.0)
_ROUND_SIZES = (24, 24, 300, 600, 600)
_NUM_SURE_ROUNDS = 3
_TELLING_LOG_ODDS = 1.2
_FIX = "Mend it, or leave it out: with log_likelihood=None the simulator alone is used."


@torch.no_grad()
def check_likelihood(
    runner: Runner,
    prior: Prior,
    likelihood: Likelihood | None,
    design: Tensor,
    seed: int,
    *,
    independent: bool,
    share: float = 1 / 16,
) -> None:
    """Raise a `SimulatorError` if there is a likelihood and it disagrees with the simulator.

    Each of three to five rounds takes at most `share` of the budget.
    """
    if likelihood is None:
        return
    most = max(8, min(int(share * runner.affordable(10**6)), 2_000_000 // len(design)))
    winnings, reach = torch.zeros(1, dtype=torch.float64), 0.3
    for index, size in enumerate(_ROUND_SIZES):
        own_seed = split_seed(seed, "agreement", index)
        pairs = _pairs(prior, min(size, most), reach, own_seed)
        y = runner.run(pairs[:, 0], design, own_seed)
        scores = likelihood(pairs, y, design)
        _check_possible(scores[:, 0], pairs[:, 0])
        if index == 0:
            _check_pure(likelihood, pairs, y, design, scores)
            if independent and len(design) > 1:
                _check_additive(likelihood, pairs, y, design, scores)
        log_odds = (scores[:, 0] - scores[:, 1]).clamp(-30.0, 30.0)
        winnings = winnings + _winnings(log_odds, (pairs[:, 0] - pairs[:, 1]).sign())
        evidence = winnings.logsumexp(0) - math.log(len(winnings))
        if evidence > _PROOF:
            raise SimulatorError(
                "The log-likelihood disagrees with the simulator: pilot simulations do not fall "
                f"as it says they should. Compare their means, noise levels and signs. {_FIX}"
            )
        if index + 1 >= _NUM_SURE_ROUNDS and evidence < 0:
            return
        ratio = _TELLING_LOG_ODDS / log_odds.abs().median().clamp_min(1e-9).item()
        reach = min(1.0, reach * ratio)


def _pairs(prior: Prior, count: int, reach: float, seed: int) -> Tensor:
    """`count x 2 x p` thetas in random order, one `reach` of the way to another draw."""
    first, other = prior.sample(2 * count, seed).chunk(2)
    rng = generator(seed, "coins")
    swapped = torch.rand(first.shape, generator=rng) < (1.0 if prior.discrete.all() else reach / 2)
    second = torch.where(
        prior.discrete, torch.where(swapped, other, first), first.lerp(other, reach)
    )
    if prior.has_density:
        second = torch.where(prior.log_prob(second).isfinite()[:, None], second, other)
    heads = torch.rand(count, 1, 1, generator=rng) < 0.5
    pairs = torch.stack([first, second], 1)
    return torch.where(heads, pairs, pairs.flip(1))


def _winnings(log_odds: Tensor, sides: Tensor) -> Tensor:
    """Log winnings of rivals that are surer, less sure, or lean one way in one parameter."""
    sharper = log_odds[:, None] * torch.tensor(_SHARPNESS)
    leaning = log_odds[:, None] + (sides[:, :, None] * torch.tensor(_SHIFTS)).flatten(1)
    return (logsigmoid(torch.cat([sharper, leaning], 1)) - logsigmoid(log_odds)[:, None]).sum(0)


def _check_possible(scores: Tensor, theta: Tensor) -> None:
    if scores.isinf().any():
        raise SimulatorError(
            "The log-likelihood disagrees with the simulator: it is -inf for an outcome that was "
            f"simulated at that very theta, {theta[scores.isinf()][0].tolist()}. {_FIX}"
        )


def _check_pure(
    likelihood: Likelihood, pairs: Tensor, y: Tensor, design: Tensor, scores: Tensor
) -> None:
    with seeded(1):
        first, second = (likelihood.evaluate(pairs, y, design) for _ in range(2))
    if not _close(first, second):
        raise SimulatorError(
            "The log-likelihood is random: it gives different values for the same arguments. A "
            f"density at one draw of latent noise is not the likelihood. {_FIX}"
        )
    # Few values are compared, but each without the company that it had.
    fewer = likelihood(pairs[1:-2, :1].flip(0), y[1:-2].flip(0), design)
    if not _close(fewer, scores[1:-2, :1].flip(0)):
        raise SimulatorError(
            "The log-likelihood mixes up particles: its value for one row of theta changes with "
            "the other rows. Take a parameter as theta[:, 0], not theta[0], and sum over "
            "measurements only."
        )


def _check_additive(
    likelihood: Likelihood, pairs: Tensor, y: Tensor, design: Tensor, scores: Tensor
) -> None:
    apart = sum(likelihood(pairs, y[:, side::2], design[side::2]) for side in (0, 1))
    known = scores.isfinite().all(1)
    gaps = (scores - apart)[known]
    if not ((gaps[:, 0] - gaps[:, 1]).abs() <= 1e-3 + 1e-5 * scores[known].abs().sum(1)).all():
        raise SimulatorError(
            "The model has independent=True, but its log-likelihood is not a sum over "
            "measurements. Remove independent=True, or make whatever they share a parameter."
        )


def _close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-5, atol=1e-3)
