"""The exact likelihoods of the paper's problems, for scoring only. No design method may use them.

Each is written in latent coordinates z, in which the prior is standard normal.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.special import ndtr, ndtri


class ExactModel(ABC):
    """Independent measurements at a `q x d` design, normal unless a subclass says otherwise."""

    num_parameters: ClassVar[int]
    bounds: ClassVar[tuple[tuple[float, ...], tuple[float, ...]]]
    noises_per_row: ClassVar[int] = 1

    def __init__(self, design: Tensor) -> None:
        self.design = design

    @abstractmethod
    def theta(self, z: Tensor) -> Tensor:
        """Parameters in the problem's units, for `... x p` latent values."""

    @abstractmethod
    def moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each outcome's location and variance, `... x q`."""

    def outcomes(self, z: Tensor, uniform: Tensor) -> Tensor:
        """`n x q` outcomes, from `n x q x noises_per_row` uniform numbers."""
        mean, variance = self.moments(z)
        return mean + variance.sqrt() * ndtri(uniform[..., 0])

    def log_joint(self, z: Tensor, y: Tensor) -> Tensor:
        """Log prior plus log likelihood, up to a constant."""
        return self._log_densities(z, y).sum(-1) - z.square().sum(-1) / 2

    def _log_densities(self, z: Tensor, y: Tensor) -> Tensor:
        mean, variance = self.moments(z)
        return -((y - mean).square() / variance + variance.log()) / 2


class Linear(ExactModel):
    """Its variance is that of a normal noise with the same Fisher information."""

    num_parameters, bounds, noises_per_row = 2, ((-10.0,), (10.0,)), 3

    def theta(self, z: Tensor) -> Tensor:
        return 3 * z

    def moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        line = 3 * z[..., :1] + 3 * z[..., 1:] * self.design[:, 0]
        return line, torch.tensor(1 / 0.197).to(line).expand_as(line)

    def outcomes(self, z: Tensor, uniform: Tensor) -> Tensor:
        # A gamma variable of shape 2 is the sum of two exponential ones.
        return self.moments(z)[0] + ndtri(uniform[..., 0]) - 2 * uniform[..., 1:].log().sum(-1)

    def _log_densities(self, z: Tensor, y: Tensor) -> Tensor:
        """The convolution of the two noises is exp(-s / 2) (s Phi(s) + phi(s)) at s = r - 1/2."""
        s = y - self.moments(z)[0] - 0.5
        near = s.clamp_min(-25.0)
        cdf = torch.erfc(-near / math.sqrt(2)) / 2
        partial_mean = near * cdf + (-near.square() / 2).exp() / math.sqrt(2 * math.pi)
        return partial_mean.log() - s / 2 - (s.square() - near.square()) / 2


class Pharmacokinetic(ExactModel):
    num_parameters, bounds = 3, ((0.0,), (24.0,))

    def theta(self, z: Tensor) -> Tensor:
        return z.new_tensor([20.0, 1.0, 0.1]) * (math.sqrt(0.05) * z).exp()

    def moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        volume, k_a, k_e = self.theta(z).split(1, -1)
        t = self.design[:, 0]
        mean = 400 / volume * k_a / (k_a - k_e) * ((-k_e * t).exp() - (-k_a * t).exp())
        return mean, 0.01 * mean.square() + 0.1


class Rabi(ExactModel):
    num_parameters, bounds = 2, ((0.0, -10.0), (1.0, 10.0))

    def theta(self, z: Tensor) -> Tensor:
        return z.new_tensor([1.0, -7.0]) + z.new_tensor([4.0, 14.0]) * ndtr(z)

    def moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        strength, centre = self.theta(z).split(1, -1)
        steps = z.new_tensor([0.01, 0.2])
        t, detuning = ((self.design / steps).round() * steps).T
        squared = (detuning - centre).square() + strength.square()
        flipped = strength.square() / squared * (math.pi * squared.sqrt() * t).sin().square()
        counts = 100_000 - 1000 * (-2 * t).exp() * flipped
        return counts, counts


EXACT_MODELS: dict[str, type[ExactModel]] = {"linear": Linear, "pk": Pharmacokinetic, "rabi": Rabi}
