"""A design, over the outcomes that the prior expects."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter
from torch import Tensor

from botorch_bed.core.errors import InputError, SimulatorError
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.methods.result import DesignResult
from botorch_bed.models.simulators import Runner
from botorch_bed.plots.axes import MOST_LABELS, label_variable
from botorch_bed.plots.canvas import BLUE, ORANGE, Plot, add_legend, literal, panels
from botorch_bed.plots.study import plot_schedules
from botorch_bed.space import DesignSpace

MAX_SIMULATIONS = 2000
_FEWEST_CURVES, _NUM_CURVES = 8, 40
_NUM_FOR_MAP = 100
_GRID_SIDES = {1: (12, 100), 2: (8, 30)}  # the fewest and the most steps, by number of variables


def plot_design(
    result: DesignResult,
    outcomes: Sequence[str] | None = None,
    *,
    max_simulations: int = MAX_SIMULATIONS,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Plot:
    """The design over prior-predictive curves, with a panel for each outcome.

    Two variables get a map of the outcomes' spread, and more get a line through the variables for
    each row. With few simulations, or a simulator that refuses a grid, only the design's own rows
    are simulated. A study gets `plot_schedules`.
    """
    runner = Runner(
        result.model.simulator, len(result.design), max_simulations=max_simulations, n_jobs=n_jobs
    )
    return draw_design(result, outcomes, runner, split_seed(resolve_seed(seed), "plot"))


def draw_design(
    result: DesignResult, outcomes: Sequence[str] | None, runner: Runner, seed: int
) -> Plot:
    """`plot_design`, for a caller that counts the simulations."""
    if result.study is not None and (result.study.num_runs > 1 or result.space.per_run):
        return plot_schedules(result)
    space, design = result.space, result.design.to("cpu", torch.float64)
    grid, y = _simulate(result, design, runner, seed)
    names = _outcome_names(outcomes, y.shape[2])
    apart = grid is None and space.dim > 1
    figure, all_axes = panels(len(names) + apart, 6.4 if len(names) + apart == 1 else 4.8, 3.9)
    if apart:
        _draw_rows(all_axes.pop(0), space, design)
    for index, (axes, name) in enumerate(zip(all_axes, names, strict=True)):
        if apart:
            _draw_by_row(axes, y[..., index], name)
        elif grid is not None and space.dim == 2:
            _draw_map(axes, space, design, grid, y[..., index], name)
        else:
            _draw_curves(axes, space, design, grid, y[..., index], name)
    worth = "interrupted" if result.interrupted else f"EIG {result.eig.value:.2f} nats"
    figure.heading(f"Design of {len(design)} measurement{'s' * (len(design) > 1)}, {worth}")
    add_legend(figure, all_axes[0])
    return figure


def _simulate(
    result: DesignResult, design: Tensor, runner: Runner, seed: int
) -> tuple[Tensor | None, np.ndarray]:
    """Outcomes over a grid, and the grid; or else `None` and those at the design's own rows."""
    space, budget = result.space, runner.affordable(MAX_SIMULATIONS)
    wanted = _NUM_FOR_MAP if space.dim == 2 else _NUM_CURVES
    theta = result.model.prior.sample(wanted, seed)
    if space.dim in _GRID_SIDES and (space.bounds[0] < space.bounds[1]).all():
        (fewest, most), num_rows = _GRID_SIDES[space.dim], budget * len(design)
        side = min(most, max(fewest, math.floor((num_rows / wanted) ** (1 / space.dim))))
        steps = [torch.linspace(0, 1, side, dtype=torch.float64)] * space.dim
        grid = space.from_unit(torch.stack(torch.meshgrid(*steps, indexing="ij"), -1))
        rows, places = space.snap(grid).flatten(0, -2).unique(dim=0, return_inverse=True)
        count = min(wanted, budget, num_rows // len(rows))
        try:
            if count >= _FEWEST_CURVES:
                y = runner.run(theta[:count], rows, seed).numpy()
                return (rows, y) if space.dim == 1 else (grid, y[:, places.numpy()])
        except SimulatorError:
            # It may take only designs like the real one. The failed try is charged in full.
            runner.charge(math.ceil(count * max(1, len(rows) / len(design))))
    count = min(_NUM_CURVES, runner.affordable(_NUM_CURVES))
    if count < 1:
        return None, np.full((1, len(design), runner.simulator.num_outcomes or 1), np.nan)
    return None, runner.run(theta[:count], design, seed).numpy()


def _outcome_names(outcomes: Sequence[str] | None, count: int) -> list[str]:
    if outcomes is None:
        return ["outcome"] if count == 1 else [f"outcome {index + 1}" for index in range(count)]
    names = [outcomes] if isinstance(outcomes, str) else list(outcomes)
    if len(names) != count:
        raise InputError(f"Expected a name for each of {count} outcomes, but got {names}.")
    return [literal(name) for name in names]


def _draw_curves(
    axes: Axes, space: DesignSpace, design: Tensor, grid: Tensor | None, y: np.ndarray, name: str
) -> None:
    style = "." if grid is None or space.categories else "-"
    lines = axes.plot((design if grid is None else grid)[:, 0].numpy(), y.T, style, color=BLUE)
    for line in lines:
        line.set(alpha=0.3, linewidth=0.8)
    lines[0].set_label("simulations from the prior")
    places, counts = _clusters(space, design)
    marks = [axes.axvline(x, color=ORANGE, lw=1.3, alpha=0.85) for x in places[:, 0]]
    marks[0].set_label("measurements")
    for (x,), count in zip(places, counts, strict=True):
        if count > 1 and len(places) <= MOST_LABELS:
            axes.text(x, 1.01, count, transform=axes.get_xaxis_transform(), ha="center", c=ORANGE)
            marks[0].set_label("measurements, with the number of repeats")
    axes.set_ylabel(name)
    label_variable(axes, "x", space, 0)


def _draw_map(
    axes: Axes, space: DesignSpace, design: Tensor, grid: Tensor, y: np.ndarray, name: str
) -> None:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all may have failed
        spread = np.nanstd(y, 0).reshape(grid.shape[:2])
    # A little blur evens out the error of so few simulations, but never across categories.
    spread = gaussian_filter(spread, [0.7 * (name not in space.categories) for name in space.names])
    mesh = axes.pcolormesh(*grid.movedim(-1, 0).numpy(), spread, cmap="Blues", shading="gouraud")
    axes.figure.colorbar(mesh, ax=axes, label=f"sd of {name} under the prior")
    places, counts = _clusters(space, design)
    label = "measurements" + ", with the number of repeats" * bool(counts.max() > 1)
    axes.scatter(places[:, 0], places[:, 1], s=55, color=ORANGE, edgecolor="white", label=label)
    for place, count in zip(places, counts, strict=True):
        if count > 1 and len(places) <= MOST_LABELS:
            axes.annotate(count, place, xytext=(5, 5), textcoords="offset points", color=ORANGE)
    label_variable(axes, "x", space, 0)
    label_variable(axes, "y", space, 1)


def _draw_rows(axes: Axes, space: DesignSpace, design: Tensor) -> None:
    alpha = max(0.05, min(0.7, 8 / len(design)))
    unit = space.to_unit(design).unique(dim=0).T.numpy()
    axes.plot(unit, "o-", color=ORANGE, alpha=alpha, lw=1, ms=4)
    shown = range(0, space.dim, math.ceil(space.dim / MOST_LABELS))
    axes.set_xticks(shown, [literal(space.names[j]) for j in shown], rotation=90 * (space.dim > 6))
    axes.set_yticks([0, 1], ["lower\nbound", "upper\nbound"])
    axes.set(ylim=(-0.05, 1.05), title="A line for each measurement")
    axes.grid(axis="x")


def _draw_by_row(axes: Axes, y: np.ndarray, name: str) -> None:
    rows = np.broadcast_to(np.arange(1, y.shape[1] + 1), y.shape)
    axes.scatter(rows, y, s=12, color=BLUE, alpha=0.35, lw=0, label="simulations from the prior")
    axes.set(xlabel="measurement", ylabel=name, title="What each may show")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _clusters(space: DesignSpace, design: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Rows too close to tell apart in a picture, as one of them and their number."""
    unit, centres = space.to_unit(design).numpy(), []
    owners = np.full(len(unit), -1)
    while (open_rows := owners < 0).any():
        centres.append(int(open_rows.argmax()))
        near = np.abs(unit - unit[centres[-1]]).max(1) < 0.005 * space.dim
        near[centres[-1]] = True
        owners[open_rows & near] = len(centres) - 1
    return design[centres].numpy(), np.bincount(owners)
