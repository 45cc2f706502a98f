import math

import numpy as np
import pytest
import torch
from models import (
    LINE_PRIOR,
    QUICK,
    assert_bounds,
    line,
    line_eig,
    line_log_likelihood,
    line_model,
    line_posterior,
)
from torch.distributions import Normal

import botorch_bed as bed

OPTIONS = {"method": QUICK, "max_simulations": 4000, "seed": 0, "progress": False}


def eig_about(weights, design):
    weights = torch.tensor(weights, dtype=torch.float64)
    return 0.5 * math.log(
        weights
        @ weights
        / (weights @ line_posterior(design, torch.zeros(len(design)))[1] @ weights)
    )


def test_a_target_changes_the_design():
    found = bed.optimize_design(
        line_model(independent=True, targets=["intercept"]), [0, 3], 4, **OPTIONS
    )
    assert found.design.max() < 0.2
    assert_bounds(found.eig, eig_about([1, 0], found.design), 0.1)


def test_a_function_of_theta_can_be_the_target():
    model = line_model(independent=True, targets={"at 1": lambda theta: theta[:, 0] + theta[:, 1]})
    found = bed.optimize_design(model, [0, 3], 4, **OPTIONS)
    assert eig_about([1, 1], found.design) > eig_about([1, 1], [1.125] * 4) - 0.05
    assert_bounds(found.eig, eig_about([1, 1], found.design), 0.1)
    assert list(found.posterior([0.0] * 4, max_simulations=50).summary().index) == [
        "intercept",
        "slope",
        "at 1",
    ]


def test_which_model_measures_where_the_models_differ():
    def bump(height):
        def simulator(theta, design, rng):
            return (
                0.1 * theta
                + height * np.exp(-((design[:, 0] - 1) ** 2) / 0.2)
                + rng.normal(size=(len(theta), len(design)))
            )

        return bed.SimulatorModel.from_numpy(
            simulator, {"level": Normal(0.0, 1.0)}, independent=True
        )

    found = bed.optimize_design(
        bed.which_model({"flat": bump(0.0), "bump": bump(2.0)}), [0, 3], 2, **OPTIONS
    )
    assert (found.design - 1).abs().max() < 0.2
    assert_bounds(found.eig, 0.497, 0.06)  # two unit normals, 2.8 apart
    assert found.posterior([2.0, 2.0]).summary().loc["P(bump)", "mean"] > 0.93


def test_designs_are_compared_on_shared_random_numbers():
    designs = {"ends": [-2.0, 2.0], "nearly": [-1.8, 1.8]}
    comparison = bed.compare_designs(
        line_model(log_likelihood=line_log_likelihood), designs, seed=0
    )
    behind = comparison.behind["nearly"]
    assert comparison.best == "ends"
    assert (
        abs(behind.value - (line_eig(designs["ends"]) - line_eig(designs["nearly"])))
        < 4 * behind.stderr
    )
    assert behind.stderr < comparison.eigs["ends"].stderr / 3


def test_the_curve_says_how_many_measurements_are_enough():
    curve = bed.eig_curve(line_model(independent=True), [-2, 2], [8, 2], **OPTIONS)
    for q, result in curve.results.items():
        assert_bounds(result.eig, line_eig([-2.0, 2.0] * (q // 2)), 0.15)
    assert [curve.enough_for(nats) for nats in (1.0, 2.2, 5.0)] == [2, 8, None]
    assert curve.num_simulations <= 4000


def nan_if_positive(theta, design, rng):
    return np.where(theta[:, :1] > 0, np.nan, line(0 * theta, design, rng))


def raise_if_positive(theta, design, rng):
    if (theta[:, 0] > 0).any():
        raise ArithmeticError
    return line(0 * theta, design, rng)


@pytest.mark.parametrize("simulator", [nan_if_positive, raise_if_positive])
def test_a_failure_is_an_informative_outcome(simulator):
    model = bed.SimulatorModel.from_numpy(simulator, LINE_PRIOR, on_failure="missing")
    assert_bounds(bed.estimate_eig(model, [1.0], max_simulations=6000, seed=0), math.log(2), 0.05)


def test_a_failure_tells_the_posterior():
    model = bed.SimulatorModel.from_numpy(nan_if_positive, LINE_PRIOR, on_failure="missing")
    draws = model.condition_on_observations(
        [1.0], [np.nan], max_simulations=6000, seed=0
    ).sample_parameters(1000, seed=0)
    assert (draws[:, 0] > 0).double().mean() > 0.97
