"""Where the truth ranks in the posteriors of simulated experiments."""

from scipy.stats import binom

from botorch_bed.inference import Calibration
from botorch_bed.plots.canvas import BLUE, GREY, Plot, add_legend, literal, panels

_NUM_BINS = 10


def plot_calibration(calibration: Calibration) -> Plot:
    """Rank histograms. Flat is right, a U is overconfident, a hump too wide, a slope biased."""
    count = len(calibration.ranks)
    figure, all_axes = panels(len(calibration.names))
    low, high = binom.interval(0.99, count, 1 / _NUM_BINS)
    ranks, coverage = calibration.ranks.clamp(0, 1).T.numpy(), calibration.coverage()
    for axes, name, column, share in zip(all_axes, calibration.names, ranks, coverage, strict=True):
        axes.axhspan(low, high, color=GREY, alpha=0.25, lw=0, label="99% range if calibrated")
        axes.hist(column, _NUM_BINS, range=(0, 1), color=BLUE, alpha=0.7, rwidth=0.9)
        axes.axhline(count / _NUM_BINS, color="black", lw=0.8)
        axes.set_title(f"90% intervals cover {share:.0%}", fontsize="medium")
        axes.set(xlabel=f"rank of the true {literal(name)}", xlim=(0, 1))
    all_axes[0].set_ylabel("experiments")
    figure.heading(f"Calibration {'passed' if calibration.passed else 'FAILED'}")
    add_legend(figure, all_axes[0])
    return figure
