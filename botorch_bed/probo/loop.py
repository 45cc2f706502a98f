"""Measure, choose where to measure next, and repeat."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.space import DesignSpace

Acquisition = Literal["ei", "pi", "ucb", "thompson"]
Measure = Callable[[np.ndarray], Any]


class Trace(NamedTuple):
    """The `n x d` rows that were measured, in order, and their n outcomes."""

    design: Tensor
    y: Tensor

    @property
    def best(self) -> Tensor:
        """The row with the highest measured outcome."""
        return self.design[self.y.argmax()]


def run_loop(
    measure: Measure,
    space: DesignSpace,
    propose: Callable[[Trace, int], Tensor],
    *,
    num_initial: int,
    num_rounds: int,
    seed: int | None,
) -> Trace:
    """Random rows first, then those of `propose(trace, seed)`. One seed gives one set of starts."""
    check_count("num_initial", num_initial, MAX_MEASUREMENTS)
    check_count("num_rounds", num_rounds, MAX_MEASUREMENTS)
    seed = resolve_seed(seed)
    starts = space.sample(num_initial, split_seed(seed, "starts"))
    trace = Trace(starts[:0], starts.new_zeros(0))
    try:
        for index in range(num_initial + num_rounds):
            own = split_seed(seed, "round", index)
            row = (starts[index] if index < num_initial else propose(trace, own)).flatten()
            y = _outcome(measure(row.numpy().copy()), row)
            trace = Trace(torch.cat([trace.design, row[None]]), torch.cat([trace.y, y]))
    except (Exception, KeyboardInterrupt) as error:
        # Measurements may be dear, so they outlive whatever stopped the loop.
        vars(error)["trace"] = trace
        error.add_note(f"The {len(trace.y)} measurements so far are in this error's .trace.")
        raise
    return trace


def random_search(
    measure: Measure,
    bounds: ArrayLike,
    *,
    num_rounds: int,
    num_initial: int = 2,
    seed: int | None = None,
) -> Trace:
    """The baseline: uniform rows, after the same starts as the other loops."""
    space = as_box(bounds)
    return run_loop(
        measure,
        space,
        lambda trace, own: space.sample(1, own),
        num_initial=num_initial,
        num_rounds=num_rounds,
        seed=seed,
    )


def as_box(bounds: ArrayLike) -> DesignSpace:
    if isinstance(bounds, DesignSpace):
        raise InputError("ProBO searches a plain box. Pass 2 x d bounds, such as space.bounds.")
    return DesignSpace(as_float64(bounds, "the 2 x d bounds"))


def check_acquisition(name: str, beta: float) -> None:
    if name not in get_args(Acquisition):
        raise InputError(f"Expected acquisition to be in {get_args(Acquisition)}, not {name!r}.")
    if not 0 <= beta < torch.inf:
        raise InputError(f"Expected beta to be a finite number of at least 0, but got {beta!r}.")


def _outcome(measured: Any, row: Tensor) -> Tensor:
    y = as_float64(measured, "the measured outcome").flatten()
    if len(y) != 1 or not y.isfinite().all():
        raise InputError(
            f"Expected measure to return one finite number, but at {row.tolist()} it returned "
            f"{y.tolist()}."
        )
    return y
