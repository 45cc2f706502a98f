"""Neither a cache nor a saved result serves a simulator that has changed."""

import functools
import logging
import os
import shutil
import sqlite3
import time
import types
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import LINE_PRIOR, assert_bounds, assert_matches, line, line_eig, line_posterior
from torch.distributions import Normal

import botorch_bed as bed
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.models.simulators.fingerprint import (
    fingerprint,
    fingerprint_around,
    sealed,
    telling_edits,
)

DESIGN = torch.tensor([[-2.0], [2.0]], dtype=torch.float64)
CEILING = 1e9


def wrap(simulator, prior=LINE_PRIOR, **options):
    return bed.SimulatorModel.from_numpy(simulator, prior, independent=True, **options)


def capped(theta, design, rng, ceiling):
    return np.minimum(line(theta, design, rng), ceiling)


def helper(y):
    return np.minimum(y, CEILING)


class Instrument:
    def __init__(self, ceiling):
        self.settings, self.log = {"limits": np.array([0, ceiling])}, logging.getLogger(__name__)

    def __call__(self, theta, design, rng):
        return capped(theta, design, rng, self.settings["limits"][1])


def by_global(ceiling, monkeypatch, folder):
    monkeypatch.setitem(globals(), "CEILING", ceiling)
    return lambda theta, design, rng: helper(line(theta, design, rng))


def by_file(ceiling, monkeypatch, folder):
    (path := folder / "ceiling.txt").write_text(str(ceiling))
    return lambda theta, design, rng: capped(theta, design, rng, float(path.read_text()))


def by_literal(ceiling, monkeypatch, folder):
    return eval(f"lambda theta, design, rng: capped(theta, design, rng, {ceiling})")


def by_namespace(ceiling, monkeypatch, folder):
    settings = types.SimpleNamespace(top=int(ceiling))
    return lambda theta, design, rng: capped(theta, design, rng, settings.top)


WAYS = {
    "closure": lambda ceiling, *_: lambda theta, design, rng: capped(theta, design, rng, ceiling),
    "partial": lambda ceiling, *_: functools.partial(capped, ceiling=ceiling),
    "object": lambda ceiling, *_: Instrument(ceiling),
    "global": by_global,
    "file": by_file,
    "literal": by_literal,
    "namespace": by_namespace,
}


def cached(simulator, folder, count=2048):
    model = wrap(simulator)
    theta = model.sample_parameters(count, seed=0)
    jobs = [Job(rows, DESIGN, seed) for seed, rows in enumerate(theta.split(8))]
    runner = Runner(model.simulator, 2, cache=folder)
    return torch.cat([runner.run(*jobs[0]), *runner.run_all(jobs[1:])])


@pytest.mark.parametrize("way", WAYS)
def test_a_cache_notices_an_edit_that_few_runs_feel(way, monkeypatch, tmp_path):
    def run(ceiling):
        return cached(WAYS[way](ceiling, monkeypatch, tmp_path), tmp_path / "cache", 256)

    y = run(1e9)
    assert 0 < (y > 5).sum() < 20
    with pytest.raises(bed.InputError, match=r"different simulator .*simulator.* changed"):
        run(5.0)
    assert torch.equal(run(1e9), y)


def test_an_edit_that_changes_nothing_is_paid_for_once(tmp_path):
    y = cached(Instrument(1e9), tmp_path, 64)
    with pytest.warns(bed.BedWarning, match="all being run again"):
        assert torch.equal(cached(Instrument(1e8), tmp_path, 64), y)
    assert torch.equal(cached(Instrument(1e8), tmp_path, 64), y)


@pytest.mark.filterwarnings("ignore:Since the simulations")
def test_undoing_an_edit_restores_the_whole_cache(tmp_path):
    def run(ceiling):
        calls = []
        cached(
            lambda theta, design, rng: calls.append(1) or capped(theta, design, rng, ceiling),
            tmp_path,
            256,
        )
        return len(calls)

    assert run(1e9) == 32
    with pytest.raises(bed.InputError, match="different simulator"):
        run(5.0)
    assert run(1e9) <= 2


def test_spot_checks_notice_what_no_fingerprint_can_see(tmp_path, monkeypatch):
    def simulator(theta, design, rng):
        return capped(theta, design, rng, float(os.environ["TOP"]))

    monkeypatch.setenv("TOP", "1e9")
    cached(simulator, tmp_path, 512)
    monkeypatch.setenv("TOP", "6")
    with pytest.raises(bed.InputError, match="different simulator"):
        cached(simulator, tmp_path, 512)


@pytest.mark.parametrize(
    "damage", ["y = (SELECT y FROM runs WHERE rowid = 4)", "y = zeroblob(9)", "cost = 0"]
)
def test_a_damaged_chunk_is_run_again(tmp_path, damage):
    y = cached(line, tmp_path, 64)
    with closing(sqlite3.connect(tmp_path / "simulations.sqlite")) as database, database:
        database.execute(f"UPDATE runs SET {damage} WHERE rowid = 5")
    with pytest.warns(bed.BedWarning, match="damaged"):
        assert torch.equal(cached(line, tmp_path, 64), y)


@given(
    st.recursive(
        st.floats() | st.integers() | st.text("ab") | st.none(),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.text("xy"), inner, max_size=3)
        ),
    )
)
def test_a_fingerprint_follows_values_and_passes_over_a_simulators_own_state(settings):
    def make(settings):
        calls = []
        return wrap(lambda theta, design, rng: calls.append(settings) or line(theta, design, rng))

    model = make([settings, 0.5])
    saved = sealed(fingerprint(model.simulator))
    assert saved == sealed(fingerprint(make(eval(repr([settings, 0.5]), vars(np))).simulator))
    assert "settings" not in str(saved)
    model.simulate([0, 0], DESIGN)
    assert not telling_edits(
        saved, fingerprint_around(model.simulator, lambda: model.simulate([0, 0], DESIGN))
    )
    assert telling_edits(saved, fingerprint(make([settings, 0.6]).simulator))


def saved(simulator, folder, **options):
    def log_likelihood(y, theta, design):
        return -0.5 * (y - theta[:, :1] - theta[:, 1:] * design[:, 0]) ** 2

    options = {"log_likelihood": log_likelihood} | options
    result = bed.optimize_design(
        wrap(simulator, **options), DESIGN, 2, method="even", max_simulations=2000, seed=0
    )
    result.save(folder)
    return result, options


@pytest.mark.parametrize("way", WAYS)
def test_a_result_opens_for_its_simulator_and_for_no_other(way, monkeypatch, tmp_path):
    def make(ceiling):
        return WAYS[way](ceiling, monkeypatch, tmp_path)

    result, _ = saved(make(1e9), tmp_path)
    assert bed.load_result(tmp_path, wrap(make(1e9))).eig == result.eig
    with pytest.raises(bed.InputError, match=r"another model.*reestimate"):
        bed.load_result(tmp_path, wrap(make(5.0)))


class Counting:
    def __init__(self, ceiling):
        self.calls, self.ceiling, self.started = 0, ceiling, time.time()

    def __call__(self, theta, design, rng):
        self.calls += 1
        return capped(theta, design, rng, self.ceiling)


def test_a_count_of_calls_and_a_start_time_neither_are_edits_nor_hide_one(tmp_path):
    saved(Counting(1000), tmp_path)
    bed.load_result(tmp_path, wrap(same := Counting(1000)))
    assert same.calls == 1
    with pytest.raises(bed.InputError, match="other outcomes"):
        bed.load_result(tmp_path, wrap(Counting(5)))


def test_a_result_opens_for_a_simulator_that_was_only_rewritten(tmp_path):
    def rewritten(theta, design, rng):
        noise = rng.standard_normal((len(theta), len(design)))
        return noise + theta @ np.stack([np.ones(len(design)), design[:, 0]])

    result, _ = saved(line, tmp_path)
    assert bed.load_result(tmp_path, wrap(rewritten)).eig == result.eig


@pytest.mark.filterwarnings("ignore:The simulator gives different outcomes")
def test_a_simulator_that_ignores_its_seed_is_known_by_its_statistics(tmp_path, monkeypatch):
    def unseeded(theta, design):
        rng = np.random.default_rng(next(seeds))
        return line(theta, design, rng) + float(os.environ.get("SHIFT", 0))

    seeds = iter(range(10**6))
    saved(unseeded, tmp_path)
    bed.load_result(tmp_path, wrap(unseeded))
    monkeypatch.setenv("SHIFT", "1")
    with pytest.raises(bed.InputError, match="other outcomes"):
        bed.load_result(tmp_path, wrap(unseeded))


def test_a_small_edit_of_the_prior_or_of_a_target_is_refused(tmp_path):
    saved(line, tmp_path, targets={"a": lambda theta: theta[:, 0]})
    with pytest.raises(bed.InputError, match="targets changed"):
        bed.load_result(tmp_path, wrap(line, targets={"a": lambda theta: theta[:, 1]}))
    prior = LINE_PRIOR | {"slope": Normal(0.0, 1.05)}
    with pytest.raises(bed.InputError, match="prior changed"):
        bed.load_result(tmp_path, wrap(line, prior, targets={"a": lambda theta: theta[:, 0]}))


def test_reestimate_keeps_the_design_for_a_changed_model(tmp_path):
    saved(line, tmp_path)
    model = wrap(
        lambda theta, design, rng: line(theta, 3 * design, rng),
        log_likelihood=lambda y, theta, design: (
            -0.5 * (y - theta[:, :1] - 3 * theta[:, 1:] * design[:, 0]) ** 2
        ),
    )
    result = bed.load_result(tmp_path, model, reestimate=True)
    assert_bounds(result.eig, line_eig(3 * DESIGN), 0.05)
    result.save(tmp_path)
    assert bed.load_result(tmp_path, model).eig == result.eig


def test_a_result_without_a_witness_is_known_by_its_bound(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "saved" / "result-1-emulator", tmp_path / "r")
    with pytest.raises(bed.InputError, match="now comes out as"):
        bed.load_result(folder, wrap(lambda theta, design, rng: line(theta, design, rng) + 3))


def test_a_result_in_memory_forgets_its_critic_when_a_constant_is_edited():
    shift = [0.0]
    model = wrap(lambda theta, design, rng: line(theta, design, rng) + shift[0])
    result = bed.optimize_design(model, DESIGN, 2, method="even", max_simulations=1000, seed=0)
    shift[0] = 1.5
    with pytest.warns(bed.BedWarning, match="not the one"), pytest.raises(bed.BudgetError):
        result.posterior([2.0, 0.5], max_simulations=50)
    with pytest.warns(bed.BedWarning, match="not the one"):
        posterior = result.posterior([2.0, 0.5], max_simulations=8000)
    assert_matches(posterior, *line_posterior(DESIGN, [0.5, -1.0]))
