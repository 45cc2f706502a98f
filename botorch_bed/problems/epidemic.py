"""An epidemic: a simulator with no likelihood, whose measurements share one random path."""

import math

import numpy as np
from torch.distributions import LogNormal

from botorch_bed.model import SimulatorModel
from botorch_bed.problems.base import Problem
from botorch_bed.space import DesignSpace

POPULATION = 500
FIRST_CASES = 2
STEP = 0.25


def sir_simulator(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The number infected at each time, in binomial steps. Paths that die out are kept."""
    infection, recovery = theta.T
    steps = np.rint(design[:, 0] / STEP).astype(int)
    susceptible = np.full(len(theta), POPULATION - FIRST_CASES)
    infected = np.full(len(theta), FIRST_CASES)
    recovery_chance = -np.expm1(-recovery * STEP)
    path = [infected]
    for _ in range(steps.max()):
        cases = rng.binomial(susceptible, -np.expm1(-infection * STEP / POPULATION * infected))
        infected = infected + cases - rng.binomial(infected, recovery_chance)
        susceptible = susceptible - cases
        path.append(infected)
    return np.stack(path, 1)[:, steps]


def sir() -> Problem:
    """When to count the infected, to learn the rates of infection and recovery."""
    prior = {"beta": LogNormal(math.log(0.5), 0.5), "gamma": LogNormal(math.log(0.1), 0.5)}
    space = DesignSpace([[0.0], [100.0]], names=["t"])
    return Problem(
        "sir", SimulatorModel.from_numpy(sir_simulator, prior), space, ("infected",), (0.6, 0.12)
    )
