"""Normal approximations to many posteriors at once, without derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 20
_LONGEST_MOVE = 6.0  # in standard deviations; the quadratic is not trusted further out
# In units of the last fit: a round may at most double a deviation, or cut it to a hundredth.
_PRECISIONS = (0.25, 1e4)
# Narrowing faster than the centre settles would leave it many deviations from the mode.
_LEAST_SD_A_MOVE = 0.1
# The rounds end once few of the fits still narrow threefold.
_UNSETTLED_PRECISION, _UNSETTLED_SHARE = 9, 0.1
_IMPOSSIBLE = -30.0  # stands in for -inf, which no quadratic can fit


class Gaussians(NamedTuple):
    """n normal distributions: `centre + root @ standard normal`."""

    centre: Tensor
    root: Tensor

    def points(self, standard: Tensor) -> Tensor:
        return self.centre[:, None] + standard @ self.root.mT

    def standardize(self, points: Tensor) -> Tensor:
        return (points - self.centre[:, None]) @ torch.linalg.inv(self.root).mT

    def log_volume(self) -> Tensor:
        return torch.linalg.slogdet(self.root)[1][:, None]


def fit_gaussians(
    log_likelihood: Callable[[Tensor], Tensor], start: Gaussians, seed: int
) -> Gaussians:
    """Approximate posteriors under a standard normal prior, by fitting quadratics in turn.

    `log_likelihood` maps `n x k x p` points to `n x k`. Each quadratic is fitted at the scale of
    the last approximation, so neither float32 noise nor a kink upsets it.
    """
    dim = start.centre.shape[1]
    upper = torch.triu_indices(dim, dim)
    half = torch.randn(
        upper.shape[1] + 2 * dim + 2, dim, dtype=torch.float64, generator=generator(seed)
    )
    standard = torch.cat([half, -half])
    terms = [torch.ones(len(standard), 1), standard, standard[:, upper[0]] * standard[:, upper[1]]]
    solver = torch.linalg.pinv(torch.cat(terms, 1))
    current = start
    for number in range(1, _MOST_ROUNDS + 1):
        points = current.points(standard)
        values = log_likelihood(points).double() - points.square().sum(2) / 2
        values = (values - values.amax(1, keepdim=True)).nan_to_num(0.0, 0.0, _IMPOSSIBLE)
        slope, packed = (values @ solver.T)[:, 1:].split([dim, upper.shape[1]], 1)
        triangle = torch.zeros(len(points), dim, dim, dtype=torch.float64)
        triangle[:, upper[0], upper[1]] = packed
        precisions, axes = torch.linalg.eigh(-(triangle + triangle.mT))
        # The step takes the whole curvature, or it would overshoot a very narrow posterior.
        curvatures = precisions.abs().clamp_min(_PRECISIONS[0])[:, None]
        move = slope[:, None] @ (axes / curvatures) @ axes.mT
        move = move * (_LONGEST_MOVE / move.norm(dim=2, keepdim=True)).clamp_max(1.0)
        sds = curvatures.clamp_max(_PRECISIONS[1]).rsqrt()
        root = axes * torch.maximum(sds, _LEAST_SD_A_MOVE * move.norm(dim=2, keepdim=True))
        current = Gaussians(current.points(move)[:, 0], current.root @ root)
        unsettled = (precisions.amax(1) > _UNSETTLED_PRECISION).double().mean()
        if number >= _FEWEST_ROUNDS and unsettled < _UNSETTLED_SHARE:
            break
    return current
