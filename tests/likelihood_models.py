"""Small models with a likelihood, whose EIG is known exactly."""

import numpy as np
import torch
from scipy import integrate, stats
from torch.distributions import Bernoulli, Normal

import botorch_bed as bed

PRIOR = {"intercept": Normal(0.0, 1.0), "slope": Normal(0.0, 1.0)}
DESIGN = torch.tensor([[-2.0], [0.0], [1.0], [3.0]], dtype=torch.float64)


def line(theta, design):
    return theta[:, :1] + theta[:, 1:] * design[:, 0]


def simulate_line(theta, design):
    mean = line(theta, design)
    return mean + torch.randn_like(mean)


def line_log_likelihood(y, theta, design):
    return -((y - line(theta, design)) ** 2) / 2 - np.log(2 * np.pi) / 2


def line_model(log_likelihood=line_log_likelihood, prior=PRIOR, **options):
    return bed.SimulatorModel(simulate_line, prior, log_likelihood=log_likelihood, **options)


def numpy_line_model(**options):
    return bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: rng.normal(line(theta, design)),
        PRIOR,
        log_likelihood=line_log_likelihood,
        **options,
    )


def line_precision(design, noise=None):
    basis = torch.cat([torch.ones_like(design), design], 1).double()
    noise = torch.eye(len(design)).double() if noise is None else noise
    return torch.eye(2) + basis.T @ torch.linalg.solve(noise, basis)


def line_eig(design, noise=None):
    return line_precision(design, noise).logdet() / 2


def coin_model():
    """Heads with log odds 3 (theta - x)."""

    def coin(theta, design):
        return Bernoulli(logits=3 * (theta - design[:, 0]))

    return bed.SimulatorModel(
        lambda theta, design: coin(theta, design).sample(),
        {"threshold": Normal(0.0, 1.0)},
        log_likelihood=lambda y, theta, design: coin(theta, design).log_prob(y),
    )


def coin_eig(x):
    """Of one toss, by quadrature."""
    theta = np.linspace(-8, 8, 2001)
    chance, weight = stats.logistic.cdf(3 * (theta - x)), stats.norm.pdf(theta)
    within = integrate.trapezoid(weight * stats.bernoulli.entropy(chance), theta)
    return float(stats.bernoulli.entropy(integrate.trapezoid(weight * chance, theta)) - within)
