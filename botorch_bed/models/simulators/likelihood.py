"""Explicit likelihoods, in the calling convention of a critic."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.errors import InputError, SimulatorError
from botorch_bed.core.seeding import seeded
from botorch_bed.models.simulators.function import call_on_copies

_ARGUMENTS = ("y", "theta", "design")
CHUNK_VALUES = 500_000
_WORK_OF_A_CALL = 1000


class Likelihood(ABC):
    """log p(y | theta, design), in bounded memory. One that `simulates` runs a solver."""

    differentiable = simulates = False

    @abstractmethod
    def evaluate(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """As `__call__`, for one chunk."""

    def work(self, q: int, *, shared: bool) -> float:
        """The rough cost of one value, in densities of single measurements."""
        return q + 2.0

    def thetas_at_once(self, theta: Tensor, y: Tensor, design: Tensor) -> int:
        return max(1, CHUNK_VALUES // y.numel())

    def __call__(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """`n x k` values, for `n x q x m` outcomes and a `q x d` or `n x q x d` design.

        theta is `n x k x p`, or `1 x k x p` to score every outcome against the same k.
        """
        parts = theta.split(self.thetas_at_once(theta, y, design), 1)
        blocks = []
        with seeded(0):
            for part in parts:
                check_time()
                blocks.append(self.evaluate(part, y, design))
        values = blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)
        if not values.max() < torch.inf:
            row, column = (values < torch.inf).logical_not().nonzero()[0].tolist()
            raise SimulatorError(
                f"The log-likelihood is {'NaN' if values[row, column].isnan() else 'inf'} at "
                f"theta = {theta[row % len(theta), column].tolist()}. Return a finite value, or "
                "-inf where an outcome is impossible."
            )
        return values


class FunctionLikelihood(Likelihood):
    """Calls `function(y, theta, design)`; arguments with these names may come in any order.

    y is `n x q` (`n x q x m` for several outcomes) and theta `n x p`. The function returns a
    value for each row of theta, or one for each measurement.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        numpy: bool,
        device: torch.device | None = None,
        vectorized: bool = True,
        batched_design: bool = False,
    ) -> None:
        if not callable(function):
            raise InputError(f"Expected log_likelihood to be a function, but got {function!r}.")
        self.function, self.numpy, self.device = function, numpy, device
        self.vectorized, self.batched_design = vectorized, batched_design
        self.differentiable = not numpy
        names = list(inspect.signature(function).parameters)[:3]
        unnamed = iter([name for name in _ARGUMENTS if name not in names])
        self.order = [name if name in _ARGUMENTS else next(unnamed) for name in names]
        if len(names) < 3:
            self.order = list(_ARGUMENTS)

    def work(self, q: int, *, shared: bool) -> float:
        return super().work(q, shared=shared) + (0 if self.vectorized else _WORK_OF_A_CALL)

    def evaluate(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        n, k = len(y), theta.shape[1]
        theta = theta.expand(n, -1, -1)
        if design.ndim == 3 and not (self.batched_design and self.vectorized):
            rows = zip(theta.split(1), y.split(1), design, strict=True)
            return torch.cat([self.evaluate(*row) for row in rows])
        y, theta = y.repeat_interleave(k, 0).squeeze(2), theta.reshape(n * k, -1)
        design = design.repeat_interleave(k, 0) if design.ndim == 3 else design
        if not self.vectorized:
            sums = [self._call(*row, design).sum() for row in zip(y, theta, strict=True)]
            return torch.stack(sums).reshape(n, k)
        values = self._call(y, theta, design)
        if values.shape[:1] != (n * k,):
            raise SimulatorError(
                f"Expected log_likelihood to return {n * k} rows, one for each theta, but got "
                f"shape {tuple(values.shape)}. Sum over measurements only, not over theta."
            )
        return values.reshape(n, k, -1).sum(2)

    def _call(self, y: Tensor, theta: Tensor, design: Tensor) -> Tensor:
        check_time()
        given = {"y": y, "theta": theta, "design": design}
        arguments = [given[name] for name in self.order]
        try:
            values = call_on_copies(self.function, arguments, self.numpy, self.device)
            return torch.as_tensor(values, dtype=torch.float64).cpu()
        except Exception as error:
            shapes = ", ".join(f"{name} of shape {tuple(given[name].shape)}" for name in self.order)
            raise SimulatorError(
                f"log_likelihood failed with {error!r}, given {shapes}. It must return a log "
                "density for each row of theta, and -inf where an outcome is impossible."
            ) from error
