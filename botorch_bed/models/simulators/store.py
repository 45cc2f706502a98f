"""The file in which simulations are kept: SQLite, with a checksum on every chunk."""

import hashlib
import json
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from joblib.func_inspect import get_func_code
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.fingerprint import Fingerprint, fingerprint, sealed

ENVELOPE = Envelope(2, "Choose another folder for cache=, or delete this one.", key="format")
_TABLES = (
    "facts (name TEXT PRIMARY KEY, value)",
    "runs (key TEXT PRIMARY KEY, y, cost, maker, checksum)",
    "makers (id TEXT PRIMARY KEY, fingerprint)",
)


class Stored(NamedTuple):
    """A chunk's outcomes, the simulations they took, and the ids of simulators that gave them."""

    y: Tensor
    cost: int
    makers: str


class SimulationStore:
    """`simulations.sqlite` in `folder`, whose rows are keyed by theta, design and seed."""

    def __init__(self, folder: str | Path, simulator: Simulator) -> None:
        self.folder = Path(folder)
        with self._connection() as database:
            for table in _TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        version, source = self.remember(ENVELOPE.key, ENVELOPE.version), f"The cache in {folder}"
        if not ENVELOPE.reads(version, source):
            raise ENVELOPE.damaged(source, f"no format has version {version!r}")
        if version == 1:
            self._migrate_from_1(simulator)

    def stale(self, edited: list[str] | None = None) -> InputError:
        cause = (
            f"{', '.join(edited[:5])} changed" if edited else "or from one that ignores its seed"
        )
        return InputError(
            f"The simulations in {self.folder} came from a different simulator ({cause}). Undo "
            "the change, or choose another folder for cache=."
        )

    def remember(self, name: str, value: int | str) -> int | str:
        """The value first stored under `name`."""
        with self._connection() as database:
            database.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, json.dumps(value)))
            row = database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0])

    def register(self, maker: Fingerprint) -> str:
        """The id under which a simulator's chunks are kept."""
        with self._connection() as database:
            return _register(database, maker)

    def fingerprint_of(self, maker: str) -> Fingerprint | None:
        """`None` if it is damaged."""
        with self._connection() as database:
            row = database.execute(
                "SELECT fingerprint FROM makers WHERE id = ?", (maker,)
            ).fetchone()
        return json.loads(row[0]) if row and _checksum(row[0]) == maker else None

    def get(self, keys: list[str]) -> list[Stored | None]:
        """`None` for a chunk that is absent or damaged, and so must be simulated."""
        query = "SELECT key, CAST(y AS BLOB), cost, maker, checksum FROM runs WHERE key = ?"
        with self._connection() as database:
            rows = [database.execute(query, (key,)).fetchone() for key in keys]
        found = [
            Stored(load(row[1])["y"], *row[2:4]) if row and _checksum(*row[:4]) == row[4] else None
            for row in rows
        ]
        if found.count(None) > rows.count(None):
            warnings.warn(
                f"Some simulations in {self.folder} are damaged, and are being run again.",
                BedWarning,
                stacklevel=1,
            )
        return found

    def put(self, key: str, chunk: Stored) -> None:
        with self._connection() as database:
            _put(database, key, save({"y": chunk.y.contiguous()}), chunk.cost, chunk.makers)

    def _migrate_from_1(self, simulator: Simulator) -> None:
        """Version 1 had no checksums, and knew a simulator by a hash of its source alone."""
        source, path, _ = get_func_code(simulator.function)
        digest = hashlib.sha256(
            source.encode() if path and Path(path).is_file() else b""
        ).hexdigest()
        if self.remember("simulator", digest) != digest:
            raise self.stale(["its source"])
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            update = "UPDATE facts SET value = '2' WHERE name = 'format' AND value = '1'"
            if not database.execute(update).rowcount:
                return  # another process has just done it
            for column in ("maker", "checksum"):
                database.execute(f"ALTER TABLE runs ADD COLUMN {column}")
            maker = _register(database, fingerprint(simulator))
            for (key,) in database.execute("SELECT key FROM runs").fetchall():
                y, cost = database.execute(
                    "SELECT y, cost FROM runs WHERE key = ?", (key,)
                ).fetchone()
                try:
                    load(y)
                except (SafetensorError, TypeError):
                    continue
                _put(database, key, y, cost, maker)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / "simulations.sqlite"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=60)) as database, database:
                yield database
        except (sqlite3.DatabaseError, OSError) as error:
            raise InputError(
                f"{path} is damaged or cannot be written ({error}). {ENVELOPE.fix}"
            ) from error


def _register(database: sqlite3.Connection, maker: Fingerprint) -> str:
    text = json.dumps(sealed(maker), sort_keys=True)
    database.execute("INSERT OR REPLACE INTO makers VALUES (?, ?)", (_checksum(text), text))
    return _checksum(text)


def _put(database: sqlite3.Connection, *row: object) -> None:
    database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", (*row, _checksum(*row)))


def _checksum(*values: object) -> str:
    parts = (value if isinstance(value, bytes) else repr(value).encode() for value in values)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
