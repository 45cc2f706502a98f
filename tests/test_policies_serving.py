"""What the ask/tell loop relies on: feasible rows from any history, and safe files."""

import json
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal

from botorch_bed.core.errors import InputError
from botorch_bed.model import SimulatorModel
from botorch_bed.policies import GreedyPolicy, RandomPolicy, StaticPolicy, load_policy, train_policy
from botorch_bed.space import DesignSpace, LinearConstraint

HORIZON = 3
SPACES = {
    "log": DesignSpace([1e-3, 10.0], log_scale=0),
    "mixed": DesignSpace({"n": (1, 5), "kind": ["a", "b"], "dose": {1, 2, 5}}, integer="n"),
    "gap": DesignSpace([0.0, 10.0], min_gap=2.0, fixed=[[5.0]]),
    "pool": DesignSpace.from_candidates([[0.0], [1.0], [7.0]]),
    "constrained": DesignSpace(
        [[0.0, 0.0], [1.0, 1.0]], row_constraints=LinearConstraint([1, 1], upper=0.6)
    ),
}
MODEL = SimulatorModel(
    lambda theta, design: theta * design.sum(-1) + torch.randn_like(theta),
    {"slope": Normal(0.0, 1.0)},
    log_likelihood=lambda y, theta, design: -0.5 * (y - theta * design.sum(-1)) ** 2,
    batched_design=True,
)


@cache
def trained(name, seed=0):
    return train_policy(MODEL, SPACES[name], HORIZON, num_steps=3, max_simulations=1500, seed=seed)


def play(policy, outcomes):
    design = torch.empty(0, policy.space.dim, dtype=torch.float64)
    for step in range(policy.horizon):
        design = torch.cat([design, policy.next_design(design, outcomes[:step])])
    return design


@pytest.mark.parametrize("name", SPACES)
@given(outcomes=st.lists(st.floats(-1e12, 1e12), min_size=HORIZON, max_size=HORIZON))
def test_any_outcomes_give_a_feasible_design(name, outcomes):
    assert SPACES[name].is_feasible(play(trained(name), outcomes))


@pytest.mark.parametrize("name", SPACES)
def test_baselines_are_feasible_too(name):
    space = SPACES[name]
    for policy in (
        RandomPolicy(space, HORIZON, seed=0),
        StaticPolicy(space, space.evenly_spaced(HORIZON)),
        GreedyPolicy(MODEL, space, HORIZON, num_particles=200, num_samples=8, seed=0),
    ):
        assert space.is_feasible(play(policy, [0.3, -0.2]))


def test_rows_that_were_not_suggested_are_respected():
    assert trained("pool").next_design([7.0, 1.0], [0.0, 0.0]).item() == 0.0
    assert StaticPolicy(SPACES["pool"], [0.0, 1.0, 7.0]).next_design([1.0], [0.0]).item() == 0.0
    done = torch.tensor([[3.0], [6.5]])
    assert (trained("gap").next_design(done, [0.0, 0.0]) - done).abs().min() >= 2.0


def test_one_call_decides_as_a_running_experiment_does():
    policy, y = trained("mixed"), torch.tensor([[[4.0], [-9.0]]]).double()
    design, choose = play(policy, y[0])[None], policy.start(1, seed=0)
    for step in range(HORIZON):
        assert torch.equal(choose(design[:, :step], y[:, :step]), design[:, step])


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (DesignSpace([0, 1], total_constraints=LinearConstraint([1], upper=1)), "total"),
        (DesignSpace([0, 1], min_gap=0.4), "no room"),
        (DesignSpace.from_candidates([0.0, 1.0]), "only 2"),
    ],
)
def test_spaces_with_dead_ends_are_refused(space, words):
    with pytest.raises(InputError, match=words):
        train_policy(MODEL, space, HORIZON)


@pytest.mark.parametrize(
    ("name", "design", "y", "words"),
    [
        ("log", [1.0] * 3, [0.0] * 3, "plans 3"),
        ("log", [1.0, 2.0], [0.0], "Expected 2 outcomes"),
        ("log", [-1.0], [0.0], "log scale"),
        ("mixed", [[1, 2, 1]], [0.0], "index"),
    ],
)
def test_bad_histories_are_refused(name, design, y, words):
    with pytest.raises(InputError, match=words):
        trained(name).next_design(design, y)


@pytest.mark.parametrize("name", SPACES)
def test_a_loaded_policy_decides_the_same(name, tmp_path):
    trained("log", seed=1).save(tmp_path)
    trained(name).save(tmp_path)
    loaded = load_policy(tmp_path)
    assert torch.equal(play(loaded, [2.0, -1.0]), play(trained(name), [2.0, -1.0]))
    assert (loaded.space, loaded.training) == (SPACES[name], trained(name).training)
    assert len(list(tmp_path.glob("[!.]*"))) == 2


def test_an_interrupted_save_keeps_the_old_policy(tmp_path, monkeypatch):
    trained("log").save(tmp_path)
    replace = type(tmp_path).replace

    def fail_at_the_description(draft, path):
        if path.suffix == ".json":
            raise OSError("disk full")
        return replace(draft, path)

    monkeypatch.setattr(type(tmp_path), "replace", fail_at_the_description)
    with pytest.raises(InputError, match="disk full"):
        trained("pool").save(tmp_path)
    assert load_policy(tmp_path).space == SPACES["log"]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.json", lambda data: data[:50]),
        ("*.json", lambda data: b"[]"),
        ("*.json", lambda data: data.replace(b"10.0", b"11.0")),
        ("*.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
    ],
)
def test_damage_is_named(pattern, damage, tmp_path):
    trained("log").save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_policy(tmp_path)


def test_a_missing_or_newer_policy_is_named(tmp_path):
    with pytest.raises(InputError, match="There is no"):
        load_policy(tmp_path)
    (tmp_path / "policy.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        load_policy(tmp_path)
