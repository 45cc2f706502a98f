"""Reading files of a bounded size, and writing files whole or not at all."""

import os
import secrets
from pathlib import Path

from botorch_bed.errors import InputError
from botorch_bed.limits import MAX_SAVED_BYTES


def read_bytes(path: Path) -> bytes:
    """The content of a file that this library saved."""
    if (size := path.stat().st_size) > MAX_SAVED_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes, and the limit for a saved file is "
            f"{MAX_SAVED_BYTES:,}. It is probably damaged."
        )
    return path.read_bytes()


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside `path`, then rename, so that a failure leaves the old file as it was."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
