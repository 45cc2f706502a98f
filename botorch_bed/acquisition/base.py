"""What an optimizer asks of an acquisition function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.critics import Critic
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner


class UnsuitedError(InputError):
    """Pilot runs show that this acquisition does not suit the simulator, though others may."""


class Comparison(NamedTuple):
    """P pairs of probes: their values, and `P x q` shares of each difference if there are any."""

    plus: Tensor
    minus: Tensor
    credit: Tensor | None = None


class RowTable(Protocol):
    """Values of the designs that have `counts[g]` copies of each of G rows."""

    def value(self, counts: Tensor) -> float: ...

    def gains(self, counts: Tensor, copies: int) -> Tensor:
        """About how much `copies` more of each row would add. Good enough to rank."""


class Objective(ABC):
    """An acquisition during one search, in which it may simulate and learn.

    Attributes:
        num_values: How many values the budget allows.
        adds_up: The rows' order means nothing, so copies of a row can move as one.
        is_exact: Values have no noise.
        is_smooth: Values under one seed have no steps, so probes may lie very close together.
        simulates: Values come from fresh runs, so a gradient must pass through the simulator.
        efforts: One for each time that its values change, as a share of a usual search.
    """

    adds_up = is_exact = is_smooth = simulates = False
    efforts: tuple[float, ...] = (1.0,)
    critic: Critic | None = None

    def __init__(self, task: Task, num_values: int) -> None:
        self.task, self.num_values = task, num_values

    @abstractmethod
    def terms(self, designs: Tensor, seed: int) -> Tensor:
        """`b x n` terms, whose means are the values of `b x q x d` designs on the same draws."""

    def compare(self, plus: Tensor, minus: Tensor, seed: int) -> Comparison:
        """Each pair has draws of its own."""
        pairs = enumerate(torch.stack([plus, minus], 1))
        values = [self.terms(pair, split_seed(seed, index)).mean(1) for index, pair in pairs]
        return Comparison(*torch.stack(values, 1))

    @torch.enable_grad()
    def gradient(self, design: Tensor, seed: int) -> tuple[float, Tensor]:
        """The value, and its gradient in unit coordinates. An `InputError` if there is none."""
        if self.simulates:
            self.task.require_gradients()
        unit = self.task.space.to_unit(design).requires_grad_()
        value = self.terms(self.task.space.from_unit(unit)[None], seed).mean()
        return value.item(), torch.autograd.grad(value, unit)[0].nan_to_num(0.0, 0.0, 0.0)

    def guide(self, design: Tensor, seed: int, effort: float = 1.0) -> Tensor | None:
        """A guess at the gradient that costs no simulation, if there is one."""
        return None

    def candidates(self, design: Tensor, seed: int) -> Tensor | None:
        """The rows to weigh next in place of this design's, if it must pay for each."""
        return None

    def table(self, rows: Tensor, seed: int, effort: float) -> RowTable:
        return ValueTable(self, rows, seed)

    def estimate(self, design: Tensor) -> Estimate:
        return Estimate.from_terms(self.terms(design[None], self.task.seed)[0], "point")

    def best_of(self, designs: Tensor) -> int:
        """The first design, unless another beats it on fresh draws that they all share."""
        if (designs == designs[0]).all():
            return 0
        return self.best_by(self.judged(designs))

    @torch.no_grad()
    def judged(self, designs: Tensor) -> Tensor:
        return self.judge(designs, split_seed(self.task.seed, "judging", len(self.task.history)))

    def best_by(self, terms: Tensor) -> int:
        gains = (terms - terms[0]).nan_to_num(-torch.inf)
        doubt = 0.0 if self.is_exact else gains.std(1) / gains.shape[1] ** 0.5 / 2
        return int((gains.mean(1) - doubt).nan_to_num(-torch.inf).argmax())

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        """Terms as above, but enough of them to choose among a few finalists."""
        return self.terms(designs, seed)

    def learn(self, designs: Tensor, progress: float) -> bool:
        """Learn where the search now is. True if earlier values are stale, and free to redo."""
        return False

    def must_restart(self, design: Tensor) -> bool:
        """Test what was assumed of the simulator at this design. True if a new objective is due."""
        return False

    def settle(self, design: Tensor) -> Critic | None:
        """Spend what is left on a critic for the final design."""
        return None


class ValueTable:
    """A table that works out each value in full."""

    def __init__(self, objective: Objective, rows: Tensor, seed: int) -> None:
        self.objective, self.rows, self.seed = objective, rows, seed

    def value(self, counts: Tensor) -> float:
        design = self.rows.repeat_interleave(counts, 0)
        return self.objective.terms(design[None], self.seed).mean().item()

    def gains(self, counts: Tensor, copies: int) -> Tensor:
        rest = self.rows.repeat_interleave(counts, 0).expand(len(self.rows), -1, -1)
        designs = torch.cat([rest, self.rows[:, None].expand(-1, copies, -1)], 1)
        return self.objective.terms(designs, self.seed).mean(1)


class DesignAcquisition(AcquisitionFunction):
    """A pure `forward`, and an `objective` through which a search may teach it.

    `is_local` says that what it learns holds near one design only, so starts must take turns.
    """

    is_local = False

    def __init__(self, model: SimulatorModel, X_pending: Tensor | None, seed: int | None) -> None:
        if not isinstance(model, SimulatorModel):
            raise InputError(
                f"{type(self).__name__} needs a SimulatorModel, but got {type(model).__name__}."
            )
        super().__init__(model)
        self.seed, self.adds_up, self._checked = resolve_seed(seed), model.independent, False
        self.set_X_pending(X_pending)

    def adds_up_in(self, task: Task) -> bool:
        """Whether its objective will, known before anything is trained."""
        return self.adds_up

    def simulates_in(self, task: Task) -> bool:
        """Whether its objective will, known as early."""
        return False

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        """Begin a search from `b x q x d` starts, which will ask for about this many values."""
        return PlainObjective(self, task, num_values)

    def check(self, runner: Runner, design: Tensor) -> None:
        """Pilot runs, the first time only."""
        if not self._checked:
            self.model.check(runner, design.detach(), split_seed(self.seed, "checks"))
            self._checked = True

    def with_pending(self, rows: Tensor) -> Tensor:
        if self.X_pending is None:
            return rows
        return torch.cat([rows, self.X_pending.to(rows).expand(*rows.shape[:-2], -1, -1)], -2)


def adds_up(acquisition: Callable[[Tensor], Tensor], task: Task) -> bool:
    if isinstance(acquisition, DesignAcquisition):
        return acquisition.adds_up_in(task)
    return getattr(acquisition, "adds_up", False)


def is_local(acquisition: Callable[[Tensor], Tensor]) -> bool:
    return isinstance(acquisition, DesignAcquisition) and acquisition.is_local


class PlainObjective(Objective):
    """Any function of `b x q x d` designs, such as one of BoTorch's own acquisitions.

    One that has the attribute `adds_up = True` says that the order of its rows means nothing.
    """

    is_exact = True

    def __init__(self, function: Callable[[Tensor], Tensor], task: Task, num_values: int) -> None:
        super().__init__(task, num_values)
        self.function, self.has_gradient = function, True
        self.adds_up = adds_up(function, task)

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        space = self.task.space
        with torch.set_grad_enabled(designs.requires_grad):
            return self.function(designs.to(space.device, space.dtype)).cpu().double()[:, None]

    def compare(self, plus: Tensor, minus: Tensor, seed: int) -> Comparison:
        return Comparison(*self.terms(torch.cat([plus, minus]), seed)[:, 0].chunk(2))

    def estimate(self, design: Tensor) -> Estimate:
        return Estimate(self.terms(design[None], 0).item(), 0.0, "point")

    def guide(self, design: Tensor, seed: int, effort: float = 1.0) -> Tensor | None:
        try:
            return self.gradient(design, seed)[1] if self.has_gradient else None
        except (RuntimeError, InputError):
            self.has_gradient = False
            return None
