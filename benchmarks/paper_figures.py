"""Drawing the paper's four figures."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from torch import Tensor
from torch.special import ndtri

from botorch_bed.benchmark.likelihoods import Rabi
from botorch_bed.benchmark.truth import REFERENCE_EIG
from botorch_bed.methods import Checkpoint
from botorch_bed.plots.canvas import BLUE, GREY, ORANGE, Plot, add_legend, panels
from botorch_bed.problems import pk, rabi

_COLOURS = {"SMILE+GES": ORANGE, "MINE+SGD": BLUE, "MINE+BO": "#1b9e77"}
_RABI_PRIOR = ((1.0, 5.0), (-7.0, 7.0))


class Belief(NamedTuple):
    """`n x p` thetas and their weights."""

    theta: Tensor
    weights: Tensor

    def moments(self) -> Tensor:
        """`p x 2`: each parameter's mean and sd."""
        mean = self.weights @ self.theta
        return torch.stack([mean, (self.weights @ (self.theta - mean).square()).sqrt()], 1)


@dataclass(frozen=True)
class Trial:
    """One search, and the posteriors after one experiment with its design."""

    problem: str
    method: str
    seed: int
    design: Tensor
    history: list[Checkpoint]
    true_eig: float
    num_simulations: int
    cpu_seconds: float
    learned: Belief
    exact: Belief

    @property
    def q(self) -> int:
        return len(self.design)


def plot_bounds(trials: list[Trial]) -> Plot:
    """Figures 1 and 2: each method's own estimate as it trains, and its design's true EIG."""
    sizes = sorted({trial.q for trial in trials})
    figure, all_axes = panels(len(sizes), 2.5, 2.6)
    for axes, q in zip(all_axes, sizes, strict=True):
        for trial in (trial for trial in trials if trial.q == q):
            colour = _COLOURS[trial.method]
            points = [(point.seconds, point.estimate.value) for point in trial.history]
            label = None if trial.seed else trial.method
            axes.plot(*zip(*points, strict=True), color=colour, label=label, linewidth=0.8)
            axes.axhline(trial.true_eig, color=colour, linestyle=":", linewidth=0.8)
        random, best = REFERENCE_EIG[trials[0].problem][q]
        axes.plot([], [], color="black", linestyle=":", label="true EIG of the final design")
        axes.axhspan(random, best, color=GREY, alpha=0.2, label="from random to best design")
        axes.set(title=f"{trials[0].problem}, q={q}", xlabel="Seconds", ylim=(0, 1.6 * best))
    all_axes[0].set_ylabel("Own estimate, nats")
    add_legend(figure, all_axes[0])
    return figure


def plot_marginals(trials: list[Trial]) -> Plot:
    """Figure 3: the critics' posteriors on pk, and the exact ones for the same outcomes."""
    problem, sizes = pk(), sorted({trial.q for trial in trials})
    figure = Plot(9.0, 2.1 * len(sizes) + 0.6)
    for row, q in enumerate(sizes):
        for column, truth in enumerate(problem.true_theta):
            axes = figure.panel(len(sizes), 3, 3 * row + column)
            span = (0.2 * truth, 1.6 * truth)
            for trial in (trial for trial in trials if trial.q == q):
                colour = _COLOURS[trial.method]
                axes.plot(*_marginal(trial.learned, column, span), color=colour, label=trial.method)
                axes.plot(*_marginal(trial.exact, column, span), color=colour, linestyle=":")
            axes.plot([], [], color="black", linestyle=":", label="exact, for the same outcomes")
            axes.axvline(truth, color="red", linewidth=0.8)
            axes.set(xlabel=problem.model.parameter_names[column], yticks=[])
            axes.set_ylabel("" if column else f"q={q}")
    add_legend(figure, axes)
    return figure


def _marginal(belief: Belief, column: int, span: tuple[float, float]) -> tuple[np.ndarray, ...]:
    mass, edges = np.histogram(belief.theta[:, column], 200, span, weights=belief.weights)
    return (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(mass, 2.5) / np.diff(edges)


def plot_tuning(trials: list[Trial]) -> Plot:
    """Figure 4: designs over the true counts, and posteriors with the exact 90% region outlined."""
    sizes, methods = sorted({t.q for t in trials}), list(dict.fromkeys(t.method for t in trials))
    shape = (2 * len(methods), len(sizes))
    figure = Plot(1.7 * len(sizes) + 0.4, 1.6 * shape[0])
    for trial in trials:
        column = sizes.index(trial.q)
        place = 2 * methods.index(trial.method) * len(sizes) + column
        above, below = (figure.panel(*shape, index) for index in (place, place + len(sizes)))
        _draw_design(above, trial)
        _draw_posterior(below, trial)
        if column == 0:
            above.set_ylabel(f"{trial.method}\ndetuning by t")
            below.set_ylabel("f_c by B")
    return figure


def _draw_design(axes: Axes, trial: Trial) -> None:
    low, high = torch.tensor(_RABI_PRIOR, dtype=torch.float64).T
    z = ndtri((low.new_tensor(rabi().true_theta) - low) / (high - low))
    rows = torch.cartesian_prod(torch.linspace(0, 1, 101), torch.linspace(-10, 10, 101))
    counts = Rabi(rows.double()).moments(z)[0].view(101, 101)
    axes.imshow(counts.T, "gray", origin="lower", extent=(0, 1, -10, 10), aspect="auto")
    size, colour = 3.5 if trial.q <= 50 else 1.2, _COLOURS[trial.method]
    axes.plot(*trial.design.T, "o", markersize=size, color=colour, clip_on=False)
    axes.set_title(f"q={trial.q}, EIG {trial.true_eig:.2f}", fontsize=10)


def _image(belief: Belief) -> np.ndarray:
    strength, centre = belief.theta.numpy().T
    mass = np.histogram2d(strength, centre, 50, _RABI_PRIOR, weights=belief.weights.numpy())[0]
    return gaussian_filter(mass.T, 1.2)


def _draw_posterior(axes: Axes, trial: Trial) -> None:
    learned, exact = _image(trial.learned), _image(trial.exact)
    extent = (*_RABI_PRIOR[0], *_RABI_PRIOR[1])
    axes.imshow(learned, "Blues", origin="lower", extent=extent, aspect="auto", vmin=0)
    masses = np.sort(exact, None)
    level = masses[np.searchsorted(masses.cumsum(), 0.1)]
    axes.contour(exact, [level], colors="black", linewidths=0.7, extent=extent)
    axes.plot(*rabi().true_theta, "ro", markersize=3)
