"""The inner sum of a nested estimator: unbiased estimates of each outcome's p(y | design)."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators.base import Runs, Terms, likelihood_of
from botorch_bed.inference.contrast import fit_posteriors
from botorch_bed.inference.gaussian_fit import Gaussians
from botorch_bed.mi_bounds import ContrastiveSum, log_sum_blocks, log_sum_exp
from botorch_bed.model import SimulatorModel

_SCORES_AT_ONCE = 500_000
_MOST_WORK_REMEMBERED = 1e7
_LOOSE = 0.5


def against_prior(model: SimulatorModel, runs: Runs, count: int, seed: int) -> ContrastiveSum:
    """The runs against `count` prior draws, in memory that does not grow with `count`."""
    score, size = runs.scorer(model), max(1, _SCORES_AT_ONCE // max(len(runs.y), 16))

    def log_sum(start: int) -> Tensor:
        theta = model.prior.sample(min(size, count - start), split_seed(seed, "inner", start))
        return log_sum_exp(score(theta[None]))[:, None]

    work = count * len(runs.y) * likelihood_of(model).work(len(runs.design), shared=True)
    recompute = torch.is_grad_enabled() and work > _MOST_WORK_REMEMBERED
    blocks = (
        checkpoint(log_sum, start, use_reentrant=False) if recompute else log_sum(start)
        for start in range(0, count, size)
    )
    return ContrastiveSum.from_prior(runs.joint(model), log_sum_blocks(blocks), count)


@torch.no_grad()
def laplace_fits(model: SimulatorModel, runs: Runs, seed: int) -> Gaussians:
    """A normal fit to each outcome's posterior. To a gradient it is a constant."""
    return fit_posteriors(runs.scorer(model), model.prior, seed)


def require_explained(log_evidence: Tensor) -> None:
    if log_evidence.isinf().any():
        raise InputError(
            "An outcome is impossible under every one of the inner draws, so this estimate is "
            'infinite. Use more draws, or a lower bound such as "pce" or "ace".'
        )


def upper_terms(total: ContrastiveSum) -> Terms:
    """Nested terms, with a note if counting the true theta among the draws would change much."""
    require_explained(total.others.amax(1))
    gap = total.gaps().mean().item()
    note = (
        "This upper bound is loose, because the inner draws miss the posterior. Use more of them, "
        "and bracket_eig to see how far below it the EIG may be."
    )
    return Terms(total.upper(), note=note if gap > _LOOSE else "")
