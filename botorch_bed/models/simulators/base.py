"""One calling convention for every simulator, with its output checked."""

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import product
from typing import Any, Literal, Self
from warnings import catch_warnings

import torch
from torch import Tensor

from botorch_bed.core.arrays import as_float64
from botorch_bed.core.clock import OutOfTime, check_time
from botorch_bed.core.errors import BedError, InputError, SimulatorError
from botorch_bed.core.limits import MAX_OUTCOMES, check_count
from botorch_bed.core.seeding import reseed_globals, seeded, split_seed
from botorch_bed.core.threads import users_threads
from botorch_bed.models.simulators.noise import Noise

OnFailure = Literal["raise", "missing"]

_MOST_GUESSED_VARIABLES = 32
# A simulator whose every call takes longer than this has work enough for the user's threads.
_HEAVY_SECONDS = 0.1
_FAILURE_FIX = (
    "Mend the simulator, or narrow the prior or the bounds. If the real experiment fails there "
    'too, pass on_failure="missing" to treat a failure as an outcome.'
)


class Simulator(ABC):
    """Maps `n x p` theta and a `q x d` or `n x q x d` design to `n x q x m` float64 outcomes."""

    differentiable = False
    numpy = False  # whether the functions that come with it take arrays
    noise: Noise | None = None  # added to what the function gives, which then has none
    rows_per_simulation = 1  # that a run can have at no extra cost
    rows: Tensor | None = None  # the only ones that it takes, if it emulates a table of runs

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        vectorized: bool,
        batched_design: bool,
        on_failure: OnFailure,
    ) -> None:
        if not callable(function):
            raise InputError(f"Expected the simulator to be a function, but got {function!r}.")
        if on_failure not in ("raise", "missing"):
            raise InputError(f'Expected on_failure to be "raise" or "missing", not {on_failure!r}.')
        self.function, self.vectorized = function, vectorized
        self.batched_design, self.on_failure = batched_design, on_failure
        self.num_outcomes: int | None = None  # known from the first output
        self._guessed_outcomes: int | None = None
        self._quickest: dict[int, float] = {}  # seconds for a call, by its number of thetas

    @abstractmethod
    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Any:
        """The user's raw output for `n x p` theta, or for one theta of shape `p`."""

    def replace(self, **attributes: Any) -> Self:
        """A copy with some attributes changed, such as `differentiable=False`."""
        clone = copy.copy(self)
        vars(clone).update(attributes)
        return clone

    def sources(self) -> dict[str, Any]:
        """The user's objects that decide its outcomes, by name."""
        noise = {} if self.noise is None else {"noise": self.noise.function}
        return {"simulator": self.function, **noise}

    def seconds_for(self, count: int) -> float:
        """How long a call with `count` thetas may keep us waiting, judged by the calls so far."""
        if not self.vectorized:
            return 0.0
        guesses = (seconds * max(1, count / size) for size, seconds in self._quickest.items())
        return min(guesses, default=0.0)

    def blanks(self, design: Tensor) -> Tensor | None:
        """`q x m` flags for outcomes of this design that are always 0 and mean nothing, if any."""
        return None

    def count_outcomes(self, theta: Tensor) -> int:
        """Outcomes a measurement. If no run has shown that yet, try `theta` at a made-up row."""
        if self.num_outcomes is None and self._guessed_outcomes is None:
            self._guessed_outcomes = self._guess_outcomes(theta)
        return self.num_outcomes or self._guessed_outcomes or 1

    def __call__(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        return self.observe(self.solve(theta, design, seed), theta, seed)

    def solve(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        """The outcomes, before any declared `noise`."""
        return self.stack(self.attempt(theta, design, seed)[0], design.shape[-2])

    def observe(self, solved: Tensor, theta: Tensor, seed: int) -> Tensor:
        return solved if self.noise is None else self.noise.sample(solved, theta, seed)

    def attempt(
        self, theta: Tensor, design: Tensor, seed: int, first: int = 0
    ) -> tuple[list[Tensor | None], int]:
        """Blocks of outcomes, with `None` for a theta that raised, and the simulations it took.

        Thetas that are run one at a time may be a later part of a chunk, from its `first`.
        """
        began, is_heavy = (
            time.perf_counter(),
            min(self._quickest.values(), default=0) > _HEAVY_SECONDS,
        )
        with users_threads() if is_heavy else nullcontext():
            attempt = self._attempt(theta, design, seed, first)
        seconds = min(time.perf_counter() - began, self._quickest.get(len(theta), math.inf))
        self._quickest = self._quickest | {len(theta): seconds}
        return attempt

    def _attempt(
        self, theta: Tensor, design: Tensor, seed: int, first: int
    ) -> tuple[list[Tensor | None], int]:
        gradients = self.differentiable and torch.is_grad_enabled()
        with seeded(seed), torch.set_grad_enabled(gradients):
            if not self.vectorized or (design.ndim == 3 and not self.batched_design):
                return self._one_by_one(theta, design, seed, first), len(theta)
            try:
                output = self.evaluate(theta, design, seed)
            except BedError:
                raise
            except Exception as error:
                # Only single runs can tell which theta is at fault.
                blocks = self._one_by_one(theta, design, seed)
                if self.on_failure == "missing":
                    return blocks, 2 * len(theta)
                raise SimulatorError(
                    f"The simulator raised {error!r} for {len(theta)} rows of theta at once, "
                    "though it ran for each alone. Make it handle n x p theta, or write it for "
                    "one theta and pass vectorized=False."
                ) from error
            return [self._checked(output, theta, design)], len(theta)

    def stack(self, blocks: list[Tensor | None], q: int) -> Tensor:
        """Join what `attempt` gave, with NaN for each failure."""
        for block in blocks:
            if block is not None and block.isfinite().any():
                self.num_outcomes = self.num_outcomes or block.shape[2]
                if block.shape[2] != self.num_outcomes:
                    raise SimulatorError(
                        f"Expected {self.num_outcomes} outcomes a measurement, as before, but got "
                        f"{block.shape[2]}. Return the same number for every theta and design."
                    )
        missing = torch.full((1, q, self.num_outcomes or 1), torch.nan, dtype=torch.float64)
        return torch.cat(
            [missing if b is None else b.expand(-1, *missing.shape[1:]) for b in blocks]
        )

    def _guess_outcomes(self, theta: Tensor) -> int:
        for value, dim in product((0.5, 1.0), range(1, _MOST_GUESSED_VARIABLES + 1)):
            design = torch.full((1, dim), value, dtype=torch.float64)
            with suppress(Exception), seeded(0), torch.no_grad(), catch_warnings(action="ignore"):
                rows = theta if self.vectorized else theta[:1]
                output = self.evaluate(rows if self.vectorized else rows[0], design, 0)
                return self._shaped(output, len(rows), 1).shape[2]
        raise InputError(
            "The number of outcomes is not known yet, and the simulator does not run at a made-up "
            "design. Pass num_outcomes= to the model, or call model.simulate once."
        )

    def _one_by_one(
        self, theta: Tensor, design: Tensor, seed: int, first: int = 0
    ) -> list[Tensor | None]:
        blocks: list[Tensor | None] = []
        for index, row in enumerate(theta.split(1)):
            rows = design[index] if design.ndim == 3 else design
            own_seed = split_seed(seed, first + index)
            reseed_globals(own_seed)
            try:
                check_time()
                output = self.evaluate(row if self.vectorized else row[0], rows, own_seed)
            except OutOfTime:
                raise OutOfTime(index) from None
            except BedError:
                raise
            except Exception as error:
                if self.on_failure == "raise":
                    hint = (
                        " If it takes one theta at a time, pass vectorized=False."
                        if self.vectorized
                        else ""
                    )
                    raise SimulatorError(
                        f"The simulator raised {error!r} at {_describe(row[0], rows)}. "
                        f"{_FAILURE_FIX}{hint}"
                    ) from error
                blocks.append(None)
            else:
                blocks.append(self._checked(output, row, rows))
        return blocks

    def _checked(self, output: Any, theta: Tensor, design: Tensor) -> Tensor:
        y = self._shaped(output, len(theta), design.shape[-2])
        failed = ~y.isfinite()
        if not failed.any():
            return y
        if self.on_failure == "missing":
            return y.masked_fill(failed, torch.nan)
        particle, row, outcome = failed.nonzero()[0].tolist()
        rows = design[particle] if design.ndim == 3 else design
        value = "NaN" if y[particle, row, outcome].isnan() else "inf"
        raise SimulatorError(
            f"The simulator returned {value} at {_describe(theta[particle], rows[row])}. "
            + _FAILURE_FIX
        )

    def _shaped(self, output: Any, n: int, q: int) -> Tensor:
        if output is None:
            raise SimulatorError("The simulator returned None. End it with `return y`.")
        if isinstance(output, Tensor) and output.requires_grad:
            y = output.to("cpu", torch.float64)
        else:
            try:
                y = as_float64(output, "the simulator's output")
            except InputError as error:
                raise SimulatorError(str(error)) from error
        shape = tuple(y.shape)
        if not self.vectorized:
            y = y.expand(q)[None] if y.ndim == 0 and (q == 1 or y.isnan()) else y[None]
        elif q == 1 and shape == (n,):
            y = y[:, None]
        if y.ndim not in (2, 3) or y.shape[:2] != (n, q):
            expected = f"{n} x {q}" if self.vectorized else f"{q}"
            fix = (
                "a row for each theta and a column for each row of the design. If the function "
                "takes one theta at a time, pass vectorized=False."
                if self.vectorized
                else "an outcome for each row of the design."
            )
            raise SimulatorError(
                f"Expected the simulator to return shape {expected} (or {expected} x m for m "
                f"outcomes), but got shape {shape}. Return {fix}"
            )
        y = y.reshape(n, q, -1)
        check_count("the number of outcomes", y.shape[2], MAX_OUTCOMES)
        return y


def _describe(theta: Tensor, design: Tensor) -> str:
    rows = (
        f"{design[:10].tolist()} ..." if design.ndim > 1 and len(design) > 10 else design.tolist()
    )
    return f"theta = {theta.tolist()} and design = {rows}"
