"""Between Ax's parameters and a design's columns, in the user's units."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ax.core.parameter import (
    ChoiceParameter,
    FixedParameter,
    Parameter,
    ParameterType,
    RangeParameter,
)
from ax.core.search_space import SearchSpace

from botorch_bed.core.errors import InputError
from botorch_bed.space import DesignSpace, LinearConstraint

Parameters = Mapping[str, Any]

_UNSUPPORTED = {
    "is_hierarchical": "has dependent parameters. Flatten the search space",
    "is_fidelity": "is a fidelity. Make it an ordinary parameter",
    "is_task": "is a task. Make it an ordinary choice",
    "is_disabled": "is disabled. Make it a fixed parameter",
    "logit_scale": "has a logit scale. Use a linear or a log scale",
}


class Columns:
    """A column for each parameter, fixed ones included. A string is its index among the values."""

    def __init__(self, search_space: SearchSpace, order: Sequence[str] = ()) -> None:
        self.search_space = search_space
        given = search_space.parameters
        self.parameters = {name: given[name] for name in (order if {*order} == {*given} else given)}
        for parameter in self.parameters.values():
            _check_supported(parameter)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parameters)

    def number(self, name: str, value: Any) -> float:
        """What the simulator sees of one parameter's value."""
        parameter = self.parameters[name]
        if parameter.parameter_type is not ParameterType.STRING and value is not None:
            return float(value)
        if value is None or value not in _values(parameter):
            raise InputError(
                f"A trial has {value!r} for {name!r}, which is no value of {parameter}."
            )
        return float(_values(parameter).index(value))

    def value(self, name: str, number: float) -> Any:
        """The inverse of `number`."""
        parameter = self.parameters[name]
        if parameter.parameter_type is ParameterType.STRING:
            return _values(parameter)[round(number)]
        exact = parameter.parameter_type is ParameterType.FLOAT
        return parameter.cast(number if exact else round(number))

    def row(self, parameters: Parameters) -> tuple[float, ...]:
        """A trial's row. A parameter that is newer than the trial gives its backfill value."""
        return tuple(
            self.number(name, parameters.get(name, parameter.backfill_value))
            for name, parameter in self.parameters.items()
        )

    def parameterization(self, row: Sequence[float]) -> dict[str, Any]:
        return {name: self.value(name, x) for name, x in zip(self.names, row, strict=True)}

    def space(
        self,
        fixed: Parameters,
        min_gap: float | Mapping[str, float] | None = None,
        total_constraints: Iterable[LinearConstraint] = (),
    ) -> DesignSpace:
        """The same space as Ax's, with the `fixed` parameters held at their values."""
        self._check_fixed(fixed)
        free = {name: p for name, p in self.parameters.items() if name not in fixed}
        bounds = {name: _domain(p) for name, p in self.parameters.items()}
        bounds |= {name: (self.number(name, value),) * 2 for name, value in fixed.items()}
        ranges = {name: p for name, p in free.items() if isinstance(p, RangeParameter)}
        return DesignSpace(
            bounds,
            log_scale=[name for name, p in free.items() if getattr(p, "log_scale", False)],
            integer=[name for name, p in ranges.items() if p.parameter_type is ParameterType.INT],
            min_gap=min_gap,
            row_constraints=[
                LinearConstraint(
                    c.constraint_dict, **{"equal" if c.is_equality else "upper": c.bound}
                )
                for c in self.search_space.parameter_constraints
            ],
            total_constraints=total_constraints,
        )

    def _check_fixed(self, fixed: Parameters) -> None:
        for name, value in fixed.items():
            if name not in self.parameters:
                raise InputError(f"Cannot fix {name!r}: the parameters are {list(self.names)}.")
            if not self.parameters[name].validate(value):
                raise InputError(
                    f"Cannot fix {name!r} at {value!r}, which is outside {self.parameters[name]}."
                )


def _check_supported(parameter: Parameter) -> None:
    reasons = [reason for flag, reason in _UNSUPPORTED.items() if getattr(parameter, flag, False)]
    if getattr(parameter, "digits", None) is not None:
        reasons.append("is rounded to digits. Give it a step_size, or make it a choice")
    if not isinstance(parameter, RangeParameter | ChoiceParameter | FixedParameter):
        reasons.append(f"is a {type(parameter).__name__}. Compute it inside the simulator")
    if reasons:
        raise InputError(f"Cannot design in this search space: {parameter.name!r} {reasons[0]}.")


def _values(parameter: Parameter) -> list[Any]:
    return [parameter.value] if isinstance(parameter, FixedParameter) else parameter.values


def _domain(parameter: Parameter) -> tuple[float, float] | list[str] | set[float]:
    if isinstance(parameter, RangeParameter):
        return parameter.lower, parameter.upper
    is_string = parameter.parameter_type is ParameterType.STRING
    if isinstance(parameter, FixedParameter):
        number = 0.0 if is_string else float(parameter.value)
        return number, number
    return list(parameter.values) if is_string else {float(x) for x in parameter.values}
