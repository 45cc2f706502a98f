"""Expected information gains: over the course of a search, and against the size of a design."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from botorch_bed.plots.canvas import BLUE, ORANGE, Plot, add_legend, panels
from botorch_bed.plots.design import label_variable
from botorch_bed.result import DesignResult

_MOST_VARIABLES = 2
_MOST_DOTS = 20_000


def plot_convergence(result: DesignResult) -> Plot:
    """The search's own estimates, the final one from fresh simulations, and how the rows moved."""
    history = result.history
    num_variables = min(result.space.dim, _MOST_VARIABLES) if history else 0
    figure, (first, *others) = panels(1 + num_variables, 4.2, 3.2)
    if history:
        counts = np.array([point.num_simulations for point in history])
        value, stderr = np.array([(p.estimate.value, p.estimate.stderr) for p in history]).T
        first.fill_between(counts, value - 2 * stderr, value + 2 * stderr, fc=BLUE, alpha=0.2)
        first.plot(counts, value, ".-", color=BLUE, label="the search's own estimate")
    if not result.interrupted:
        first.errorbar(
            result.num_simulations,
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
        axes.set(xlabel="simulations", xlim=(0, 1.05 * result.num_simulations))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.suptitle("Convergence" + " (interrupted)" * result.interrupted)
    add_legend(figure, first)
    return figure


def _draw_rows(axes: Axes, result: DesignResult, column: int) -> None:
    step = 1 + len(result.history) * len(result.design) // _MOST_DOTS
    points = result.history[::step]
    values = torch.stack([point.design[:, column] for point in points]).numpy()
    counts = np.repeat([point.num_simulations for point in points], values.shape[1])
    final = result.design[:, column].tolist()
    axes.scatter(counts, values, s=10, color=BLUE, alpha=0.5, lw=0)
    axes.scatter([result.num_simulations] * len(final), final, s=20, color=ORANGE, alpha=0.7, lw=0)
    label_variable(axes, "y", result.space, column)
