"""Coupled simulators whose EIG has a closed form: linear in theta, with normal noise."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Normal

from botorch_bed.core.seeding import generator
from botorch_bed.model import SimulatorModel
from botorch_bed.space import DesignSpace


@dataclass(frozen=True)
class LinearGaussian:
    """y ~ N(basis(x) theta, covariance(x)), for q values x in [0, 1] and standard normal theta."""

    basis: Callable[[Tensor], Tensor]
    covariance: Callable[[Tensor], Tensor]
    space = DesignSpace([0.0, 1.0])

    def simulate(self, theta: Tensor, design: Tensor) -> Tensor:
        x = design[:, 0]
        noise = torch.randn(len(theta), len(x)) @ torch.linalg.cholesky(self.covariance(x)).T
        return theta @ self.basis(x).T + noise

    def model(self, **options: object) -> SimulatorModel:
        """The simulator as a black box."""
        prior = Normal(torch.zeros(self.basis(torch.zeros(1, dtype=torch.float64)).shape[1]), 1.0)
        return SimulatorModel(self.simulate, prior, **options).as_black_box()  # type: ignore[arg-type]

    def posterior(self, design: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The exact mean and covariance."""
        basis = self.basis(design[:, 0])
        weighted = torch.linalg.solve(self.covariance(design[:, 0]), basis).T
        covariance = torch.linalg.inv(torch.eye(basis.shape[1]) + weighted @ basis)
        return covariance @ weighted @ y.flatten(), covariance

    def eig(self, design: Tensor, targets: list[int] | None = None) -> Tensor:
        covariance = self.posterior(design, torch.zeros_like(design))[1]
        return -torch.logdet(covariance if targets is None else covariance[targets][:, targets]) / 2

    def reference(self, q: int, targets: list[int] | None = None) -> tuple[float, float]:
        """The mean EIG of random designs, and the best that ascent of the closed form finds."""
        starts = torch.rand(100, q, 1, dtype=torch.float64, generator=generator(0))
        eigs = torch.vmap(lambda design: self.eig(design, targets))
        designs = starts[: 48 if q <= 20 else 4].clone().requires_grad_()
        optimizer = torch.optim.Adam([designs], maximize=True)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            optimizer.zero_grad()
            eigs(designs).sum().backward()
            optimizer.step()
            designs.data.clamp_(0.0, 1.0)
        return eigs(starts).mean().item(), eigs(designs).max().item()


def white(x: Tensor, sd: float = 0.3) -> Tensor:
    return sd**2 * torch.eye(len(x), dtype=torch.float64)


def quadratic(x: Tensor) -> Tensor:
    return torch.stack([x**0, 2 * x - 1, (2 * x - 1) ** 2], 1)


def _carried_over(x: Tensor) -> Tensor:
    lags = torch.arange(len(x))[:, None] - torch.arange(len(x))
    return torch.stack([(0.6 ** lags.clamp_min(0).double()).tril() @ x, x], 1)


COUPLED = {
    # Noise that drifts, so that nearby measurements say the same thing.
    "drift": LinearGaussian(
        quadratic, lambda x: white(x, 0.2) + 0.1 * (-(x[:, None] - x).abs() / 0.1).exp()
    ),
    # One unknown offset for the whole run.
    "offset": LinearGaussian(
        lambda x: torch.stack([(9 * x).sin() * x, (-6 * x).exp()], 1), lambda x: white(x) + 1.0
    ),
    # Doses in order, each of which lingers.
    "schedule": LinearGaussian(_carried_over, white),
}
