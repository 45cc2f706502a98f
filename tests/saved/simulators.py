"""The models behind the saved files. Never edit a simulator: a cache knows it by its source."""

import numpy as np
from scipy import stats

import botorch_bed as bed

PRIOR = {"intercept": stats.norm(), "slope": stats.norm()}


def line(theta, design, rng):
    return rng.normal(theta[:, :1] + theta[:, 1:] * design[..., 0])


def line_log_likelihood(y, theta, design):
    return stats.norm.logpdf(y, theta[:, :1] + theta[:, 1:] * design[..., 0])


def tiny_line(theta, design, rng):
    return 1e-12 * line(theta, design, rng)


def tiny_log_likelihood(y, theta, design):
    return line_log_likelihood(1e12 * y, theta, design) + np.log(1e12)


def fragile_pair(theta, design, rng):
    if (theta[:, 0] > 5).any():
        raise OverflowError
    return np.stack([line(theta, design, rng), line(-theta, design, rng)], -1)


def black_box(**options):
    return bed.SimulatorModel.from_numpy(line, PRIOR, **options)


def tiny():
    return bed.SimulatorModel.from_numpy(
        tiny_line, PRIOR, log_likelihood=tiny_log_likelihood, independent=True
    )


def fragile():
    return bed.SimulatorModel.from_numpy(fragile_pair, PRIOR, on_failure="missing")


def switched():
    """The intercept is 0 or 1."""
    return bed.SimulatorModel.from_numpy(line, PRIOR | {"intercept": stats.bernoulli(0.3)})


with_likelihood = black_box(log_likelihood=line_log_likelihood)
