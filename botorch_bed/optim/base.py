"""What every optimizer offers: a search under a budget, and BoTorch's `gen_candidates` contract."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, PlainObjective, is_local
from botorch_bed.acquisition.task import Task
from botorch_bed.core.clock import Allowance, OutOfTime, time_limit
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.models.simulators import Runner
from botorch_bed.optim.constraints import Constraints, FixedFeatures, spaces_for
from botorch_bed.space import DesignSpace

TIME_SHARE = 0.8  # of the time that is left; choosing among the ends takes some too


class Ends(NamedTuple):
    """A design for each start, and the objective that has learned from the search."""

    designs: Tensor
    objective: Objective


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    """Improves designs for any acquisition. An instance serves as `gen_candidates`.

    `max_simulations` limits what each start may cost when it is called in that way.
    """

    num_steps: int
    max_simulations: int | None = None

    def __post_init__(self) -> None:
        check_count("num_steps", self.num_steps)

    @abstractmethod
    def num_values(self, num_starts: int) -> int:
        """About how many values a search asks for, so that a budget can be shared among them."""

    @abstractmethod
    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        """A design for each of `b x q x d` feasible starts."""

    def require(self, acquisition: Callable[[Tensor], Tensor], task: Task) -> None:  # noqa: B027
        """Refuse an acquisition that it cannot search, before simulations are spent on it."""

    def search(self, acquisition: Callable[[Tensor], Tensor], task: Task, starts: Tensor) -> Ends:
        """Begin an objective and improve the starts. Go on afresh if it proves false there."""
        self.require(acquisition, task)
        objective = _objective(acquisition, task, starts, self.num_values(len(starts)))
        if torch.equal(*task.space.bounds):
            return Ends(starts, objective)
        with torch.no_grad():
            ends = Ends(self.improve(objective, starts), objective)
        self._check(ends.designs, starts, task.space)
        if objective.must_restart(ends.designs[0]):
            return self.search(acquisition, task, ends.designs)
        return ends

    @one_thread()
    def __call__(
        self,
        initial_conditions: Tensor,
        acquisition_function: Callable[[Tensor], Tensor],
        lower_bounds: float | Tensor | None = None,
        upper_bounds: float | Tensor | None = None,
        inequality_constraints: Constraints = None,
        equality_constraints: Constraints = None,
        nonlinear_inequality_constraints: list[Any] | None = None,
        options: Mapping[str, Any] | None = None,
        fixed_features: FixedFeatures = None,
        timeout_sec: float | None = None,
        **settings: Any,
    ) -> tuple[Tensor, Tensor]:
        """Improve each of `b x q x d` starts. Returns them and their b values.

        `options["maxiter"]` sets the number of steps. `settings` replace its own fields. The
        result is a function of the starts.
        """
        if lower_bounds is None or upper_bounds is None:
            raise InputError("A search needs bounds. Pass both lower_bounds and upper_bounds.")
        if nonlinear_inequality_constraints:
            raise InputError(
                "Only linear constraints are taken. Fold the others into the simulator."
            )
        starts = initial_conditions.detach().reshape(-1, *initial_conditions.shape[-2:])
        rules = inequality_constraints, equality_constraints, fixed_features
        spaces = spaces_for(starts, (lower_bounds, upper_bounds), *rules)
        if unknown := settings.keys() - (known := {field.name for field in fields(self)}):
            raise InputError(
                f"{type(self).__name__} has no setting {sorted(unknown)}. It has {sorted(known)}."
            )
        if "maxiter" in (options := options or {}):
            settings["num_steps"] = options["maxiter"]
        optimizer = replace(self, **settings)
        groups = [(spaces[0], starts)]
        if any(space != spaces[0] for space in spaces):
            groups = list(zip(spaces, starts[:, None], strict=True))
        seconds = (math.inf if timeout_sec is None else timeout_sec) / len(groups)
        ends = [optimizer.within(acquisition_function, *group, seconds) for group in groups]
        candidates = torch.cat(ends).reshape(initial_conditions.shape)
        with torch.no_grad():
            return candidates, acquisition_function(candidates)

    @one_thread()
    def within(
        self,
        acquisition: Callable[[Tensor], Tensor],
        space: DesignSpace,
        starts: Tensor,
        seconds: float = math.inf,
    ) -> Tensor:
        """A search of its own in `space`, whose designs have the dtype of its bounds."""
        if len(starts) > 1 and is_local(acquisition):
            each = seconds / len(starts)
            return torch.cat(
                [self.within(acquisition, space, one, each) for one in starts[:, None]]
            )
        starts = torch.stack([space.project(start) for start in starts])
        task = self._task(acquisition, space, starts)
        with time_limit(seconds):
            try:
                starts = self.search(acquisition, task, starts).designs
            except OutOfTime:
                starts[0] = task.history[-1].design if task.history else starts[0]
        return torch.stack([space.export(design) for design in starts])

    def _check(self, ends: Tensor, starts: Tensor, space: DesignSpace) -> None:
        if ends.shape != starts.shape:
            raise InputError(
                f"Expected {type(self).__name__}.improve to return a design for each start, of "
                f"shape {tuple(starts.shape)}, but got shape {tuple(ends.shape)}."
            )
        if not ((space.to_unit(ends[:, len(space.fixed) :]) - 0.5).abs() < 0.5 + 1e-6).all():
            raise InputError(
                f"{type(self).__name__}.improve returned a design outside the bounds. Pass each "
                "through task.space.project."
            )

    def _task(self, acquisition: Any, space: DesignSpace, starts: Tensor) -> Task:
        seed, q = zlib.crc32(starts.numpy().tobytes()), starts.shape[1]
        if not isinstance(acquisition, DesignAcquisition):
            # Any other function does its own simulating, if it has any to do.
            return Task(None, space, q, None, seed)  # type: ignore[arg-type]
        limit = self.max_simulations and self.max_simulations * len(starts)
        size = len(acquisition.with_pending(starts[0]))
        runner = Runner(acquisition.model.simulator, size, max_simulations=limit)
        acquisition.check(runner, acquisition.with_pending(starts[0]))
        return Task(acquisition.model, space, q, runner, split_seed(acquisition.seed, seed))


def steps(num_steps: int, share: float = TIME_SHARE) -> Iterator[tuple[int, float]]:
    """Each step and the progress from 0 to 1, which hurries if `share` of the time runs out."""
    allowance = Allowance(share)
    for step in range(num_steps):
        if (progress := allowance.progress(step / num_steps)) == 1:
            return
        yield step, progress


def _objective(acquisition: Any, task: Task, starts: Tensor, num_values: int) -> Objective:
    if isinstance(acquisition, DesignAcquisition):
        return acquisition.objective(task, starts, num_values)
    return PlainObjective(acquisition, task, num_values)
