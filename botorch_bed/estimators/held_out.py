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
from botorch_bed.mi_bounds import ContrastiveSum
from botorch_bed.models.priors import Prior, Targets

_OUTCOMES_AT_ONCE, _FEWEST_AT_ONCE, _MOST_CURVATURES = 250, 16, 1_000_000
# With more time than these suggest, a full block is sure to finish.
_SHORT_SECONDS, _SECONDS_A_VALUE = 10.0, 1e-4
_MOST_SCORES = 1e8  # of single measurements against shared draws
# With no local fit the shared draws alone set the ceiling, so there are more of them.
_SHARED_WITH_FITS, _SHARED_ALONE = (256, 2048), (2048, 16_384)
_LIGHT, _HARMLESS, _FIRST_AT_ONCE = {"num_shared": 48, "num_starts": 96, "num_own": 64}, 0.025, 48
_USUAL_RUNS = 1000  # fewer runs buy no more draws each, so a small estimate stays cheap
_NUM_TARGET_DRAWS = 16_384
_DOUBT = 0.002
_NO_INFORMATION = 0.01
# A fit to few weighted draws needs heavy tails, and a part of one draw spread over unseen levels.
_FREEDOM, _UNSEEN_DRAWS = 20, 0.3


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
    fewest, most = _SHARED_WITH_FITS if local else _SHARED_ALONE
    affordable = _MOST_SCORES / max(_USUAL_RUNS, len(y)) / y[0].numel()
    num_shared = int(min(most, max(fewest, affordable)))
    results, is_light = [], False

    def terms_of(block: slice, *, is_light: bool) -> tuple[Tensor, Tensor]:
        score, own_seed = partial(_score, critic, y[block], design), split_seed(seed, block.start)
        sizes = _LIGHT if is_light else {"num_shared": num_shared}
        contrast = Contrast.draw(score, prior, seed=own_seed, local=local, **sizes)
        return contrastive_terms(score, contrast, targets, theta[block], own_seed)

    try:
        for block in _blocks(y, prior.dim):
            results.append(terms_of(block, is_light=is_light))
            # Where the fits find every mode, a few draws from the prior do as well as many.
            if local and targets is None and not block.start and len(y) > 2 * block.stop:
                loss = results[0][0] - terms_of(block, is_light=True)[0]
                is_light = bool(loss.mean() < _HARMLESS * max(1.0, results[0][0].mean() / 8))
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


def _blocks(y: Tensor, dim: int) -> Iterator[slice]:
    """Runs to score together. If time is short, a few come first and show how many more fit."""
    most = min(_OUTCOMES_AT_ONCE, _MOST_CURVATURES // dim**2)
    is_short = seconds_left() < _SHORT_SECONDS + most * max(y[0].numel(), dim**2) * _SECONDS_A_VALUE
    start, size = 0, _FEWEST_AT_ONCE if is_short else min(most, _FIRST_AT_ONCE)
    while start < len(y):
        began = time.perf_counter()
        yield slice(start, start := start + size)
        fitting = size * seconds_left() / (time.perf_counter() - began)
        size = int(min(most, 4 * size, fitting))
        if size < _FEWEST_AT_ONCE and start < len(y):
            cut_short()
            return


def _score(critic: CriticFunction, y: Tensor, design: Tensor, theta: Tensor) -> Tensor:
    return critic(theta, y, design)


def contrastive_terms(
    score: Scorer, contrast: Contrast, targets: Targets | None, truth: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Terms of a lower bound for theta, or for any targets, and the ceiling of each."""
    if targets is None:
        total = contrast.against(score, truth)
    else:
        total = _against_targets(score, contrast, targets, truth, seed)
    return total.lower(), total.ceilings()


def _against_targets(
    score: Scorer, contrast: Contrast, targets: Targets, truth: Tensor, seed: int
) -> ContrastiveSum:
    """InfoNCE on the targets, with a fit to each outcome's weighted draws as the critic."""
    values = [targets.warp(targets(part)).nan_to_num(0.0, 0.0, 0.0) for part in contrast.parts()]
    values = [value.expand(len(truth), -1, -1) for value in values]
    rivals = targets.warp(
        targets(contrast.prior.sample(_NUM_TARGET_DRAWS, split_seed(seed, "rivals")))
    )
    points = torch.cat([targets.warp(targets(truth)), rivals])
    flat = torch.full((1, len(rivals)), 1 / len(rivals), dtype=torch.float64)
    weights = contrast.weigh(score).softmax(1)
    scores = _fitted_log_density(torch.cat(values, 1), weights, points, targets)
    scores = scores - _fitted_log_density(rivals[None], flat, points, targets)
    return ContrastiveSum.from_prior(scores.diagonal(), scores[:, len(truth) :], len(rivals))


def _fitted_log_density(
    values: Tensor, weights: Tensor, points: Tensor, targets: Targets
) -> Tensor:
    """`n x points`: a Student-t for the continuous targets, and frequencies for the others."""
    discrete, floor = targets.listed, _UNSEEN_DRAWS * weights.square().sum(1, keepdim=True)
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
        log_density -= (_FREEDOM + size) / 2 * (radius / _FREEDOM).log1p()
    return log_density
