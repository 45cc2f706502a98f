"""How a file was read, so that a slip in it can be seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_MARKS = {".": "decimal points", ",": "decimal commas"}
_MOST_SHOWN = 8


@dataclass(frozen=True)
class Reading:
    """How a file was read. `print` gives it in words.

    A workbook has a `sheet`; text has an `encoding` and a `separator`. `decimal` holds the marks
    that were met in text. `columns` and `units` give the file's title and unit for each of the
    model's names, and `unused` the titles of the other columns. `left_out` gives the lines beneath
    the header that were not used, by reason.
    """

    sheet: str | None
    encoding: str | None
    separator: str | None
    decimal: str
    header_line: int
    columns: dict[str, str]
    units: dict[str, str]
    left_out: dict[str, tuple[int, ...]]
    notes: tuple[str, ...]
    unused: tuple[str, ...] = ()

    def __str__(self) -> str:
        form = f"sheet {self.sheet!r} of a workbook"
        if self.separator is not None:
            form = f"{self.encoding} text with {_SEPARATORS[self.separator]} between cells"
        marks = "".join(f", {_MARKS[mark]}" for mark in self.decimal)
        columns = [
            name if title == name else f"{name} from {title!r}"
            for name, title in self.columns.items()
        ]
        units = ", ".join(f"{name} in {unit}" for name, unit in self.units.items())
        lines = [
            f"Read as {form}{marks}, header on line {self.header_line}.",
            f"Columns: {', '.join(columns)}.",
            *([f"Columns that the model does not use: {_some(self.unused)}."] * bool(self.unused)),
            f"Units: {units}. They are not converted, so they must be the model's."
            if units
            else "Units: none are given, so the values are taken to be in the model's.",
            *list_left_out(self.left_out),
            *self.notes,
        ]
        return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


@dataclass
class Ledger:
    """Collects what is left out of a file, and what the user should know, while it is read."""

    left_out: dict[str, list[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _doubts: dict[str, set[int]] = field(default_factory=dict)

    def leave_out(self, reason: str, lines: Iterable[int]) -> None:
        for line in lines:
            self.left_out.setdefault(reason, []).append(line)

    def note(self, sentence: str) -> None:
        self.notes.append(sentence)

    def warn(self, doubt: str, line: int) -> None:
        self._doubts.setdefault(doubt, set()).add(line)

    @property
    def warnings(self) -> list[str]:
        return [f"{doubt}: {list_lines(sorted(lines))}." for doubt, lines in self._doubts.items()]


def list_left_out(left_out: Mapping[str, Sequence[int]]) -> list[str]:
    return [f"Left out as {why}: {list_lines(sorted(lines))}." for why, lines in left_out.items()]


def list_lines(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {_some(lines)}"


def _some(items: Sequence[object]) -> str:
    more = len(items) - _MOST_SHOWN
    return ", ".join(map(repr, items[:_MOST_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
