"""Sizes beyond which the library refuses at once, rather than run out of time or memory."""

from numbers import Integral

from botorch_bed.core.errors import InputError

MAX_MEASUREMENTS = 20_000
MAX_DESIGN_VARIABLES = 200
MAX_PARAMETERS = 100
MAX_OUTCOMES = 100
MAX_CANDIDATES = 1_000_000
MAX_FILE_BYTES = 50_000_000
MAX_SAVED_BYTES = 1_000_000_000


def check_count(name: str, value: object, limit: int | None = None) -> int:
    """Return `value` if it is a whole number from 1 to `limit`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"Expected {name} to be a whole number of at least 1, but got {value!r}.")
    if limit is not None and int(value) > limit:
        raise InputError(
            f"The limit for {name} is {limit:,}, but got {int(value):,}. "
            "Split the problem into smaller ones."
        )
    return int(value)
