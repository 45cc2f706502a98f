"""The format version around all that is saved, and the errors for what cannot be read."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from botorch_bed.core.errors import InputError


class TooNewError(InputError):
    """A later release saved this."""


@dataclass(frozen=True)
class Envelope:
    """One saved format. It is written as `version`, under `key`, and read from version 1 up.

    `fix` tells the user what to do about damage. A `source` begins the sentence of an error.
    """

    version: int
    fix: str
    key: str = "format_version"

    def wrap(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {self.key: self.version, **content}

    def encode(self, content: Mapping[str, Any], indent: int | None = 1) -> bytes:
        return json.dumps(self.wrap(content), indent=indent).encode()

    @contextmanager
    def opened(
        self, saved: bytes | Mapping[str, Any], source: object
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """The version and the content. A failure to make sense of them in the block is damage."""
        try:
            content = dict(json.loads(saved) if isinstance(saved, bytes) else saved)
            version = content.pop(self.key)
            if not self.reads(version, source):
                raise ValueError(f"no format has version {version!r}")
            yield version, content
        except TooNewError:
            raise
        except (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise self.damaged(source, repr(error)) from error

    def reads(self, version: object, source: object) -> bool:
        """Whether this is one of the format's versions. One from a later release is an error."""
        if isinstance(version, int) and version > self.version:
            raise TooNewError(
                f"{source} is too new: it has format version {version}, and this release reads up "
                f"to {self.version}. Upgrade botorch_bed."
            )
        return version in range(1, self.version + 1)

    def damaged(self, source: object, reason: str) -> InputError:
        return InputError(f"{source} is damaged: {reason}. {self.fix}")
