"""The design methods, and the names by which users choose them."""

from collections.abc import Callable

from botorch_bed.acquisition.task import Checkpoint, Task
from botorch_bed.core.errors import InputError
from botorch_bed.methods.auto import Auto
from botorch_bed.methods.base import Found, Method
from botorch_bed.methods.baselines import EvenDesign, MineBO, MineSGD, PaperSAGABED, RandomDesign
from botorch_bed.methods.recipes import (
    SAGABED,
    CoupledDesign,
    EmulatorDesign,
    LaplaceDesign,
    LikelihoodDesign,
    Recipe,
    RegressionDesign,
)
from botorch_bed.methods.study import CostedDesign, StudyDesign
from botorch_bed.mi_bounds import BOUNDS
from botorch_bed.optim import OPTIMIZERS, Optimizer

METHODS: dict[str, Callable[[], Method]] = {
    "auto": Auto,
    "emulator": EmulatorDesign,
    "regression": RegressionDesign,
    "laplace": LaplaceDesign,
    "coupled": CoupledDesign,
    "likelihood": LikelihoodDesign,
    "sagabed": SAGABED,
    "sagabed-paper": PaperSAGABED,
    "mine-bo": MineBO,
    "mine-sgd": MineSGD,
    "random": RandomDesign,
    "even": EvenDesign,
}


def as_method(method: str | Method) -> Method:
    """The method of this name, or a configured one as it is."""
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    bound, _, optimizer = str(method).partition("+")
    if bound in BOUNDS and optimizer in OPTIMIZERS:
        return Recipe(bound=BOUNDS[bound], optimizer=OPTIMIZERS[optimizer], name=str(method))
    if isinstance(method, Optimizer):
        return Recipe(optimizer=method)
    if isinstance(method, Method) and not isinstance(method, type):
        return method
    raise InputError(
        f"Expected method to be one of {list(METHODS)}; a bound from {list(BOUNDS)} and an "
        f'optimizer from {list(OPTIMIZERS)}, as in "smile+bo"; or a configured object, '
        f"such as SAGABED(), but got {method!r}."
    )


__all__ = [
    "METHODS",
    "SAGABED",
    "Auto",
    "Checkpoint",
    "CostedDesign",
    "CoupledDesign",
    "EmulatorDesign",
    "EvenDesign",
    "Found",
    "LaplaceDesign",
    "LikelihoodDesign",
    "Method",
    "MineBO",
    "MineSGD",
    "PaperSAGABED",
    "RandomDesign",
    "Recipe",
    "RegressionDesign",
    "StudyDesign",
    "Task",
    "as_method",
]
