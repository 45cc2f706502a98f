"""Running other people's torch code in the best precision that it allows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

Result = TypeVar("Result")


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def in_best_precision(call: Callable[[torch.dtype], Result]) -> Result:
    """Run users' torch code in float64, or in float32 if its own tensors refuse that."""
    try:
        with _default_dtype(torch.float64):
            return call(torch.float64)
    except RuntimeError as error:
        if "dtype" not in str(error) and "scalar type" not in str(error):
            raise
    with _default_dtype(torch.float32):
        return call(torch.float32)
