"""Problems of the kinds that laboratories bring, as NumPy black boxes.

The first four are solvers with an instrument's noise. With `declared_noise`, that is given to the
model as `noise=`; otherwise the simulator adds it. In the other three, a run's rows share noise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import LogNormal, Normal

from botorch_bed.model import SimulatorModel
from botorch_bed.problems.base import Problem
from botorch_bed.space import DesignSpace

Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]
NOISE_SD = {"heat": 0.05, "spectrum": 0.03, "reactor": 0.01, "infusion": 0.03}
COHORT_SIZE, NUM_SUBJECTS = 200, 32
START, READING_SD, ADDITIVE_VARIANCE = 5.0, 0.05, 0.25
_NUM_MODES, _DIFFUSIVITY = 30, 5e-4
_PEAKS = (2.0, 3.2, 8.0, 13.0, 14.0)
_NUM_STAGES, _GAS_CONSTANT = 8, 8.314e-3  # kJ per mole and kelvin
_DOSE = 70.0


class Belief(NamedTuple):
    """A normal prior, of a parameter or of its logarithm."""

    centre: float
    sd: float
    is_log: bool = False


def _positive(sd: float, /, **medians: float) -> dict[str, Belief]:
    return {name: Belief(float(np.log(median)), sd, True) for name, median in medians.items()}


BELIEFS = {
    "heat": {f"mode_{j}": Belief(0.0, 3 / j) for j in range(1, _NUM_MODES + 1)},
    "spectrum": {
        f"{name}_{number}": belief
        for number, place in enumerate(_PEAKS, 1)
        for name, belief in (
            _positive(0.25, height=1.0)
            | {"place": Belief(place, 0.08)}
            | _positive(0.15, width=0.4)
        ).items()
    },
    "reactor": _positive(0.1, A1=84.79, A2=371.72, E1=7.78, E2=15.05),
    "infusion": _positive(0.3, elimination=0.5, half=2.0) | _positive(0.2, slope=2.0),
    "relaxation": {"level": Belief(0.0, 1.0)} | _positive(0.5, rate=1.0) | _positive(0.4, sd=0.5),
    "cohort": _positive(0.3, scale=10.0) | _positive(0.25, shape=1.5),
    "warfarin": _positive(0.2, CL=0.15, V=8.0, k_a=1.0)
    | _positive(0.4, var_CL=0.07, var_V=0.02, var_k_a=0.6, var_proportional=0.01),
}


def temperature(theta: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Along a rod whose ends are held at 0, from the first amplitudes of its sine modes."""
    waves = np.pi * np.arange(1, _NUM_MODES + 1)
    place, time = design[:, :1], design[:, 1:]
    return theta @ (np.sin(place * waves) * np.exp(-_DIFFUSIVITY * time * waves**2)).T


def absorbance(theta: np.ndarray, design: np.ndarray) -> np.ndarray:
    total = np.zeros((len(theta), len(design)))
    for height, place, width in theta.reshape(len(theta), -1, 3, 1).transpose(1, 2, 0, 3):
        total += height * np.exp(-(((design[:, 0] - place) / width) ** 2) / 2)
    return total


def concentrations(theta: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Of A, B and C in A -> B -> C, after each eighth of an hour, at its own temperature."""
    factors, energies = theta[:, None, None, :2], theta[:, None, None, 2:]
    rates = factors * np.exp(-energies / (_GAS_CONSTANT * design[:, 1:, None])) / _NUM_STAGES
    kept = np.exp(-rates)
    made = rates[..., 0] * np.diff(kept)[..., 0] / -np.diff(rates)[..., 0]
    levels = np.zeros((len(theta), len(design), _NUM_STAGES + 1, 3))
    levels[:, :, 0, 0] = design[:, 0]
    for stage in range(_NUM_STAGES):
        levels[:, :, stage + 1, :2] = levels[:, :, stage, :2] * kept[:, :, stage]
        levels[:, :, stage + 1, 1] += levels[:, :, stage, 0] * made[:, :, stage]
    levels[..., 2] = design[:, :1] - levels.sum(3)
    return levels[:, :, 1:].reshape(len(theta), len(design), -1)


def effects(theta: np.ndarray, design: np.ndarray) -> np.ndarray:
    """A Hill response to what is left of all the doses so far."""
    elimination, half, slope = theta.T[:, :, None]
    lags = np.subtract.outer(np.arange(len(design)), np.arange(len(design)))
    shares = np.exp(-elimination[..., None] * np.abs(lags)) * (lags >= 0)
    powers = (shares @ design[:, 0] / half) ** slope
    return powers / (1 + powers)


def relaxing(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Readings of one Ornstein-Uhlenbeck path, stepped exactly from each time to the next."""
    level, rate, sd = theta.T
    times, which = np.unique(design[:, 0], return_inverse=True)
    path = [np.full(len(theta), START)]
    for gap in np.diff(times, prepend=0.0):
        kept = np.exp(-rate * gap)
        path.append(rng.normal(level + (path[-1] - level) * kept, sd * np.sqrt(1 - kept**2)))
    return rng.normal(np.stack(path[1:], 1)[:, which], READING_SD)


def survival(theta: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.exp(-((times / theta[:, :1]) ** theta[:, 1:]))


def survivors(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    times, which = np.unique(design[:, 0], return_inverse=True)
    deaths = rng.multinomial(COHORT_SIZE, -np.diff(survival(theta, times), prepend=1, append=0))
    return COHORT_SIZE - deaths.cumsum(1)[:, which]


def typical_curve(theta: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The typical subject's levels, and their `n x q x 3` change for one sd of each effect."""
    clearance, volume, absorption = theta.T[:3, :, None]
    elimination = clearance / volume
    gap, late, early = (
        absorption - elimination,
        *np.exp([-elimination * times, -absorption * times]),
    )
    height = _DOSE / volume * absorption / gap
    level = height * (late - early)
    by_elimination = elimination * (level / gap - height * times * late)
    by_absorption = absorption * height * times * early - level * elimination / gap
    slopes = np.stack([by_elimination, -level - by_elimination, by_absorption], 2)
    return level, slopes * np.sqrt(theta[:, None, 3:6])


def subjects(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An outcome for each subject, whose random effects act through the curve's slopes."""
    level, slopes = typical_curve(theta, design[:, 0])
    own = level[..., None] + slopes @ rng.standard_normal((len(theta), 3, NUM_SUBJECTS))
    return rng.normal(own, np.sqrt(theta[:, 6:] * level**2 + ADDITIVE_VARIANCE)[..., None])


def heat(*, declared_noise: bool = False) -> Problem:
    """Where and when to read a cooling rod, to learn the 30 modes of its first temperature."""
    model = _measured("heat", declared_noise, independent=True, rows_per_simulation=512)
    return _problem("heat", model, {"place": (0.0, 1.0), "t": (0.2, 10.0)}, ["temperature"])


def spectrum(*, declared_noise: bool = False) -> Problem:
    """Where to read a spectrum of five narrow peaks, some of which overlap."""
    model = _measured("spectrum", declared_noise, independent=True, rows_per_simulation=512)
    return _problem("spectrum", model, {"wavelength": (0.0, 20.0)}, ["absorbance"])


def reactor(*, declared_noise: bool = False) -> Problem:
    """The feed and eight temperatures of one batch, with the constants of Pyomo.DoE's example."""
    stages = range(1, _NUM_STAGES + 1)
    bounds = {"feed": (1.0, 5.0)} | {f"T{stage}": (300.0, 700.0) for stage in stages}
    model = _measured("reactor", declared_noise, independent=True)
    return _problem("reactor", model, bounds, [f"{name}{i}" for i in stages for name in "ABC"])


def infusion(*, declared_noise: bool = False) -> Problem:
    """Doses in order, each of which changes every later measurement."""
    model = _measured("infusion", declared_noise)
    return _problem("infusion", model, {"dose": (0.0, 10.0)}, ["effect"])


def relaxation() -> Problem:
    """When to read one random path, to learn its level, its rate and its spread."""
    model = SimulatorModel.from_numpy(relaxing, _prior("relaxation"), rows_per_simulation=64)
    return _problem("relaxation", model, {"t": (0.0, 30.0)}, ["reading"])


def cohort() -> Problem:
    """When to count the survivors of 200, whose lifetimes follow a Weibull law."""
    model = SimulatorModel.from_numpy(survivors, _prior("cohort"), rows_per_simulation=64)
    return _problem("cohort", model, {"t": (0.0, 60.0)}, ["alive"])


def warfarin() -> Problem:
    """When to draw blood from 32 subjects, who differ, with the constants of PopED's example."""
    model = SimulatorModel.from_numpy(subjects, _prior("warfarin"), rows_per_simulation=64)
    outcomes = [f"subject_{number}" for number in range(1, NUM_SUBJECTS + 1)]
    return _problem("warfarin", model, {"t": (0.0, 120.0)}, outcomes)


SOLVERS: dict[str, Solver] = {
    "heat": temperature,
    "spectrum": absorbance,
    "reactor": concentrations,
    "infusion": effects,
}
LABORATORY: dict[str, Callable[..., Problem]] = {
    make.__name__: make
    for make in (heat, spectrum, reactor, infusion, relaxation, cohort, warfarin)
}


def _prior(name: str) -> dict[str, Normal | LogNormal]:
    return {
        parameter: (LogNormal if belief.is_log else Normal)(
            *torch.tensor(belief[:2], dtype=torch.float64)
        )
        for parameter, belief in BELIEFS[name].items()
    }


def _with_noise(
    solver: Solver, sd: float, theta: np.ndarray, design: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return rng.normal(solver(theta, design), sd)


def _instrument(sd: float, mean: Tensor, theta: Tensor) -> Normal:
    return Normal(mean, sd)


def _measured(name: str, declared_noise: bool, **options: Any) -> SimulatorModel:
    solver, prior = SOLVERS[name], _prior(name)
    if declared_noise:
        noise = partial(_instrument, NOISE_SD[name])
        return SimulatorModel.from_numpy(solver, prior, noise=noise, **options)
    return SimulatorModel.from_numpy(partial(_with_noise, solver, NOISE_SD[name]), prior, **options)


def _problem(
    name: str, model: SimulatorModel, bounds: dict[str, tuple[float, float]], outcomes: list[str]
) -> Problem:
    truth = tuple(model.sample_parameters(1, seed=0)[0].tolist())
    return Problem(name, model, DesignSpace(bounds), tuple(outcomes), truth)
