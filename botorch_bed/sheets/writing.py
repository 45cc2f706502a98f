"""Writing a design for the lab to fill in, without ever losing what was filled in."""

import csv
import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import write_together
from botorch_bed.core.limits import MAX_FILE_BYTES
from botorch_bed.sheets.names import column_names, escape
from botorch_bed.sheets.runs import SUBJECT
from botorch_bed.space import Design, DesignSpace, as_space

RECEIPT_VERSION = "botorch_bed-sha256-1"


def write_design(
    path: str | os.PathLike[str],
    design: ArrayLike,
    space: DesignSpace | ArrayLike,
    outcome_names: str | Iterable[str],
    *,
    run: ArrayLike | None = None,
) -> None:
    """Write a CSV file with a column for each design variable and an empty one for each outcome.

    With `run`, such as `result.run`, a first column numbers the subjects from 1.
    A hidden receipt beside it holds its checksum, by which `check_replaceable` knows it later.
    """
    path = Path(path)
    files = sheet_files(path, design, as_space(space), outcome_names, run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_together(files)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error}. Close it if it is open, or choose another folder."
        ) from error


def sheet_files(
    path: Path,
    design: ArrayLike,
    space: DesignSpace,
    outcome_names: str | Iterable[str],
    run: ArrayLike | None = None,
) -> dict[Path, bytes]:
    """The receipt and the sheet, if the file that is there may be replaced."""
    names = column_names(space.names, outcome_names)
    blanks = [""] * (len(names) - space.dim)
    runs = Design.labelled(as_design(design, space.dim), run)
    rows: list[list[Any]] = [names, *(row + blanks for row in space.labels(runs.rows))]
    if run is not None:
        column_names([SUBJECT, *space.names], names[space.dim :])
        firsts = [SUBJECT, *(runs.run + 1).tolist()]
        rows = [[first, *row] for first, row in zip(firsts, rows, strict=True)]
    text = io.StringIO()
    csv.writer(text).writerows(
        [escape(c) if isinstance(c, str) else c for c in row] for row in rows
    )
    # Excel reads anything beyond ASCII rightly only after a byte-order mark.
    content = text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")
    check_replaceable(path)
    # The receipt goes first and lists both files, so a kill in between leaves a known one.
    known = [content, path.read_bytes()] if path.exists() else [content]
    return {_receipt(path): "\n".join([RECEIPT_VERSION, *map(_sum, known)]).encode(), path: content}


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise an `InputError` unless `path` is absent, or just as `write_design` left it."""
    path = Path(path)
    if os.path.lexists(path) and not _is_untouched(path):
        raise InputError(
            f"{path} may hold your work: it has been filled in or changed, or it was not written "
            "here as a design. It is left as it is. Move it, or write the new one elsewhere."
        )


def _is_untouched(path: Path) -> bool:
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return False
        receipt = _receipt(path).read_text("ascii").split()
        return receipt[:1] == [RECEIPT_VERSION] and _sum(path.read_bytes()) in receipt
    except (OSError, UnicodeDecodeError):
        return False


def _receipt(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _sum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
