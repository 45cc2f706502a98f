"""What a design method is given, and what it gives back."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.errors import BudgetError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.progress import Progress
from botorch_bed.critics import Critic
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

_FEWEST_SIMULATIONS = 200


class Checkpoint(NamedTuple):
    """The best design at some point of a search, with the value that the search gave it."""

    num_simulations: int
    seconds: float
    estimate: Estimate
    design: Tensor


class Found(NamedTuple):
    """A design, the name of the method that found it, and a critic trained for it, if any."""

    design: Tensor
    method: str
    critic: Critic | None = None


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

    def budget(self, default: int) -> int:
        """How many more simulations the method may run; `default` if the user set no limit."""
        count = self.runner.affordable(default + self.reserve) - self.reserve
        if count < _FEWEST_SIMULATIONS and not self.history:
            raise BudgetError(
                f"max_simulations={self.runner.max_simulations} leaves too few to search with, "
                "after the pilot checks and the final estimate. Allow at least 1,000."
            )
        return count

    def planned(self, default: int) -> int:
        """The budget, or fewer if a slow simulator would not finish them in time."""
        return self.runner.in_time(self.budget(default), _FEWEST_SIMULATIONS)

    def report(self, design: Tensor, estimate: Estimate, critic: Critic | None = None) -> None:
        """Record the best design so far, which a run that is stopped returns, and its critic."""
        self.critic = critic
        seconds = time.perf_counter() - self.began
        self.history.append(
            Checkpoint(self.runner.num_simulations, seconds, estimate, design.detach())
        )
        if self.progress is not None:
            self.progress.remark(f"about {estimate.value:.2f} nats")
        check_time()


@runtime_checkable
class Method(Protocol):
    """A way to search for a design."""

    def search(self, task: Task) -> Found: ...
