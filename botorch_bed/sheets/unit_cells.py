"""Units that stand in a row beneath the header, or in a column of their own."""

import re
from dataclasses import replace

from botorch_bed.sheets.cells import Column, holds_any, is_missing, is_value
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import UNITS
from botorch_bed.sheets.records import Record, Refusal
from botorch_bed.sheets.units import in_brackets, is_unit, same_unit

_NO_UNIT = re.compile(r"[-\u2013\u2014]?|<\w+>")


def row_of_units(
    records: list[Record], header: Header, columns: list[Column]
) -> tuple[Header, list[int]]:
    """The header with the units from the row beneath it, and the lines that hold that row."""
    cells = [records[0].at(column.place) for column in columns] if records else []
    units = [_as_unit(cell) for cell in cells]
    is_certain = any(is_unit(c) or in_brackets(c) or (c and _NO_UNIT.fullmatch(c)) for c in cells)
    if not is_certain or None in units or holds_any(records[0], columns):
        return header, []
    for column, above, below in zip(columns, header.units, units, strict=True):
        if above and below and not same_unit(above, below):
            reason = f"the unit is {below!r} here, but {above!r} in the header. Give just one."
            raise Refusal(reason, records[0].line, column.name)
    lines = [r.line for r in records if [r.at(column.place) for column in columns] == cells]
    merged = [above or below or "" for above, below in zip(header.units, units, strict=True)]
    return replace(header, units=merged), lines


def refuse_later_units(records: list[Record], header: Header, columns: list[Column]) -> None:
    for record in records:
        cells = zip(map(record.at, header.columns), header.units, strict=True)
        filled = [(in_brackets(cell) or cell, unit) for cell, unit in cells if cell]
        # With no unit to differ from, a lone "min" is more likely the label of a summary.
        is_telling = len(filled) > 1 or any(unit for _, unit in filled)
        if is_telling and not holds_any(record, columns) and all(is_unit(c) for c, _ in filled):
            raise Refusal(
                "this row gives other units for the rows beneath it, and units are never "
                "converted. Write every value in the model's unit.",
                record.line,
            )


def _as_unit(cell: str) -> str | None:
    """The unit, which may be empty, or `None` if this could be a measurement."""
    if is_missing(cell) or _NO_UNIT.fullmatch(cell):
        return ""
    if (unit := in_brackets(cell)) is not None:
        return None if is_value(unit) and unit != "1" else unit
    has_number = re.search(r"(?:^|[\s~≈=])[+-]?[.,]?\d", cell)
    return cell if is_unit(cell) or not (has_number or is_value(cell)) else None


def columns_of_units(records: list[Record], header: Header, columns: list[Column]) -> Header:
    """A column titled "unit" gives the unit of the one before it."""
    units, of_units = list(header.units), header.titled(UNITS)
    for i, column in enumerate(columns):
        j = column.place + 1
        if j not in of_units:
            continue
        for record in records:
            if is_unit(unit := record.at(j)):
                units[i] = units[i] or unit
                if not same_unit(unit, units[i]):
                    raise Refusal(
                        f"the unit is {unit!r} here, but {units[i]!r} above, and units are never "
                        "converted. Write every value in the model's unit.",
                        record.line,
                        column.name,
                    )
    return replace(header, units=units)
