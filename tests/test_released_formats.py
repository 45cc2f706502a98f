"""What a release saved must open whole in every later one. Never regenerate these files."""

import json
import math
import shutil
from dataclasses import asdict, astuple
from pathlib import Path

import pandas as pd
import pytest
import torch
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.storage.sqa_store import db
from models import assert_matches, line_model, line_posterior
from saved import simulators
from typer.testing import CliRunner

import botorch_bed as bed
from botorch_bed.ax import DesignClient, restore_model
from botorch_bed.ax.trials import label_of
from botorch_bed.benchmark import Case, run_benchmark
from botorch_bed.cli import app
from botorch_bed.cli.folder import read_command
from botorch_bed.models.simulators import Runner, Simulator
from botorch_bed.models.simulators.runner import Job
from botorch_bed.policies import load_policy
from botorch_bed.sheets import check_replaceable

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())
MODELS = {
    "result-1-flat": simulators.black_box,
    "result-1-targeted": lambda: simulators.black_box(targets=["slope"]),
    "result-1-discrete": simulators.switched,
}


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(SAVED / name, tmp_path / name)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def assert_holds(found, expected):
    """Every expected field is there and unchanged. A later release may add others."""
    assert {name: found[name] for name in expected} == expected


def assert_whole(result, expected):
    for name in ("num_simulations", "method", "seed", "interrupted"):
        assert getattr(result, name) == expected[name]
    assert result.design.tolist() == expected["design"]
    assert result.space == bed.DesignSpace({"x": (-2, 2)})
    assert_holds(asdict(result.eig), expected["eig"])
    for point, saved in zip(result.history, expected["history"], strict=True):
        assert [point.num_simulations, point.seconds] == saved[:2]
        assert_holds(asdict(point.estimate), saved[2])


@pytest.mark.parametrize("name", ["result-1-emulator", "result-1-mixture"])
def test_a_released_result_still_gives_its_posterior(name, copy):
    result, y = bed.load_result(copy(name), line_model()), [0.5, -1.0]
    assert_whole(result, json.loads((SAVED / name / "result.json").read_text())["result"])
    # Too few simulations to refine with, so this is what the saved weights say.
    posterior = result.posterior(y, max_simulations=50)
    assert result.history
    assert_matches(posterior, *line_posterior(result.design, y))


@pytest.mark.parametrize("name", MODELS)
def test_a_released_critic_gives_the_scores_that_it_gave(name, copy):
    result, expected = bed.load_result(copy(name), MODELS[name]()), EXPECTED[name]
    assert_whole(result, expected)
    assert [p.design.tolist() for p in result.history] == [p[3] for p in expected["history"]]
    theta, y = tensor([[[0, -1], [1, 0.5], [0, 2]]]), tensor([[[0.5], [-1]], [[-2], [3]]])
    scores = result.critic(theta, y, result.design)
    assert torch.allclose(scores.double(), tensor(expected["scores"]), atol=1e-3)


def test_a_released_flat_critic_gives_its_posterior(copy):
    result, y = bed.load_result(copy("result-1-flat"), simulators.black_box()), [0.5, -1.0]
    assert_matches(result.posterior(y, max_simulations=50), *line_posterior(result.design, y))


def test_a_released_result_with_a_discrete_prior_gives_its_posterior(copy):
    result = bed.load_result(copy("result-1-discrete"), simulators.switched())
    intercept, slope = result.posterior([0.0, 2.0], max_simulations=50).sample(8000, 0).T
    # At x = -2 and 2, the outcomes' sum tells only of the intercept, and their difference of slope.
    odds = 0.3 / 0.7 * math.exp(1)
    assert set(intercept.tolist()) == {0, 1}
    assert intercept.mean() == pytest.approx(odds / (1 + odds), abs=0.2 * 0.5)
    assert slope.mean() == pytest.approx(4 / 9, abs=0.2 / 3)


def test_a_released_cache_replays_its_simulations(copy, monkeypatch):
    many, expected = (
        torch.arange(600, dtype=torch.float64).reshape(300, 2) / 256,
        EXPECTED["cache-1"],
    )
    jobs = [
        Job(many, tensor([[1.0]]), 1),
        Job(many[:2], tensor([[[1.0], [2.0]], [[3.0], [4.0]]]), 2),
        Job(tensor([[0, 1], [6, 1]]), tensor([[1.0], [2.0], [3.0]]), 3),
    ]
    simulated, attempt = [], Simulator.attempt

    def counting(self, theta, *rest):
        simulated.append(len(theta))
        return attempt(self, theta, *rest)

    monkeypatch.setattr(Simulator, "attempt", counting)
    runner = Runner(simulators.fragile().simulator, 2, cache=copy("cache-1"))
    assert runner.resolve_seed(None) == expected["seed"]
    outcomes = runner.run_all(jobs)
    assert [y.shape for y in outcomes] == [(300, 1, 2), (2, 2, 2), (2, 3, 2)]
    assert [y.nansum().item() for y in outcomes] == pytest.approx(expected["sums"])
    assert outcomes[2].isnan().flatten(1).all(1).tolist() == [False, True]
    assert runner.num_simulations == expected["num_simulations"]
    # Some chunks are run again to check the simulator, but not every one.
    assert sum(simulated) < sum(len(job.theta) for job in jobs)


def test_released_spaces_keep_every_variable_and_rule():
    saved = json.loads((SAVED / "spaces-1.json").read_text())
    spaces = {name: bed.DesignSpace.from_dict(entry) for name, entry in saved.items()}
    rows = [[0.5], [1], [1], [4]]
    assert spaces == {
        "every": bed.DesignSpace(
            {
                "t": (0, 24),
                "dose": (0.1, 100),
                "n": (1, 9),
                "tablets": {1, 2, 4},
                "route": ["oral", "iv", "µ-patch"],
                "temp": (37, 37),
            },
            log_scale=["dose"],
            integer=["n"],
            min_gap={"t": 0.25},
            row_constraints=[
                bed.LinearConstraint({"t": 1, "n": 2}, lower=3, upper=30),
                bed.LinearConstraint({"n": 1, "tablets": -1}, lower=0),
            ],
            total_constraints=[bed.LinearConstraint({"dose": 1}, equal=150)],
            fixed=[[0.0, 10.0, 2, 1, 0, 37]],
        ),
        "float32": bed.DesignSpace(torch.tensor([[0.1, 0], [0.7, 1]], dtype=torch.float32)),
        "pool": bed.DesignSpace.from_candidates(rows, names=["t"]),
        "pool with replacement": bed.DesignSpace.from_candidates(rows, True, names=["t"]),
    }
    assert spaces["every"].sample(4, seed=0)[:, 1].sum() == pytest.approx(150)
    assert sorted(spaces["pool"].project([1, 1, 1]).flatten().tolist()) == [0.5, 1, 1]
    assert spaces["pool with replacement"].project([1, 1, 1]).flatten().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "adaptive", "num_outcomes", "accepts_failures"),
    [("policy-1-adaptive", True, 1, False), ("policy-1-static", False, 2, True)],
)
def test_a_released_policy_chooses_the_rows_that_it_chose(
    name, adaptive, num_outcomes, accepts_failures, copy
):
    policy = load_policy(copy(name))
    assert (policy.space, policy.horizon) == (bed.DesignSpace({"x": (-2, 2)}, min_gap=0.1), 3)
    assert (policy.adaptive, policy.num_outcomes) == (adaptive, num_outcomes)
    assert policy.accepts_failures == accepts_failures
    assert_holds(asdict(policy.training), EXPECTED[name]["training"])
    y = [[0.5] * num_outcomes, [-3.0] * num_outcomes]
    rows = [policy.next_design([[1.0], [-0.5]][:k], y[:k]).item() for k in range(3)]
    assert rows == pytest.approx(EXPECTED[name]["rows"], abs=1e-4)


def test_a_released_command_line_run_is_inferred_from(copy, tmp_path):
    folder, source = copy("command-1"), shutil.copy(SAVED / "simulators.py", tmp_path)
    setup, outcomes = read_command(folder)
    assert astuple(setup)[:4] == ("simulators.py:with_likelihood", ["slope"], True, "raise")
    assert outcomes == ["signal"]
    result = bed.load_result(folder, simulators.with_likelihood.replace(targets=["slope"]))
    assert_whole(result, EXPECTED["command-1"])
    # The hidden receipt tells a blank sheet from one that holds work.
    check_replaceable(sheet := folder / "design.csv")
    pd.read_csv(sheet).assign(signal=(y := [0.5, 1.0, -1.0])).to_csv(sheet, index=False)
    with pytest.raises(bed.InputError, match="your work"):
        check_replaceable(sheet)
    options = ["--model", f"{source}:with_likelihood", "--draws", str(tmp_path / "draws.csv")]
    done = CliRunner().invoke(app, ["infer", str(folder), str(sheet), *options])
    assert done.exit_code == 0, done.output
    mean, covariance = line_posterior(result.design, y)
    error = tensor(pd.read_csv(tmp_path / "draws.csv").mean().tolist()) - mean
    assert (error.abs() < 0.2 * covariance.diag().sqrt()).all()


def test_a_released_benchmark_resumes_without_running_again(copy):
    expected = EXPECTED["benchmark-1"]
    report = run_benchmark([Case(**run["case"]) for run in expected], copy("benchmark-1"))
    for run, saved in zip(report.runs, expected, strict=True):
        # The seconds are among the fields, and a second run would not repeat them.
        assert_holds(vars(run), saved | {"case": Case(**saved["case"])})


@pytest.fixture(params=["json", "sql"])
def load_client(request, copy, monkeypatch):
    folder = copy("ax-1")
    monkeypatch.setattr(db, "SESSION_FACTORY", None)

    def load(name, kind, **arguments):
        if request.param == "json":
            client = kind.load_from_json_file(str(folder / f"{name}.json"), **arguments)
        else:
            config = StorageConfig(url=f"sqlite:///{folder / 'studies.sqlite'}")
            client = kind.load_from_database(name, config, **arguments)
            request.addfinalizer(db.get_engine().dispose)
        trials = client._experiment.trials.values()
        assert [[t.arm.parameters, t.status.name] for t in trials] == EXPECTED["ax-1"][name]
        assert client._experiment.lookup_data([0]).df["mean"].tolist() == [1.2e-12]
        return client

    return load


def runs_of(client):
    return [label_of(trial).get("run") for trial in client._experiment.trials.values()]


@pytest.mark.filterwarnings("ignore:.*is not specified for `ChoiceParameter`")
def test_a_released_design_client_carries_on(load_client):
    client = load_client("design", DesignClient, model=simulators.tiny())
    campaign, last = client.node.campaign, client._experiment.lookup_data([3]).df
    assert (last["mean"].item(), last["sem"].item()) == (-1e-12 / 3, 1e-13)
    settings = {"method": "even", "max_simulations": 1500, "seed": 6, "n_jobs": 1}
    names = {"parameter_names": ["intercept", "slope"], "column_names": ["x", "route"]}
    assert_holds(campaign.to_dict(), settings | names | {"outcomes": ["y"]})
    assert campaign.space(client._experiment, {}) == bed.DesignSpace(
        {"x": (-2, 2), "route": ["oral", "iv"]},
        min_gap={"x": 0.125},
        total_constraints=bed.LinearConstraint({"x": 1}, upper=5),
    )
    assert_matches(client.posterior(), *line_posterior([-2, 2], [1.2, -1 / 3]))
    client.get_next_trials(2)
    assert runs_of(client) == [0, 0, 0, 0, 1, 1]


def test_a_released_stock_client_hands_out_the_rest_of_its_plan(load_client):
    client = load_client("plan", Client)
    restore_model(client, simulators.tiny())
    first, second = client._generation_strategy._nodes
    assert [(node.name, node.q) for node in (first, second)] == [("First", 5), ("Second", 2)]
    assert [c.threshold for c in (*first.transition_criteria, *first.pausing_criteria)] == [5, 9]
    assert second.campaign.to_dict()["seed"] == 8
    assert [row["x"] for row in client.get_next_trials(3).values()] == pytest.approx([0, 1, 2])
    client.get_next_trials(1)
    assert runs_of(client) == [0, 0, 0, 0, 0, 1]
    assert client._generation_strategy.current_node is second


def test_a_released_modular_spec_carries_on(load_client):
    client = load_client("modular", Client)
    restore_model(client, simulators.tiny())
    settings = client._generation_strategy.current_node.generator_specs[0].generator_kwargs
    assert settings["acquisition_options"] == {"num_restarts": 1, "num_steps": 2}
    assert_holds(settings["surrogate"].campaign.to_dict(), {"seed": 9, "max_simulations": 1000})
    client.get_next_trials(1)
    assert runs_of(client) == [None, 0, 1]
