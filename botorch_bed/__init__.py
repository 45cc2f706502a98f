"""Bayesian experimental design for black-box simulators."""

from botorch_bed.errors import BedError, BedWarning, BudgetError, InputError, SimulatorError
from botorch_bed.estimate import Estimate
from botorch_bed.estimation import estimate_eig
from botorch_bed.model import SimulatorModel
from botorch_bed.optimization import optimize_design
from botorch_bed.questions import compare_designs, eig_curve, which_model
from botorch_bed.result import DesignResult, load_result
from botorch_bed.sequential import DesignLoop
from botorch_bed.space import DesignSpace, LinearConstraint

__all__ = [
    "BedError",
    "BedWarning",
    "BudgetError",
    "DesignLoop",
    "DesignResult",
    "DesignSpace",
    "Estimate",
    "InputError",
    "LinearConstraint",
    "SimulatorError",
    "SimulatorModel",
    "compare_designs",
    "eig_curve",
    "estimate_eig",
    "load_result",
    "optimize_design",
    "which_model",
]
