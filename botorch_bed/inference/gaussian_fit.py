"""Normal approximations to many posteriors at once, without derivatives."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

Lines = Tensor | slice
ALL = slice(None)

_MOST_ROUNDS, _MOST_CLIMBS, _MOST_STEPS = 20, 4, 14
_PROBE = 1.2  # in standard deviations
_LONGEST_MOVE = 6.0  # in standard deviations; the quadratic is not trusted further out
# In units of the last fit: a round may at most double a deviation, or cut it to a hundredth.
_PRECISIONS = (0.25, 1e4)
# Narrowing faster than the centre settles would leave it many deviations from the mode.
_LEAST_SD_A_MOVE = 0.1
# The rounds end once few of the fits still change by this many nats.
_UNSETTLED, _UNSETTLED_SHARE = 1.5, 0.01
_CURVED = 0.02  # the summed squares of errors in a curvature
_IMPOSSIBLE = -30.0  # stands in for -inf, which no quadratic can fit
_FEW_PARAMETERS = 5  # with more, a curvature costs many slopes
_LENGTHS = (0.0, 1.0, 0.35, 0.06)
_VALUES_AT_ONCE = 2_000_000


class Scorer(Protocol):
    def __call__(self, theta: Tensor, lines: Lines = ALL, /) -> Tensor:
        """`n x k` scores of `n x k x p` thetas, or `1 x k x p` for all, for n of its outcomes."""


class Gaussians(NamedTuple):
    """n normal distributions: `centre + root @ standard normal`."""

    centre: Tensor
    root: Tensor

    def some(self, lines: Tensor) -> "Gaussians":
        return Gaussians(self.centre[lines], self.root[lines])

    def points(self, standard: Tensor) -> Tensor:
        return self.centre[:, None] + standard @ self.root.mT

    def standardize(self, points: Tensor) -> Tensor:
        inverse = torch.linalg.inv(self.root).mT.contiguous()
        return torch.bmm(points - self.centre[:, None], inverse)

    def log_volume(self) -> Tensor:
        return torch.linalg.slogdet(self.root)[1][:, None]


def fit_gaussians(log_likelihood: Scorer, start: Gaussians) -> Gaussians:
    """Approximate posteriors under a standard normal prior, by fitting quadratics in turn.

    Each quadratic is fitted at the scale of the last approximation, so neither float32 noise nor
    a kink upsets it. A fit that has settled costs nothing more.
    """

    def log_density(points: Tensor, lines: Lines = ALL) -> Tensor:
        return log_likelihood(points, lines).double() - points.square().sum(2) / 2

    (count, dim), root = start.centre.shape, start.root
    if is_large := dim > _FEW_PARAMETERS:
        root = _shared_root(log_density, start)
    fits, lines = Gaussians(start.centre.clone(), root.clone()), torch.arange(count)
    for _ in range(_MOST_CLIMBS if is_large else _MOST_ROUNDS):
        if is_large and not len(lines := _climb(log_density, fits, lines)):
            break
        current = fits.some(lines)
        slope, curvature = _derivatives(log_density, current, lines, crossed=True)
        precisions, axes = torch.linalg.eigh(curvature)
        # The step takes the whole curvature, or it would overshoot a very narrow posterior.
        curvatures = precisions.abs().clamp_min(_PRECISIONS[0])[:, None]
        move = slope[:, None] @ (axes / curvatures) @ axes.mT
        move = move * (_LONGEST_MOVE / move.norm(dim=2, keepdim=True)).clamp_max(1.0)
        sds = curvatures.clamp_max(_PRECISIONS[1]).rsqrt()
        sds = torch.maximum(sds, _LEAST_SD_A_MOVE * move.norm(dim=2, keepdim=True))
        fits.centre[lines], fits.root[lines] = (
            current.points(move)[:, 0],
            current.root @ (axes * sds),
        )
        change = (sds.log().square() + move.square() / 2).sum((1, 2)) / max(1, dim / 4)
        was_held_back = (sds * precisions[:, None].abs().sqrt() - 1).abs().amax((1, 2)) > 0.05
        if len(lines := lines[(change > _UNSETTLED) | was_held_back]) <= _UNSETTLED_SHARE * count:
            break
    return fits


def _shared_root(log_density: Scorer, start: Gaussians) -> Tensor:
    """From the curvature at the prior's centre, on average over the outcomes."""
    centre = Gaussians(0 * start.centre[:1], start.root[:1] / 4)
    curvature = _derivatives(log_density, centre, ALL, crossed=True)[1].mean(0)
    precisions, axes = torch.linalg.eigh(curvature)
    root = centre.root @ axes * precisions.abs().clamp_min(centre.root[0, 0, 0] ** 2).rsqrt()
    return root.expand_as(start.root)


def _climb(log_density: Scorer, fits: Gaussians, lines: Tensor) -> Tensor:
    """Quasi-Newton steps to the modes, in place. Returns the lines whose curvature is not right."""
    lengths = torch.tensor(_LENGTHS, dtype=torch.float64)[:, None]
    eye = torch.eye(fits.centre.shape[1], dtype=torch.float64)
    slope, curvature = _derivatives(log_density, fits.some(lines), lines)
    inverse, moving = eye.expand_as(curvature), torch.arange(len(lines))
    has_moved = torch.ones(len(lines), dtype=torch.bool)
    for _ in range(_MOST_STEPS):
        move = slope[:, None] @ inverse
        is_far = ((move[:, 0] * slope).sum(1) > _UNSETTLED / 3) & has_moved
        if is_far.sum() <= _UNSETTLED_SHARE * len(lines):
            break
        moving, move, before, inverse = (part[is_far] for part in (moving, move, slope, inverse))
        current = fits.some(own := lines[moving])
        values = log_density(current.points(lengths * move), own)
        move = lengths[values.nan_to_num(-torch.inf, 0, -torch.inf).argmax(1), None] * move
        fits.centre[own], has_moved = current.points(move)[:, 0], move[:, 0].any(1).bool()
        slope, curvature[moving] = _derivatives(log_density, fits.some(own), own)
        turn = (before - slope)[:, None]
        rate = (1 / (turn @ move.mT)).nan_to_num(0.0, 0.0, 0.0).clamp_min(0.0)
        shear = eye - rate * move.mT @ turn
        inverse = shear @ inverse @ shear.mT + rate * move.mT @ move
    return lines[(curvature.diagonal(0, 1, 2) - 1).square().sum(1) > _CURVED]


def _derivatives(
    log_density: Scorer, at: Gaussians, lines: Lines, *, crossed: bool = False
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
    values = torch.cat([log_density(at.points(part), lines) for part in parts], 1)
    values = (values - values.amax(1, keepdim=True)).nan_to_num(0.0, 0.0, _IMPOSSIBLE)
    plus, minus, across = (values - values[:, :1])[:, 1:].tensor_split([dim, 2 * dim], 1)
    slope, diagonal = (plus - minus) / (2 * _PROBE), -(plus + minus) / _PROBE**2
    curvature = torch.diag_embed(diagonal)
    rise = across.unflatten(1, (len(signs), len(first))).mean(1)
    rise = rise - sum(signs) * _PROBE * (slope[:, first] + slope[:, second]) / 2**0.5
    mixed = -2 * rise / _PROBE**2 - (diagonal[:, first] + diagonal[:, second]) / 2
    curvature[:, first, second] = curvature[:, second, first] = mixed
    return slope, curvature
