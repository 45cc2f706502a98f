"""The first simulations of an emulator, and its first fit."""

from collections.abc import Callable

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.emulator.measurements import Measurements
from botorch_bed.critics.emulator.network import Emulator
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

DrawRows = Callable[[int, int], Tensor]


def first_fit(
    runner: Runner,
    prior: Prior,
    space: DesignSpace,
    draw_rows: DrawRows,
    *,
    count: int,
    rows_per_run: int,
    keep: int,
    num_steps: int,
    seed: int,
    explored: bool = False,
) -> Emulator:
    """Train a new emulator on `count` runs, of which a few are repeated to show the noise."""
    num_twins = min(count // 6, max(64, 2000 // rows_per_run))
    theta = prior.covering.sample(count - num_twins, split_seed(seed, "theta"))

    def twice(name: str) -> Measurements:
        return Measurements.simulate(
            runner,
            theta[:num_twins],
            lambda size, _: draw_rows(size, split_seed(seed, "twins")),
            rows_per_run=rows_per_run,
            keep=max(2000, keep * num_twins // count),
            seed=split_seed(seed, name),
        )

    first, second = twice("first"), twice("second")
    rest = Measurements.simulate(
        runner, theta[num_twins:], draw_rows, rows_per_run=rows_per_run, keep=keep, seed=seed
    )
    data = Measurements.join(first, second, rest)
    can_fail = runner.simulator.on_failure == "missing"
    emulator = Emulator.untrained(space, data, second.y, can_fail=can_fail, seed=seed)
    emulator.run_length, emulator.explored = rows_per_run, explored
    emulator.learn(data, num_steps=num_steps, seed=seed)
    return emulator


def among(rows: Tensor) -> DrawRows:
    """Draws of these rows, with replacement."""
    return lambda count, seed: rows[torch.randint(len(rows), (count,), generator=generator(seed))]


def anywhere(space: DesignSpace) -> DrawRows:
    """Draws of rows from all over a space, its faces and its fixed rows included."""

    def draw(count: int, seed: int) -> Tensor:
        rows = space.candidate_rows(min(count, 16_384), seed)
        extra = space.fixed.repeat(len(rows) // (10 * len(space.fixed) + 1) + 1, 1)
        return among(torch.cat([rows, extra]))(count, seed)

    return draw


def near(space: DesignSpace, design: Tensor, radii: tuple[float, ...]) -> DrawRows:
    """Draws of a design's rows, each moved in unit coordinates by one of `radii`."""

    def draw(count: int, seed: int) -> Tensor:
        rows, rng = among(design)(count, seed), generator(seed, "near")
        radius = torch.tensor(radii)[torch.randint(len(radii), (count, 1), generator=rng)]
        unit = space.to_unit(rows) + radius * torch.randn(rows.shape, generator=rng)
        return torch.where(radius > 0, space.snap(space.from_unit(unit.clamp(0, 1))), rows)

    return draw
