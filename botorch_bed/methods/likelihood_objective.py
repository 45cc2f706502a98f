"""A lower bound on the EIG from the exact likelihood, of the kind that suits one problem."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators import ACE, PCE, RaoBlackwell
from botorch_bed.estimators.base import Runs, likelihood_of
from botorch_bed.estimators.gradient import Route, differentiable_terms, find_route
from botorch_bed.estimators.rao_blackwell import list_outcomes, sums_to_one
from botorch_bed.inference.contrast import can_fit_locally
from botorch_bed.methods.task import Task

PILOT_SIMULATIONS = 256
_MOST_ENUMERATED = 512
_PCE_MARGIN = 2.5  # nats below its ceiling, from where PCE flattens the differences between designs
_NUM_PROPOSED = 32


@dataclass(frozen=True)
class LikelihoodObjective:
    """A sum over `outcomes` if they are few, else PCE, or ACE where PCE would saturate."""

    task: Task
    estimator: PCE | ACE
    route: Route | None
    outcomes: Tensor | None = None

    @classmethod
    def suited_to(cls, task: Task, design: Tensor, route: Route | None) -> Self:
        """Choose by `PILOT_SIMULATIONS`, at a good design and a random one."""
        model, space, runner = task.model, task.space, task.runner
        seed = split_seed(task.seed, "objective")
        other, size = space.sample(task.q, seed), PILOT_SIMULATIONS // 2
        runs, more = (Runs.simulate(model, rows, runner, size, seed) for rows in (design, other))
        count = 1024 if likelihood_of(model).work(task.q, shared=True) < 4 else 256
        objective = cls(task, PCE(num_contrastive=count), route)
        if (outcomes := _few_outcomes(task, runs, more)) is not None:
            return replace(objective, outcomes=outcomes)
        few = Runs(runs.theta[:32], runs.y[:32], design)
        value = objective.estimator.judge(model.replace(targets=None), few, seed).values.mean()
        needed = math.exp(value + _PCE_MARGIN)
        if needed > count and can_fit_locally(model.prior):
            estimator = ACE(num_contrastive=count // 2, num_proposed=_NUM_PROPOSED)
            return replace(objective, estimator=estimator)
        return replace(objective, estimator=PCE(num_contrastive=int(min(count, max(64, needed)))))

    @property
    def simulates(self) -> bool:
        return self.outcomes is None

    @property
    def work(self) -> float:
        """The cost of one term, in the units of `Likelihood.work`."""
        model, q = self.task.model, self.task.q
        shared, own = (likelihood_of(model).work(q, shared=flag) for flag in (True, False))
        if self.outcomes is not None:
            return len(self.outcomes) * shared
        work = self.estimator.num_contrastive * shared + 2 * own
        if isinstance(self.estimator, ACE):
            size = model.prior.dim
            work += 384 * shared + (6 * (size**2 + 5 * size + 4) + _NUM_PROPOSED) * own
        return work + (0 if model.targets is None else 10_000)

    def terms(self, design: Tensor, count: int, seed: int) -> Tensor:
        """`count` terms. Designs that get one seed share their thetas and their noise."""
        model, runner = self.task.model, self.task.runner
        if self.outcomes is not None:
            summed = RaoBlackwell(num_samples=count).summed_over(self.outcomes, model, design, seed)
            return summed.values
        estimator = replace(self.estimator, num_samples=count)
        if design.requires_grad and self.route is not None:
            return differentiable_terms(estimator, self.route, model, design, runner, seed)
        return estimator.terms(model, design, runner, seed).values


def route_for(task: Task) -> Route | None:
    """The gradient that can move every variable of the space, if there is one."""
    space, seed = task.space, split_seed(task.seed, "route")
    movable = space.bounds[0] < space.bounds[1]
    if not space.continuous[movable].all():
        return None
    return find_route(task.model, space.sample(task.q, seed), task.runner, seed, movable)


def _few_outcomes(task: Task, *pilots: Runs) -> Tensor | None:
    if task.model.targets is not None or task.q > math.log2(_MOST_ENUMERATED):
        return None
    # A value seen at any row may turn up at every row, once the design has moved.
    seen = torch.cat([runs.y for runs in pilots]).flatten(0, 1)
    outcomes = list_outcomes(seen[:, None].expand(-1, task.q, -1))
    if outcomes is None or len(outcomes) > _MOST_ENUMERATED:
        return None
    complete = all(sums_to_one(task.model, r.theta, outcomes, r.design) for r in pilots)
    return outcomes if complete else None
