"""What a built-in problem consists of."""

from dataclasses import dataclass

from botorch_bed.model import SimulatorModel
from botorch_bed.space import DesignSpace


@dataclass(frozen=True)
class Problem:
    """A model, where it may be measured, its outcomes' names, and a theta to pretend is true."""

    name: str
    model: SimulatorModel
    space: DesignSpace
    outcomes: tuple[str, ...]
    true_theta: tuple[float, ...]
