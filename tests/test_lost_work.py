"""Whatever goes wrong, what was measured or computed is still there afterwards."""

import math
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import assert_matches, line_log_likelihood, line_model, line_posterior

import botorch_bed as bed
from botorch_bed.core.files import write_together
from botorch_bed.core.seeding import generator
from botorch_bed.critics import FlatCritic
from botorch_bed.space import Design
from botorch_bed.space.matching import without_rows


def explicit():
    return line_model(log_likelihood=line_log_likelihood, independent=True)


@pytest.fixture(scope="module")
def result():
    return bed.optimize_design(explicit(), [-2, 2], 2, method="even", max_simulations=1000, seed=0)


class Tilted(FlatCritic):
    def forward(self, theta, y, design):
        return super().forward(theta, y, design) + theta[..., 0]


def with_critic(result, kind=FlatCritic):
    return replace(result, critic=kind(2, 1, 2, [4]))


def test_of_savers_that_race_one_survives_whole_and_a_reader_always_gets_one(result, tmp_path):
    versions, failures = [replace(with_critic(result), seed=seed) for seed in range(3)], []
    versions[0].save(tmp_path)

    def save_often(version):
        try:
            for _ in range(15):
                version.save(tmp_path)
        except Exception as error:
            failures.append(error)

    # Each takes a lock of its own on the file, so threads meet just as processes do.
    savers = [threading.Thread(target=save_often, args=[version]) for version in versions]
    for saver in savers:
        saver.start()
    while True:
        running = any(saver.is_alive() for saver in savers)
        loaded = bed.load_result(tmp_path, result.model)
        expected = versions[loaded.seed].critic.from_theta.weight
        assert torch.equal(loaded.critic.from_theta.weight, expected)
        if not running:
            break
    assert not failures
    assert len(list(tmp_path.glob("*.safetensors"))) == 1


def test_a_critic_of_the_users_own_class_is_saved(result, tmp_path):
    own, theta, y = with_critic(result, Tilted), torch.ones(1, 3, 2).double(), torch.ones(1, 2, 1)
    own.save(tmp_path)
    loaded = bed.load_result(tmp_path, result.model).critic
    assert type(loaded) is Tilted
    assert torch.equal(loaded(theta, y, own.design), own.critic(theta, y, own.design))
    with pytest.raises(bed.InputError, match="cannot be saved"):
        replace(result, critic=lambda theta, y, design: 0).save(tmp_path)
    assert type(bed.load_result(tmp_path, result.model).critic) is Tilted


@pytest.mark.parametrize("failing", range(3))
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_files_are_replaced_all_or_none(tmp_path, monkeypatch, failing, error):
    def listing():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    write_together({tmp_path / name: b"old" for name in ("a", "c", "gone")})
    before, rename, calls = listing(), Path.replace, iter(range(99))

    def flaky(path, target):
        if next(calls) == failing:
            raise error
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", flaky)
    new = {tmp_path / name: b"new" for name in "abc"}
    with pytest.raises(error):
        write_together(new, [tmp_path / "gone"])
    assert listing() == before
    write_together(new, [tmp_path / "gone"])
    assert listing() == dict.fromkeys("abc", b"new")


def test_a_round_with_a_nan_keeps_its_other_outcomes():
    loop = bed.DesignLoop(explicit(), [-2, 2], method="even", seed=0)
    outcomes = iter([[0.5, math.nan, -1.0], [math.nan] * 3])
    with pytest.warns(bed.BedWarning, match="not measured"):
        posterior = loop.run(lambda design: next(outcomes), 2, q=3)
    assert (loop.y.flatten().tolist(), len(loop.pending), loop.unrecorded) == ([0.5, -1.0], 0, [])
    assert_matches(posterior, *line_posterior([-2.0, 2.0], [0.5, -1.0]))


@pytest.mark.parametrize("y", [[11.9, math.inf], [11.9], [11.9, "high"]])
def test_a_round_that_is_refused_is_kept_and_shown(y):
    loop = bed.DesignLoop(explicit(), [-2, 2], method="even", seed=0)
    with pytest.raises(bed.InputError, match=r"11\.9.*loop.unrecorded"):
        loop.run(lambda design: y, 1, q=2)
    ((design, kept),) = loop.unrecorded
    assert (design.tolist(), kept) == (loop.pending.tolist(), y)


TIMES, DOSES = bed.DesignSpace([0, 24]), bed.DesignSpace({"dose": (0.01, 1000)}, log_scale=["dose"])


@pytest.mark.parametrize(
    ("space", "pending", "told", "left"),
    [
        (TIMES, [0, 4, 24], [0.6, 5.5, 25], []),
        (TIMES, [1, 2], [1.9, 2.9], []),
        (TIMES, [1, 2], [1.2, 1.0], []),
        (TIMES, [1, 1, 20], [12, 1.1], [1, 20]),
        (DOSES, [0.01], [10], [0.01]),
        (DOSES, [0.01, 700], [0.012, 1000], []),
        (DOSES, [0.01], [0], [0.01]),
        (bed.DesignSpace([0, 10], integer=[0]), [5], [6], [5]),
        (bed.DesignSpace([0, 1000], integer=[0]), [500], [497], []),
        (bed.DesignSpace({"lab": list("abcdefghij")}), [3], [4], [3]),
        (bed.DesignSpace.from_candidates([1, 2, 4, 24]), [2, 24], [4, 23], [2]),
    ],
)
def test_a_told_row_answers_the_nearest_pending_one_unless_it_is_another(
    space, pending, told, left
):
    pending, told = (torch.tensor(rows, dtype=torch.float64)[:, None] for rows in (pending, told))
    runs = without_rows(Design.one_run(pending), told, space)[0]
    assert runs.rows.flatten().tolist() == left


@given(st.integers(0, 1000), st.integers(1, 30), st.floats(-2, 2))
def test_rows_that_were_all_done_late_leave_nothing_pending(seed, q, delay):
    plan = TIMES.sample(q, seed).round()
    told = (plan + delay)[torch.randperm(q, generator=generator(seed))]
    runs, _, strays = without_rows(Design(plan, torch.arange(q) // 4), told, TIMES)
    assert (len(runs), len(strays)) == (0, 0)


def test_a_candidate_done_a_little_late_leaves_its_pool():
    loop = bed.DesignLoop(
        explicit(), bed.DesignSpace.from_candidates([-2, 2]), method="even", seed=0
    )
    first = loop.ask(1)
    loop.tell(first + 0.1, [0.0])
    assert loop.ask(1).item() == -first.item()
