"""A study's schedules, and how precisely a design will fix each parameter."""

import numpy as np
import pandas as pd

from botorch_bed.methods.result import DesignResult
from botorch_bed.plots.axes import label_variable
from botorch_bed.plots.canvas import BLUE, GREY, ORANGE, Plot, add_legend, literal, panels

_MOST_GROUPS, _MOST_VARIABLES = 24, 4


def plot_schedules(result: DesignResult, windows: pd.DataFrame | None = None) -> Plot:
    """A line of measurements for each group, with a panel for each variable that varies in a run.

    `windows`, from `result.windows()`, are drawn as bars.
    """
    space, schedules = result.space, result.schedules[:_MOST_GROUPS].cpu().double()
    varies = ~space.is_per_run & (space.bounds[0] < space.bounds[1])
    columns = varies.nonzero()[:, 0].tolist()[:_MOST_VARIABLES] or [0]
    figure, all_axes = panels(
        len(columns), 7.5 if len(columns) == 1 else 4.8, 1.4 + 0.5 * len(schedules)
    )
    for axes, column in zip(all_axes, columns, strict=True):
        name = space.names[column]
        if windows is not None and f"{name} from" in windows:
            own = windows[windows.iloc[:, 0] < len(schedules)]
            ends = own[f"{name} from"], own[f"{name} to"]
            axes.hlines(own.iloc[:, 0], *ends, color="#bcd6ec", lw=11, label="sampling windows")
        for group, schedule in enumerate(schedules):
            places, counts = schedule[:, column].unique(return_counts=True)
            label = None if group else "measurements, with the number of any repeats"
            axes.scatter(places, [group] * len(places), color=ORANGE, zorder=3, label=label)
            for place, count in zip(places[counts > 1], counts[counts > 1].tolist(), strict=True):
                axes.annotate(
                    count, (place, group), (0, 7), textcoords="offset points", ha="center"
                )
        axes.set(ylim=(len(schedules) - 0.5, -0.6), yticks=[])
        axes.grid(axis="y", alpha=0.3)
        label_variable(axes, "x", space, column)
    all_axes[0].set_yticks(range(len(schedules)), _group_labels(result)[:_MOST_GROUPS])
    figure.heading(f"Schedules, EIG {result.eig.value:.2f} nats")
    add_legend(figure, all_axes[0])
    return figure


def plot_precision(precision: DesignResult | pd.DataFrame) -> Plot:
    """Each expected sd as a share of the prior's, from a result or `expected_precision`'s table."""
    table = precision.precision() if isinstance(precision, DesignResult) else precision
    figure, (axes,) = panels(1, 7.0, 1.0 + 0.32 * len(table))
    places, shares = np.arange(len(table)), (table["expected_sd"] / table["prior_sd"]).fillna(1.0)
    axes.barh(places, 1.0, color=GREY, alpha=0.25, label="prior")
    for chosen, color, label in (
        (table["identified"], BLUE, "expected"),
        (~table["identified"], ORANGE, "expected, but not identified"),
    ):
        if chosen.any():
            axes.barh(places[chosen], shares[chosen], color=color, label=label)
    for place, row in enumerate(table.itertuples()):
        axes.text(1.03, place, f"{row.prior_sd:.3g} to {row.expected_sd:.3g}", va="center")
    axes.set_yticks(places, [literal(name) for name in table.index])
    axes.set(xlim=(0, 1.4), xticks=np.linspace(0, 1, 6), ylim=(len(table) - 0.5, -0.5))
    axes.set(xlabel="standard deviation, as a share of the prior's", title="Expected precision")
    add_legend(figure, axes)
    return figure


def _group_labels(result: DesignResult) -> list[str]:
    space, study, labels = result.space, result.study, []
    given = study.given_columns if study else []
    for size, schedule in zip(study.sizes if study else (1,), result.schedules, strict=True):
        settings = [
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for j, (name, value) in enumerate(
                zip(space.names, space.labels(schedule[:1])[0], strict=True)
            )
            if name in space.per_run and (j not in given or size == 1)
        ]
        labels.append(literal(", ".join([f"{size} run{'s' * (size > 1)}", *settings])))
    return labels
