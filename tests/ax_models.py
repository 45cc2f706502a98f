"""Small models with exact posteriors, for the tests of Ax."""

import numpy as np
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.generation_strategy.generation_strategy import GenerationStrategy
from scipy import stats

from botorch_bed import SimulatorModel
from botorch_bed.ax import DesignClient

X = RangeParameterConfig(name="x", bounds=(-2.0, 2.0), parameter_type="float")


def line(scale=1.0, **options):
    """y = scale * (slope * x + noise), with a standard normal slope and noise."""

    def simulator(theta, design, rng):
        mean = theta * design[:, 0]
        return scale * (mean + rng.standard_normal(mean.shape))

    def log_likelihood(y, theta, design):
        return -0.5 * (y / scale - theta * design[:, 0]) ** 2

    options = {"independent": True, "log_likelihood": log_likelihood, **options}
    return SimulatorModel.from_numpy(simulator, {"slope": stats.norm()}, **options)


def assert_matches(posterior, mean, sd):
    found = posterior.summary().iloc[0]
    assert abs(found["mean"] - mean) < 0.2 * sd
    assert abs(found["sd"] / sd - 1) < 0.15


def assert_exact(posterior, x, y):
    x, y = np.array(x, dtype=float), np.array(y, dtype=float)
    precision = 1 + x @ x
    assert_matches(posterior, x @ y / precision, precision**-0.5)


def design_client(model=None, parameters=(X,), constraints=None, outcomes=("y",), **settings):
    settings = {"method": "random", "random_seed": 0, **settings}
    client = DesignClient(model or line(), outcomes, **settings)
    client.configure_experiment(parameters, constraints, name="study")
    return client


def stock_client(*nodes, parameters=(X,), **settings):
    client = Client(**settings)
    client.configure_experiment(parameters, name="study")
    client.configure_optimization(objective="y")
    if nodes:
        client.set_generation_strategy(GenerationStrategy(nodes=nodes))
    return client


def measure(client, x, y):
    index = client.attach_trial({"x": float(x)})
    client.complete_trial(index, {"y": y})
    return index


def xs(trials):
    return [parameters["x"] for parameters in trials.values()]
