"""Small models with exact answers, shared by the tests."""

import math

import numpy as np
import torch
from torch.distributions import Normal

import botorch_bed as bed
from botorch_bed.critics.emulator.learner import Emulation
from botorch_bed.methods import EmulatorDesign
from botorch_bed.optim import Exchange

QUICK = EmulatorDesign(
    emulator=Emulation(num_training_steps=1000),
    optimizer=Exchange(num_candidates=40, num_restarts=2, num_steps=10),
    num_draws=256,
    num_anchors=64,
)
LINE_PRIOR = {"intercept": Normal(0.0, 1.0), "slope": Normal(0.0, 1.0)}


def line(theta, design, rng):
    return theta[:, :1] + theta[:, 1:] * design[:, 0] + rng.normal(size=(len(theta), len(design)))


def line_log_likelihood(y, theta, design):
    return -0.5 * (y - theta[:, :1] - theta[:, 1:] * design[:, 0]) ** 2 - 0.5 * np.log(2 * np.pi)


def line_model(**options):
    return bed.SimulatorModel.from_numpy(line, LINE_PRIOR, **options)


def line_posterior(design, y):
    """The exact mean and covariance."""
    x = torch.as_tensor(design, dtype=torch.float64).flatten()
    basis = torch.stack([x**0, x], 1)
    covariance = torch.linalg.inv(torch.eye(2) + basis.T @ basis)
    return covariance @ basis.T @ torch.as_tensor(y, dtype=torch.float64).flatten(), covariance


def line_eig(design):
    return -0.5 * math.log(torch.det(line_posterior(design, torch.zeros(len(design)))[1]))


def assert_matches(posterior, mean, covariance, shift=0.2, stretch=0.15):
    table, sd = posterior.summary(), covariance.diag().sqrt().numpy()
    assert np.abs((table["mean"].to_numpy() - mean.numpy()) / sd).max() < shift
    assert np.abs(table["sd"].to_numpy() / sd - 1).max() < stretch


def assert_bounds(estimate, truth, slack):
    """Never above the truth by more than chance, nor below it by more than `slack`."""
    assert estimate.kind == "lower"
    assert truth - slack - 3 * estimate.stderr < estimate.value < truth + 3 * estimate.stderr
