"""Writes the files beside it, except result-1-emulator and result-1-mixture, which are older.

It was run once, from the root of a checkout of commit 28f89b3 (release 0.1.0), as
`PYTHONPATH=$PWD OMP_NUM_THREADS=1 python <this file>`. Never run it on later code.
`expected.json` holds what that release had in memory, and what it computed from it.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import simulators
import torch
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig, StorageConfig
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.transition_criterion import MaxGenerationParallelism, MinTrials
from ax.storage.sqa_store import db
from botorch_bed.optim.restart import Restart
from botorch_bed.simulators import Runner
from botorch_bed.simulators.runner import Job

import botorch_bed as bed
from botorch_bed.ax import DesignClient, DesignNode, mutual_information_spec, save_client
from botorch_bed.benchmark import grid, run_benchmark
from botorch_bed.critics import FlatCritic
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods import SAGABED
from botorch_bed.mi_bounds import InfoNCE
from botorch_bed.policies import train_policy

X = RangeParameterConfig(name="x", bounds=(-2.0, 2.0), parameter_type="float")
ROUTE = ChoiceParameterConfig(name="route", values=["oral", "iv"], parameter_type="str")


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def describe(result):
    fields = ("num_simulations", "method", "seed", "interrupted")
    return {name: getattr(result, name) for name in fields} | {
        "design": result.design.tolist(),
        "eig": asdict(result.eig),
        "history": [
            [point.num_simulations, point.seconds, asdict(point.estimate), point.design.tolist()]
            for point in result.history
        ],
    }


def result(name, model, recipe):
    method = SAGABED(Restart(recipe), num_restarts=1, emulator=None)
    found = bed.optimize_design(
        model, [-2, 2], 2, method=method, max_simulations=30_000, seed=3, progress=False
    )
    found.history = found.history[-3:]
    found.save(name)
    theta, y = tensor([[[0, -1], [1, 0.5], [0, 2]]]), tensor([[[0.5], [-1]], [[-2], [3]]])
    return describe(found) | {"scores": found.critic(theta, y, found.design).tolist()}


def results():
    flat = CriticRecipe(partial(FlatCritic.untrained, hidden=(32, 32)), InfoNCE())
    cases = {
        "result-1-flat": (simulators.black_box(), flat),
        "result-1-targeted": (simulators.black_box(targets=["slope"]), flat),
        "result-1-discrete": (simulators.switched(), CriticRecipe()),
    }
    return {name: result(name, *case) for name, case in cases.items()}


def cache():
    runner = Runner(simulators.fragile().simulator, 2, cache="cache-1")
    many = torch.arange(600, dtype=torch.float64).reshape(300, 2) / 256
    jobs = [
        Job(many, tensor([[1.0]]), 1),
        Job(many[:2], tensor([[[1.0], [2.0]], [[3.0], [4.0]]]), 2),
        Job(tensor([[0, 1], [6, 1]]), tensor([[1.0], [2.0], [3.0]]), 3),
    ]
    seed, outcomes = runner.resolve_seed(None), runner.run_all(jobs)
    return {
        "seed": seed,
        "num_simulations": runner.num_simulations,
        "sums": [y.nansum().item() for y in outcomes],
    }


def spaces():
    every = bed.DesignSpace(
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
    )
    rows = [[0.5], [1], [1], [4]]
    saved = {
        "every": every,
        "float32": bed.DesignSpace(torch.tensor([[0.1, 0], [0.7, 1]], dtype=torch.float32)),
        "pool": bed.DesignSpace.from_candidates(rows, names=["t"]),
        "pool with replacement": bed.DesignSpace.from_candidates(rows, True, names=["t"]),
    }
    Path("spaces-1.json").write_text(json.dumps({k: v.to_dict() for k, v in saved.items()}))


def policy(name, model, **options):
    space = bed.DesignSpace({"x": (-2, 2)}, min_gap=0.1)
    trained = train_policy(model, space, 3, num_steps=30, seed=4, **options)
    trained.save(name)
    y = [[0.5] * trained.num_outcomes, [-3.0] * trained.num_outcomes]
    rows = [trained.next_design([[1.0], [-0.5]][:k], y[:k]).item() for k in range(3)]
    return {"training": asdict(trained.training), "rows": rows}


def command_line():
    command = (
        "design simulators.py:with_likelihood --bounds x=-2:2 -q 3 --method even --seed 5 "
        "--outcomes signal --targets slope --independent --on-failure raise --out command-1"
    )
    subprocess.run([sys.executable, "-m", "botorch_bed", *command.split()], check=True)
    for picture in Path("command-1").glob("*.png"):
        picture.unlink()
    return describe(bed.load_result("command-1", simulators.black_box(targets=["slope"])))


def benchmark():
    cases = grid(["even"], ["pk"], [10, 3], [1], max_simulations=1500, max_seconds=60.0)
    report = run_benchmark(cases, "benchmark-1")
    for picture in Path("benchmark-1").glob("*.png"):
        picture.unlink()
    return [asdict(run) for run in report.runs]


def design_client(storage_config):
    client = DesignClient(
        simulators.tiny(),
        ["y"],
        method="even",
        max_simulations=1500,
        min_gap={"x": 0.125},
        total_constraints=bed.LinearConstraint({"x": 1}, upper=5),
        storage_config=storage_config,
        random_seed=6,
    )
    client.configure_experiment([X, ROUTE], name="design")
    client.get_next_trials(4)
    client.complete_trial(0, {"y": 1.2e-12})
    client.complete_trial(3, {"y": (-1e-12 / 3, 1e-13)})
    client.mark_trial_failed(1)
    return client


def stock_client(name, nodes, storage_config):
    client = Client(storage_config, random_seed=7)
    client.configure_experiment([X], name=name)
    client.configure_optimization(objective="y")
    client.set_generation_strategy(GenerationStrategy(nodes=nodes))
    return client


def half_a_plan(storage_config):
    first = DesignNode(
        simulators.tiny(),
        "y",
        q=5,
        method="even",
        name="First",
        transition_criteria=[MinTrials(5, transition_to="Second")],
        pausing_criteria=[MaxGenerationParallelism(9)],
    )
    second = DesignNode(simulators.tiny(), "y", q=2, method="even", seed=8, name="Second")
    client = stock_client("plan", [first, second], storage_config)
    client.get_next_trials(2)
    client.complete_trial(0, {"y": 1.2e-12})
    return client


def modular(storage_config):
    spec = mutual_information_spec(
        simulators.tiny(), "y", num_restarts=1, num_steps=2, max_simulations=1000, seed=9
    )
    client = stock_client("modular", [GenerationNode("Information", [spec])], storage_config)
    client.complete_trial(client.attach_trial({"x": 1.0}), {"y": 1.2e-12})
    client.get_next_trials(1)
    return client


def ax():
    Path("ax-1").mkdir()
    config = StorageConfig(url="sqlite:///ax-1/studies.sqlite")
    db.init_engine_and_session_factory(url=config.url)
    db.create_all_tables(db.get_engine())
    trials = {}
    for make in (design_client, half_a_plan, modular):
        client = make(config)
        name, made = client._experiment.name, client._experiment.trials.values()
        client._storage_config = None
        save_client(client, f"ax-1/{name}.json")
        trials[name] = [[trial.arm.parameters, trial.status.name] for trial in made]
    db.get_engine().dispose()
    with closing(sqlite3.connect("ax-1/studies.sqlite")) as database:
        # Most of Ax's tables are empty, and each takes a page.
        database.executescript("PRAGMA page_size = 512; VACUUM")
    return trials


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    spaces()
    expected = results() | {
        "cache-1": cache(),
        "policy-1-adaptive": policy("policy-1-adaptive", simulators.with_likelihood),
        "policy-1-static": policy("policy-1-static", simulators.fragile(), adaptive=False),
        "command-1": command_line(),
        "benchmark-1": benchmark(),
        "ax-1": ax(),
    }
    Path("expected.json").write_text(json.dumps(expected))
