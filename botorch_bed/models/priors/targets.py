"""What an experiment is meant to reveal: some of the parameters, or functions of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from botorch_bed.core.arrays import as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import seeded
from botorch_bed.core.warp import Warp
from botorch_bed.models.priors.base import Prior, column_names, discrete_columns, few_levels

TargetSpec = str | Sequence[str] | Callable[[Any], Any] | Mapping[str, Callable[[Any], Any]]


class Targets:
    """Maps `... x p` parameters to `... x t` quantities of interest.

    `spec` is a list of parameter names, a function of theta (`n x p` to `n` or `n x t`), or a
    dict of such functions by name. With `numpy`, functions are given arrays.
    """

    def __init__(self, spec: TargetSpec, prior: Prior, *, numpy: bool = False) -> None:
        self.spec, self.prior, self.numpy = spec, prior, numpy
        self.columns: list[int] = []
        self.functions: dict[str, Callable[[Any], Any]] = {}
        if isinstance(spec, Mapping):
            self.functions = dict(spec)
        elif callable(spec):
            name = getattr(spec, "__name__", "")
            self.functions = {name if name.isidentifier() else "target": spec}
        else:
            self.columns = _find_columns([spec] if isinstance(spec, str) else spec, prior.names)
        self.names = [prior.names[column] for column in self.columns]
        for name in self.functions:
            self.names += column_names(name, self._apply(name, prior.reference_draws).shape[1])
        if not self.names:
            raise InputError(f"Expected at least one target, out of {list(prior.names)}.")

    def __call__(self, theta: Tensor) -> Tensor:
        if self.columns:
            return theta[..., self.columns]
        rows = theta.reshape(-1, theta.shape[-1])
        values = torch.cat([self._apply(name, rows) for name in self.functions], 1)
        return values.reshape(*theta.shape[:-1], -1)

    @cached_property
    def reference_draws(self) -> Tensor:
        theta = self.prior.covering.reference_draws
        values = self(theta)
        if not values.isfinite().all():
            row = theta[~values.isfinite().all(1)][0].tolist()
            raise InputError(f"A target is NaN or inf at theta = {row}. Make it finite everywhere.")
        return values

    @cached_property
    def warp(self) -> Warp:
        return Warp.fit(self.reference_draws)

    @cached_property
    def discrete(self) -> Tensor:
        if self.columns:
            return self.prior.discrete[self.columns]
        return discrete_columns(self.reference_draws)

    @cached_property
    def levels(self) -> list[list[float]]:
        return few_levels(self.reference_draws, self.discrete)

    @cached_property
    def listed(self) -> Tensor:
        return torch.tensor([bool(values) for values in self.levels])

    def _apply(self, name: str, theta: Tensor) -> Tensor:
        theta = theta.detach().clone()
        with seeded(0):
            values = self.functions[name](theta.numpy() if self.numpy else theta)
        values = as_float64(values, f"target {name!r}")
        if values.shape[:1] != theta.shape[:1]:
            raise InputError(
                f"Expected target {name!r} to give {len(theta)} values, one for each row of theta, "
                f"but got shape {tuple(values.shape)}. Take a parameter as theta[:, i]."
            )
        return values.reshape(len(theta), -1)


def _find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    columns = []
    for target in wanted:
        found = [i for i, name in enumerate(names) if target in (name, name.rpartition("[")[0])]
        if not found or not target:
            raise InputError(
                f"The target {target!r} is not a parameter. Choose from {list(names)}."
            )
        columns += found
    return list(dict.fromkeys(columns))
