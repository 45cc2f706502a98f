"""From shared runs to all the parts of a regression."""

from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.warp import Warp, correlation_root
from botorch_bed.critics.emulator.head import Head
from botorch_bed.critics.regression.basis import Basis
from botorch_bed.critics.regression.runs import SharedRuns
from botorch_bed.critics.regression.scatter import Scatter, fit_shape, fit_size, pooled_levels
from botorch_bed.critics.regression.selection import NEGLIGIBLE, Fit, Problem
from botorch_bed.models.simulators.noise import Noise

_LEAST_VARIANCE = 1e-24  # of a warped outcome
_MOST_INSPECTED, _VALUES_A_PARAMETER = 8192, 5
_FINER_FOR_A_SOLVER = 30  # whose noise may have edges, and whose runs allow it
_UNRESOLVED = 0.25
_REACH = 1.15  # times the distance of the furthest theta
# Of the noise's variance and of the signal's: a network seldom does better than either.
_ROUGH_BESIDE_NOISE, _ROUGH_BESIDE_SIGNAL = 0.3, 4e-3


class Quality(NamedTuple):
    """The misfit as a share of the noise's variance and of the signal's, and any lumpy outcome.

    A regression says nothing of failures, so one that `has_failures` must not be used.
    """

    beside_noise: float
    beside_signal: float
    has_atoms: bool
    has_failures: bool = False

    @property
    def is_unresolved(self) -> bool:
        """The outcomes turn too often for so few runs. A network would miss even more of that."""
        return self.beside_noise > _ROUGH_BESIDE_NOISE and self.beside_signal > _UNRESOLVED

    @property
    def is_adequate(self) -> bool:
        is_rough = self.beside_noise > _ROUGH_BESIDE_NOISE
        return not self.has_atoms and not (is_rough and self.beside_signal > _ROUGH_BESIDE_SIGNAL)


def fit_parts(
    runs: SharedRuns,
    which: Tensor,
    reference: Tensor,
    y_warp: Warp,
    noise: Noise | None,
    start: Basis | None,
    row_features: Tensor | None,
) -> tuple[dict[str, Tensor], Quality]:
    """Column i of the runs is at row `which[i]`. `reference` holds their warped thetas, and more.

    With `row_features`, each row's noise is judged with the help of the others.
    """
    centre, whitening = reference.mean(0), _whitening(reference)
    z, y = (reference[: len(runs.y)] - centre) @ whitening, _filled(y_warp(runs.y))
    copies = which.bincount()[:, None]
    means = y.new_zeros(len(y), len(copies), y.shape[2]).index_add(1, which, y) / copies
    given = None if noise is None else _tolerance(runs, which, y_warp, noise)
    # In one design, the errors of many rows add up.
    crowding = (
        1.0
        if row_features is not None
        else max(1.0, means[0].numel() / _VALUES_A_PARAMETER / z.shape[1])
    )
    if noise is not None and row_features is None:
        crowding *= _FINER_FOR_A_SOLVER
    problem = Problem(z, means.flatten(1), runs.group, given, NEGLIGIBLE / crowding)
    fit = problem.best_fit(start)
    weights, offset = fit.weights.unflatten(1, means.shape[1:]), fit.offset.view(means.shape[1:])
    mixing, scatter = torch.eye(y.shape[2]).double(), Scatter.plain(0 * offset, z.shape[1])
    heads = [] if noise else _heads(runs.y)
    if noise is None:
        fitted = (fit.basis(z) @ fit.weights + fit.offset).view_as(means)[:, which]
        num_draws = len(y) // runs.group
        mixing = _mixing(y - fitted, num_draws)
        steps = torch.tensor([head.step for head in heads])
        floor = (steps * y_warp.log_slope(runs.y.nanmean((0, 1))).exp()).square() / 12
        residuals, fitted = (y - fitted) @ mixing, fitted @ mixing
        scatter = fit_size(residuals, fitted, z, which, runs.group, floor + _LEAST_VARIANCE)
        sd = (scatter.log_variance(fitted, z, which) / 2).exp()
        if row_features is not None:
            level = pooled_levels(scatter.level, residuals / sd, row_features, num_draws)
            scatter = scatter._replace(level=level)
        if not steps.any():
            scatter = fit_shape(
                scatter, (residuals / sd)[:: runs.group], which, row_features is None
            )
    # Other noise is measured about the fit, and so holds the misfit already.
    misfit = 0 * fit.misfit if given is None else fit.misfit / given
    if given is not None and row_features is not None:
        # A search can trust the slopes of a row whose signal is mostly fitted.
        misfit = (misfit - _UNRESOLVED * problem.target.var(0) / given).clamp_min(0.0)
    parts = {
        "centre": centre,
        "whitening": whitening,
        "reach": _REACH * z.norm(dim=1).max(),
        "weights": weights @ mixing,
        "offset": offset @ mixing,
        "mixing": mixing,
        "limits": _limits(runs.y),
        "misfit": misfit.view_as(offset) / copies,
    }
    has_failures = bool(runs.y.isnan().any())
    quality = _quality(problem, fit, has_failures or any(head.atoms for head in heads))
    return parts | fit.basis._asdict() | scatter._asdict(), quality._replace(
        has_failures=has_failures
    )


def _quality(problem: Problem, fit: Fit, has_atoms: bool) -> Quality:
    noise = problem.noise(fit)
    misfit, signal = fit.misfit / noise, problem.target.var(0) / noise
    return Quality(misfit.mean().item(), (misfit.sum() / signal.sum()).item(), has_atoms)


def _filled(y: Tensor) -> Tensor:
    return y.where(y.isfinite(), y.nanmean(0).nan_to_num(0.0))


def _whitening(reference: Tensor) -> Tensor:
    """Parameters that are not correlated stay apart, so that few products of them matter."""
    sd = reference.std(0)
    return torch.linalg.inv(correlation_root(reference)) * torch.where(sd > 0, 1 / sd, 0.0)[:, None]


def _heads(y: Tensor) -> list[Head]:
    """A column that never changes, such as a level at time 0, is no trouble."""
    varies, heads = (y != y[0]).any(0), []
    for outcome in range(y.shape[2]):
        values = y[:, varies[:, outcome], outcome].flatten()
        values = values[:: len(values) // _MOST_INSPECTED + 1]
        heads.append(Head.fit(values, False) if len(values) else Head((), 0.0))
    return heads


def _tolerance(runs: SharedRuns, which: Tensor, y_warp: Warp, noise: Noise) -> Tensor:
    """The variance that a solver's noise is worth in each row's warped values."""
    solved, copies = _filled(runs.y[:256]), which.bincount()[:, None]
    sd = noise.resolution(solved, runs.theta[:256]) * y_warp.log_slope(solved).exp()
    variance = sd.median(0).values.square().clamp(_LEAST_VARIANCE, 1e6)
    return (
        torch.zeros(len(copies), sd.shape[2]).double().index_add(0, which, variance) / copies**2
    ).flatten()


def _mixing(residuals: Tensor, num_draws: int) -> Tensor:
    """Takes from each outcome what those before it explain, if that is more than chance."""
    size, eye = residuals.shape[2], torch.eye(residuals.shape[2], dtype=torch.float64)
    count = num_draws * residuals.shape[1]
    if size == 1 or count < 4 * size:
        return eye
    flat = (
        residuals / residuals.square().mean((0, 2), keepdim=True).sqrt().clamp_min(1e-300)
    ).flatten(0, 1)
    sd = flat.square().mean(0).sqrt().clamp_min(1e-300)
    correlation = ((flat / sd).T @ (flat / sd) / len(flat)).fill_diagonal_(1 + 1e-9)
    if -count * torch.logdet(correlation) < 1.5 * size * (size - 1) + 12:
        return eye
    root = torch.linalg.cholesky(correlation) * sd[:, None]
    return torch.linalg.inv(root / root.diagonal()).T


def _limits(solved: Tensor) -> Tensor:
    """Noise may need a value to be positive, or a probability, which a fit could overstep."""
    low, high = _filled(solved).flatten(0, 1).aminmax(dim=0)
    least = torch.where(low >= 0, (low / 100).clamp_min(1e-300), -torch.inf)
    most = torch.where((low >= 0) & (high <= 1), 1 - (1 - high).clamp_min(1e-9) / 100, torch.inf)
    return torch.stack([least, most])
