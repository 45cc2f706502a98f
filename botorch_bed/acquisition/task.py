"""One search for a design: its model, its space, its budget and its checkpoints."""

import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.acquisition.pilot_runs import PilotRuns
from botorch_bed.core.clock import check_time
from botorch_bed.core.errors import BudgetError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.progress import Progress
from botorch_bed.critics import Critic
from botorch_bed.critics.regression import Regression
from botorch_bed.critics.regression.learner import fewest_runs, fits_in_memory, regress_at
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.slopes import require_gradients
from botorch_bed.space import Design, DesignSpace
from botorch_bed.space.study import Cost, Study

UNLIMITED = 10**6  # simulations, as a default that is no limit
_FEWEST_SIMULATIONS, _MOST_FOR_A_REGRESSION = 200, 10_000
_PLACES_PRICED = 64


class Checkpoint(NamedTuple):
    """The best design at some point of a search, with the value that the search gave it."""

    num_simulations: int
    seconds: float
    estimate: Estimate
    design: Tensor


@dataclass
class Task(PilotRuns):
    """One search for a design. `reserve` simulations are kept back for the final estimate.

    A method that could go on for ever winds up by `max_seconds`.
    """

    reserve: int = 0
    max_seconds: float | None = None
    progress: Progress | None = None
    began: float = field(default_factory=time.perf_counter)
    history: list[Checkpoint] = field(default_factory=list)
    critic: Critic | None = None
    leader: str = "unnamed"  # the method that gave the latest checkpoint
    running: str = "unnamed"
    has_gradients: bool = False  # until that has been checked
    compares: bool = False  # whether to weigh the final design against an even and a random one
    note: str = ""  # what that showed, if the user must be told
    study: Study | None = None  # with one, a design is `num_schedules x q x d`
    cost: Cost | None = None  # with one, q is the most rows
    start: Tensor | None = None  # the user's own design

    @classmethod
    def around(cls, model: SimulatorModel, designs: Tensor, seed: int) -> "Task":
        """For valuing `b x q x d` designs outside any search."""
        space, q = DesignSpace.around(designs.flatten(0, 1)), designs.shape[1]
        return cls(model, space, q, Runner(model.simulator, q), seed)

    def design_of(self, design: Tensor) -> Design:
        """Every measurement, as it would be handed out."""
        if self.study is None:
            return Design.one_run(self.space.export(design).to(design))
        schedules = design.expand(self.study.num_schedules, -1, -1)
        rows = self.study.rows(torch.stack([self.space.export(own) for own in schedules]))
        return self.study.design(rows.to(design))

    def cost_of(self, design: Tensor) -> float:
        assert self.cost is not None
        rows = design if self.study is None else self.study.rows(design)
        return self.cost(rows.to(self.space.dtype))

    def affords(self, design: Tensor) -> bool:
        return self.cost is None or self.cost(self.design_of(design).rows) <= self.cost.most

    def cheapest(self, q: int) -> Tensor:
        """Of some designs with all of their q rows near one place."""
        rows = self.space.candidate_rows(_PLACES_PRICED * self.space.dim, self.seed)
        designs = (self._shaped(self.space.project(row.expand(q, -1))) for row in rows)
        return min(designs, key=self.cost_of)

    def plain_design(self) -> Tensor:
        """One that is allowed, with no search: evenly spaced, or the cheapest."""
        if self.cost is None:
            return self._shaped(self.space.evenly_spaced(self.q))
        if not self.affords(design := self.cheapest(max(1, len(self.space.fixed)))):
            raise self.cost.too_dear(self.cost_of(design))
        return design

    def _shaped(self, rows: Tensor) -> Tensor:
        return rows if self.study is None else rows.repeat(self.study.num_schedules, 1, 1)

    def budget(self, default: int) -> int:
        """How many more simulations the method may run; `default` if the user set no limit."""
        count = self.runner.affordable(default + self.reserve) - self.reserve
        if count < _FEWEST_SIMULATIONS and not self.history:
            raise self.too_few()
        return count

    def planned(self, default: int) -> int:
        """The budget, or fewer if a slow simulator would not finish them in time."""
        return self.runner.in_time(self.budget(default), _FEWEST_SIMULATIONS)

    def begin(self, name: str) -> None:
        """Checkpoints from here on come from the method of this name."""
        self.running = name

    def report(self, design: Tensor, estimate: Estimate, critic: Critic | None = None) -> None:
        """Record the best design so far, which a run that is stopped returns, and its critic."""
        self.critic, self.leader = critic, self.running
        seconds = time.perf_counter() - self.began
        count = self.runner.num_simulations if self.runner else 0
        self.history.append(Checkpoint(count, seconds, estimate, design.detach()))
        if self.progress is not None:
            self.progress.remark(f"about {estimate.value:.2f} nats")
        check_time()

    def regress_at(
        self, design: Tensor, *, by_row: bool, earlier: Regression | None = None
    ) -> Regression | None:
        """A regression for the final design, if the simulations that are left allow one."""
        runner, prior, rows = self.runner, self.model.prior, self.space.export(design).to(design)
        count = runner.affordable(_MOST_FOR_A_REGRESSION + self.reserve) - self.reserve
        if count < fewest_runs(prior, runner) or not fits_in_memory(prior, runner, len(rows)):
            return None
        warp, room = self.sharing().warp, self.free_length() if by_row else 0
        found = regress_at(
            runner, prior, rows, warp, count, self.seed, by_row=by_row, room=room, earlier=earlier
        )
        return None if found.quality.has_failures else found

    def require_gradients(self) -> None:
        """Refuse a simulator without them. Only the first call runs it."""
        if not self.has_gradients:
            require_gradients(self.runner, self.model.prior, self.space, self.q)
            self.has_gradients = True

    def with_pending(self, rows: Tensor | None) -> "Task":
        """The same search for a design that holds these rows too."""
        if rows is None:
            return self
        return replace(self, space=self.space.with_fixed(rows), q=self.q + len(rows))

    def too_few(self) -> BudgetError:
        return BudgetError(
            f"max_simulations={self.runner.max_simulations} leaves too few to search with, after "
            "the checks on the simulator and the final estimate. Raise it, to 1,000 at least."
        )
