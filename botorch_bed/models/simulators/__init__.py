"""Users' simulators behind one interface, and the running of them."""

from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.function import FunctionSimulator
from botorch_bed.models.simulators.jobs import Job
from botorch_bed.models.simulators.likelihood import FunctionLikelihood, Likelihood
from botorch_bed.models.simulators.runner import Runner

__all__ = ["FunctionLikelihood", "FunctionSimulator", "Job", "Likelihood", "Runner", "Simulator"]
