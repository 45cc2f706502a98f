"""What a simulator's code says and reads, so that an edit shows even where few runs feel it.

A fingerprint maps the name of each function and constant within the simulator's reach to its kind
and a hash. What is saved is `sealed`, and holds neither names nor values.
Libraries' own code and settings are left out.
"""

import functools
import hashlib
import inspect
import math
import numbers
import os
import site
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from botorch_bed.models.simulators.base import Simulator

Fingerprint = dict[str, str]
# The kinds. The simulator changes STATE by itself, as it does a counter of its calls.
CODE, NUMBER, WHOLE, FLAG, STATE = "cnwf~"
_ALL_KINDS = CODE + NUMBER + WHOLE + FLAG

_LIBRARIES = tuple(
    {*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), site.getusersitepackages()}
    | {str(Path(__file__).parents[1]) + os.sep}
)
# Their objects hold a model's numbers. Those of others, such as loggers, hold the process's.
_HOLDERS = ("argparse", "botorch", "gpytorch", "pyro", "scipy", "sklearn", "torch", "types")
_IMPORTED, _LONGEST_START = time.monotonic(), 60.0
_MOST_ENTRIES, _DEEPEST, _LARGEST_FILE = 20_000, 16, 100_000_000


def fingerprint(simulator: Simulator) -> Fingerprint:
    walk = _Walk()
    for name, source in simulator.sources().items():
        walk.visit(name, source, 0)
    return walk.found


def settled(before: Fingerprint, after: Fingerprint) -> Fingerprint:
    """The first, with whatever the simulator changed in between marked as its state."""
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    return before | dict.fromkeys(changed, STATE)


def sealed(plain: Fingerprint) -> Fingerprint:
    """With hashes for names, which can be paths or the keys of private data."""
    return {_hash(name.encode(errors="replace")): entry for name, entry in plain.items()}


def fingerprint_around(simulator: Simulator, run: Callable[[], object]) -> Fingerprint:
    before = fingerprint(simulator)
    run()
    return settled(before, fingerprint(simulator))


def edits(saved: Fingerprint, now: Fingerprint, kinds: str = _ALL_KINDS) -> list[str]:
    """The names of what has been edited, among entries of these kinds. `saved` is sealed."""
    pairs = {
        n: (saved[key], now[n]) for n, key in zip(now, sealed(now), strict=True) if key in saved
    }
    return [
        name
        for name, (old, new) in pairs.items()
        if old != new and STATE not in (old, new) and (old[0] in kinds or new[0] in kinds)
    ]


def telling_edits(saved: Fingerprint, now: Fingerprint, kinds: str = _ALL_KINDS) -> list[str]:
    """As `edits`, but a simulator that counts or logs its calls has limits and switches to go
    with that, so then its whole numbers and flags tell nothing by themselves."""
    if STATE in (*saved.values(), *now.values()):
        kinds = kinds.replace(WHOLE, "").replace(FLAG, "")
    return edits(saved, now, kinds)


class _Walk:
    def __init__(self) -> None:
        self.found: Fingerprint = {}
        self.seen: dict[int, Any] = {}

    def visit(self, name: str, value: Any, depth: int) -> None:
        if len(self.found) > _MOST_ENTRIES or depth > _DEEPEST:
            return
        with suppress(Exception):  # an object that cannot be read is left to the replays
            if isinstance(value, float) and _is_clock_reading(value):
                return
            if (leaf := _leaf(value)) is not None:
                self.found[name] = leaf[0] + _hash(leaf[1])
            elif id(value) not in self.seen:
                self.seen[id(value)] = value
                for label, part in _parts(value):
                    self.visit(name + label, part, depth + 1)


def _is_clock_reading(value: float) -> bool:
    """A start time, as kept for a log, is new in every process and changes no outcome."""
    age = time.monotonic() - _IMPORTED + _LONGEST_START
    clocks = (time.time(), time.perf_counter(), time.monotonic())
    return value != round(value, 4) and any(
        max(now - age, now / 2) < value <= now for now in clocks
    )


def _hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _leaf(value: Any) -> tuple[str, bytes] | None:
    """The kind and the content of a value that has no parts."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, pd.DataFrame | pd.Series):
        return NUMBER, pd.util.hash_pandas_object(value).to_numpy().tobytes()
    if isinstance(value, np.ndarray) and value.dtype != object:
        kind = NUMBER if value.dtype.kind in "fc" else WHOLE
        return kind, repr(value.shape).encode() + hashlib.sha256(
            np.ascontiguousarray(value).data
        ).digest()
    if isinstance(value, str | Path):
        # A name may be that of the data that the simulator reads.
        is_data = os.path.isfile(value) and os.path.getsize(value) < _LARGEST_FILE
        return FLAG, Path(value).read_bytes() if is_data else str(value).encode()
    if value is None or isinstance(value, bool | np.bool_ | bytes):
        return FLAG, repr(value).encode()
    if isinstance(value, numbers.Number):
        number = complex(value)  # type: ignore[call-overload]
        is_whole = isinstance(value, numbers.Integral) or math.isinf(number.real)
        return WHOLE if is_whole else NUMBER, repr(number).encode()
    if isinstance(value, CodeType):
        return CODE, repr([_instructions(code) for code in _nested(value)]).encode()
    if isinstance(value, list | tuple) and len(value) > 100:
        return _leaf(np.asarray(value))
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, FunctionType):
        yield from _read_by(value)
    elif isinstance(value, MethodType):
        yield from (("", value.__func__), (".self", value.__self__))
    elif isinstance(value, functools.partial):
        yield from (("", value.func), (".args", value.args), ("", value.keywords))
    elif isinstance(value, staticmethod | classmethod | property):
        yield "", value.fget if isinstance(value, property) else value.__func__
    elif isinstance(value, Mapping):
        plain = [key for key in value if isinstance(key, str | numbers.Number)]
        yield ".keys()", repr(sorted(map(repr, plain)))
        yield from ((f"[{key!r}]", value[key]) for key in plain)
    elif isinstance(value, list | tuple):
        yield ".len()", len(value)
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield "", repr(sorted(repr(v) for v in value if isinstance(v, str | numbers.Number)))
    elif isinstance(value, type):
        for base in filter(_is_users, value.__mro__):
            for key, item in vars(base).items():
                if not key.startswith("__") or isinstance(item, FunctionType):
                    yield f".{base.__name__}.{key}", item
    elif not isinstance(value, ModuleType):
        kind = type(value)
        if _is_users(kind) or kind.__module__.partition(".")[0] in _HOLDERS:
            slots = [key for key in getattr(kind, "__slots__", ()) if hasattr(value, key)]
            own = getattr(value, "__dict__", {}) | {key: getattr(value, key) for key in slots}
            yield from ((f".{key}", item) for key, item in own.items())
        yield from (("", kind), ("", inspect.getattr_static(value, "__wrapped__", kind)))


def _read_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Its code, its defaults, and each name that it takes from around it."""
    code, around = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a name that is not bound yet
            around[name] = cell.cell_contents
    if code.co_filename.startswith((*_LIBRARIES, "<frozen")):
        # Of a library's function, only what it wraps is the user's.
        yield from ((f".{name}", value) for name, value in around.items() if callable(value))
        return
    names = sorted({name for inner in _nested(code) for name in inner.co_names})
    around |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    yield "()", code
    yield from ((".defaults", function.__defaults__), (".defaults", function.__kwdefaults__ or {}))
    for name, value in around.items():
        yield f".{name}", value
        if isinstance(value, ModuleType) and _is_users(value):
            yield from ((f".{name}.{key}", vars(value)[key]) for key in names if key in vars(value))
    texts = (text for inner in _nested(code) for text in inner.co_consts if isinstance(text, str))
    yield from ((f".{text}", text) for text in texts if os.path.isfile(text))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> tuple[Any, ...]:
    """Without the file, the lines and the comments. Sets have no lasting order."""
    constants = [
        sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for value in code.co_consts
        if not isinstance(value, CodeType)
    ]
    return code.co_code, code.co_names, constants


def _is_users(owner: type | ModuleType) -> bool:
    try:
        return not inspect.getfile(owner).startswith(_LIBRARIES)
    except (TypeError, OSError):  # built in; or typed at a prompt, or run from a path
        return isinstance(owner, type) and owner.__module__ not in sys.builtin_module_names
