"""Built-in problems, for tutorials, benchmarks and the command line."""

from collections.abc import Callable

from botorch_bed.problems.adaptive import death, location
from botorch_bed.problems.base import Problem
from botorch_bed.problems.data import theophylline_data
from botorch_bed.problems.epidemic import sir
from botorch_bed.problems.laboratory import (
    LABORATORY,
    cohort,
    heat,
    infusion,
    reactor,
    relaxation,
    spectrum,
    warfarin,
)
from botorch_bed.problems.paper import linear, pk, rabi

PROBLEMS: dict[str, Callable[..., Problem]] = {
    "linear": linear,
    "pk": pk,
    "rabi": rabi,
    "sir": sir,
    "location": location,
    "death": death,
    **LABORATORY,
}

__all__ = [
    "PROBLEMS",
    "Problem",
    "cohort",
    "death",
    "heat",
    "infusion",
    "linear",
    "location",
    "pk",
    "rabi",
    "reactor",
    "relaxation",
    "sir",
    "spectrum",
    "theophylline_data",
    "warfarin",
]
