"""Simulations kept on disk, so that an interrupted run resumes without paying for them again."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from joblib.func_inspect import get_func_code
from safetensors.torch import load, save
from torch import Tensor

from botorch_bed.errors import InputError
from botorch_bed.simulators.base import Simulator

FORMAT_VERSION = 1


class SimulationStore:
    """An SQLite file in `folder`, whose rows are keyed by theta, design and seed."""

    def __init__(self, folder: str | Path, simulator: Simulator) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        if (version := self.remember("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InputError(
                f"The simulations in {self.folder} have format {version}, and this release reads "
                f"{FORMAT_VERSION}. Upgrade botorch_bed, or choose another folder."
            )
        # Code without a source file would be named by its address, which differs in each process.
        source, path, _ = get_func_code(simulator.function)
        fingerprint = hashlib.sha256(source.encode() if path and Path(path).is_file() else b"")
        if self.remember("simulator", fingerprint.hexdigest()) != fingerprint.hexdigest():
            raise self.stale()

    def stale(self) -> InputError:
        return InputError(
            f"The simulations in {self.folder} came from a different simulator, or from one that "
            "ignores its seed. Choose another folder for cache=, or delete this one."
        )

    def remember(self, name: str, value: int | str) -> int | str:
        """The value first stored under `name`."""
        with self._connection() as database:
            database.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, json.dumps(value)))
            row = database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0])

    def get(self, key: str) -> tuple[Tensor, int] | None:
        """The outcomes, and the number of simulations that they took."""
        with self._connection() as database:
            row = database.execute("SELECT y, cost FROM runs WHERE key = ?", (key,)).fetchone()
        return None if row is None else (load(row[0])["y"], row[1])

    def put(self, key: str, y: Tensor, cost: int) -> None:
        with self._connection() as database:
            row = (key, save({"y": y.contiguous()}), cost)
            database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", row)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / "simulations.sqlite"
        try:
            with closing(sqlite3.connect(path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value)")
                database.execute("CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, y, cost)")
                yield database
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path} is damaged or cannot be written ({error}). Choose another folder for "
                "cache=, or delete this one."
            ) from error
