"""Normal approximations to many posteriors at once, without derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 20
_LONGEST_MOVE = 6.0  # in standard deviations; the quadratic is not trusted further out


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
        values = (values - values.amax(1, keepdim=True)).nan_to_num(0.0, 0.0, -30.0)
        slope, packed = (values @ solver.T)[:, 1:].split([dim, upper.shape[1]], 1)
        triangle = torch.zeros(len(points), dim, dim, dtype=torch.float64)
        triangle[:, upper[0], upper[1]] = packed
        precisions, axes = torch.linalg.eigh(-(triangle + triangle.mT))
        # The step takes the whole curvature, or it would overshoot a very narrow posterior.
        move = slope[:, None] @ (axes / precisions.abs().clamp_min(0.25)[:, None]) @ axes.mT
        move = move * (_LONGEST_MOVE / move.norm(dim=2, keepdim=True)).clamp_max(1.0)
        # Narrowing faster than the centre settles would leave it many deviations from the mode.
        sds = precisions.abs().clamp(0.25, 1e4).rsqrt()[:, None]
        root = axes * torch.maximum(sds, 0.1 * move.norm(dim=2, keepdim=True))
        current = Gaussians(current.points(move)[:, 0], current.root @ root)
        if number >= _FEWEST_ROUNDS and (precisions.amax(1) > 9).double().mean() < 0.1:
            break
    return current
