"""Users' simulators behind one interface, and the running of them."""

from botorch_bed.simulators.base import Simulator
from botorch_bed.simulators.function import FunctionSimulator
from botorch_bed.simulators.jobs import Job
from botorch_bed.simulators.likelihood import FunctionLikelihood, Likelihood
from botorch_bed.simulators.runner import Runner

__all__ = ["FunctionLikelihood", "FunctionSimulator", "Job", "Likelihood", "Runner", "Simulator"]
