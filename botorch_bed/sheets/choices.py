"""What the user has said about a file, where its content has two readings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral

from botorch_bed.core.errors import InputError

_ALLOWED = {"decimal": (".", ","), "percent": ("fraction", "number"), "row_names": (True, False)}


@dataclass(frozen=True)
class Choices:
    """The options of `read_observations`. `None` leaves a question to the file."""

    columns: Mapping[str, str] | None
    decimal: str | None
    encoding: str | None
    percent: str | None
    row_names: bool | None
    sheet: str | None
    summary_rows: Iterable[int] | None
    run: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in _ALLOWED.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise InputError(
                    f"Expected {name} to be {allowed[0]!r} or {allowed[1]!r}, but got {value!r}."
                )
        for name in "encoding", "sheet", "run":
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"Expected {name} to be a name, but got {value!r}.")

    def titles(self, names: list[str]) -> list[str]:
        """What the file calls each of the model's columns."""
        given = {} if self.columns is None else self.columns
        if isinstance(given, Mapping) and set(given) <= set(names):
            titles = [given.get(name, name) for name in names]
            if len({t.strip() for t in titles if isinstance(t, str)} - {""}) == len(names):
                return titles
        raise InputError(
            f"Expected columns to give some of {names} a column of its own in the file, as in "
            f"{{{names[-1]!r}: 'DV'}}, but got {given!r}."
        )

    def summary_lines(self) -> set[int] | None:
        if self.summary_rows is None:
            return None
        lines = list(self.summary_rows) if isinstance(self.summary_rows, Iterable) else [None]
        if not all(isinstance(n, Integral) and not isinstance(n, bool) for n in lines):
            raise InputError(
                f"Expected summary_rows to list line numbers, but got {self.summary_rows!r}."
            )
        return {int(n) for n in lines if n is not None}


def option(name: str, value: object, typed: str | None = None) -> str:
    """How to pass an option, both in Python and on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {typed or value})"
