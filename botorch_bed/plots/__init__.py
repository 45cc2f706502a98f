"""Matplotlib figures. None of them goes through pyplot, so the backend is left as it is."""

from botorch_bed.plots.beliefs import plot_narrowing, plot_posterior
from botorch_bed.plots.calibration import plot_calibration
from botorch_bed.plots.design import plot_design
from botorch_bed.plots.gains import plot_convergence, plot_eig_curve
from botorch_bed.plots.study import plot_precision, plot_schedules

__all__ = [
    "plot_calibration",
    "plot_convergence",
    "plot_design",
    "plot_eig_curve",
    "plot_narrowing",
    "plot_posterior",
    "plot_precision",
    "plot_schedules",
]
