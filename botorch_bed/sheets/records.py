"""Rows of cells as any kind of file gives them, their limits, and the refusal of a file."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from botorch_bed.core.limits import MAX_MEASUREMENTS

MAX_TITLE_LINES = 500
MAX_FILLED_LINES = 5 * MAX_MEASUREMENTS
# The height and width of a sheet: Excel can export all of it as empty cells.
MAX_LINES = 2**20
MAX_COLUMNS = 2**14
MAX_CELLS = 50_000_000


class Refusal(Exception):
    """Why a file is not read. `reason` follows the file's name, or else the place in it."""

    def __init__(self, reason: str, line: int | None = None, column: str | None = None) -> None:
        place = f", line {line}" + (f", column {column!r}" if column else "") + ":" if line else ""
        super().__init__(f"{place} {reason}")


class Stored(str):
    """A number that a workbook holds as a number, so that its point is surely a decimal point."""

    __slots__ = ()


class Record(NamedTuple):
    """The trimmed cells of a row that is not blank, and the line or row on which it starts."""

    line: int
    cells: list[str]

    def at(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def without(self, columns: list[int]) -> "Record":
        return Record(self.line, ["" if j in columns else c for j, c in enumerate(self.cells)])


def trim(cell: str) -> str:
    """Without the spaces and the invisible padding that exports leave around a value."""
    return cell.strip().strip("\0\x1a\ufeff\u200b\u200e\u200f").strip()


def show(text: str) -> str:
    return repr(str(text[:80]))


def too_many_rows() -> Refusal:
    return Refusal(
        f"has too many rows: the limit is {MAX_MEASUREMENTS:,} measurements, in a file of up to "
        f"{MAX_FILLED_LINES:,} filled lines and {MAX_LINES:,} lines in all. Split it into "
        "smaller experiments."
    )


def check_width(num_cells: int, line: int) -> None:
    if num_cells > MAX_COLUMNS:
        raise Refusal(
            f"this row has {num_cells:,} cells, and the limit is {MAX_COLUMNS:,}. Give each "
            "measurement a row of its own.",
            line,
        )


def has_more_than(limit: int, items: Iterable[object]) -> bool:
    return any(True for _ in islice(items, limit, None))
