"""The first simulations of an emulator, and its first fit."""

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.base import DrawRows
from botorch_bed.critics.emulator.measurements import MOST_KEPT, Measurements
from botorch_bed.critics.emulator.network import Emulator
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

FEWEST_TO_FIT = 100
# Enough repeated runs, and measurements in them, to show the size of the noise.
_TWIN_RUNS, _TWIN_MEASUREMENTS = 64, 2000
# At one row the outcomes vary with theta alone, which is learned sooner.
_STEPS_AT_ROWS, _STEPS_AT_ONE_ROW = 1500, 800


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
    num_twins = min(count // 6, max(_TWIN_RUNS, _TWIN_MEASUREMENTS // rows_per_run))
    theta = prior.covering.sample(count - num_twins, split_seed(seed, "theta"))

    def twice(name: str) -> Measurements:
        return Measurements.simulate(
            runner,
            theta[:num_twins],
            lambda size, _: draw_rows(size, split_seed(seed, "twins")),
            rows_per_run=rows_per_run,
            keep=max(_TWIN_MEASUREMENTS, keep * num_twins // count),
            seed=split_seed(seed, name),
        )

    first, second = twice("first"), twice("second")
    rest = Measurements.simulate(
        runner, theta[num_twins:], draw_rows, rows_per_run=rows_per_run, keep=keep, seed=seed
    )
    data = Measurements.join(first, second, rest)
    can_fail = runner.simulator.on_failure == "missing"
    emulator = Emulator.untrained(
        space,
        data,
        second.y,
        can_fail=can_fail,
        seed=seed,
        explored=explored,
        run_length=rows_per_run,
    )
    emulator.learn(data, num_steps=num_steps, seed=seed)
    return emulator


def fit_at(
    runner: Runner, prior: Prior, rows: Tensor, count: int, rows_per_run: int, seed: int
) -> Emulator:
    """`first_fit` for just these rows, with room in its inputs for others around them."""
    if count < FEWEST_TO_FIT:
        raise BudgetError(
            f"max_simulations={runner.max_simulations} leaves too few to learn the likelihood "
            "from, after the checks on the simulator. Allow at least 1,000."
        )
    return first_fit(
        runner,
        prior,
        space_around(rows),
        among(rows),
        count=count,
        rows_per_run=rows_per_run,
        keep=MOST_KEPT,
        num_steps=_STEPS_AT_ROWS if len(rows) > 1 else _STEPS_AT_ONE_ROW,
        seed=seed,
    )


def space_around(rows: Tensor) -> DesignSpace:
    low, high = rows.aminmax(dim=0)
    return DesignSpace(torch.stack([low - (high - low) / 2, high + (high - low) / 2]))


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
