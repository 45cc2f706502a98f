"""The folder that `design` writes and `infer` reads."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from botorch_bed.cli.loading import Setup
from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import read_bytes, saving_in, write_atomically, write_together
from botorch_bed.methods.result import DesignResult
from botorch_bed.methods.storage import RECORD, old_weights, result_files
from botorch_bed.sheets import check_replaceable
from botorch_bed.sheets.writing import sheet_files

ENVELOPE = Envelope(1, "Restore it from a copy, or delete it and give --model and --outcomes.")
SHEET, COMMAND, POSTERIOR = "design.csv", "command.json", "posterior.png"
DESIGN_PLOT, CONVERGENCE_PLOT, PRECISION_PLOT = "design.png", "convergence.png", "precision.png"
_TABLES = (".csv", ".tsv", ".txt", ".dat", ".tab", ".xlsx", ".xlsm", ".xls", ".ods")


def check_folder(folder: Path) -> None:
    """Raise unless a new design can go here without harm to one that is in use."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    check_replaceable(folder / SHEET)
    if (folder / RECORD).exists() and (sign := _sign_of_use(folder)):
        raise InputError(
            f"The result in {folder} may belong to measurements that have been taken: {sign}. "
            "It is left as it is. Give --out another folder."
        )


def _sign_of_use(folder: Path) -> str | None:
    if not (folder / SHEET).exists():
        return f"its {SHEET} is no longer there"
    if (folder / POSTERIOR).exists():
        return "a posterior has been inferred from it"
    saved = (folder / RECORD).stat().st_mtime
    tables = (path for path in folder.iterdir() if path.suffix.lower() in _TABLES)
    copies = [path for path in tables if path.name != SHEET and path.lstat().st_mtime >= saved]
    return f"{copies[0].name} has been saved beside it since" if copies else None


def prepare_folder(folder: Path) -> None:
    """Find out now, rather than after the search, whether the folder can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Give --out another folder."
        ) from error


def write_run(folder: Path, result: DesignResult, setup: Setup, outcomes: list[str]) -> bytes:
    """Replace the folder's run whole, or leave it as it was. Returns the record of the result."""
    command = ENVELOPE.encode({"outcomes": outcomes, "setup": asdict(setup)})
    files = {folder / COMMAND: command} | result_files(folder, result)
    with saving_in(folder):
        check_folder(folder)
        run = result.run if result.run.any() else None
        files = sheet_files(folder / SHEET, result.design, result.space, outcomes, run) | files
        pictures = [folder / name for name in (DESIGN_PLOT, CONVERGENCE_PLOT, PRECISION_PLOT)]
        write_together(files, [*old_weights(folder), *pictures])
    return files[folder / RECORD]


def add_picture(path: Path, picture: bytes, record: bytes) -> None:
    """Add a picture to the run with this record, unless another run has replaced that since."""
    with saving_in(path.parent):
        if read_bytes(path.with_name(RECORD)) == record:
            write_atomically(path, picture)


def read_command(folder: Path) -> tuple[Setup, list[str]] | None:
    """The setup and the outcomes' names; `None` for a result that was saved from Python."""
    path = folder / COMMAND
    if not path.exists():
        return None
    with ENVELOPE.opened(read_bytes(path), path) as (_, record):
        setup, outcomes = Setup(**record["setup"]), record["outcomes"]
    if not (
        all(map(_is_names, ([setup.source], outcomes, setup.targets or [])))
        and isinstance(setup.independent, bool | None)
        and setup.on_failure in (None, "raise", "missing")
    ):
        raise ENVELOPE.damaged(path, "a setting is of the wrong kind")
    return setup, outcomes


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)
