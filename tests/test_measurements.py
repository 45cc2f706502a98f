"""The single measurements that an emulator learns from."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from models import LINE_PRIOR

import botorch_bed as bed
from botorch_bed.critics.emulator import Measurements
from botorch_bed.critics.emulator.first_fit import anywhere
from botorch_bed.models.simulators import Runner


def measure(num_runs, length, keep, batched):
    model = bed.SimulatorModel(
        lambda theta, design: theta[:, :1] + theta[:, 1:] * design[..., 0],
        LINE_PRIOR,
        batched_design=batched,
    )
    runner, rows = Runner(model.simulator, length), anywhere(bed.DesignSpace([0.0, 2.0]))
    theta = model.prior.sample(num_runs, 0)
    data = Measurements.simulate(runner, theta, rows, rows_per_run=length, keep=keep, seed=0)
    return data, runner.num_simulations


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_each_outcome_stays_with_its_own_theta_and_row(num_runs, length, kept, batched):
    data, cost = measure(num_runs, length, kept * num_runs, batched)
    assert (len(data.y), cost) == (num_runs * min(length, kept), num_runs)
    torch.testing.assert_close(data.y, data.theta[:, :1] + data.theta[:, 1:] * data.rows)


def test_runs_get_rows_of_their_own_where_that_takes_no_more_calls():
    shared, own = (len(measure(800, 1, 800, flag)[0].rows.unique()) for flag in (False, True))
    assert shared <= 100
    assert own > 400
