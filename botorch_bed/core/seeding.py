"""Seeds, split by purpose, and the borrowing of global generators."""

import hashlib
import random
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np
import torch

from botorch_bed.core.errors import InputError

# Global generators belong to the process, so threads must take turns with them.
_GLOBAL_GENERATORS = threading.RLock()


def resolve_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one for `None`."""
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, Integral):
        raise InputError(f"Expected seed to be a whole number or None, but got {seed!r}.")
    return int(seed)


def split_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that is independent of `seed` and of its splits for other purposes."""
    label = "/".join(map(str, (seed, *purpose))).encode()
    return int.from_bytes(hashlib.blake2b(label, digest_size=8).digest()) >> 1


def generator(seed: int, *purpose: str | int) -> torch.Generator:
    """A private CPU generator for one purpose."""
    return torch.Generator().manual_seed(split_seed(seed, *purpose))


def normal_points(count: int, dim: int, seed: int) -> torch.Tensor:
    """Standard normal draws that cover the space more evenly than random ones."""
    engine = torch.quasirandom.SobolEngine(dim, scramble=True, seed=seed)
    return torch.special.ndtri(engine.draw(count, dtype=torch.float64).clamp(1e-9, 1 - 1e-9))


def reseed_globals(seed: int) -> None:
    """Seed torch's, NumPy's and Python's generators. Call it only inside `seeded`."""
    torch.default_generator.manual_seed(split_seed(seed, "torch"))
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(split_seed(seed, "torch"))
    np.random.seed(divmod(split_seed(seed, "numpy"), 2**32))
    random.seed(split_seed(seed, "python"))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Borrow the global generators, for code that takes no generator, and restore them after."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with _GLOBAL_GENERATORS, torch.random.fork_rng(devices=devices):
        numpy_state, python_state = np.random.get_state(), random.getstate()
        try:
            reseed_globals(seed)
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
