"""Long runs, what pilot runs find, and the method that follows from it."""

import numpy as np
import pytest
import torch
from scipy import stats

import botorch_bed as bed
from botorch_bed.acquisition.task import Task
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.pilot import find_sharing

PRIOR = {"a": stats.norm(), "b": stats.norm()}
SPACE = bed.DesignSpace([-1.0, 1.0])


def mean(theta, design):
    return theta[:, :1] + theta[:, 1:] * design[:, 0]


def line(theta, design, rng):
    return rng.normal(mean(theta, design), 0.2)


def task_for(simulator, q=4, **options):
    model = bed.SimulatorModel.from_numpy(simulator, PRIOR, **options)
    return Task(model, SPACE, q, Runner(model.simulator, q, max_simulations=2000), 0)


@pytest.mark.parametrize(("rows", "cost"), [(3, 10), (50, 10), (125, 25)])
def test_a_run_costs_one_simulation_up_to_the_declared_length(rows, cost):
    runner = task_for(line, rows_per_simulation=50).runner
    runner.run(torch.zeros(10, 2).double(), SPACE.sample(rows, 0), 0)
    assert runner.num_simulations == cost


@pytest.mark.parametrize("value", [0, -3, 2.5, "many"])
def test_the_declared_length_must_be_a_count(value):
    with pytest.raises(bed.InputError, match="rows_per_simulation"):
        bed.SimulatorModel.from_numpy(line, PRIOR, rows_per_simulation=value)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("simulator", "is_shared"),
    [
        (line, True),
        (lambda t, x, rng: np.exp(mean(t, x)) * rng.gamma(4, 0.25, (len(t), len(x))), True),
        (lambda t, x, rng: rng.poisson(30 * np.exp(0.3 * mean(t, x))), False),
        (
            lambda t, x, rng: line(
                t, x, np.random.default_rng(rng.integers(2**40) + int(1e6 * abs(t[0, 0])))
            ),
            False,
        ),
    ],
)
def test_a_pilot_finds_whether_seeds_share_noise(simulator, is_shared, seed):
    task = task_for(simulator)
    found = find_sharing(task.runner, task.model.prior, SPACE.sample(4, seed), seed)
    assert found.is_shared == is_shared


@pytest.mark.parametrize(
    ("simulator", "share", "disturb", "length"),
    [
        (line, False, False, 40),
        (lambda t, x, rng: line(t, x, rng) + rng.normal(size=(len(t), 1)), True, False, 40),
        (lambda t, x, rng: line(t, x.cumsum(0), rng), False, True, 4),
        # Light that is shared among the rows: each is noisier in a long run.
        (lambda t, x, rng: rng.normal(mean(t, x), 0.02 * len(x)), False, False, 4),
    ],
)
def test_long_runs_are_used_only_where_they_are_like_short_ones(simulator, share, disturb, length):
    task = task_for(simulator, rows_per_simulation=40)
    assert task.free_length() == length
    assert (task.pilot.rows_share_noise, task.pilot.rows_disturb) == (share, disturb)


@pytest.mark.parametrize("independent", [True, False])
def test_a_simulator_written_for_q_rows_is_given_q(independent):
    spent = []

    def simulator(theta, design, rng):
        spent.append(len(theta) * max(1, len(design) / 4))
        return mean(theta, design) + 0.2 * rng.normal(size=(len(theta), 4))

    model = bed.SimulatorModel.from_numpy(simulator, PRIOR, independent=independent)
    result = bed.optimize_design(model, SPACE, 4, max_simulations=4000, seed=0, progress=False)
    assert result.method == "regression"
    assert result.design.flatten().tolist() == [-1, -1, 1, 1]
    assert result.pilot.longest_run == 4
    assert sum(spent) <= result.num_simulations <= 4000


def test_the_findings_are_reported_and_saved(tmp_path):
    model = bed.SimulatorModel.from_numpy(line, PRIOR, rows_per_simulation=100)
    result = bed.optimize_design(model, SPACE, 4, max_simulations=1000, seed=0, progress=False)
    assert "share their noise; the rows of a run do not share noise" in str(result.pilot)
    assert result.pilot.longest_run == 100
    result.save(tmp_path)
    assert bed.load_result(tmp_path, model).pilot == result.pilot


def test_a_design_that_is_no_better_than_a_plain_one_says_so():
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: line(theta, 0 * design + 1, rng), PRIOR, independent=True
    )
    with pytest.warns(bed.BedWarning, match="no better than an evenly spaced one"):
        result = bed.optimize_design(model, SPACE, 4, max_simulations=2000, seed=0, progress=False)
    assert "no better" in result.note
    useful = bed.SimulatorModel.from_numpy(line, PRIOR, independent=True)
    assert not bed.optimize_design(useful, SPACE, 4, seed=0, progress=False).note


def test_slight_coupling_among_many_rows_refuses_the_promise():
    def simulator(theta, design, rng):
        return rng.normal(mean(theta, design) + 0.08 * rng.normal(size=(len(theta), 1)))

    model = bed.SimulatorModel.from_numpy(simulator, PRIOR, independent=True)
    with pytest.raises(bed.SimulatorError, match="independent=True"):
        model.condition_on_observations(
            SPACE.sample(600, 0), np.zeros(600), max_simulations=2000, seed=0
        )
