"""Finding the row that names the columns, and which column is which."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from botorch_bed.sheets.choices import option
from botorch_bed.sheets.names import Vocabulary, fold
from botorch_bed.sheets.records import Record, Refusal
from botorch_bed.sheets.units import split_title


class Match(NamedTuple):
    """Which wanted column a title names. A lower rank is a closer spelling."""

    wanted: int
    rank: int
    unit: str


@dataclass(frozen=True)
class Header:
    """For each wanted column, its unit and every place with its name: NONMEM writes DV twice."""

    line: int
    cells: list[str]
    places: list[list[int]]
    units: list[str]

    @property
    def columns(self) -> list[int]:
        return [places[0] for places in self.places]

    @property
    def width(self) -> int:
        return max(j for j, cell in enumerate(self.cells) if cell) + 1

    def other(self, *names: str) -> int | None:
        """The first column that has one of these lower-case names, and is not a wanted one."""
        wanted = set(self.columns)
        found = (j for j, cell in enumerate(self.cells) if fold(cell) in names and j not in wanted)
        return next(found, None)

    def titled(self, pattern: re.Pattern[str]) -> set[int]:
        """The columns with such a title, other than the wanted ones."""
        found = {j for j, cell in enumerate(self.cells) if pattern.search(fold(cell))}
        return found - set(self.columns)

    def after_row_names(self) -> Self:
        places = [[j + 1 for j in places] for places in self.places]
        return replace(self, cells=["", *self.cells], places=places)


class HeaderSearch:
    """Tries rows as the header, and remembers the closest for the message if none will do."""

    def __init__(self, names: list[str], titles: list[str]) -> None:
        self.names, self.titles = names, titles
        self._vocabulary = Vocabulary(titles)
        self._closest: tuple[Record, set[int]] | None = None

    def match(self, cell: str) -> Match | None:
        ways = [(cell, ""), *split_title(cell)]
        for looseness, find in enumerate((self._vocabulary.exactly, self._vocabulary.find)):
            for k, (name, unit) in enumerate(ways):
                if (wanted := find(name)) is not None:
                    return Match(wanted, 2 * looseness + (k > 0), unit)
        return None

    def header(self, record: Record) -> Header | None:
        """The header, if this row names every wanted column."""
        cells = list(record.cells)
        if cells and not self.match(cells[0]):
            cells[0] = cells[0].lstrip("#@ ")
        matches = {cell: match for cell in set(cells) if (match := self.match(cell))}
        for j, cell in enumerate(cells if matches else ()):
            # pandas and R call a second y "y.1".
            title, _, number = cell.rpartition(".")
            if number.isdecimal() and title in matches and self._vocabulary.find(cell) is None:
                cells[j] = title
        found = {match.wanted for match in matches.values()}
        if self._closest is None or len(found) > len(self._closest[1]):
            self._closest = record, found
        if len(found) < len(self.titles):
            return None
        candidates: list[list[tuple[int, int]]] = [[] for _ in self.titles]
        for j, cell in enumerate(cells):
            if cell in matches:
                candidates[matches[cell].wanted].append((matches[cell].rank, j))
        ranks = [min(pairs)[0] for pairs in candidates]
        places = [
            [j for rank, j in pairs if rank == best]
            for pairs, best in zip(candidates, ranks, strict=True)
        ]
        return Header(record.line, cells, places, [matches[cells[p[0]]].unit for p in places])

    def refusal(self, advice: str = "") -> Refusal:
        if self._closest is None:
            return Refusal(f"is empty. Expected the columns {self.titles}.")
        record, found = self._closest
        missing = [i for i in range(len(self.titles)) if i not in found] or [0]
        name = self.names[missing[0]]
        return Refusal(
            f"has no column named {' or '.join(repr(self.titles[i]) for i in missing)}. The "
            f"closest to a header is line {record.line}: {','.join(record.cells)[:200]!r}. Name "
            f"the columns {self.titles}, or say what the file calls them with "
            f"{option('columns', {name: 'TITLE'}, f'{name}=TITLE')}.{advice}"
        )
