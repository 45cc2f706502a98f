"""Normal approximations to many posteriors at once, without derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LogDensity = Callable[[Tensor], Tensor]

_MOST_ROUNDS, _MOST_STEPS = 20, 30
_PROBE = 1.2  # in standard deviations
_LONGEST_MOVE = 6.0  # in standard deviations; the quadratic is not trusted further out
# In units of the last fit: a round may at most double a deviation, or cut it to a hundredth.
_PRECISIONS = (0.25, 1e4)
# Narrowing faster than the centre settles would leave it many deviations from the mode.
_LEAST_SD_A_MOVE = 0.1
# The rounds end once few of the fits still change by this many nats.
_UNSETTLED, _UNSETTLED_SHARE = 1.5, 0.05
_IMPOSSIBLE = -30.0  # stands in for -inf, which no quadratic can fit
_FEW_PARAMETERS = 3  # with more, a curvature costs many slopes
_LENGTHS = (1.6, 1.0, 0.5, 0.15, 0.03)
_VALUES_AT_ONCE = 2_000_000


class Gaussians(NamedTuple):
    """n normal distributions: `centre + root @ standard normal`."""

    centre: Tensor
    root: Tensor

    def points(self, standard: Tensor) -> Tensor:
        return self.centre[:, None] + standard @ self.root.mT

    def standardize(self, points: Tensor) -> Tensor:
        inverse = torch.linalg.inv(self.root).mT.contiguous()
        return torch.bmm(points - self.centre[:, None], inverse)

    def log_volume(self) -> Tensor:
        return torch.linalg.slogdet(self.root)[1][:, None]


def fit_gaussians(log_likelihood: LogDensity, start: Gaussians) -> Gaussians:
    """Approximate posteriors under a standard normal prior, by fitting quadratics in turn.

    `log_likelihood` maps `n x k x p` points, or `1 x k x p` for all, to `n x k`. Each quadratic is
    fitted at the scale of the last approximation, so neither float32 noise nor a kink upsets it.
    """

    def log_density(points: Tensor) -> Tensor:
        return log_likelihood(points).double() - points.square().sum(2) / 2

    current, is_large = start, start.centre.shape[1] > _FEW_PARAMETERS
    if is_large:
        current = Gaussians(start.centre, _shared_root(log_density, start))
    for _ in range(_MOST_ROUNDS):
        if is_large:
            current, fits = _climb(log_density, current)
            if fits:
                break
        slope, curvature = _derivatives(log_density, current, crossed=True)
        precisions, axes = torch.linalg.eigh(curvature)
        # The step takes the whole curvature, or it would overshoot a very narrow posterior.
        curvatures = precisions.abs().clamp_min(_PRECISIONS[0])[:, None]
        move = slope[:, None] @ (axes / curvatures) @ axes.mT
        move = move * (_LONGEST_MOVE / move.norm(dim=2, keepdim=True)).clamp_max(1.0)
        sds = curvatures.clamp_max(_PRECISIONS[1]).rsqrt()
        sds = torch.maximum(sds, _LEAST_SD_A_MOVE * move.norm(dim=2, keepdim=True))
        current = Gaussians(current.points(move)[:, 0], current.root @ (axes * sds))
        change = (sds.log().square() + move.square() / 2).sum((1, 2)) / max(1, len(axes[0]) / 4)
        if (change > _UNSETTLED).double().mean() < _UNSETTLED_SHARE:
            break
    return current


def _shared_root(log_density: LogDensity, start: Gaussians) -> Tensor:
    """From the curvature at the prior's centre, on average over the outcomes."""
    centre = Gaussians(0 * start.centre[:1], start.root[:1] / 4)
    curvature = _derivatives(log_density, centre, crossed=True)[1].mean(0)
    precisions, axes = torch.linalg.eigh(curvature)
    root = centre.root @ axes * precisions.abs().clamp_min(centre.root[0, 0, 0] ** 2).rsqrt()
    return root.expand_as(start.root)


def _climb(log_density: LogDensity, start: Gaussians) -> tuple[Gaussians, bool]:
    """Quasi-Newton steps to the modes, and whether the curvatures there are as assumed."""
    current, lengths = start, torch.tensor(_LENGTHS, dtype=torch.float64)[:, None]
    eye = torch.eye(start.centre.shape[1], dtype=torch.float64)
    inverse, (slope, curvature) = eye.expand_as(start.root), _derivatives(log_density, current)
    for _ in range(_MOST_STEPS):
        move = slope[:, None] @ inverse
        if ((move[:, 0] * slope).sum(1) > _UNSETTLED / 3).double().mean() < _UNSETTLED_SHARE:
            break
        values = log_density(current.points(lengths * move)).nan_to_num(-torch.inf, 0, -torch.inf)
        move = lengths[values.argmax(1), None] * move
        current, before = current._replace(centre=current.points(move)[:, 0]), slope
        slope, curvature = _derivatives(log_density, current)
        turn = (before - slope)[:, None]
        rate = (1 / (turn @ move.mT)).nan_to_num(0.0, 0.0, 0.0).clamp_min(0.0)
        shear = eye - rate * move.mT @ turn
        inverse = shear @ inverse @ shear.mT + rate * move.mT @ move
    errors = (curvature.diagonal(0, 1, 2) - 1).square().sum(1)
    return current, bool((errors > 0.02).double().mean() < _UNSETTLED_SHARE)


def _derivatives(
    log_density: LogDensity, at: Gaussians, *, crossed: bool = False
) -> tuple[Tensor, Tensor]:
    """The slope and the negated curvature in each one's own coordinates; or just its diagonal."""
    dim = at.centre.shape[1]
    eye = _PROBE * torch.eye(dim, dtype=torch.float64)
    first, second = torch.triu_indices(dim * crossed, dim * crossed, 1)
    # Both ways along each diagonal where that is cheap, so that skew does not pass for curvature.
    signs = (1, -1) if dim <= _FEW_PARAMETERS else (1,)
    diagonals = [sign * (eye[first] + eye[second]) / 2**0.5 for sign in signs]
    stencil = torch.cat([0 * eye[:1], eye, -eye, *diagonals])
    parts = stencil.split(max(1, _VALUES_AT_ONCE // at.centre.numel()))
    values = torch.cat([log_density(at.points(part)) for part in parts], 1)
    values = (values - values.amax(1, keepdim=True)).nan_to_num(0.0, 0.0, _IMPOSSIBLE)
    plus, minus, across = (values - values[:, :1])[:, 1:].tensor_split([dim, 2 * dim], 1)
    slope, diagonal = (plus - minus) / (2 * _PROBE), -(plus + minus) / _PROBE**2
    curvature = torch.diag_embed(diagonal)
    rise = across.unflatten(1, (len(signs), len(first))).mean(1)
    rise = rise - sum(signs) * _PROBE * (slope[:, first] + slope[:, second]) / 2**0.5
    mixed = -2 * rise / _PROBE**2 - (diagonal[:, first] + diagonal[:, second]) / 2
    curvature[:, first, second] = curvature[:, second, first] = mixed
    return slope, curvature
