"""Time, threads, progress and small budgets. The clock here counts calls, so nothing is timed."""

import itertools
import math
import threading
import time

import joblib
import numpy as np
import pytest
import torch
from botorch.acquisition import qKnowledgeGradient
from models import LINE_PRIOR, QUICK, line, line_eig, line_log_likelihood, line_model

import botorch_bed as bed
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.core.progress import Progress
from botorch_bed.methods import SAGABED, Auto, LikelihoodDesign
from botorch_bed.models.simulators import Runner
from botorch_bed.policies import GreedyPolicy


@pytest.fixture
def clock(monkeypatch):
    """Each reading takes a millisecond, and a simulator can add to it."""

    class Clock:
        now = 0.0

        def read(self):
            self.now += 1e-3
            return self.now

    monkeypatch.setattr(time, "perf_counter", (clock := Clock()).read)
    return clock


METHODS = {
    "emulator": (QUICK, {"independent": True}),
    "sagabed": (SAGABED(emulator=None), {}),
    "likelihood": (LikelihoodDesign(emulator=QUICK), {"log_likelihood": line_log_likelihood}),
    "sagabed-paper": ("sagabed-paper", {}),
}


@pytest.mark.parametrize("name", METHODS)
def test_max_seconds_bounds_the_call_and_the_bound_still_holds(name, clock):
    method, options = METHODS[name]
    with pytest.warns(bed.BedWarning, match="max_seconds=4 cut"):
        result = bed.optimize_design(
            line_model(**options), [-2, 2], 4, method=method, max_seconds=4, seed=0
        )
    assert clock.now < 5.1
    # The likelihood's search starts from the emulator's design, and has no time to improve it.
    finder = "emulator" if name == "likelihood" else name
    assert (result.timed_out, result.method, result.eig.kind) == (True, finder, "lower")
    assert result.eig.value < line_eig(result.design) + 3 * result.eig.stderr


@pytest.mark.parametrize(("seconds_each", "method"), [(0.02, "emulator"), (2.0, "even")])
@pytest.mark.parametrize("vectorized", [True, False])
def test_a_slow_simulator_is_stopped_in_time_with_every_run_counted(
    clock, seconds_each, method, vectorized
):
    counts = []

    def slow(theta, design, rng):
        counts.append(len(rows := np.atleast_2d(theta)))
        clock.now += seconds_each * len(rows)
        return line(rows, design, rng).reshape(*theta.shape[:-1], -1)

    model = bed.SimulatorModel.from_numpy(slow, LINE_PRIOR, independent=True, vectorized=vectorized)
    with pytest.warns(bed.BedWarning, match="cut the work short"):
        result = bed.optimize_design(model, [-2, 2], 2, method=QUICK, max_seconds=40, seed=0)
    assert clock.now < 43
    assert (result.method, result.num_simulations) == (method, sum(counts))
    assert ("no time to estimate" in result.eig.note) == (method == "even")


def test_with_no_time_to_train_a_critic_of_whole_runs_the_emulators_design_is_kept(clock):
    problem = COUPLED["offset"]
    with pytest.warns(bed.BedWarning, match="cut the work short"):
        result = bed.optimize_design(
            problem.model(),
            problem.space,
            3,
            method=Auto(emulator=QUICK, whole_runs=None),
            max_seconds=8,
            seed=0,
        )
    assert result.method == "emulator"
    assert result.eig.value < problem.eig(result.design) + 3 * result.eig.stderr


def test_ample_time_changes_nothing(tmp_path):
    model, options = (
        line_model(independent=True),
        {"method": QUICK, "max_simulations": 1000, "seed": 0},
    )
    free, limited = (
        bed.optimize_design(model, [-2, 2], 2, max_seconds=s, **options) for s in (None, 1e4)
    )
    assert (limited.design.tolist(), limited.eig, limited.timed_out) == (
        free.design.tolist(),
        free.eig,
        False,
    )


@pytest.mark.parametrize("seconds", [-1, math.nan, "3"])
def test_a_bad_time_limit_is_named(seconds):
    with pytest.raises(bed.InputError, match="max_seconds"):
        bed.optimize_design(line_model(), [-2, 2], 2, max_seconds=seconds)


@pytest.mark.parametrize(("seconds", "expected"), [(0.0, {1}), (1.0, {1, 3})])
def test_only_a_heavy_simulator_gets_the_users_threads_which_are_restored(clock, seconds, expected):
    seen = set()

    def simulator(theta, design, rng):
        seen.add(torch.get_num_threads())
        clock.now += seconds
        return line(theta, design, rng)

    model = bed.SimulatorModel.from_numpy(simulator, LINE_PRIOR, log_likelihood=line_log_likelihood)
    torch.set_num_threads(3)
    try:
        with pytest.raises(bed.BudgetError):
            bed.estimate_eig(model, [1.0], max_simulations=90, seed=0)
        assert (seen, torch.get_num_threads()) == (expected, 3)
    finally:
        torch.set_num_threads(1)


def test_off_a_terminal_a_day_of_progress_is_a_few_plain_lines(clock, capsys):
    with Progress("Designing", "simulations", True) as progress:
        for _ in range(8640):
            clock.now += 10
            progress.advance(100)
    text = capsys.readouterr().err
    assert 3 < len(text.splitlines()) < 12
    assert "\r" not in text
    assert text.endswith("864,000 simulations\n")


def cohort(theta, design, rng):
    """Counts along one path, whose coupling is mild enough to pass a small test at times."""
    order, alive, before = np.argsort(design[:, 0]), np.full(len(theta), 30), 0.0
    y = np.zeros((len(theta), len(design)))
    for row in order:
        alive = rng.binomial(alive, np.exp(-np.exp(theta[:, 0] - 3) * (design[row, 0] - before)))
        y[:, row], before = rng.binomial(alive, 1 / (1 + np.exp(-theta[:, 1]))), design[row, 0]
    return y


@pytest.mark.parametrize(("limit", "seed"), itertools.product([1000, 2000], range(3)))
def test_a_coupled_search_keeps_to_a_small_budget(limit, seed):
    model, method = bed.SimulatorModel.from_numpy(cohort, LINE_PRIOR), Auto(emulator=QUICK)
    result = bed.optimize_design(model, [0, 60], 4, method=method, max_simulations=limit, seed=seed)
    assert result.num_simulations <= limit
    assert result.eig.value > 0.3


@pytest.mark.parametrize("method", [QUICK, Auto(emulator=QUICK)], ids=["emulator", "auto"])
def test_the_smallest_budget_still_tests_the_promise_at_the_final_design(method):
    def crowded(theta, design, rng):
        """Rows at the very ends, where the best design puts them, share their noise."""
        own, at_end = rng.normal(size=(len(theta), len(design))), np.abs(design[:, 0]) > 1.85
        shared = at_end & (at_end.sum() > 3)
        return theta[:, :1] + theta[:, 1:] * design[:, 0] + np.where(shared, own[:, :1], own)

    model = bed.SimulatorModel.from_numpy(crowded, LINE_PRIOR, independent=True)
    with pytest.raises(bed.SimulatorError, match="correlated"):
        bed.optimize_design(model, [-2, 2], 8, method=method, max_simulations=1000, seed=0)


def test_a_small_budget_still_checks_the_observation_or_is_refused():
    model = line_model(log_likelihood=line_log_likelihood)
    with pytest.warns(bed.BedWarning, match="outside what the model can produce"):
        model.condition_on_observations([1.0], [60.0], max_simulations=200, seed=0)
    for coupled in (line_model(independent=True), COUPLED["offset"].model()):
        with pytest.raises(bed.BudgetError):
            coupled.condition_on_observations([0.1, 0.9], [0.0, 1.0], max_simulations=200, seed=0)


def test_a_policy_is_not_trained_on_a_wrong_likelihood():
    model = line_model(
        log_likelihood=lambda y, theta, design: 4 * line_log_likelihood(y, theta, design)
    )
    for make in (bed.train_policy, GreedyPolicy):
        with pytest.raises(bed.SimulatorError, match="disagrees"):
            make(model, [-2, 2], 2, seed=0)


def test_a_greedy_policy_ranks_rows_that_all_saturate_its_bound():
    model = line_model(log_likelihood=line_log_likelihood)
    assert GreedyPolicy(model, [1e6, 1e7], 1, seed=0).next_design().item() > 9.5e6


def test_the_multiprocessing_back_end_gives_the_same_outcomes():
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: line(theta, design, rng), LINE_PRIOR
    )
    theta, design = model.sample_parameters(600, seed=0), torch.ones(2, 1).double()
    with joblib.parallel_config(backend="multiprocessing"):
        y = Runner(model.simulator, 2, n_jobs=2).run(theta, design, 0)
    assert torch.equal(y, Runner(model.simulator, 2).run(theta, design, 0))


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_a_simulator_that_cannot_be_sent_to_a_worker_is_named(backend):
    lock = threading.Lock()
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: lock and line(theta, design, rng), LINE_PRIOR
    )
    with (
        joblib.parallel_config(backend=backend),
        pytest.raises(bed.SimulatorError, match="pickled"),
    ):
        bed.estimate_eig(model, [1.0], n_jobs=2)


def three_outcomes(theta, design, rng):
    return line(theta, design[:, 1:], rng)[..., None] * [1, 10, 100]


def test_the_number_of_outcomes_is_right_before_any_run():
    assert bed.SimulatorModel.from_numpy(three_outcomes, LINE_PRIOR).num_outputs == 3
    fussy = bed.SimulatorModel.from_numpy(
        lambda theta, design: design.reshape(7), LINE_PRIOR, num_outcomes=2
    )
    assert fussy.num_outputs == 2


def test_a_subset_of_the_outcomes_is_a_model():
    model, design = bed.SimulatorModel.from_numpy(three_outcomes, LINE_PRIOR), [[0.0, 1.0]]
    subset = model.subset_output([2, 0])
    y = subset.simulate([1000.0, 0.0], design, seed=0)
    assert (subset.num_outputs, (y / 1000).round().tolist()) == (2, [[100, 1]])
    with pytest.raises(bed.InputError, match="from 0 to 2"):
        model.subset_output([3])


def test_what_needs_a_gaussian_process_says_so():
    model, x = line_model(), torch.ones(1, 3, 1).double()
    with pytest.raises(bed.InputError, match="cannot fantasize"):
        qKnowledgeGradient(model, num_fantasies=2)(x)
    with pytest.raises(bed.InputError, match="has its own"):
        model.condition_on_observations(x[0], x[0], noise=x[0])
