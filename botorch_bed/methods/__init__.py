"""The design methods, and the names by which users choose them."""

from collections.abc import Callable
from dataclasses import dataclass

from botorch_bed.core.errors import InputError
from botorch_bed.methods.emulation import EmulatorDesign
from botorch_bed.methods.likelihood import LikelihoodDesign
from botorch_bed.methods.mine_bo import MineBO
from botorch_bed.methods.mine_sgd import MineSGD
from botorch_bed.methods.paper import PaperSAGABED
from botorch_bed.methods.sagabed import SAGABED
from botorch_bed.methods.simple import EvenDesign, RandomDesign
from botorch_bed.methods.task import Checkpoint, Found, Method, Task
from botorch_bed.model import SimulatorModel


@dataclass(frozen=True)
class Auto:
    """The method that makes the most of what the model offers."""

    def search(self, task: Task) -> Found:
        return self.choice(task.model).search(task)

    def choice(self, model: SimulatorModel) -> Method:
        if model.likelihood is not None:
            return LikelihoodDesign()
        return EmulatorDesign() if model.independent else SAGABED()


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


def name_of(method: Method, model: SimulatorModel) -> str:
    """The name of the method that runs for this model."""
    kind = type(method.choice(model) if isinstance(method, Auto) else method)
    return next((name for name, known in METHODS.items() if known is kind), kind.__name__)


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
    "name_of",
]
