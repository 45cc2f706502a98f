"""A lab's numbers, of any numeric type, as the plain floats that Ax takes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ax.api.protocols.metric import IMetric

from botorch_bed.core.arrays import as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators.limits import Limited, at_limits, split_readings


def as_reading(index: int, name: str, value: Any) -> tuple[float, float | None]:
    """The mean and the SEM, from a number or from a tuple of two."""
    mean, sem = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    label = f"{name!r} for trial {index}"
    return _as_float(mean, label), None if sem is None else _as_float(sem, label)


def at_detection_limits(
    model: SimulatorModel, outcomes: Sequence[str], raw_data: Mapping[str, Any]
) -> dict[str, float]:
    """The limits that stand for censored readings, such as "<LOQ", since Ax holds only numbers."""
    texts = [raw_data[n] if isinstance(raw_data.get(n), str) else math.nan for n in outcomes]
    values, sides = split_readings([texts])
    if sides is None:
        return {}
    limits = model.simulator.limits if isinstance(model.simulator, Limited) else None
    y, left = at_limits(as_float64(values, "the readings"), sides, limits)
    if left.any():
        raise InputError(
            f"Ax holds only numbers, so {raw_data} can be censored only at the model's own limits. "
            "Give it detection_limits=(low, high)."
        )
    return {name: y[0, j].item() for j, name in enumerate(outcomes) if sides[0, j]}


@contextmanager
def fetching_any_number(metric: IMetric) -> Iterator[None]:
    """Ax takes a fetched int, float32 or tensor for a failure, and runs on without the value."""
    fetch, shadowed = metric.fetch, vars(metric).get("fetch")

    def as_floats(trial_index: int, trial_metadata: Mapping[str, Any]) -> tuple[int, Any]:
        progression, value = fetch(trial_index=trial_index, trial_metadata=trial_metadata)
        # Here Ax takes any pair for a mean and an SEM.
        value = tuple(value) if isinstance(value, list) else value
        mean, sem = as_reading(trial_index, metric.name, value)
        return progression, mean if sem is None else (mean, sem)

    # Ax saves a metric by its class, so it cannot be swapped for a wrapper.
    metric.fetch = as_floats
    try:
        yield
    finally:
        del metric.fetch
        if shadowed is not None:
            metric.fetch = shadowed


def _as_float(value: Any, label: str) -> float:
    if value is None or isinstance(value, str) or (number := as_float64(value, label)).numel() != 1:
        raise InputError(
            f"Expected {label} to be one number, or a tuple of a mean and an SEM, but got "
            f"{value!r}. Give NaN if there is no value."
        )
    return number.item()
