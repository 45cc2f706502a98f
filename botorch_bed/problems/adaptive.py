"""The two problems of Foster, Ivanova, Malik and Rainforth (2021) for design policies."""

import math

import torch
from scipy.stats import truncnorm
from torch import Tensor
from torch.distributions import Normal

from botorch_bed.model import SimulatorModel
from botorch_bed.problems.base import Problem
from botorch_bed.space import DesignSpace

BACKGROUND = 0.1
SOFTENING = 1e-4
LOG_NOISE = 0.5
POPULATION = 50


def log_intensity(theta: Tensor, design: Tensor) -> Tensor:
    """`n x q` noiseless signals from two sources whose strength falls with squared distance."""
    x1, x2 = design[..., 0].contiguous(), design[..., 1].contiguous()
    first, second = (
        ((source[:, :1] - x1).square() + (source[:, 1:] - x2).square() + SOFTENING).reciprocal()
        for source in theta.split(2, 1)
    )
    return (first + second + BACKGROUND).log()


def location_simulator(theta: Tensor, design: Tensor) -> Tensor:
    mean = log_intensity(theta, design)
    return mean + LOG_NOISE * torch.randn_like(mean)


def location_log_likelihood(y: Tensor, theta: Tensor, design: Tensor) -> Tensor:
    squares = (y - log_intensity(theta, design)).square().sum(1)
    return squares / (-2 * LOG_NOISE**2) - y.shape[1] * math.log(LOG_NOISE * math.sqrt(math.tau))


def death_simulator(theta: Tensor, design: Tensor) -> Tensor:
    """How many of a fresh population have been infected by time t."""
    chance = -torch.expm1(-theta * design[..., 0]).detach()
    return torch.binomial(torch.full_like(chance, POPULATION), chance)


def death_log_likelihood(y: Tensor, theta: Tensor, design: Tensor) -> Tensor:
    exposure, spared = theta * design[..., 0], POPULATION - y
    factorials = torch.arange(1.0, POPULATION + 2, dtype=y.dtype).lgamma()
    ways = factorials - factorials[-1] + factorials.flip(0)
    possible = (y == y.round()) & (y >= 0) & (spared >= 0)
    log_prob = y * (-torch.expm1(-exposure)).log() - spared * exposure
    return (log_prob - ways[y.long() * possible]).masked_fill(~possible, -torch.inf)


def location(*, independent: bool = True, black_box: bool = False) -> Problem:
    """Where to put a sensor next, to find two sources in the plane."""
    model = SimulatorModel(
        location_simulator,
        {name: Normal(torch.zeros(2), 1.0) for name in ("first", "second")},
        log_likelihood=location_log_likelihood,
        independent=independent,
        batched_design=True,
    )
    space = DesignSpace([[-4.0, -4.0], [4.0, 4.0]], names=["x1", "x2"])
    model = model.as_black_box() if black_box else model
    return Problem("location", model, space, ("log_intensity",), (-0.8, 0.5, 1.1, -0.3))


def death(*, independent: bool = True, black_box: bool = False) -> Problem:
    """When to count the infected in a population of 50, to learn the rate of infection."""
    model = SimulatorModel(
        death_simulator,
        {"rate": truncnorm(-1.0, math.inf, loc=1.0, scale=1.0)},
        log_likelihood=death_log_likelihood,
        independent=independent,
        batched_design=True,
    )
    space = DesignSpace([[0.01], [20.0]], names=["t"])
    model = model.as_black_box() if black_box else model
    return Problem("death", model, space, ("infected",), (1.5,))
