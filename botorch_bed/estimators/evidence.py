"""The inner sum of a nested estimator: unbiased estimates of each outcome's p(y | design)."""

import math

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators.base import Runs, Terms, likelihood_of
from botorch_bed.inference.contrast import Contrast, Scorer, fit_posteriors
from botorch_bed.inference.gaussian_fit import Gaussians
from botorch_bed.mi_bounds import log_mean_exp
from botorch_bed.model import SimulatorModel
from botorch_bed.models.priors import Prior

_SCORES_AT_ONCE = 500_000
_MOST_WORK_REMEMBERED = 1e7
_LOOSE = 0.5


def log_evidence_from_prior(model: SimulatorModel, runs: Runs, count: int, seed: int) -> Tensor:
    """log mean p(y | theta) over `count` prior draws, in memory that does not grow with `count`."""
    score, size = runs.scorer(model), max(1, _SCORES_AT_ONCE // max(len(runs.y), 16))

    def log_sum(start: int) -> Tensor:
        theta = model.prior.sample(min(size, count - start), split_seed(seed, "inner", start))
        return log_sum_exp(score(theta[None]))

    work = count * len(runs.y) * likelihood_of(model).work(len(runs.design), shared=True)
    recompute = torch.is_grad_enabled() and work > _MOST_WORK_REMEMBERED
    total = None
    for start in range(0, count, size):
        part = checkpoint(log_sum, start, use_reentrant=False) if recompute else log_sum(start)
        total = part if total is None else torch.logaddexp(total, part)
    assert total is not None
    return total - math.log(count)


@torch.no_grad()
def laplace_fits(model: SimulatorModel, runs: Runs, seed: int) -> Gaussians:
    """A normal fit to each outcome's posterior. To a gradient it is a constant."""
    return fit_posteriors(runs.scorer(model), model.prior, seed)


def draw_around(prior: Prior, fits: Gaussians, num_prior: int, num_own: int, seed: int) -> Contrast:
    """Draws near each fit, with draws from the prior to find the modes that it misses."""
    shared = prior.sample(num_prior, split_seed(seed, "shared"))[None]
    return Contrast.around(prior, shared, fits, num_own, seed)


def log_evidence_from(contrast: Contrast, score: Scorer) -> Tensor:
    return log_sum_exp(torch.cat([contrast.log_weights(score, p) for p in contrast.parts()], 1))


def log_sum_exp(scores: Tensor) -> Tensor:
    """Over the last dimension. Faster than torch's when most scores are far below the best."""
    total = log_mean_exp(scores) + math.log(scores.shape[-1])
    return total.masked_fill(scores.detach().amax(-1).isinf(), -torch.inf)


def require_explained(log_evidence: Tensor) -> None:
    if log_evidence.isinf().any():
        raise InputError(
            "An outcome is impossible under every one of the inner draws, so this estimate is "
            'infinite. Use more draws, or a lower bound such as "pce" or "ace".'
        )


def upper_terms(joint: Tensor, log_evidence: Tensor, own_log_weight: Tensor) -> Terms:
    """Nested terms, with a note if counting the true theta among the draws would change much."""
    require_explained(log_evidence)
    gap = (torch.logaddexp(log_evidence, own_log_weight) - log_evidence).mean().item()
    note = (
        "This upper bound is loose, because the inner draws miss the posterior. Use more of them, "
        "and bracket_eig to see how far below it the EIG may be."
    )
    return Terms(joint - log_evidence, note=note if gap > _LOOSE else "")


def importance_terms(model: SimulatorModel, runs: Runs, contrast: Contrast) -> Terms:
    """log p(y | theta) less the log of an importance-sampled p(y): an upper bound on average."""
    score = runs.scorer(model)
    with torch.no_grad():
        own = contrast.log_weights(score, runs.theta[:, None])[:, 0]
    return upper_terms(runs.joint(model), log_evidence_from(contrast, score), own)
