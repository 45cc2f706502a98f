"""MINE+BO, MINE+SGD and the published SAGABED, on a line whose EIG is known exactly."""

import itertools
import math
import time
from functools import partial

import pytest
import torch
from torch.distributions import Normal

import botorch_bed as bed
from botorch_bed.methods import MineBO, MineSGD, PaperSAGABED, Task
from botorch_bed.methods.optimization import search
from botorch_bed.models.simulators import Runner
from botorch_bed.problems import pk, rabi

PRIOR = {"a": Normal(0.0, 1.0), "b": Normal(0.0, 1.0)}
BOUNDS = [[0.0], [1.0]]
QUICK = {
    "mine-bo": MineBO(num_designs=16, critic_steps=25, num_initial=4),
    "mine-sgd": MineSGD(hidden=(16,), critic_rate=3e-2, simulations_per_step=256),
    "sagabed-paper": PaperSAGABED(hidden=(16,), critic_rate=2e-2, simulations_per_epoch=256),
}
optimize = partial(bed.optimize_design, progress=False, seed=0)


class Blend:
    """Measures `a` alone at 0, and `b` alone, but twice as well, at 1. Counts its runs."""

    def __init__(self, interrupt_after=math.inf):
        self.count, self.interrupt_after = 0, interrupt_after

    def __call__(self, theta, design):
        self.count += len(theta)
        if self.count > self.interrupt_after:
            raise KeyboardInterrupt
        x = design[..., 0]
        mean = 2 * theta[:, :1] * (1 - x) + 4 * theta[:, 1:] * x
        return mean + torch.randn_like(mean)


def model_of(simulator, **options):
    return bed.SimulatorModel(simulator, PRIOR, batched_design=True, **options)


def run_search(method, model, space, q, count):
    task = Task(model, space, q, Runner(model.simulator, q, max_simulations=count), seed=0)
    return search(task, method), task


@pytest.mark.parametrize("name", QUICK)
def test_finds_the_best_design_for_its_target_within_the_budget(name):
    # Were the target ignored, the best design would be 1.
    simulator, count = Blend(), 16_000 if name == "mine-bo" else 40_000
    model = model_of(simulator, targets=["a"])
    result = optimize(model, BOUNDS, 1, method=QUICK[name], max_simulations=count)
    x = result.design.item()
    exact = 0.5 * math.log1p(4 * (1 - x) ** 2 / (1 + 16 * x**2))
    assert x < 0.1
    assert exact - 0.2 < result.eig.value < exact + 4 * result.eig.stderr
    assert simulator.count == result.num_simulations <= count
    assert result.method == name


@pytest.mark.parametrize("name", QUICK)
def test_keeps_the_rules_of_the_space_and_repeats_with_a_seed(name):
    space = bed.DesignSpace(BOUNDS, min_gap=0.2).with_fixed([[0.5]])
    method = (
        MineBO(num_designs=8, critic_steps=1, num_initial=5) if name == "mine-bo" else QUICK[name]
    )
    state, model = torch.get_rng_state(), model_of(Blend(), independent=True)
    (first, task), (second, _) = (run_search(method, model, space, 3, 1000) for _ in range(2))
    assert task.history
    assert all(space.is_feasible(point.design) for point in [*task.history, first])
    assert torch.equal(first.design, second.design)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", QUICK)
def test_an_interruption_returns_the_last_checkpoint(name):
    with pytest.warns(bed.BedWarning, match="Interrupted"):
        result = optimize(model_of(Blend(16_500)), BOUNDS, 2, method=QUICK[name])
    assert result.interrupted
    assert torch.equal(result.design.double(), result.history[-1].design.to(result.design).double())


def test_a_time_limit_alone_lifts_the_default_budget(monkeypatch):
    simulator, method = Blend(), MineSGD(hidden=(4,), simulations_per_step=16, num_steps=2)
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: simulator.count / 1000 + next(ticks) * 1e-9)
    with pytest.warns(bed.BedWarning, match="cut the work short"):
        result = optimize(model_of(simulator), BOUNDS, 1, method=method, max_seconds=20)
    assert result.history[-1].num_simulations > 8000


def detached(theta, design):
    return Blend()(theta, torch.from_numpy(design.numpy()))


def counts(theta, design):
    return torch.poisson((theta[:, :1] * design[..., 0]).exp())


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: (pk().model, pk().space), "black box"),
        (lambda: (rabi(black_box=False).model, rabi().space), r"\['t', 'detuning'\] is zero"),
        (lambda: (model_of(counts), BOUNDS), "is zero"),
        (lambda: (model_of(detached), BOUNDS), "asking for them failed"),
    ],
)
def test_mine_sgd_refuses_without_gradients(build, reason):
    with pytest.raises(bed.InputError, match=f"needs gradients.*{reason}"):
        optimize(*build(), 3, method="mine-sgd")


@pytest.mark.parametrize(
    "build",
    [lambda: MineBO(critic_steps=0), lambda: MineSGD(rate=0), lambda: PaperSAGABED(design_rate=-1)],
)
def test_refuses_senseless_settings(build):
    with pytest.raises(bed.InputError, match="Expected"):
        build()
