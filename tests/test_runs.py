"""A design knows the run of each row, and a surrogate knows which designs it covers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import LINE_PRIOR, line_log_likelihood, line_model

import botorch_bed as bed
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.head import Head
from botorch_bed.inference.evidence import Evidence, with_evidence
from botorch_bed.models.simulators import Runner
from botorch_bed.space import Design

LABELS = st.lists(st.integers(-3, 3), max_size=12)


def numbered(labels, start=0):
    rows = torch.arange(start, start + len(labels), dtype=torch.float64)[:, None]
    return Design(rows, torch.tensor(labels, dtype=torch.long))


def runs(design):
    return [design.rows[group, 0].tolist() for group in design.groups()]


@given(LABELS, LABELS, st.randoms())
def test_joining_and_choosing_rows_keeps_each_in_its_run(labels, more, random):
    first, second = numbered(labels), numbered(more, len(labels))
    both = first + second
    assert runs(both) == runs(first) + runs(second)
    assert both.num_runs == len(set(labels)) + len(set(more))
    flags = torch.tensor([random.random() < 0.5 for _ in range(len(both))], dtype=torch.bool)
    kept = [[row for row in run if flags[int(row)]] for run in runs(both)]
    assert sorted(runs(both[flags])) == sorted(filter(None, kept))
    assert both.cuts_a_run(flags) == any(run and run not in runs(both) for run in kept)


def test_a_design_needs_a_run_for_each_row():
    with pytest.raises(bed.InputError, match="a run for each"):
        Design(torch.zeros(3, 1), torch.zeros(2))


def test_the_model_says_how_rows_fall_into_runs():
    design, coupled, promised = numbered([5, 2, 5]), line_model(), line_model(independent=True)
    assert runs(coupled.runs_of(design.rows)) == [[0, 1, 2]]
    assert runs(coupled.runs_of(design)) == [[0, 2], [1]]
    assert runs(promised.runs_of(design)) == runs(promised.runs_of(design.rows)) == [[0], [1], [2]]
    assert promised.over(design) is promised
    assert coupled.over(Design.one_run(design.rows)) is coupled


def test_each_run_draws_its_own_random_effect():
    def batch(theta, design, rng):
        return rng.normal(size=(len(theta), 1)) + 100 * design[:, 0]

    model, design = bed.SimulatorModel.from_numpy(batch, LINE_PRIOR), numbered([5, 2, 5])
    effects = model.over(design).simulate([0.0, 0.0], design.rows, seed=0) - 100 * design.rows
    assert torch.allclose(effects[0], effects[2])
    assert not torch.allclose(effects[0], effects[1])


def test_pooled_evidence_still_scores_each_run_apart():
    def critic(theta, y, design):
        return theta[..., 0] * y.sum() ** 2

    first, second = (Evidence(critic, numbered([0] * q), torch.ones(q, 1)) for q in (2, 3))
    (pooled,) = with_evidence((first,), second)
    assert pooled(torch.ones(1, 1)).item() == 2**2 + 3**2


def test_a_result_is_one_run():
    model = line_model(log_likelihood=line_log_likelihood)
    result = bed.optimize_design(model, [-2, 2], 3, method="even", max_simulations=1000, seed=0)
    assert (result.design.shape, result.run.tolist()) == ((3, 1), [0, 0, 0])


def test_a_surrogate_covers_its_own_rows_space_and_length_of_run():
    space = bed.DesignSpace({"dose": (1, 100)}, log_scale=["dose"], fixed=[[200.0]])
    whole, local = (Emulator(space, 2, [Head((), 0.0)], explored, 4) for explored in (True, False))
    doses = torch.tensor([50, 101, 200, 110, 0], dtype=torch.float64)
    assert [local.covers_rows(d.view(1, 1)) for d in doses] == [True, True, True, False, False]
    part, wider = bed.DesignSpace({"dose": (2, 50)}), bed.DesignSpace({"dose": (1, 101)})
    model = line_model().remembering(whole)
    assert model.surrogate_for(part, 4) is whole
    assert model.surrogate_for(part, 5) is None
    assert model.replace(independent=True).surrogate_for(part, 5) is whole
    assert model.surrogate_for(wider, 4) is None
    assert model.surrogate_for(bed.DesignSpace({"time": (2, 50)}), 4) is None
    assert model.remembering(local).surrogate_for(part, 4) is None


def test_a_runner_lends_its_budget_but_not_its_cache(tmp_path):
    model, design = line_model(), numbered([0, 1])
    runner, theta = Runner(model.simulator, 1, cache=tmp_path), torch.zeros(3, 2).double()
    usual = runner.run(theta, design.rows, 0)
    with runner.using(simulator=model.over(design).simulator, q=2):
        assert not torch.equal(runner.run(theta, design.rows, 0), usual)
    assert torch.equal(runner.run(theta, design.rows, 0), usual)
    assert runner.num_simulations == 6 + 3 + 6
