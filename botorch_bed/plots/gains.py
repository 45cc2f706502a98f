"""Expected information gains: over the course of a search, and against the size of a design."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from botorch_bed.methods.questions import EigCurve
from botorch_bed.methods.result import DesignResult
from botorch_bed.plots.axes import label_variable
from botorch_bed.plots.canvas import BLUE, ORANGE, Plot, add_legend, panels

_MOST_DOTS = 20_000
_MOST_DOTS_IN_ALL = 200_000
_MOST_TICKS = 12
_LOG_RATIO = 30


def plot_convergence(result: DesignResult) -> Plot:
    """The search's own estimates, the final one from fresh simulations, and how the rows moved."""
    history = result.history
    num_variables = result.space.dim if history else 0
    figure, (first, *others) = panels(1 + num_variables, 4.2, 3.2)
    if history:
        counts = np.array([point.num_simulations for point in history])
        value, stderr = np.array([(p.estimate.value, p.estimate.stderr) for p in history]).T
        first.fill_between(counts, value - 2 * stderr, value + 2 * stderr, fc=BLUE, alpha=0.2)
        first.plot(counts, value, ".-", color=BLUE, label="the search's own estimate")
    if not result.interrupted:
        first.errorbar(
            _spent(result),
            result.eig.value,
            2 * result.eig.stderr,
            fmt="o",
            color=ORANGE,
            capsize=4,
            label="final estimate ± 2 s.e.",
        )
    first.set_ylabel("EIG (nats)")
    first.set_ylim(bottom=min(0.0, first.get_ylim()[0]), top=max(0.1, 1.05 * first.get_ylim()[1]))
    for column, axes in enumerate(others):
        _draw_rows(axes, result, column)
    for axes in (first, *others):
        axes.set(xlabel="simulations", xlim=(0, 1.05 * _spent(result)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.heading("Convergence" + " (interrupted)" * result.interrupted)
    add_legend(figure, first)
    return figure


def plot_eig_curve(curve: EigCurve) -> Plot:
    """The best design's EIG for each number of measurements."""
    table = curve.summary()
    figure, (axes,) = panels(1, 6.4, 3.6)
    label = "lower bound ± 2 s.e."
    axes.errorbar(
        table.index, table.eig, 2 * table.stderr, fmt="o-", c=BLUE, capsize=4, label=label
    )
    if len(capped := table[table["at ceiling"]]):
        label = "at the bound's ceiling: may be far higher"
        axes.plot(capped.index, capped.eig, "^", color=ORANGE, ms=10, zorder=3, label=label)
    if table.index.max() >= _LOG_RATIO * table.index.min():
        axes.set_xscale("log")
        axes.minorticks_off()
    if len(table) <= _MOST_TICKS:
        axes.set_xticks(table.index, [f"{value:g}" for value in table.index])
    elif axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    xlabel = "number of measurements" if curve.axis == "q" else "the most that it may cost"
    axes.set(xlabel=xlabel, ylabel="EIG (nats)", title="How many are enough?")
    axes.set_ylim(bottom=min(0.0, axes.get_ylim()[0]))
    axes.grid(alpha=0.3)
    add_legend(figure, axes)
    return figure


def _spent(result: DesignResult) -> int:
    """The runs of a table's emulator are in the history alone."""
    return max([1, result.num_simulations, *(point.num_simulations for point in result.history)])


def _draw_rows(axes: Axes, result: DesignResult, column: int) -> None:
    most = min(_MOST_DOTS, _MOST_DOTS_IN_ALL // result.space.dim)
    step = 1 + len(result.history) * len(result.design) // most
    points = result.history[::step]
    values = torch.cat([point.design[:, column] for point in points]).numpy()
    counts = np.repeat([point.num_simulations for point in points], [len(p.design) for p in points])
    final = result.design[:, column].tolist()
    axes.scatter(counts, values, s=16 if len(points) < 20 else 8, color=BLUE, alpha=0.5, lw=0)
    axes.scatter([_spent(result)] * len(final), final, s=20, color=ORANGE, alpha=0.7, lw=0)
    label_variable(axes, "y", result.space, column)
