"""Reading files of a bounded size, and writing files whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_SAVED_BYTES

LOCK = ".botorch_bed.lock"
_LONGEST_WAIT = 120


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
    write_together({path: content})


def write_together(files: Mapping[Path, bytes], obsolete: Iterable[Path] = ()) -> None:
    """Replace all of these files, in this order, or none. Then delete the `obsolete` ones."""
    drafts, backups = ({path: _beside(path) for path in files} for _ in range(2))
    replaced: list[Path] = []
    try:
        for path, content in files.items():
            with drafts[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in list(files)[:-1]:
            if path.exists():
                shutil.copy2(path, backups[path])
        for path in files:
            drafts[path].replace(path)
            replaced.append(path)
    except BaseException:
        for path in replaced if len(replaced) < len(files) else ():
            if backups[path].exists():
                backups[path].replace(path)
            else:
                path.unlink()
        raise
    finally:
        for leftover in (*drafts.values(), *backups.values()):
            leftover.unlink(missing_ok=True)
    for path in set(obsolete) - files.keys():
        path.unlink(missing_ok=True)


@contextmanager
def saving_in(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other savers out of it until the block ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK, timeout=_LONGEST_WAIT):
            yield
    except Timeout as error:
        raise InputError(
            f"Another process has been saving in {folder} for {_LONGEST_WAIT} seconds. Wait for it "
            "to finish, or choose another folder."
        ) from error


def read_with_part(path: Path, part_of: Callable[[bytes], Path]) -> tuple[bytes, bytes]:
    """A file and the one that it names, though a save may replace both in between."""
    content = read_bytes(path)
    while True:
        try:
            return content, read_bytes(part_of(content))
        except FileNotFoundError:
            if content == (content := read_bytes(path)):
                raise


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
