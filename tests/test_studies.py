import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from study_models import (
    PRIOR,
    assert_exact,
    exact_eig,
    exact_sd,
    mixed_model,
    simulate,
)

import botorch_bed as bed
from botorch_bed.critics.coupled import CoupledEmulator
from botorch_bed.plots import plot_design, plot_precision, plot_schedules
from botorch_bed.space import Design
from botorch_bed.space.study import Study

SPACE = bed.DesignSpace({"t": (0, 1), "dose": (0.5, 2)}, per_run=["dose"], min_gap={"t": 0.05})
BEST = [[0, 2], [0.05, 2], [0.95, 2], [1, 2]]


@pytest.fixture(scope="module")
def study():
    return bed.optimize_design(mixed_model(), SPACE, 4, runs=[5, 3], seed=0, progress=False)


def test_a_study_is_near_the_exact_optimum_and_its_bound_holds(study):
    truth = exact_eig(study.design, study.run)
    assert truth > exact_eig(BEST * 8, study.run) - 0.03
    assert study.eig.kind == "lower" and study.method == "study"
    assert truth - 0.2 - 3 * study.eig.stderr < study.eig.value < truth + 3 * study.eig.stderr
    assert study.schedules.shape == (2, 4, 2) and all(map(SPACE.is_feasible, study.schedules))
    frame = study.to_frame()
    assert list(frame) == ["group", "run", "t", "dose"]
    assert frame["group"].tolist() == [0] * 20 + [1] * 12
    assert frame["run"].tolist() == study.run.tolist() == np.repeat(range(8), 4).tolist()


def test_its_precision_is_exact_and_printed(study):
    table = study.precision()
    assert table["expected_sd"].tolist() == pytest.approx(exact_sd(study.design, study.run), 0.1)
    assert table["prior_sd"].tolist() == pytest.approx([1, 1], 0.05) and table["identified"].all()
    assert "expected_sd" in str(study) and "8 runs" in repr(study)


def test_a_saved_study_gives_the_exact_posterior(study, tmp_path):
    study.save(tmp_path)
    loaded, y = bed.load_result(tmp_path, mixed_model()), simulate(study.design, study.run, 1)
    assert loaded.to_frame().equals(study.to_frame()) and str(loaded) == str(study)
    assert_exact(loaded.posterior(y, seed=0), study.design, study.run, y)
    for rows in slice(1, None), study.design[:, 0].argsort():
        with pytest.raises(bed.InputError, match="Pass run="):
            study.posterior(y[rows], study.design[rows])
    assert list(SPACE.by_name(study.to_frame().iloc[:, ::-1])) == ["t", "dose"]


def test_a_study_is_calibrated(study):
    assert study.check_calibration(150, seed=0).passed


def test_windows_keep_to_their_loss(study):
    windows, truth = study.windows(0.02), exact_eig(study.design, study.run)
    assert (windows["t from"] <= windows["t"]).all() and (windows["t"] <= windows["t to"]).all()
    worst = study.schedules.clone()
    inward = np.where(windows["t"] < 0.5, windows["t to"], windows["t from"])
    worst[..., 0] = torch.tensor(inward).view(2, 4)
    assert 0.005 < 1 - exact_eig(study.study.rows(worst), study.run) / truth < 0.025
    assert plot_schedules(study, windows).png() != plot_design(study).png()
    assert [label.get_text() for label in plot_precision(study).axes[0].get_yticklabels()] == [
        "a",
        "b",
    ]
    with pytest.raises(bed.InputError, match=r"Those are \['t'\]"):
        study.windows(variable="dose")


def test_runs_of_different_lengths_with_a_missed_sample_and_a_covariate():
    rng = np.random.default_rng(0)
    run = rng.permutation(np.repeat(np.arange(10), rng.integers(1, 6, 10)))
    design = np.column_stack([rng.random(len(run)), rng.uniform(0.5, 2, 10)[run]])
    y, skipped = simulate(design, run, 2), np.arange(len(run)) == 3
    names = [f"subject {label}" for label in run]
    model = mixed_model().condition_on_observations(
        design, np.where(skipped, np.nan, y), run=names, skipped=skipped, seed=0
    )
    assert_exact(model.prior, design[~skipped], run[~skipped], y[~skipped])


def test_many_runs_cost_no_more_and_given_values_are_kept():
    doses = np.random.default_rng(0).uniform(0.5, 2, 500)
    result = bed.optimize_design(
        mixed_model(),
        SPACE,
        2,
        runs=[500],
        given={"dose": doses},
        max_simulations=3000,
        seed=0,
        progress=False,
    )
    assert result.design[::2, 1].tolist() == result.design[1::2, 1].tolist() == doses.tolist()
    assert result.num_simulations <= 3000 and result.eig.kind == "point"
    assert result.eig.value == pytest.approx(exact_eig(result.design, result.run), abs=0.25)
    assert result.schedules[0, :, 0].tolist() == pytest.approx([0, 1], abs=0.05)


@pytest.mark.parametrize(("start", "is_kept"), [([0.4, 0.6], False), ([0.0, 1.0], True)])
def test_a_study_is_never_worse_than_its_start(start, is_kept):
    result = bed.optimize_design(
        mixed_model(),
        [0, 1],
        2,
        runs=[200],
        start=start,
        max_simulations=2000,
        seed=0,
        progress=False,
    )
    lead = exact_eig(result.design, result.run) - exact_eig(np.c_[start * 200], result.run)
    assert (result.method == "start") == is_kept and lead >= 0
    assert result.improvement.nats.value == pytest.approx(lead, abs=0.15)
    # With two parameters that are both well known, the information is the log of the runs.
    assert result.improvement.share_saved == pytest.approx(1 - np.exp(-lead), abs=0.08)


def test_the_fewest_runs_for_a_precision():
    result = bed.fewest_runs(
        mixed_model(), [0, 1], 2, {"b": 0.06}, max_simulations=8000, seed=0, progress=False
    )
    needed = next(
        n for n in range(100, 200) if exact_sd([[0], [1]] * n, np.arange(2 * n) // 2)[1] <= 0.06
    )
    assert result.study.num_runs == pytest.approx(needed, rel=0.15)
    assert result.precision()["expected_sd"]["b"] <= 0.06


def test_a_study_of_rows_that_drive_the_system():
    def dosing(theta, design, rng):
        return rng.normal(theta[:, :1] + theta[:, 1:] * design[:, 0].cumsum(), 1.0)

    model = bed.SimulatorModel.from_numpy(dosing, PRIOR)
    result = bed.optimize_design(model, [0, 1], 3, runs=[4], seed=0, progress=False)

    def eig(doses):
        basis = np.column_stack([np.ones(3), np.cumsum(doses)])
        return np.linalg.slogdet(np.eye(2) + 4 * basis.T @ basis)[1] / 2

    assert isinstance(result.critic, CoupledEmulator)
    assert eig(result.schedules[0, :, 0].numpy()) > eig([1, 1, 1]) - 0.1


def test_yes_or_no_outcomes_of_subjects():
    def answers(theta, design, rng):
        level = theta[:, :1] + rng.standard_normal((len(theta), 1)) + theta[:, 1:] * design[:, 0]
        return 1.0 * (rng.normal(level) > 0)

    t, rng = np.linspace(-1, 1, 6), np.random.default_rng(0)
    y = answers(np.tile([0.5, 0.8], (15, 1)), t[:, None], rng)
    grid = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 61)] * 2), -1).reshape(-1, 2)
    effects, weights = np.polynomial.hermite_e.hermegauss(21)
    level = (grid[:, :1] + grid[:, 1:] * t)[:, None] + effects[:, None]
    each = [stats.norm.cdf(level * (2 * own - 1)).prod(2) @ weights for own in y]
    mass = np.prod(each, 0) * stats.norm.pdf(grid).prod(1)
    mean = np.average(grid, 0, mass)
    sd = np.sqrt(np.average((grid - mean) ** 2, 0, mass))
    model = bed.SimulatorModel.from_numpy(answers, PRIOR)
    found = model.condition_on_observations(
        np.tile(t, 15), y.ravel(), run=np.repeat(range(15), 6), seed=0
    ).prior.summary()
    assert np.abs((found["mean"] - mean) / sd).max() < 0.35
    assert np.abs(found["sd"] / sd - 1).max() < 0.15


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=20), st.integers(1, 5), st.integers(0, 99))
def test_every_run_follows_an_allowed_schedule_of_its_group(sizes, q, seed):
    study = Study.checked(sizes, None, SPACE, q)
    schedules = torch.stack([SPACE.sample(q, seed + i) for i in range(study.num_schedules)])
    runs = study.rows(schedules).view(sum(sizes), q, 2)
    assert all(map(SPACE.is_feasible, runs)) and torch.equal(runs, runs[study.firsts][study.group])
    assert len(study.schedule.unique()) == study.num_schedules
    assert Study.from_dict(study.to_dict(), 2).sizes == study.sizes


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=20))
def test_runs_side_by_side_hold_each_row_once(labels):
    index, present = Design.labelled(torch.zeros(len(labels), 1), labels).side_by_side()
    assert sorted(index[present].tolist()) == list(range(len(labels)))
    assert all(len({labels[i] for i in run}) == 1 for run in index.tolist())


def test_a_run_keeps_one_value_under_constraints_and_in_a_pool():
    rule = bed.LinearConstraint({"t": 1, "dose": 1}, upper=2)
    pool = [[t, dose] for t in (0, 1, 2) for dose in (1, 2) if (t, dose) != (2, 2)]
    spaces = [
        bed.DesignSpace({"t": (0, 1), "dose": (0, 2)}, per_run="dose", row_constraints=rule),
        bed.DesignSpace.from_candidates(pool, per_run=[1]),
    ]
    for space in spaces:
        assert bed.DesignSpace.from_dict(space.to_dict()) == space
        for design in (space.sample(3, seed) for seed in range(10)):
            assert space.is_feasible(design) and len(design[:, 1].unique()) == 1
    assert not spaces[0].is_feasible([[0, 1], [0, 1.5]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": []}, "Expected runs to list"),
        ({"runs": [4, 0]}, "runs of a group"),
        ({"runs": [20_000]}, "all runs together"),
        ({"runs": [2], "given": {"weight": [1]}}, r"\['t', 'dose'\]"),
        ({"runs": [2, 2], "given": {"dose": [1, 1, 1]}}, "each of the 2 groups"),
        ({"runs": [2], "given": {"dose": [9]}}, "outside its bounds"),
        ({"runs": [2], "method": "sagabed"}, 'use method="auto"'),
        ({"runs": [2], "start": [[0, 1]]}, "start to have 2 rows"),
        ({"runs": [2], "start": [[0, 1], [1, 2]]}, "breaks a bound or a rule"),
    ],
)
def test_a_bad_study_is_refused(options, message):
    with pytest.raises(bed.InputError, match=message):
        bed.optimize_design(mixed_model(), SPACE, 2, **options)


def test_what_cannot_keep_a_variable_for_a_run_says_so():
    with pytest.raises(bed.InputError, match="throughout a run"):
        bed.DesignLoop(mixed_model(), SPACE)
    with pytest.raises(bed.InputError, match="a label for each of the 2 rows"):
        mixed_model().condition_on_observations([0, 1], [0, 1], run=[1])
