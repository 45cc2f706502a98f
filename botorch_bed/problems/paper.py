"""The three problems of Zhang, Bi and Zhang (2021), as Pyro models.

By default each is handed out as a black box, with its likelihood and gradients hidden.
"""

import math
from collections.abc import Callable
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from botorch_bed.model import SimulatorModel
from botorch_bed.problems.base import Problem
from botorch_bed.space import DesignSpace


def linear_model(design: Tensor) -> Tensor:
    """A straight line, with normal noise and skewed noise of shape 2 and scale 2."""
    intercept = pyro.sample("intercept", dist.Normal(0.0, 3.0))
    slope = pyro.sample("slope", dist.Normal(0.0, 3.0))
    with pyro.plate("measurements", design.shape[-2], dim=-1):
        skew = pyro.sample("skew", dist.Gamma(2.0, 0.5))
        return pyro.sample("y", dist.Normal(intercept + slope * design[..., 0] + skew, 1.0))


def pk_model(design: Tensor) -> Tensor:
    """Drug concentration t hours after a dose of 400, in a one-compartment model."""
    volume, k_a, k_e = (
        pyro.sample(name, dist.LogNormal(math.log(median), math.sqrt(0.05)))
        for name, median in (("V", 20.0), ("k_a", 1.0), ("k_e", 0.1))
    )
    t = design[..., 0]
    mean = 400 / volume * k_a / (k_a - k_e) * (torch.exp(-k_e * t) - torch.exp(-k_a * t))
    with pyro.plate("measurements", design.shape[-2], dim=-1):
        return pyro.sample("y", dist.Normal(mean, torch.sqrt(0.01 * mean**2 + 0.1)))


def rabi_model(design: Tensor, noise: float = 1.0) -> Tensor:
    """Photon counts after a pulse of t µs at a detuning in MHz, on a 101 x 101 grid of settings.

    The formula and priors are those of the pi-pulse demo in NIST's optbayesexpt. `noise`
    multiplies the counting noise.
    """
    rabi = pyro.sample("B", dist.Uniform(1.0, 5.0))
    centre = pyro.sample("f_c", dist.Uniform(-7.0, 7.0))
    t = torch.round(design[..., 0] / 0.01) * 0.01
    detuning = torch.round(design[..., 1] / 0.2) * 0.2
    frequency = torch.sqrt((detuning - centre) ** 2 + rabi**2)
    flipped = (rabi / frequency * torch.sin(math.pi * frequency * t)) ** 2
    mean = 100_000 * (1 - 0.01 * torch.exp(-t / 0.5) * flipped)
    with pyro.plate("measurements", design.shape[-2], dim=-1):
        return pyro.sample("y", dist.Normal(mean, noise * mean.sqrt()))


def _wrap(model: Callable[[Tensor], Tensor], independent: bool, black_box: bool) -> SimulatorModel:
    wrapped = SimulatorModel.from_pyro(model, independent=independent, batched_design=True)
    return wrapped.as_black_box() if black_box else wrapped


def linear(*, independent: bool = True, black_box: bool = True) -> Problem:
    """Where to sample a line with skewed noise."""
    space = DesignSpace([[-10.0], [10.0]], names=["x"])
    return Problem("linear", _wrap(linear_model, independent, black_box), space, ("y",), (1.0, 4.0))


def pk(*, independent: bool = True, black_box: bool = True) -> Problem:
    """When to draw blood, once from each of q patients."""
    model, space = (
        _wrap(pk_model, independent, black_box),
        DesignSpace([[0.0], [24.0]], names=["t"]),
    )
    return Problem("pk", model, space, ("concentration",), (20.0, 2.0, 0.2))


def rabi(*, independent: bool = True, black_box: bool = True, noise: float = 1.0) -> Problem:
    """Which pulses to send to a qubit, to find its Rabi frequency and its resonance."""
    model = _wrap(partial(rabi_model, noise=noise), independent, black_box)
    space = DesignSpace([[0.0, -10.0], [1.0, 10.0]], names=["t", "detuning"])
    return Problem("rabi", model, space, ("counts",), (3.85, 1.67))
