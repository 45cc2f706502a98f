"""The design methods, and the names by which users choose them."""

from collections.abc import Callable
from dataclasses import dataclass

from botorch_bed.errors import InputError
from botorch_bed.methods.emulation import EmulatorDesign
from botorch_bed.methods.likelihood import LikelihoodDesign
from botorch_bed.methods.mine_bo import MineBO
from botorch_bed.methods.mine_sgd import MineSGD
from botorch_bed.methods.paper import PaperSAGABED
from botorch_bed.methods.sagabed import SAGABED
from botorch_bed.methods.simple import EvenDesign, RandomDesign
from botorch_bed.methods.task import Checkpoint, Found, Method, Task


@dataclass(frozen=True)
class Auto:
    """The method that makes the most of what the model offers."""

    def search(self, task: Task) -> Found:
        if task.model.likelihood is not None:
            return LikelihoodDesign().search(task)
        return (EmulatorDesign() if task.model.independent else SAGABED()).search(task)


METHODS: dict[str, Callable[[], Method]] = {
    "auto": Auto,
    "emulator": EmulatorDesign,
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
    if isinstance(method, Method) and not isinstance(method, type):
        return method
    raise InputError(
        f"Expected method to be one of {list(METHODS)} or a configured object, "
        f"such as SAGABED(), but got {method!r}."
    )


__all__ = [
    "METHODS",
    "SAGABED",
    "Auto",
    "Checkpoint",
    "EmulatorDesign",
    "EvenDesign",
    "Found",
    "LikelihoodDesign",
    "Method",
    "MineBO",
    "MineSGD",
    "PaperSAGABED",
    "RandomDesign",
    "Task",
    "as_method",
]
