"""Functions of theta on which outcomes are regressed: products of parameters, and bumps."""

from typing import NamedTuple

import torch
from torch import Tensor

MOST_DEGREE = 4


class Basis(NamedTuple):
    """`F x 4` `terms` list the factors of each product, from 1, with 0 for none.

    The `M x p` `centres` each have a Gaussian bump, whose widths are `scales`.
    """

    terms: Tensor
    centres: Tensor
    scales: Tensor

    @classmethod
    def linear(cls, dim: int) -> "Basis":
        terms = torch.zeros(dim, MOST_DEGREE, dtype=torch.long)
        terms[:, 0] = torch.arange(1, dim + 1)
        return cls(terms, torch.zeros(0, dim, dtype=torch.float64), torch.ones(dim).double())

    @property
    def size(self) -> int:
        return len(self.terms) + len(self.centres)

    def __call__(self, z: Tensor) -> Tensor:
        """`n x size` values at `n x p` standardised thetas."""
        values = products(self.terms, z)
        return torch.cat([values, self.bumps(z)], 1) if len(self.centres) else values

    def bumps(self, z: Tensor) -> Tensor:
        points, centres = z / self.scales, self.centres / self.scales
        exponents = torch.addmm(centres.square().sum(1) / -2, points, centres.T)
        return exponents.sub_(points.square().sum(1, keepdim=True) / 2).clamp_min_(-60.0).exp_()


def products(terms: Tensor, z: Tensor) -> Tensor:
    factors = torch.cat([torch.ones_like(z[:, :1]), z], 1).T.contiguous()
    values = factors[terms[:, 0]]
    for column in terms.T[1:]:
        if column.any():
            values = values * factors[column]
    return values.T


def raised(terms: Tensor, dim: int) -> Tensor:
    """Each of these products, none of the highest degree, times each parameter."""
    longer = terms.repeat_interleave(dim, 0)
    longer[:, -1] = torch.arange(1, dim + 1).repeat(len(terms))
    return longer.sort(1, descending=True).values.unique(dim=0)


def spread_out(z: Tensor, count: int) -> Tensor:
    """`count` of these points, each as far as can be from those before it."""
    points = z.numpy()
    distances, chosen = (points**2).sum(1), []
    for _ in range(count):
        chosen.append(int(distances.argmax()))
        distances = distances.clip(max=((points - points[chosen[-1]]) ** 2).sum(1))
    return z[chosen]
