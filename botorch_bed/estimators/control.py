"""Control variates: much of the scatter of a bound's terms is just how unusual each theta was."""

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.models.priors import Prior

_DRAWS_A_RUN = 24
_RUNS_A_SLOPE = 10.0  # with fewer, the slopes for single parameters are shrunk by over half


def steadied(terms: Tensor, theta: Tensor, prior: Prior, seed: int) -> Tensor:
    """Terms with the same expectation and less scatter, given their `n x p` draws of the prior.

    Each theta is set against fresh draws of its own, and weighed by slopes that were fitted to
    the other terms. So what is taken off has mean zero, and the standard error stays true.
    """
    count, fresh = len(terms), split_seed(seed, "control")
    usual = _features(prior, prior.sample(count * _DRAWS_A_RUN, fresh))
    offsets = _features(prior, theta) - usual.unflatten(0, (count, -1)).mean(1)
    offsets = offsets / usual.std(0).clamp_min(1e-12)
    inputs = torch.cat([torch.ones_like(offsets[:, :1]), offsets], 1)
    singles = 2 * prior.dim
    penalties = torch.tensor([1e-6, 1.0] + [_RUNS_A_SLOPE * singles] * singles)
    pulls = torch.linalg.solve(inputs.T @ inputs + penalties.diag(), inputs.T).T
    slopes = terms @ pulls
    misses = (terms - inputs @ slopes) / (1 - (inputs * pulls).sum(1))
    others = slopes - pulls * misses[:, None]
    adjusted = terms - (others[:, 1:] * offsets).sum(1)
    return adjusted if adjusted.isfinite().all() else terms


def _features(prior: Prior, theta: Tensor) -> Tensor:
    warped = prior.warp(theta)
    white = torch.linalg.solve(prior.correlation_root, warped.T)
    return torch.cat([white.square().sum(0)[:, None], warped, warped.square()], 1)
