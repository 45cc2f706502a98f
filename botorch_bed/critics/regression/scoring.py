"""A regression's log-likelihood, by the quickest route that its scatter allows."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time

if TYPE_CHECKING:
    from botorch_bed.critics.regression.surrogate import Regression

_VALUES_AT_ONCE = 250_000  # which stay in the processor's cache
_FEW_RUNS = 4  # with more, a score against shared thetas is a product of matrices
_LOG_TAU = math.log(math.tau)
# From `n x k x p` thetas, or `1 x k x p`, and a slice of the n runs to their `n x k` scores.
Route = Callable[[Tensor, slice], Tensor]


def score(model: "Regression", theta: Tensor, y: Tensor, places: Tensor) -> Tensor:
    """`n x k`, for `n x q x m` prepared outcomes at these of the model's rows."""
    used, which = places.unique(return_inverse=True)
    width, is_shared = len(used) * y.shape[2], len(theta) == 1
    if model.noise is not None or not model.scatter.is_normal:
        return _in_blocks(_in_full(model, y, used, which), theta, len(y), y[0].numel())
    sums = _sums(y, which)
    if is_shared and len(y) > _FEW_RUNS:
        blocks = theta[0].split(max(64, 4 * _VALUES_AT_ONCE // width))
        return torch.cat([_by_product(model, block, used, *sums) for block in blocks], 1)
    if (
        not model.scatter.trend.any()
        and width > 2 * model.basis.size
        and (sums[1] == sums[1][0]).all()
    ):
        return _in_blocks(_by_basis(model, used, *sums), theta, len(y), model.basis.size)
    return _in_blocks(_by_sums(model, used, *sums), theta, len(y), width)


def _in_blocks(route: Route, theta: Tensor, num_runs: int, width: int) -> Tensor:
    size, is_shared, columns = max(1, _VALUES_AT_ONCE // width), len(theta) == 1, []
    # Means at shared thetas are worked out again for each block of runs, so those are many.
    for block in theta.split(max(1, size // min(num_runs, 32)) if is_shared else size, 1):
        check_time()
        down = max(1, size // block.shape[1])
        lines = [slice(start, start + down) for start in range(0, num_runs, down)]
        columns.append(torch.cat([route(block if is_shared else block[own], own) for own in lines]))
    return torch.cat(columns, 1)


def _sums(y: Tensor, which: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the number and the sum of squares about the mean, of each row's copies."""
    seen, zeros = y.isfinite(), y.new_zeros(len(y), int(which.max()) + 1, y.shape[2])
    counts = zeros.index_add(1, which, seen.double())
    centres = zeros.index_add(1, which, y.nan_to_num(0.0)) / counts.clamp_min(1)
    squares = zeros.index_add(1, which, (y - centres[:, which]).nan_to_num(0.0).square())
    return centres, counts, squares


def _by_sums(model: "Regression", used: Tensor, *sums: Tensor) -> Route:
    def route(theta: Tensor, lines: slice) -> Tensor:
        centres, counts, squares = (part[lines, None] for part in sums)
        mean = model.means(z := model.standardize(theta), used)
        log_variance = model.scatter.log_variance(mean, z, used)
        weights = (-log_variance).exp()
        errors = ((centres - mean).square() * (counts * weights)).sum((2, 3))
        return (errors + (squares * weights + counts * (log_variance + _LOG_TAU)).sum((2, 3))) / -2

    return route


def _by_basis(
    model: "Regression", used: Tensor, centres: Tensor, counts: Tensor, squares: Tensor
) -> Route:
    """With a constant variance, many outcomes come down to one for each function of the basis."""
    level = model.scatter.level[used]
    scale = (counts[0] / level.exp()).sqrt().flatten()
    axes, root = model.factored(used, scale)
    scaled = (centres - model.offset[used]).flatten(1) * scale
    along = scaled @ axes
    rest = (scaled - along @ axes.T).square().sum(1)
    rest = rest + (squares / level.exp() + counts * (level + _LOG_TAU)).sum((1, 2))

    def route(theta: Tensor, lines: slice) -> Tensor:
        values = model.basis(model.standardize(theta).flatten(0, 1)) @ root.T
        errors = (along[lines, None] - values.unflatten(0, theta.shape[:2])).square().sum(2)
        return (errors + rest[lines, None]) / -2

    return route


def _by_product(
    model: "Regression",
    theta: Tensor,
    used: Tensor,
    centres: Tensor,
    counts: Tensor,
    squares: Tensor,
) -> Tensor:
    mean = model.means(z := model.standardize(theta), used)
    log_variance = model.scatter.log_variance(mean, z, used).expand_as(mean)
    weights = (-log_variance).exp()
    seen = torch.cat([counts * centres**2 + squares, counts * centres, counts], 1)
    constant = weights * mean**2 + log_variance + _LOG_TAU
    natural = torch.cat([weights, -2 * weights * mean, constant], 1)
    return seen.flatten(1) @ natural.flatten(1).T / -2


def _in_full(model: "Regression", y: Tensor, used: Tensor, which: Tensor) -> Route:
    scatter, noise, copies = model.scatter, model.noise, which.bincount()[:, None]

    def route(theta: Tensor, lines: slice) -> Tensor:
        mean, own = model.means(z := model.standardize(theta), used), y[lines]
        if noise is not None:
            solved, k = model.solved(mean).index_select(2, which).flatten(0, 1), theta.shape[1]
            if len(theta) == 1:
                return noise.log_prob(own[:, None], solved, theta[0], soft=True)
            return noise.log_prob(
                own.repeat_interleave(k, 0), solved, theta.flatten(0, 1), soft=True
            ).view(-1, k)
        log_sd = scatter.log_variance(mean, z, used) / 2
        origin = mean + scatter.shift[used] * (log_sd - scatter.level[used] / 2).exp()
        residuals = (own[:, None] - origin.index_select(2, which)).float()
        u = residuals * (-log_sd).exp().float().index_select(-2, which)
        scores = model.density(u.nan_to_num(0.0)).sum((2, 3)).double()
        return scores - (log_sd * copies).sum((-2, -1))

    return route
