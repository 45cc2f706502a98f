"""Names and labels as a spreadsheet holds them: never a formula, and loosely spelt."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_OUTCOMES, check_count

# A spreadsheet that splits at another separator starts a cell after each of these too.
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@'\uff1d\uff0b\uff0d\uff20])""")
# Titles of columns that are kept for free text, and for the unit of the column before.
NOTES = re.compile(
    r"\b(?:note|comment|remark|description|operator|analyst|initial|observation|notiz|kommentar|"
    r"bemerkung|anmerkung|commentaire|remarque|nota|comentario|opmerking)(?:s|en)?\b"
)
UNITS = re.compile(r"\bunits?$")
_PHRASE = re.compile(r"[^\W\d]+(?:[ .]+[^\W\d]+)*")


def escape(text: str) -> str:
    """`text` with an apostrophe before whatever a spreadsheet would take for a formula."""
    return _FORMULA_START.sub(r"\1'", text)


def fold(text: str) -> str:
    """What is left of a name without its case, spacing and word separators."""
    plain = unicodedata.normalize("NFKC", text).replace("\ufeff", "").casefold()
    return re.sub(r"(?<=[^\W_])[\s_]+(?=[^\W_])|(?<=[^\W\d_])-(?=[^\W\d_])", " ", plain.strip())


def shape(cell: str) -> str:
    """The same for S1 and S12, and for A and B, but not for A and Avg."""
    numbers_alike = re.sub(r"[+-]?\d[\d.,]*", "9", cell[:80])
    return _PHRASE.sub(lambda phrase: "w" if phrase[0][1:] else "a", numbers_alike)


class Vocabulary:
    """Finds which of some names a cell means. An exact spelling wins over a loose one."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name.strip(): i for i, name in enumerate(names)}
        self._exact |= {escape(name).strip(): i for i, name in enumerate(names)}
        self._loose: dict[str, set[int]] = {}
        for i, name in enumerate(names):
            for spelling in name, escape(name):
                self._loose.setdefault(fold(spelling), set()).add(i)

    def exactly(self, cell: str) -> int | None:
        return self._exact.get(cell.strip())

    def find(self, cell: str) -> int | None:
        if (index := self.exactly(cell)) is not None:
            return index
        matches = self._loose.get(fold(cell), set())
        return min(matches) if len(matches) == 1 else None


def column_names(variables: Sequence[str], outcome_names: str | Iterable[str]) -> list[str]:
    outcomes = [outcome_names] if isinstance(outcome_names, str) else list(outcome_names)
    check_count("the number of outcomes", len(outcomes), MAX_OUTCOMES)
    names = [*variables, *outcomes]
    distinct = {name.strip() for name in names if isinstance(name, str)} - {""}
    if len(distinct) < len(names):
        raise InputError(
            f"Each column needs a name of its own, but the design variables are {list(variables)} "
            f"and the outcomes are {outcomes}. Rename one."
        )
    return names
