"""The names under which classes of critic are saved."""

from collections.abc import Iterator
from typing import Any

from botorch_bed.critics.base import Critic
from botorch_bed.critics.coupled import CoupledEmulator
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.flat import FlatCritic
from botorch_bed.critics.mixed import MixedEmulator
from botorch_bed.critics.mixture import MixtureCritic
from botorch_bed.critics.regression import Regression

_RELEASED: dict[type[Critic], str] = {
    Emulator: "emulator",
    MixtureCritic: "mixture",
    FlatCritic: "flat",
    Regression: "regression",
    CoupledEmulator: "coupled",
    MixedEmulator: "mixed",
}


def kind_of(cls: type[Critic]) -> str:
    return _RELEASED.get(cls, cls.__qualname__)


def class_of(kind: str) -> type[Critic] | None:
    """A file never causes code to run, so a user's class must have been defined already."""
    return {kind_of(cls): cls for cls in _descendants(Critic)}.get(kind)


def _descendants(cls: Any) -> Iterator[type[Critic]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)
