"""Censoring that is marked beside an outcome, rather than in its own cell."""

import re

from botorch_bed.sheets.account import Ledger
from botorch_bed.sheets.cells import FAILED, is_censored, is_missing, is_set
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import NOTES, fold
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import Record, Refusal, show

_FLAGS = re.compile(r"^(?:blq|bql|bloq|cens|censored)(?: flag)?$")
_SIGNS = ("<", ">", "<=", ">=", "≤", "≥")
_IN_A_NOTE = re.compile(
    r"\b(?:blq|bql|bloq|[lu]?lo[qd]|censored|(?:over|under|out of) ?range)\b|^over$", re.IGNORECASE
)
_BIASED = 'Unless its own cell says so, as "<0.05" does, that may bias the posterior'


def with_censoring(
    records: list[Record], header: Header, outcomes: list[int], absent: set[int], ledger: Ledger
) -> list[Record]:
    """Flags and signs go into the outcome's cell. A note may mean less, and `MDV` was a choice."""
    flags, notes = sorted(header.titled(_FLAGS)), header.titled(NOTES)
    signs = [j - 1 for j in outcomes if j and j - 1 not in header.columns]
    marked = []
    for record in records:
        cells = {j: record.at(j) for j in outcomes}
        flagged = [j for j in flags if is_set(record.at(j))] if outcomes else []
        signed = [j for j in signs if record.at(j) in _SIGNS]
        is_marked = bool(flagged or signed or any(map(is_censored, cells.values())))
        if FAILED in map(str.casefold, cells.values()):
            pass
        elif record.line in absent:
            if is_marked:
                ledger.warn(
                    "MDV marks a censored value as missing, which may bias the posterior",
                    record.line,
                )
        elif signed:
            record = _with(record, {j + 1: record.at(j) + record.at(j + 1) for j in signed})
        elif flagged and not any(map(is_censored, cells.values())):
            record = _with(record, {outcomes[0]: _flagged(record, header, flagged[0], outcomes)})
        elif not is_marked and outcomes and any(_IN_A_NOTE.search(record.at(j)) for j in notes):
            ledger.warn(f"A note says that a value is beyond a limit. {_BIASED}", record.line)
        marked.append(record)
    return marked


def _flagged(record: Record, header: Header, flag: int, outcomes: list[int]) -> str:
    """Beside `CENS` of 1 or -1 the outcome is the limit. Beside `BLQ` it may be anything."""
    title, value = fold(header.cells[flag]), record.at(outcomes[0])
    code = min(readings(record.at(flag)).values(), default=0)
    if len(outcomes) == 1 and not title.startswith("cens"):
        limit = record.at(header.other("lloq", "loq"))
        return "<LOQ" if is_missing(limit) else f"<{limit}"
    if len(outcomes) == 1 and title == "cens" and code in (1, -1) and not is_missing(value):
        return f"{'<' if code == 1 else '>'}{value}"
    raise Refusal(
        f"{show(record.at(flag))} marks a value as censored, but does not say which, or on which "
        'side. Write it in the outcome\'s own cell, as in "<0.05" or ">100".',
        record.line,
        header.cells[flag],
    )


def _with(record: Record, changes: dict[int, str]) -> Record:
    width = max(len(record.cells), max(changes) + 1)
    return Record(record.line, [changes.get(j, record.at(j)) for j in range(width)])
