"""A true lower bound on a design's EIG, from any critic and simulations that it never saw."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from botorch_bed.core.clock import OutOfTime, cut_short, seconds_left
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import CriticFunction
from botorch_bed.inference.contrast import Contrast, Scorer, can_fit_locally
from botorch_bed.models.priors import Prior, Targets

_OUTCOMES_AT_ONCE, _FEWEST_AT_ONCE = 250, 16
# With more time than these suggest, a full block is sure to finish.
_SHORT_SECONDS, _SECONDS_A_VALUE = 10.0, 1e-4
_MOST_SCORES = 1e8  # of single measurements against shared draws
_NUM_TARGET_DRAWS = 16_384
_DOUBT = 0.002
_NO_INFORMATION = 0.01


@torch.no_grad()
def bound_terms(
    critic: CriticFunction,
    prior: Prior,
    targets: Targets | None,
    design: Tensor,
    theta: Tensor,
    y: Tensor,
    seed: int,
) -> tuple[Tensor, Tensor]:
    """Terms whose mean is a lower bound whatever the critic is, and the ceiling of each.

    Pass `targets` for a critic that scores all of theta when only they are of interest. Under a
    time limit there may be terms for only the first of the runs.
    """
    # A fit in all of theta would let the nuisances inform a bound on the targets alone.
    local = can_fit_locally(prior) and getattr(critic, "targets", None) is None
    most = 2048 if local else 16_384
    num_shared = int(min(most, max(most / 8, _MOST_SCORES / max(1000, len(y)) / y[0].numel())))
    results = []
    try:
        for index, block in enumerate(_blocks(y)):
            score, own_seed = partial(_score, critic, y[block], design), split_seed(seed, index)
            contrast = Contrast.draw(score, prior, num_shared, own_seed, local=local)
            if targets is None:
                results.append(contrastive_terms(score, contrast, theta[block]))
            else:
                results.append(targeted_terms(score, contrast, targets, theta[block], own_seed))
    except OutOfTime:
        if not results:
            raise
    terms, ceilings = zip(*results, strict=True)
    # exp(term) has mean at most one if y is unrelated to theta, and so has its blend with one. The
    # blend is therefore still a bound, which no single overconfident score can drag far down.
    blended = torch.logaddexp(
        torch.cat(terms) + math.log1p(-_DOUBT), torch.tensor(math.log(_DOUBT))
    )
    return blended, torch.cat(ceilings).clamp_max(math.log(prior.num_atoms))


def summarize(terms: Tensor, ceilings: Tensor) -> Estimate:
    """The estimate, with a note if it is at its ceiling or shows no information."""
    estimate = Estimate.from_terms(terms, "lower").against_ceiling(ceilings.mean().item())
    if estimate.value < max(_NO_INFORMATION, 2 * estimate.stderr) and not estimate.saturated:
        note = (
            "The EIG is about 0: the outcomes do not seem to depend on what is to be learned. "
            "Check that the simulator uses theta, and that its noise does not swamp the signal."
        )
        return replace(estimate, note=note)
    return estimate


def _blocks(y: Tensor) -> Iterator[slice]:
    """Runs to score together. If time is short, a few come first and show how many more fit."""
    is_short = seconds_left() < _SHORT_SECONDS + _OUTCOMES_AT_ONCE * y[0].numel() * _SECONDS_A_VALUE
    start, size = 0, _FEWEST_AT_ONCE if is_short else _OUTCOMES_AT_ONCE
    while start < len(y):
        began = time.perf_counter()
        yield slice(start, start := start + size)
        fitting = size * seconds_left() / (time.perf_counter() - began)
        size = int(min(_OUTCOMES_AT_ONCE, 4 * size, fitting))
        if size < _FEWEST_AT_ONCE and start < len(y):
            cut_short()
            return


def _score(critic: CriticFunction, y: Tensor, design: Tensor, theta: Tensor) -> Tensor:
    return critic(theta, y, design)


def contrastive_terms(score: Scorer, contrast: Contrast, truth: Tensor) -> tuple[Tensor, Tensor]:
    joint, own = score(truth[:, None]).double()[:, 0], contrast.log_weights(score, truth[:, None])
    others = [contrast.log_weights(score, part) for part in contrast.parts()]
    if contrast.fits is None:
        # The truth then counts as one more draw from the prior, which is InfoNCE.
        joint = joint + math.log1p(1 / contrast.shared.shape[1])
    return joint - torch.cat([own, *others], 1).logsumexp(1), joint - own[:, 0]


def targeted_terms(
    score: Scorer, contrast: Contrast, targets: Targets, truth: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """InfoNCE on the targets, with a fit to each outcome's weighted draws as the critic."""
    parts = contrast.parts()
    log_weights = [contrast.log_weights(score, part) for part in parts]
    values = [targets.warp(targets(part)).nan_to_num(0.0, 0.0, 0.0) for part in parts]
    values = [value.expand(len(truth), -1, -1) for value in values]
    rivals = targets.warp(
        targets(contrast.prior.sample(_NUM_TARGET_DRAWS, split_seed(seed, "rivals")))
    )
    points = torch.cat([targets.warp(targets(truth)), rivals])
    flat = torch.full((1, len(rivals)), 1 / len(rivals), dtype=torch.float64)
    scores = _fitted_log_density(
        torch.cat(values, 1), torch.cat(log_weights, 1).softmax(1), points, targets
    )
    scores = scores - _fitted_log_density(rivals[None], flat, points, targets)
    joint, ceiling = scores.diagonal(), math.log(len(rivals) + 1)
    terms = joint - torch.logaddexp(joint, scores[:, len(truth) :].logsumexp(1)) + ceiling
    return terms, torch.full_like(terms, ceiling)


def _fitted_log_density(
    values: Tensor, weights: Tensor, points: Tensor, targets: Targets
) -> Tensor:
    """`n x points`: a Student-t for the continuous targets, and frequencies for the others."""
    discrete, floor = targets.listed, 0.3 * weights.square().sum(1, keepdim=True)
    log_density = torch.zeros(len(values), len(points), dtype=torch.float64)
    for column in discrete.nonzero()[:, 0]:
        levels, which = points[:, column].unique(return_inverse=True)
        shares = torch.stack(
            [(weights * (values[..., column] == level)).sum(1) for level in levels], 1
        )
        log_density += (shares + floor / len(levels)).log()[:, which]
    values, points = values[..., ~discrete], points[:, ~discrete]
    if size := values.shape[2]:
        centre = weights[:, None] @ values
        covariance = ((values - centre) * weights[..., None]).mT @ (values - centre)
        root = torch.linalg.cholesky(
            covariance + (1e-9 + 1e-3 * floor[..., None] ** 4) * torch.eye(size)
        )
        radius = ((points - centre) @ torch.linalg.inv(root).mT).square().sum(2)
        log_density -= (20 + size) / 2 * (radius / 20).log1p()
    return log_density
