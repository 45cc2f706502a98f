"""Lines with a random intercept, whose information and posteriors have closed forms."""

import numpy as np
from scipy import stats

import botorch_bed as bed

BETWEEN, WITHIN = 0.8, 0.5
PRIOR = {"a": stats.norm(0, 1), "b": stats.norm(0, 1)}


def subject(theta, design, rng):
    """A second design variable, such as a dose, multiplies the slope."""
    intercept = theta[:, :1] + BETWEEN * rng.standard_normal((len(theta), 1))
    return rng.normal(intercept + theta[:, 1:2] * design.prod(1), WITHIN)


def mixed_model(**options):
    return bed.SimulatorModel.from_numpy(subject, PRIOR, **{"rows_per_simulation": 32, **options})


def normal_equations(design, run, y=None):
    """The posterior's precision, and its product with the mean."""
    design, run, precision, pull = np.asarray(design), np.asarray(run), np.eye(2), np.zeros(2)
    for label in np.unique(run):
        x = design[run == label].prod(1)
        basis = np.column_stack([0 * x + 1, x])
        weighted = basis.T @ np.linalg.inv(BETWEEN**2 + WITHIN**2 * np.eye(len(x)))
        precision += weighted @ basis
        pull += 0 if y is None else weighted @ np.asarray(y)[run == label]
    return precision, pull


def exact_eig(design, run):
    return np.linalg.slogdet(normal_equations(design, run)[0])[1] / 2


def exact_sd(design, run):
    return np.sqrt(np.linalg.inv(normal_equations(design, run)[0]).diagonal())


def simulate(design, run, seed, theta=(0.7, -0.4)):
    rng, design, y = np.random.default_rng(seed), np.asarray(design), np.empty(len(run))
    for label in np.unique(run):
        y[run == label] = subject(np.array([theta]), design[run == label], rng)[0]
    return y


def assert_exact(posterior, design, run, y):
    precision, pull = normal_equations(design, run, y)
    summary, sd = posterior.summary(), exact_sd(design, run)
    assert np.abs((summary["mean"] - np.linalg.solve(precision, pull)) / sd).max() < 0.35
    assert np.abs(summary["sd"] / sd - 1).max() < 0.15
