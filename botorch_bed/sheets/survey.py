"""What a worksheet's values do not show: its size, hidden rows, merged cells and formulas."""

import re
from bisect import bisect
from typing import IO, NamedTuple
from xml.parsers import expat

from openpyxl.utils import column_index_from_string, range_boundaries

from botorch_bed.core.limits import MAX_MEASUREMENTS
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.records import (
    MAX_CELLS,
    MAX_FILLED_LINES,
    MAX_LINES,
    MAX_TITLE_LINES,
    Record,
    Refusal,
    too_many_rows,
)

_DOWN_A_COLUMN = re.compile(
    r"(?:ROUND\()?(?:_xlfn\.)?(AVERAGE|SUM|SUBTOTAL|MEDIAN|STDEV|VAR|MIN|MAX|COUNT|GEOMEAN)[A-Z.]*"
    r"\((?:\d+,)?\$?([A-Z]+)\$?\d+:\$?\2\$?\d+\)"
)


class Formula(NamedTuple):
    row: int
    column: int
    letters: str
    text: str
    result: str | None


class Survey:
    """One quick pass over a sheet's XML, which stops as soon as the sheet is too large."""

    def __init__(self, header: Header, dim: int, wants_recalculation: bool) -> None:
        self.filled_rows, self.hidden_rows = set[int](), set[int]()
        self.last_row = header.line
        self._header, self._wants_recalculation = header, wants_recalculation
        self._wanted, self._settings = set(header.columns), set(header.columns[:dim])
        self._measured_rows = set[int]()
        self._formulas: list[Formula] = []
        self._merged: list[tuple[int, int, int]] = []
        self._row = self._num_cells = 0
        self._column, self._is_text = -1, False
        self._texts: dict[str, str] = {}
        self._open = ""

    def read(self, source: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.buffer_text = self._characters, True
        parser.ParseFile(source)

    def amend(self, rows: dict[int, list[str]]) -> list[Record]:
        """The rows with merged settings repeated, and formulas shown where they have no result."""
        for cells in rows.values():
            cells += [""] * (max(self._wanted) + 1 - len(cells))
        # Programs that cannot calculate write 0 for every result, and ask Excel to do so.
        results = {formula.result for formula in self._formulas}
        all_stale = self._wants_recalculation and results == {"0"}
        for row, column, letters, text, result in self._formulas:
            if row not in rows:
                continue
            is_wanted = column in self._wanted
            if result is None or all_stale:
                # Elsewhere, the text of a formula could be taken for the label of a summary.
                rows[row][column] = f"={text}" if is_wanted else "="
            if is_wanted and (match := _DOWN_A_COLUMN.match(text)) and match[2] == letters:
                # This is a surer label than the function's name alone, which could be a person's.
                rows[row] += [""] * (self._header.width - len(rows[row])) + [f"{match[1]} summary"]
        lines = sorted(rows)
        for column, top, bottom in self._merged:
            for row in lines[bisect(lines, top) : bisect(lines, bottom)] if top in rows else ():
                rows[row][column] = rows[top][column]
        return [Record(line, cells) for line, cells in rows.items() if any(cells)]

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open = tag = tag.rpartition(":")[2]
        if tag == "c":
            letters = attributes.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) - 1 if letters else self._column + 1
            self._num_cells += _step(self._column, column)
            self._column, self._is_text = column, attributes.get("t") == "str"
            self._texts = {"letters": letters}
        elif tag in ("f", "v", "t"):
            self._texts.setdefault(tag, "")
        elif tag == "row":
            self._row += _step(self._row, int(float(attributes.get("r", self._row + 1))))
            self._column = -1
            if attributes.get("hidden") in ("1", "true"):
                self.hidden_rows.add(self._row)
        elif tag == "mergeCell":
            left, top, _, bottom = range_boundaries(attributes["ref"])
            if left - 1 in self._settings:
                self._merged.append((left - 1, top, bottom))

    def _characters(self, text: str) -> None:
        if self._open in self._texts:
            self._texts[self._open] += text

    def _end(self, tag: str) -> None:
        self._open, tag, texts = "", tag.rpartition(":")[2], self._texts
        if tag == "row":
            self._check_size()
        elif tag == "c" and ("f" in texts or texts.get("v") or texts.get("t")):
            if "f" in texts:
                result = texts.get("v", "") if self._is_text else texts.get("v") or None
                formula = Formula(self._row, self._column, texts["letters"], texts["f"], result)
                self._formulas.append(formula)
            if self._row > self._header.line:
                self.last_row = self._row
                self.filled_rows.add(self._row)
                if self._column in self._wanted:
                    self._measured_rows.add(self._row)

    def _check_size(self) -> None:
        if (
            len(self._measured_rows) > MAX_MEASUREMENTS + MAX_TITLE_LINES
            or len(self.filled_rows) > MAX_FILLED_LINES
            or self._row > MAX_LINES
        ):
            raise too_many_rows()
        if self._num_cells > MAX_CELLS:
            raise Refusal(
                f"has rows that span more than the limit of {MAX_CELLS:,} cells. Copy the table "
                "into a sheet of its own."
            )


def _step(last: int, now: int) -> int:
    if now <= last:
        # openpyxl would drop such a cell.
        raise ValueError("its cells are out of order")
    return now - last
