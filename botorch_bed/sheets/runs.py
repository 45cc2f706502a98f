"""The column that says to which run, such as a subject, each row belongs."""

from botorch_bed.sheets.cells import is_missing
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import fold
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import Record, Refusal

SUBJECT = "subject"
_SYNONYMS = ("id", "run", "subject id")


def run_column(header: Header, title: str) -> int:
    """ "subject" also finds a column called ID or run."""
    for name in (fold(title), *(_SYNONYMS if title == SUBJECT else ())):
        if (column := header.other(name)) is not None:
            return column
    others = [cell for j, cell in enumerate(header.cells) if cell and j not in header.columns]
    raise Refusal(
        f"has no column named {title!r}, to say which run each row belongs to. Its other columns "
        f"are {others}. Name the right one with {option('run', 'TITLE')}."
    )


def run_labels(records: list[Record], header: Header, column: int) -> tuple[str, ...]:
    """As the file first spells each: 7, 7.0 and 07 are one label, and so are A1 and a1."""
    spellings: dict[object, str] = {}
    labels = []
    for record in records:
        if is_missing(cell := record.at(column)):
            reason = "this measurement belongs to no run. Give every row its label."
            raise Refusal(reason, record.line, header.cells[column])
        whole = [value for value in readings(cell).values() if value.is_integer() and value < 2**53]
        key = min(whole) if whole else fold(cell)
        labels.append(spellings.setdefault(key, str(cell)))
    return tuple(labels)
