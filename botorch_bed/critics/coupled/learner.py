"""The first fit of a coupled emulator, the designs that it learns from, and a test of its form."""

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.critics.base import DrawRows
from botorch_bed.critics.coupled.network import MOST_VALUES, CoupledEmulator
from botorch_bed.critics.coupled.runs import DrawDesigns, Outcomes, Runs
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.space import DesignSpace

FEWEST_RUNS = 150
_NUM_REPEATS, _NUM_REPEATED = 8, 8
_CLOSE_SHARE, _CLOSE_RADII = 0.25, (0.0, 0.003, 0.01, 0.03)
_OVERHANG = 0.15  # of the range: rows beyond a bound land on it, where optima often lie
_MOST_TESTED, _FURTHEST = 1000, 6.0
_NORMAL_ENOUGH = 0.03  # nats a value


def first_fit(
    runner: Runner,
    prior: Prior,
    space: DesignSpace,
    draw: DrawDesigns,
    *,
    count: int,
    num_steps: int,
    q: int,
    driven: bool,
    explored: bool,
    seed: int,
) -> CoupledEmulator | None:
    """Train one on `count` runs, unless the first few show that it cannot hold q such rows."""
    theta = prior.covering.sample(count - (_NUM_REPEATS - 1) * _NUM_REPEATED, seed)
    pairs = enumerate(zip(theta, draw(_NUM_REPEATED, split_seed(seed, "repeated")), strict=False))
    jobs = [
        Job(own.repeat(_NUM_REPEATS, 1), rows, split_seed(seed, "repeat", i))
        for i, (own, rows) in pairs
    ]
    repeated = Runs.of(runner, jobs)
    if repeated.y.isnan().any():
        return None
    outcomes = Outcomes.of(repeated.y.unflatten(0, (-1, _NUM_REPEATS)).transpose(0, 1))
    if q * len(outcomes.steps) > MOST_VALUES:
        return None
    runs = Runs.join(repeated, Runs.simulate(runner, theta[_NUM_REPEATED:], draw, seed))
    if runs.y.isnan().any():
        return None
    with seeded(seed):
        emulator = CoupledEmulator(
            space, prior.dim, outcomes.steps, outcomes.copies, driven, explored, q
        )
    emulator.theta_warp, emulator.y_warp = prior.warp, outcomes.warp
    emulator.learn(runs, num_steps=num_steps, seed=seed)
    return emulator


@torch.no_grad()
def is_normal_enough(emulator: CoupledEmulator, seed: int) -> bool:
    """By the nats a value that the skew and the tails of its latest residuals are worth."""
    runs = Runs(*(part[-_MOST_TESTED:] for part in emulator.runs[0]))
    residuals = emulator.residuals(runs, seed).flatten().clamp(-_FURTHEST, _FURTHEST)
    u = (residuals - residuals.mean()) / residuals.std()
    departure = u.pow(3).mean() ** 2 / 12 + (u.pow(4).mean() - 3) ** 2 / 48
    return bool(departure < _NORMAL_ENOUGH + 5 / len(u))


def of_rows(space: DesignSpace, rows: DrawRows, length: int, *, whole: bool) -> DrawDesigns:
    """Runs of these rows, some right beside the one before, which tells own noise from shared.

    With `whole`, each is an allowed design.
    """

    def draw(count: int, seed: int) -> Tensor:
        designs, rng = (
            rows(count * length, seed).unflatten(0, (count, length)),
            generator(seed, "close"),
        )
        radii = torch.tensor(_CLOSE_RADII[not space.allows_repeats :])
        radius = radii[torch.randint(len(radii), (count, length, 1), generator=rng)]
        unit = space.to_unit(designs.roll(1, 1)) + radius * torch.randn(
            designs.shape, generator=rng
        )
        is_close = torch.rand(count, length, 1, generator=rng) < _CLOSE_SHARE
        designs = torch.where(is_close, space.snap(space.from_unit(unit.clamp(0, 1))), designs)
        return _allowed(space, designs) if whole else designs

    return draw


def of_one(design: Tensor) -> DrawDesigns:
    return lambda count, seed: design.expand(count, -1, -1)


def among_rows(design: Tensor, rows: DrawRows) -> DrawDesigns:
    """This design, and as often others of its length from these rows."""

    def draw(count: int, seed: int) -> Tensor:
        designs = rows(count * len(design), seed).unflatten(0, (count, -1))
        designs[::2] = design
        return designs

    return draw


def of_designs(space: DesignSpace, q: int, centre: Tensor | None) -> DrawDesigns:
    """Whole designs: from all over the space, or with some values of one moved."""

    def draw(count: int, seed: int) -> Tensor:
        rng = generator(seed, "whole")
        level, spread, moved = torch.rand(3, count, 1, space.dim, generator=rng).double()
        unit = torch.rand(count, q, space.dim, generator=rng).double()
        if centre is None:
            # Rows that are all low, or all high, drive a system to where random ones never do.
            unit = level.lerp(unit, (2 * spread).clamp_max(1.0)) ** (4 ** (2 * moved - 1))
            return _allowed(space, space.designs_at(unit + _OVERHANG * (2 * unit - 1)))
        steps = (
            (0.4 * spread**2 + 0.02) * torch.randn(unit.shape, generator=rng) * (unit < moved + 0.2)
        )
        return _allowed(space, space.designs_at(space.to_unit(centre) + steps))

    return draw


def _allowed(space: DesignSpace, designs: Tensor) -> Tensor:
    if space.allows_repeats and not space.couples_rows and not len(space.fixed):
        return designs
    return torch.stack([space.project(design) for design in designs])
