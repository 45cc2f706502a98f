"""Simulators written as NumPy or torch functions."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.precision import in_best_precision
from botorch_bed.core.seeding import split_seed
from botorch_bed.models.simulators.base import OnFailure, Simulator


class FunctionSimulator(Simulator):
    """Calls `function(theta, design)`, with a NumPy `rng` too if it has an argument so named."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        numpy: bool,
        device: torch.device | None = None,
        vectorized: bool = True,
        batched_design: bool = False,
        on_failure: OnFailure = "raise",
    ) -> None:
        super().__init__(
            function, vectorized=vectorized, batched_design=batched_design, on_failure=on_failure
        )
        self.numpy, self.device = numpy, device
        self.differentiable = not numpy
        signature = inspect.signature(function)
        self.takes_rng = "rng" in signature.parameters
        try:
            signature.bind(None, None, **({"rng": None} if self.takes_rng else {}))
        except TypeError as error:
            raise InputError(
                f"Expected a simulator that takes (theta, design) or (theta, design, rng), but it "
                f"takes {signature}. The generator's argument must be named rng."
            ) from error

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Any:
        extra = {"rng": np.random.default_rng(split_seed(seed, "rng"))} if self.takes_rng else {}
        return call_on_copies(
            lambda *arrays: self.function(*arrays, **extra),
            [theta, design],
            self.numpy,
            self.device,
        )


def call_on_copies(
    function: Callable[..., Any], tensors: list[Tensor], numpy: bool, device: torch.device | None
) -> Any:
    """Call users' code on copies, since it may write to its arguments."""
    if numpy:
        return function(*(tensor.detach().numpy().copy() for tensor in tensors))
    return in_best_precision(
        lambda dtype: function(*(tensor.to(device, dtype, copy=True) for tensor in tensors))
    )
