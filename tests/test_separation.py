"""The separation criterion and the exchange search, on emulators that are exact."""

import itertools

import pytest
import torch
from torch.distributions import Normal, Uniform

import botorch_bed as bed
from botorch_bed.acquisition import qSeparation
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.head import Head
from botorch_bed.critics.emulator.separation import Separation, SeparationTable
from botorch_bed.methods import Task
from botorch_bed.models.simulators import Runner
from botorch_bed.optim import Exchange

SPACE = bed.DesignSpace([-1.0, 1.0])


class Exact(Emulator):
    """y ~ N(mean(theta, x), sd), with no network."""

    def __init__(self, mean, sd, dim):
        super().__init__(SPACE, dim, [Head((), 0.0)], explored=True)
        self.mean, self.sd = mean, sd
        self.theta_warp.load_state_dict(
            {"centre": torch.zeros(dim), "width": torch.full((dim,), 1e6)}
            | {"mean": torch.zeros(dim), "sd": torch.full((dim,), 1e-6)}
        )

    def on_grid(self, warped, rows):
        mean = self.mean(warped, rows[:, 0].float())
        rest = mean.new_zeros(sum(self.sizes) - 2, *mean.shape)
        return torch.cat([mean[None], torch.full_like(mean, self.sd).log()[None], rest])


def powers(x, dim=3):
    return x[:, None] ** torch.arange(dim)


def parabola(sd, **options):
    """The model, its exact emulator, and its exact EIG about some of the three coefficients."""
    model = bed.SimulatorModel(lambda theta, design: 0, Normal(torch.zeros(3), 1.0), **options)

    def eig(design, kept=slice(None)):
        basis = powers(torch.as_tensor(design).double().flatten()) / sd
        return -torch.linalg.inv(torch.eye(3) + basis.T @ basis)[kept, kept].logdet().item() / 2

    return model, Exact(lambda theta, x: theta @ powers(x).T, sd, 3), eig


def criterion(model, emulator):
    return Separation(emulator, model.prior, None, num_draws=1024, num_anchors=512, seed=0)


def exchange(model, emulator, q):
    acquisition = qSeparation(model, emulator=emulator, tests_rows=False, seed=0)
    task = Task(model, SPACE, q, Runner(model.simulator, q), 0)
    return Exchange().search(acquisition, task, SPACE.sample(q, 0)[None]).designs[0]


def rows(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_where_the_posterior_is_narrow_differences_are_those_of_the_eig():
    model, emulator, eig = parabola(0.002)
    good, poor = rows(-1, 0, 1), rows(-0.5, 0.2, 0.6)
    values = [criterion(model, emulator).of_design(design).mean() for design in (good, poor)]
    assert (values[0] - values[1]).item() == pytest.approx(eig(good) - eig(poor), abs=0.05)


def test_it_sees_a_second_mode_that_fisher_information_misses():
    model = bed.SimulatorModel(lambda theta, design: 0, {"a": Uniform(-1.0, 1.0)})
    # At 0 the outcome is a, and at 1 it is |a|: equally steep, but short of one bit.
    emulator = Exact(lambda theta, x: theta * (1 - x) + theta.abs() * x, 0.02, 1)
    signed, folded = (criterion(model, emulator).of_design(rows(x)).mean() for x in (0, 1))
    assert (signed - folded).item() == pytest.approx(0.693, abs=0.07)


def test_the_shortlist_names_the_row_that_adds_most():
    model, emulator, eig = parabola(0.3)
    grid = torch.linspace(-1, 1, 9).double()[:, None]
    table = SeparationTable(criterion(model, emulator), grid, rows(-1, 1))
    assert table.gains(torch.zeros(9, dtype=torch.long), 1).argmax() == 4
    assert max(range(9), key=lambda row: eig([-1, 1, grid[row].item()])) == 4


@pytest.mark.parametrize("q", [3, 6, 300])
def test_exchange_finds_the_d_optimal_design_and_its_numbers_of_copies(q):
    model, emulator, eig = parabola(0.05)
    best = eig(rows(-1, 0, 1).repeat(q // 3, 1))
    assert eig(exchange(model, emulator, q)) > best - 0.01


@pytest.mark.parametrize("index", [0, 1, 2])
def test_exchange_follows_the_target(index):
    model, emulator, eig = parabola(0.3, targets=[f"theta[{index}]"])
    kept, grid = slice(index, index + 1), [-1.0, -0.5, 0.0, 0.5, 1.0]
    best = max(eig(design, kept) for design in itertools.combinations_with_replacement(grid, 4))
    assert eig(exchange(model, emulator, 4), kept) > best - 0.05
