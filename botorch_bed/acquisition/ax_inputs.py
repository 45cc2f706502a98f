"""What Ax meets if it is handed `qMutualInformation` without the helper."""

from typing import NoReturn

from botorch.acquisition.input_constructors import ACQF_INPUT_CONSTRUCTOR_REGISTRY

from botorch_bed.acquisition.mutual_information import qMutualInformation
from botorch_bed.core.errors import InputError

WRONG_UNITS = (
    "qMutualInformation needs the simulator, in its own units, but Ax's modular generator fits a "
    "GP behind transforms that change them (Log, OneHot, StandardizeY and others). Use "
    "botorch_bed.ax.mutual_information_spec(model, outcomes) as the GeneratorSpec, and leave its "
    "transforms as they are."
)


def _refuse(**inputs: object) -> NoReturn:
    raise InputError(WRONG_UNITS)


def register() -> None:
    ACQF_INPUT_CONSTRUCTOR_REGISTRY[qMutualInformation] = _refuse
