"""One search for a design: its model, its space, its budget and its checkpoints."""

import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.errors import BudgetError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.progress import Progress
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.independence import rows_are_independent
from botorch_bed.models.slopes import require_gradients
from botorch_bed.space import DesignSpace

_FEWEST_SIMULATIONS = 200


class Checkpoint(NamedTuple):
    """The best design at some point of a search, with the value that the search gave it."""

    num_simulations: int
    seconds: float
    estimate: Estimate
    design: Tensor


@dataclass
class Task:
    """One search for a design. `reserve` simulations are kept back for the final estimate.

    A method that could go on for ever winds up by `max_seconds`.
    """

    model: SimulatorModel
    space: DesignSpace
    q: int
    runner: Runner
    seed: int
    reserve: int = 0
    max_seconds: float | None = None
    progress: Progress | None = None
    began: float = field(default_factory=time.perf_counter)
    history: list[Checkpoint] = field(default_factory=list)
    critic: Critic | None = None
    leader: str = "unnamed"  # the method that gave the latest checkpoint
    running: str = "unnamed"
    has_gradients: bool = False  # until that has been checked
    verdicts: list[bool] = field(default_factory=list)  # of the tests of independence so far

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

    def is_independent(self, design: Tensor | None = None) -> bool:
        """Test a design, by default a random one with repeats, which show coupling best."""
        if design is None and self.verdicts:
            return all(self.verdicts)
        seed = split_seed(self.seed, "independence", int(design is None))
        spare = self.space.sample(self.q, split_seed(seed, "spare"))
        if design is None:
            design = self.space.sample(self.q, seed)
            if self.q > 2 and self.space.allows_repeats:
                design[1::3] = design[0::3][: len(design[1::3])]
        promised = self.model.independent
        verdict = rows_are_independent(
            self.runner, self.model.prior, design, spare, promised=promised, seed=seed
        )
        self.verdicts.append(verdict)
        return verdict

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
