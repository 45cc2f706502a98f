"""Censoring that is marked beside an outcome, whose own cell then holds only the limit."""

import re

from botorch_bed.sheets.account import Ledger
from botorch_bed.sheets.cells import CENSORED, FAILED, is_censored, is_set
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import NOTES
from botorch_bed.sheets.records import Record, Refusal, show

_FLAGS = re.compile(r"^(?:blq|bql|bloq|cens|censored)(?: flag)?$")
_SIGNS = ("<", ">", "<=", ">=", "≤", "≥")
_IN_A_NOTE = re.compile(
    r"\b(?:blq|bql|bloq|[lu]?lo[qd]|censored|(?:over|under|out of) ?range)\b|^over$", re.IGNORECASE
)
_BIASED = "This release cannot use censoring yet, so that may bias the posterior"


def check_censoring(
    records: list[Record], header: Header, outcomes: list[int], absent: set[int], ledger: Ledger
) -> None:
    """A flag or a sign is refused. A note may mean less, and `MDV` was a choice, so those warn."""
    flags, notes = sorted(header.titled(_FLAGS)), header.titled(NOTES)
    before = [j - 1 for j in outcomes if j and j - 1 not in header.columns]
    for record in records if outcomes else ():
        if any(record.at(j).casefold() == FAILED for j in outcomes):
            continue
        marks = [j for j in flags if is_set(record.at(j))]
        marks += [j for j in before if record.at(j) in _SIGNS]
        if record.line in absent:
            if marks or any(is_censored(record.at(j)) for j in outcomes):
                ledger.warn(f"MDV marks a censored value as missing. {_BIASED}", record.line)
        elif marks:
            reason = f"{show(record.at(marks[0]))} marks the outcome as censored. {CENSORED}."
            raise Refusal(reason, record.line, header.cells[marks[0]])
        elif any(_IN_A_NOTE.search(record.at(j)) for j in notes):
            ledger.warn(f"A note says that a value is beyond a limit. {_BIASED}", record.line)
