"""Progress: a bar on a terminal or in a notebook, and a few plain lines anywhere else."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")
# Lines come at ever longer intervals, so that even a day's run has about ten.
_FIRST_LINE_SECONDS, _GROWTH = 5.0, 3.0


class Progress:
    """Counts work in `unit`s. With `shown=None`, it is shown only where a bar can be."""

    def __init__(self, title: str, unit: str, shown: bool | None, total: int | None = None) -> None:
        ipython = sys.modules.get("IPython")
        in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
        has_bar = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        hidden = shown is False or not has_bar
        self.bar = tqdm(desc=title, unit=f" {unit}", total=total, disable=hidden, leave=False)
        self.title, self.unit, self.count, self.note = title, unit, 0, ""
        self.began, self.next_line = time.perf_counter(), _FIRST_LINE_SECONDS
        self.has_lines = bool(shown) and not has_bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *details: object) -> None:
        self.bar.close()
        if self.has_lines and error is None:
            self._print("done after ")

    def advance(self, count: int) -> None:
        self.count += count
        self.bar.update(count)
        if self.has_lines and (seconds := time.perf_counter() - self.began) > self.next_line:
            self.next_line = _GROWTH * seconds
            self._print("")

    def remark(self, note: str) -> None:
        self.note = note
        self.bar.set_postfix_str(note)
        self.advance(0)

    def over(self, items: Iterable[Item]) -> Iterator[Item]:
        with self:
            for item in items:
                yield item
                self.advance(1)

    def _print(self, stage: str) -> None:
        seconds = time.perf_counter() - self.began
        parts = [f"{stage}{seconds:.0f} s", f"{self.count:,} {self.unit}", self.note]
        print(f"{self.title}: {', '.join(filter(None, parts))}", file=sys.stderr, flush=True)
