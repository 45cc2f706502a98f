"""Handing a joint design to Ax, which takes it a row at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from botorch_bed.ax.columns import Parameters


@dataclass(frozen=True)
class Plan:
    """One joint design, of which the rows before `position` have been handed out."""

    run: int = -1
    rows: list[dict[str, Any]] = field(default_factory=list)
    fixed: dict[str, Any] = field(default_factory=dict)
    position: int = 0

    def advanced_to(self, position: int) -> Self:
        return replace(self, position=max(self.position, position))

    def ended(self) -> Self:
        return self.advanced_to(len(self.rows))


class Ask(NamedTuple):
    """A client wants plans of up to q rows, until the experiment has `num_trials` trials."""

    q: int
    num_trials: int


@dataclass
class Handout:
    """`issued` holds the rows of Ax's present call, with their runs: they are not trials yet.

    `before` is the plan as that call found it.
    """

    plan: Plan = Plan()
    before: Plan = Plan()
    issued: list[tuple[int, Parameters]] = field(default_factory=list)
    ask: Ask | None = None

    def begin_call(self, saved: Plan) -> None:
        """Go on from the plan that the trials show, if that is further along."""
        self.plan = self.before = max(self.plan, saved, key=lambda plan: (plan.run, plan.position))
        self.issued = []

    @contextmanager
    def serving(self, ask: Ask) -> Iterator[None]:
        """No earlier plan serves this ask, and what is left of its own serves no later one."""
        self.plan, self.ask = self.plan.ended(), ask
        try:
            yield
        finally:
            self.plan, self.ask = self.plan.ended(), None

    def replan(self, make: Callable[[], Plan]) -> None:
        try:
            self.plan = make()
        except BaseException:
            # Ax drops all the rows of a call that fails, so they are still to be handed out.
            self.plan = self.before
            raise

    def take(self) -> Parameters:
        """The plan's next row."""
        row = self.plan.rows[self.plan.position]
        self.issued.append((self.plan.run, row))
        self.plan = self.plan.advanced_to(self.plan.position + 1)
        return row
