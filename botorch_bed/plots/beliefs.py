"""Beliefs about theta: a posterior beside its prior, and one that narrows round after round."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.inference import Posterior
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.models.priors.base import discrete_columns
from botorch_bed.plots.canvas import BLUE, GREY, ORANGE, Plot, add_legend, literal, panels

_MOST_PAIRED = 5
_NUM_DRAWS, _NUM_PRIOR_DRAWS, _NUM_DOTS = 10_000, 40_000, 1500
# The view takes in the prior only as far as this many widths of the posterior to each side.
_REACH = 1.0
_NARROW = 100  # values this many times the width of their view need long labels


def plot_posterior(posterior: Posterior, truth: ArrayLike | None = None) -> Plot:
    """Each parameter and derived target over its prior, and each pair if there are few."""
    targets = posterior.targets if posterior.targets and posterior.targets.functions else None
    names = [literal(name) for name in (*posterior.names, *(targets.names if targets else ()))]
    after = posterior.marginal_draws(_NUM_DRAWS, 0).numpy()
    before = _with_targets(posterior.base.sample(_NUM_PRIOR_DRAWS, 0), targets)
    true = None if truth is None else _with_targets(_as_theta(truth, posterior)[None], targets)[0]
    if paired := 1 < len(names) <= _MOST_PAIRED:
        size = len(names)
        figure = Plot(2.2 * size + 1.2, 2.0 * size + 1.0)
        diagonal = [figure.panel(size, size, index * (size + 1)) for index in range(size)]
    else:
        figure, diagonal = panels(len(names))
    for index, axes in enumerate(diagonal):
        _draw_marginal(axes, after[:, index], before[:, index])
        names[index] = _label_ticks(axes, "x", names[index], axes.get_xlim())
        axes.set_xlabel(names[index])
        if true is not None:
            axes.axvline(true[index], color=ORANGE, label="truth")
    for row in range(len(names) if paired else 0):
        for column in range(row):
            axes, pair = figure.panel(size, size, row * size + column), [column, row]
            for draws, color in ((before, GREY), (after, BLUE)):
                x, y = draws[:_NUM_DOTS, pair].T
                axes.scatter(x, y, s=4, color=color, alpha=0.3, lw=0)
            if true is not None:
                axes.plot(*true[pair], "+", color=ORANGE, ms=12, mew=2)
            axes.set(xlabel=names[column], xlim=diagonal[column].get_xlim())
            axes.set(ylabel=names[row], ylim=diagonal[row].get_xlim())
            for side, own in (("x", column), ("y", row)):
                _label_ticks(axes, side, "", diagonal[own].get_xlim())
    add_legend(figure, diagonal[0])
    return figure


def plot_narrowing(beliefs: Sequence[Prior], truth: ArrayLike | None = None) -> Plot:
    """Central intervals by round, from `model.prior` and then each round's posterior."""
    if len(beliefs) < 2 or not all(isinstance(belief, Prior) for belief in beliefs):
        raise InputError(
            "Expected a list of at least two beliefs, such as model.prior and then "
            "loop.posterior() after each round."
        )
    shares, rounds = [0.05, 0.25, 0.5, 0.75, 0.95], np.arange(len(beliefs))
    levels = np.stack([np.quantile(b.sample(4000, 0).numpy(), shares, axis=0) for b in beliefs])
    true = None if truth is None else _as_theta(truth, beliefs[0]).tolist()
    figure, all_axes = panels(beliefs[0].dim)
    for index, axes in enumerate(all_axes):
        lowest, low, median, high, highest = levels[:, :, index].T
        axes.fill_between(rounds, lowest, highest, color=BLUE, alpha=0.18, lw=0, label="90%")
        axes.fill_between(rounds, low, high, color=BLUE, alpha=0.35, lw=0, label="50%")
        axes.plot(rounds, median, color=BLUE, label="median")
        if true is not None:
            axes.axhline(true[index], color=ORANGE, ls="--", label="truth")
        axes.set(xlabel="round", ylabel=literal(beliefs[0].names[index]), xlim=(0, rounds[-1]))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    add_legend(figure, all_axes[0])
    return figure


def _draw_marginal(axes: Axes, after: np.ndarray, before: np.ndarray) -> None:
    values = np.unique(before)
    if len(values) <= 40 and discrete_columns(torch.from_numpy(before[:, None])):
        gap = np.diff(values).min() if len(values) > 1 else abs(values[0]) or 1.0
        edges = np.stack([values - 0.4 * gap, values + 0.4 * gap], 1).flatten()
        prior_edges = edges
    else:
        low, high = _view(after, before)
        edges, prior_edges = np.linspace(low, high, 61), np.linspace(low, high, 31)
    for draws, bins, color, alpha, label in (
        (before, prior_edges, GREY, 0.4, "prior"),
        (after, edges, BLUE, 0.75, "posterior"),
    ):
        density = np.histogram(draws, bins)[0] / len(draws) / np.diff(bins)
        axes.stairs(density, bins, fill=True, color=color, alpha=alpha, label=label)
    axes.set(xlim=(edges[0], edges[-1]), yticks=[])
    axes.spines["left"].set_visible(False)


def _label_ticks(axes: Axes, side: str, name: str, view: tuple[float, float]) -> str:
    """Few and short ticks. In a narrow view they count from a value, which the name then gives."""
    (low, high), axis = view, getattr(axes, f"{side}axis")
    ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    is_narrow = max(abs(low), abs(high)) > _NARROW * (high - low)
    origin, step = (
        ticks[len(ticks) // 2] if is_narrow else 0.0,
        np.diff(ticks).min(initial=high - low),
    )
    axis.set_ticks(ticks, [f"{round((tick - origin) / step) * step + 0.0:.4g}" for tick in ticks])
    return f"{name} {'-' if origin > 0 else '+'} {abs(origin):.13g}" if is_narrow else name


def _view(after: np.ndarray, before: np.ndarray) -> tuple[float, float]:
    (low, high), (least, most) = np.quantile([after, before[: len(after)]], [0.003, 0.997], 1).T
    width = (high - low) or (most - least) or 1.0
    return (
        np.clip(least, low - _REACH * width, low - 0.05 * width),
        np.clip(most, high + 0.05 * width, high + _REACH * width),
    )


def _with_targets(theta: torch.Tensor, targets: Targets | None) -> np.ndarray:
    return (theta if targets is None else torch.cat([theta, targets(theta)], 1)).numpy()


def _as_theta(truth: ArrayLike, belief: Prior) -> torch.Tensor:
    theta = as_float64(truth, "truth").flatten()
    if len(theta) != belief.dim:
        raise InputError(
            f"Expected a true value for each of {list(belief.names)}, but got {len(theta)}."
        )
    return theta
