"""Bayesian experimental design for black-box simulators."""

from botorch_bed.core.errors import BedError, BedWarning, BudgetError, InputError, SimulatorError
from botorch_bed.core.estimate import Estimate
from botorch_bed.estimators import bracket_eig
from botorch_bed.estimators.assessment import expected_precision
from botorch_bed.estimators.estimation import estimate_eig
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.methods.questions import compare_designs, eig_curve, which_model
from botorch_bed.methods.result import DesignResult, load_result
from botorch_bed.methods.sequential import DesignLoop
from botorch_bed.methods.sizing import cost_curve, fewest_runs
from botorch_bed.model import SimulatorModel
from botorch_bed.policies import evaluate_policy, load_policy, train_policy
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
    "bracket_eig",
    "compare_designs",
    "cost_curve",
    "eig_curve",
    "estimate_eig",
    "evaluate_policy",
    "expected_precision",
    "fewest_runs",
    "load_policy",
    "load_result",
    "optimize_design",
    "train_policy",
    "which_model",
]
