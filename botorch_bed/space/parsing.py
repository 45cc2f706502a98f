"""The arguments of `DesignSpace`, checked once and turned into variables, gaps and rows."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_DESIGN_VARIABLES, check_count
from botorch_bed.space.variables import Variable, Variables

if TYPE_CHECKING:
    from botorch_bed.space.rules import Rules

Key = str | int
Keys = Key | Iterable[Key]
Levels = Mapping[Any, Iterable[Any]] | None


def column_of(key: Key, names: Sequence[str], argument: str) -> int:
    """The column that a name or an index stands for."""
    if isinstance(key, str) and key in names:
        return names.index(key)
    return place_of(key, len(names), argument, f"design variables, {list(names)}")


def place_of(index: object, count: int, argument: str, things: str) -> int:
    """An index among `count` things. A negative one counts from the end, as in Python."""
    if (
        isinstance(index, int | np.integer)
        and not isinstance(index, bool)
        and -count <= index < count
    ):
        return int(index) % count
    raise InputError(f"{argument} names {index!r}, but there are {count} {things}.")


def by_column(given: Mapping[Any, Any], names: Sequence[str], argument: str) -> dict[int, Any]:
    """The same entries by column. Two keys for one column would lose one of them."""
    found = {column_of(key, names, argument): value for key, value in given.items()}
    if len(found) < len(given):
        raise InputError(f"{argument} names a variable twice, among {list(given)}. Give it once.")
    return found


def parse_names(names: Iterable[str] | None, dim: int) -> list[str]:
    check_count("the number of design variables", dim, MAX_DESIGN_VARIABLES)
    if names is None:
        return ["x"] if dim == 1 else [f"x{j + 1}" for j in range(dim)]
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(n, str) and n.strip() for n in listed) or not (
        len(listed) == len(set(listed)) == dim
    ):
        raise InputError(
            f"Expected {dim} different names, one for each variable, but got {listed}."
        )
    return listed


def parse_variables(
    bounds: ArrayLike,
    names: Iterable[str] | None,
    log_scale: Keys,
    integer: Keys,
    categorical: Levels,
    choices: Levels,
    dtype: torch.dtype,
) -> Variables:
    columns = _from_mapping(bounds, names) if isinstance(bounds, Mapping) else _boxed(bounds, names)
    known = [column.name for column in columns]
    for argument, levels, build in (
        ("categorical", categorical or {}, _categorical),
        ("choices", choices or {}, partial(_choice, dtype=dtype)),
    ):
        if not isinstance(levels, Mapping):
            raise InputError(f"Expected {argument} to be {{name: list}}, but got {levels!r}.")
        for j, values in by_column(levels, known, argument).items():
            columns[j] = build(known[j], values)
    for j in _columns_of(log_scale, known, "log_scale"):
        columns[j] = replace(columns[j], log=True)
    for j in _columns_of(integer, known, "integer"):
        columns[j] = replace(columns[j], integer=True)
    return Variables([_checked(column) for column in columns])


def parse_gaps(min_gap: float | Mapping[Any, float] | None, variables: Variables) -> dict:
    """Positive gaps by column."""
    if min_gap is None:
        return {}
    if not isinstance(min_gap, Mapping):
        if len(variables.names) > 1:
            raise InputError(
                f"There are several variables, {list(variables.names)}. Say which one needs the "
                f"gap, as in min_gap={{{variables.names[0]!r}: {min_gap!r}}}."
            )
        min_gap = {0: min_gap}
    gaps = {}
    for j, given in by_column(min_gap, variables.names, "min_gap").items():
        gap = as_float64(given, "min_gap")
        if gap.numel() != 1 or not 0 <= gap.item() < math.inf:
            raise InputError(f"Expected min_gap to be a finite number >= 0, but got {given!r}.")
        if variables.columns[j].labels:
            raise InputError(f"{variables.names[j]!r} is categorical, so it cannot have a gap.")
        if gap.item() > 0:
            gaps[j] = gap.item()
    return dict(sorted(gaps.items()))


def parse_per_run(keys: Keys, rules: "Rules") -> list[int]:
    names = rules.variables.names
    columns = sorted(set(_columns_of(keys, names, "per_run")))
    for j in columns:
        if j in rules.gap_sizes:
            raise InputError(f"{names[j]!r} has one value in a run, so it cannot have a gap.")
        if len(np.unique(rules.fixed[:, j])) > 1:
            raise InputError(
                f"{names[j]!r} has one value in a run, but the fixed rows have "
                f"{rules.fixed[:, j].tolist()}. Give them all the same."
            )
    return columns


def parse_rows(rows: ArrayLike, dim: int | None, what: str) -> np.ndarray:
    """Any number of finite rows, none included. A flat list is read as `as_design` reads it."""
    values = as_float64([] if rows is None else rows, what).numpy()
    if values.size == 0:
        return np.empty((0, dim or 1))
    if values.ndim < 2:
        values = values.reshape(-1, 1) if dim in (None, 1) else values.reshape(1, -1)
    if values.ndim != 2 or values.shape[1] != (dim or values.shape[1]):
        raise InputError(f"Expected {what} to have shape n x {dim or 'd'}, but got {values.shape}.")
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).all(1).argmin())
        raise InputError(f"Row {row} of {what} is {values[row].tolist()}. Give it finite values.")
    return values


def parse_fixed(rows: ArrayLike, variables: Variables) -> np.ndarray:
    """Fixed rows may lie outside the bounds, but must have unit coordinates and labels."""
    fixed = parse_rows(rows, len(variables.names), "the fixed rows")
    for column, values in zip(variables.columns, fixed.T, strict=True):
        if column.log and (values <= 0).any():
            raise InputError(
                f"{column.name!r} is on a log scale, but a fixed row has {values.min()}. "
                "Use a linear scale for it."
            )
        if column.labels and not np.isin(values, np.arange(len(column.labels))).all():
            raise InputError(
                f"Expected the fixed values of {column.name!r} to be indices into "
                f"{list(column.labels)}, but got {values.tolist()}."
            )
    return fixed


def _columns_of(keys: Keys, names: Sequence[str], argument: str) -> list[int]:
    listed = [keys] if isinstance(keys, str | int) else keys
    return [column_of(key, names, argument) for key in listed]


def _boxed(bounds: ArrayLike, names: Iterable[str] | None) -> list[Variable]:
    box = as_float64(bounds, "the bounds")
    box = box[:, None] if box.shape == (2,) else box
    if box.ndim != 2 or len(box) != 2:
        raise InputError(
            "Expected bounds of shape 2 x d, a row of lower bounds and a row of upper bounds, "
            f"but got shape {tuple(box.shape)}. For one variable, write [low, high]."
        )
    return list(map(Variable, parse_names(names, box.shape[1]), *box.tolist()))


def _from_mapping(bounds: Mapping[str, Any], names: Iterable[str] | None) -> list[Variable]:
    if names is not None and parse_names(names, len(bounds)) != list(bounds):
        raise InputError("The keys of the bounds name the variables already. Leave out names=.")
    return [_entry(name, bounds[name]) for name in parse_names(bounds, len(bounds))]


def _entry(name: str, entry: Any) -> Variable:
    if isinstance(entry, list | tuple | Set | np.ndarray):
        if any(isinstance(value, str | bool | np.bool_) for value in entry):
            return _categorical(name, entry)
        if isinstance(entry, Set):
            return _choice(name, entry)
    pair = as_float64(entry, f"the bounds of {name!r}")
    if pair.shape != (2,):
        raise InputError(
            f"Expected {name!r} to be a pair (low, high), a list of labels or a set of numbers "
            f"such as {{1, 2, 5}}, but got {entry!r}."
        )
    return Variable(name, *pair.tolist())


def _categorical(name: str, given: Iterable[Any]) -> Variable:
    if isinstance(given, Set | str) or not isinstance(given, Iterable):
        raise InputError(f"Give the labels of {name!r} as a list: their order fixes their indices.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in given)
    plain = all(isinstance(label, str | Real) and str(label).strip() for label in labels)
    if not labels or not plain or len(set(map(str, labels))) < len(labels):
        raise InputError(
            f"Expected the labels of {name!r} to be different strings or numbers, "
            f"but got {list(labels)}."
        )
    return Variable(name, 0.0, len(labels) - 1.0, integer=True, labels=labels)


def _choice(name: str, given: Iterable[float], dtype: torch.dtype = torch.float64) -> Variable:
    values = as_float64(list(given), f"the choices of {name!r}").to(dtype).unique().tolist()
    if not values or not np.isfinite(values).all():
        raise InputError(f"Expected finite numbers as the choices of {name!r}, but got {values}.")
    return Variable(name, values[0], values[-1], choices=tuple(values))


def _checked(column: Variable) -> Variable:
    name, low, high = column.name, column.low, column.high
    if not math.isfinite(high - low):
        raise InputError(f"Expected finite bounds for {name!r}, but got {low} and {high}.")
    if low > high:
        raise InputError(
            f"The bounds of {name!r} are reversed: its lower bound {low} is above its upper bound "
            f"{high}. Give the lower bounds first, then the upper bounds."
        )
    if column.log and low <= 0:
        raise InputError(f"A log scale needs positive numbers, but {name!r} starts at {low}.")
    if not column.integer:
        return column
    if not all(value.is_integer() for value in column.choices):
        raise InputError(f"{name!r} is an integer, but its choices are {list(column.choices)}.")
    if math.ceil(low) > high:
        raise InputError(f"{name!r} is an integer, but none lies between {low} and {high}.")
    return replace(column, low=float(math.ceil(low)), high=float(math.floor(high)))
