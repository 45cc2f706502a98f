"""How many threads torch uses for the work at hand.

Our networks are small, so further threads gain them nothing. They also wait for each other by
spinning, which on a busy machine costs several times the whole run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_USERS_THREADS: ContextVar[int | None] = ContextVar("the user's threads", default=None)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run on one thread, and restore the user's setting after. It is a decorator too."""
    token = _USERS_THREADS.set(_USERS_THREADS.get() or torch.get_num_threads())
    try:
        with _threads(1):
            yield
    finally:
        _USERS_THREADS.reset(token)


@contextmanager
def users_threads() -> Iterator[None]:
    """Within `one_thread`, for users' code that is heavy enough to gain from their setting."""
    with _threads(_USERS_THREADS.get() or torch.get_num_threads()):
        yield


@contextmanager
def _threads(count: int) -> Iterator[None]:
    if (previous := torch.get_num_threads()) == count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
