"""The exact scores, the benchmark and its command."""

import json
import math
import re
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from typer.testing import CliRunner

import botorch_bed as bed
from benchmarks import speedup
from botorch_bed.benchmark import (
    Case,
    cases,
    gain,
    grid,
    routes,
    run_benchmark,
    true_eig,
    true_posterior,
)
from botorch_bed.benchmark.likelihoods import EXACT_MODELS
from botorch_bed.cli import app
from botorch_bed.methods import Checkpoint, MineBO, MineSGD
from botorch_bed.problems import PROBLEMS


@pytest.mark.parametrize("name", EXACT_MODELS)
def test_exact_models_describe_the_built_in_simulators(name):
    problem, count = PROBLEMS[name](), 4000
    design = problem.space.sample(4, seed=0)
    exact, rng = EXACT_MODELS[name](design), torch.Generator().manual_seed(0)
    z = torch.randn(count, exact.num_parameters, generator=rng).double()
    drawn = problem.model.sample_parameters(count, seed=0)
    same = z[:1].expand(count, -1)
    uniform = torch.rand(count, 4, exact.noises_per_row, generator=rng, dtype=torch.float64)
    simulated = problem.model.simulate(exact.theta(same), design, seed=0)[..., 0]
    for ours, theirs in ((exact.theta(z), drawn), (exact.outcomes(same, uniform), simulated)):
        assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-4


def noise_density(r):
    return integrate.quad(lambda g: stats.gamma.pdf(g, 2, scale=2) * stats.norm.pdf(r - g), 0, 80)[
        0
    ]


def test_one_linear_measurement_matches_a_difference_of_entropies():
    r = np.arange(-200, 200, 0.02)
    skew = stats.gamma.pdf(r, 2, scale=2)
    entropies = [
        stats.entropy(np.convolve(skew, stats.norm.pdf(r, scale=math.sqrt(variance))))
        for variance in (1 + 9 + 9 * 7.0**2, 1)
    ]
    assert true_eig("linear", [[7.0]]) == pytest.approx(entropies[0] - entropies[1], abs=0.01)


@pytest.mark.parametrize(("name", "q"), [("pk", 3), ("pk", 60), ("rabi", 30)])
def test_true_eig_matches_the_bound_from_the_pyro_likelihood(name, q):
    problem = PROBLEMS[name](black_box=False)
    design = problem.space.sample(q, seed=0)
    bound = bed.estimate_eig(problem.model, design, max_simulations=4000, seed=0)
    assert abs(true_eig(name, design) - bound.value) < 4 * bound.stderr


def test_the_score_ignores_the_order_of_rows():
    design = PROBLEMS["pk"]().space.sample(50, seed=0)
    assert true_eig("pk", design) == true_eig("pk", design.flip(0))


def test_half_at_each_end_has_a_gain_of_one():
    eig = true_eig("linear", [[-10.0], [10.0]] * 50)
    assert gain("linear", 100, eig) == pytest.approx(1.0, abs=0.03)
    assert gain("linear", 7, eig) is None


def test_the_exact_posterior_matches_direct_integration():
    # At x = 0 the outcome says nothing of the slope.
    theta, weights = true_posterior("linear", [[0.0]], [6.0])
    intercepts = np.linspace(-12, 12, 25)
    density = stats.norm.pdf(intercepts, scale=3) * [noise_density(6 - a) for a in intercepts]
    assert weights @ theta[:, 0] == pytest.approx(np.average(intercepts, weights=density), abs=0.01)
    assert (weights @ theta[:, 1] ** 2).sqrt() == pytest.approx(3.0, abs=0.01)


@pytest.mark.parametrize(
    ("name", "design"),
    [("sir", [[1.0]]), ("pk", [[25.0]]), ("rabi", [[0.5]]), ("pk", [[1.0]] * 2001)],
)
def test_refuses_what_it_cannot_score(name, design):
    with pytest.raises(bed.InputError):
        true_eig(name, design)


def test_no_design_method_can_reach_an_exact_likelihood():
    root = Path(bed.__file__).parent
    importers = {
        path.relative_to(root).parts[0]
        for path in root.rglob("*.py")
        if re.search(r"^\s*(from|import) botorch_bed.*\bbenchmark\b", path.read_text(), re.M)
    }
    assert importers == {"benchmark", "cli"}
    for method, differentiable in ((MineBO(), False), (MineSGD(), True)):
        model = cases.model_for("pk", method, False)
        assert (model.likelihood, model.independent) == (None, False)
        assert model.simulator.differentiable == differentiable


def test_every_setting_changes_the_key():
    case = Case("pk", 10, "auto", 0, True, 1000, 5.0, "1")
    others = ("linear", 11, "even", 1, False, 2000, 6.0, "2")
    changed = [replace(case, **{f.name: v}) for f, v in zip(fields(Case), others, strict=True)]
    assert len({each.key for each in [case, *changed]}) == 9


@pytest.fixture
def searches(monkeypatch):
    """Replaces the search by one that records its seeds, and is interrupted at `stop_at`."""
    state = SimpleNamespace(seeds=[], stop_at=None)

    def optimize(model, space, q, *, seed, **settings):
        state.seeds.append(seed)
        return SimpleNamespace(
            design=space.sample(q, seed),
            eig=bed.Estimate(1.0, 0.1, "lower"),
            method="random",
            num_simulations=10,
            interrupted=seed == state.stop_at,
        )

    monkeypatch.setattr(routes, "optimize_design", optimize)
    return state


def test_resumes_after_an_interruption_and_refuses_damaged_files(tmp_path, searches):
    todo, searches.stop_at = grid(["random"], ["linear"], [100], [0, 1, 2]), 1
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(todo, tmp_path)
    searches.stop_at = None
    report = run_benchmark(todo, tmp_path)
    assert searches.seeds == [0, 1, 1, 2]
    gains = sorted(gain("linear", 100, true_eig("linear", run.design)) for run in report.runs)
    assert report.table().loc[0, ["worst", "gain", "seeds"]].tolist() == [*gains[:2], 3]

    path = tmp_path / "runs" / f"{todo[0].key}.json"
    saved = json.loads(path.read_text())
    for content in ("{", "[]", json.dumps(saved | {"format_version": 99})):
        path.write_text(content)
        with pytest.raises(bed.InputError, match="Cannot resume"):
            run_benchmark(todo, tmp_path)


def test_the_command_scores_runs_and_lists_refusals(tmp_path):
    options = "--methods even,mine-sgd --problems rabi -q 7 --max-simulations 1500"
    result = CliRunner().invoke(app, ["benchmark", *options.split(), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    saved = json.loads((tmp_path / "results.json").read_text())
    (run,), (refusal,) = saved["runs"], saved["refusals"]
    assert run["eig"] < run["true_eig"] + 4 * run["eig_stderr"]
    assert (run["gain"], len(run["design"])) == (None, 7)
    assert run["num_simulations"] <= 1500
    assert "needs gradients" in refusal["reason"]
    assert (tmp_path / "table.txt").read_text() in result.output
    assert (tmp_path / "eig.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options", ["--methods magic", "--problems sir", "-q ten", "-q 0", "--max-seconds -1"]
)
def test_the_command_refuses_bad_options_before_it_runs(tmp_path, options):
    result = CliRunner().invoke(app, ["benchmark", *options.split(), "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert "Expected" in result.output
    assert not any(tmp_path.iterdir())


def test_the_speed_up_is_taken_at_the_first_checkpoint_on_target():
    ends = torch.tensor([[-1.0], [1.0]] * 50)
    history = [
        Checkpoint(100 * step, float(step), bed.Estimate(0.0, 0.0, "point"), width * ends)
        for step, width in enumerate((5, 10, 10), 1)
    ]
    scored = speedup.score("linear", history)
    assert speedup.first_on_target(scored)[1:] == (2.0, 200)
    assert speedup.first_on_target(scored[:1]) is None
