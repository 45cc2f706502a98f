"""A limit on time that reaches every loop beneath a call.

Work that is useful when unfinished, such as training, takes an `Allowance` and ends early. Any
other calls `check_time`, which abandons it. Without a limit, neither changes anything.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from botorch_bed.core.errors import BedError

# Schedules hold their rates for this share of their steps, so a slow start changes nothing.
_FLAT_START = 1 / 3


class OutOfTime(BedError):
    """Abandons work at the limit. `num_simulations` were run that nobody has counted yet."""

    def __init__(self, num_simulations: int = 0) -> None:
        super().__init__()
        self.num_simulations = num_simulations


@dataclass
class TimeLimit:
    """Work is planned to finish by `end`, and abandoned `grace` seconds after it."""

    end: float = math.inf
    grace: float = 0.0
    was_reached: bool = False

    def reach(self) -> None:
        self.was_reached = True


_LIMIT: ContextVar[TimeLimit | None] = ContextVar("time limit", default=None)


@contextmanager
def time_limit(seconds: float, grace: float = 0.0) -> Iterator[TimeLimit]:
    token = _LIMIT.set(limit := TimeLimit(time.perf_counter() + seconds, grace))
    try:
        yield limit
    finally:
        _LIMIT.reset(token)


def seconds_left() -> float:
    return _current().end - time.perf_counter()


def seconds_to_abandon() -> float:
    return seconds_left() + _current().grace


def cut_short() -> None:
    """Record that less was done than would have been without the limit."""
    _current().reach()


def check_time(needed: float = 0.0) -> None:
    """Raise `OutOfTime` unless there is time for work that takes about `needed` seconds."""
    if seconds_to_abandon() < needed:
        cut_short()
        raise OutOfTime


class Allowance:
    """A share of the time that is left, for one stage of the work."""

    def __init__(self, share: float = 0.5) -> None:
        self.began, self.seconds = time.perf_counter(), max(1e-9, share * seconds_left())

    def progress(self, done: float = 0.0) -> float:
        """From 0 to 1: the share of the work `done`, or of the time if that is running out."""
        spent = (time.perf_counter() - self.began) / self.seconds
        if spent <= max(done, _FLAT_START) or done >= 1:
            return done
        cut_short()
        return min(1.0, spent)

    def is_spent(self) -> bool:
        if spent := time.perf_counter() - self.began > self.seconds:
            cut_short()
        return spent


def _current() -> TimeLimit:
    return _LIMIT.get() or TimeLimit()
