"""A lower bound on the EIG from the exact likelihood, of the kind that suits one problem."""

import math
from dataclasses import replace

import torch
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators import ACE, PCE, RaoBlackwell
from botorch_bed.estimators.base import Runs, likelihood_of
from botorch_bed.estimators.gradient import Route, differentiable_terms, find_route
from botorch_bed.estimators.rao_blackwell import list_outcomes, sums_to_one
from botorch_bed.inference.contrast import can_fit_locally
from botorch_bed.models.simulators import Runner

PILOT_SIMULATIONS = 256
FEWEST_TERMS = 16
_MOST_TERMS = {"pathwise": 192, "score function": 1024, None: 256}  # in a gradient, or a probe
_JUDGED_SHARE, _MOST_JUDGED = 0.3, 12_000
_MOST_SIMULATIONS, _MOST_LOOPED = 500_000, 30_000  # where the user sets no limit
_MOST_ENUMERATED = 512
_PCE_MARGIN = 2.5  # nats below its ceiling, from where PCE flattens the differences between designs
_NUM_PROPOSED = 32
# Draws for PCE: many if the likelihood scores shared thetas for less work than this, else few.
_CHEAP_WORK, _MANY_DRAWS, _FEW_DRAWS, _FEWEST_DRAWS = 4, 1024, 256, 64
_TARGET_WORK = 10_000


class qLikelihoodBound(DesignAcquisition):
    """A sum over the outcomes if they are few, else PCE, or ACE where PCE would saturate.

    `PILOT_SIMULATIONS` choose among them, at a good `design` and a random one. `max_work` limits
    the densities of single measurements that each search computes, and so its time, and `share`
    its part of the simulations that are left now.
    """

    def __init__(
        self, task: Task, design: Tensor, route: Route | None, *, max_work: float, share: float
    ) -> None:
        super().__init__(model := task.model, None, task.seed)
        self.route, self.adds_up = route, task.is_independent()
        seed, size = split_seed(task.seed, "objective"), PILOT_SIMULATIONS // 2
        designs = design, task.space.sample(task.q, seed)
        pilots = [Runs.simulate(model, rows, task.runner, size, seed) for rows in designs]
        self.outcomes, self.estimator = _few_outcomes(task, pilots), _suited(task, pilots[0], seed)
        self.num_terms = share * max_work / self._work(task.q)
        if self.outcomes is None:
            most = _MOST_SIMULATIONS if model.simulator.vectorized else _MOST_LOOPED
            self.num_terms = min(self.num_terms, share * task.budget(most))

    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        runner, designs = Runner(self.model.simulator, X.shape[-2]), X.double().flatten(0, -3)
        count = _MOST_TERMS[self.route]
        values = [self.terms(runner, design, count, self.seed).mean() for design in designs]
        return torch.stack(values).reshape(X.shape[:-2]).to(X)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        return _LikelihoodObjective(self, task, num_values)

    def terms(self, runner: Runner, design: Tensor, count: int, seed: int) -> Tensor:
        """`count` terms. Designs that get one seed share their thetas and their noise."""
        if self.outcomes is not None:
            summed = RaoBlackwell(num_samples=count)
            return summed.summed_over(self.outcomes, self.model, design, seed).values
        estimator = replace(self.estimator, num_samples=count)
        if design.requires_grad and self.route is not None:
            return differentiable_terms(estimator, self.route, self.model, design, runner, seed)
        return estimator.terms(self.model, design, runner, seed).values

    def _work(self, q: int) -> float:
        """The cost of one term, in the units of `Likelihood.work`."""
        shared, own = (likelihood_of(self.model).work(q, shared=flag) for flag in (True, False))
        if self.outcomes is not None:
            return len(self.outcomes) * shared
        work = self.estimator.num_contrastive * shared + 2 * own
        if isinstance(self.estimator, ACE):
            size = self.model.prior.dim
            work += 384 * shared + (6 * (size**2 + 5 * size + 4) + _NUM_PROPOSED) * own
        return work + (0 if self.model.targets is None else _TARGET_WORK)


class _LikelihoodObjective(Objective):
    def __init__(self, acquisition: qLikelihoodBound, task: Task, num_values: int) -> None:
        total = (1 - _JUDGED_SHARE) * acquisition.num_terms
        super().__init__(task, min(num_values, int(total / FEWEST_TERMS)))
        self.acquisition, self.adds_up = acquisition, acquisition.adds_up
        self.size = min(_MOST_TERMS[acquisition.route], int(total / max(1, self.num_values)))

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        return self._terms(designs, seed, self.size)

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        count = int(min(_MOST_JUDGED, _JUDGED_SHARE * self.acquisition.num_terms) / len(designs))
        if count < FEWEST_TERMS:
            return torch.zeros(len(designs), 2)
        return self._terms(designs, seed, count)

    def _terms(self, designs: Tensor, seed: int, count: int) -> Tensor:
        runner = self.task.runner
        return torch.stack([self.acquisition.terms(runner, rows, count, seed) for rows in designs])


def route_for(task: Task) -> Route | None:
    """The gradient that can move every variable of the space, if there is one."""
    space, seed = task.space, split_seed(task.seed, "route")
    movable = space.bounds[0] < space.bounds[1]
    if not space.continuous[movable].all():
        return None
    return find_route(task.model, space.sample(task.q, seed), task.runner, seed, movable)


def _suited(task: Task, runs: Runs, seed: int) -> PCE | ACE:
    model = task.model
    is_cheap = likelihood_of(model).work(task.q, shared=True) < _CHEAP_WORK
    count, few = (
        _MANY_DRAWS if is_cheap else _FEW_DRAWS,
        Runs(runs.theta[:32], runs.y[:32], runs.design),
    )
    value = PCE(num_contrastive=count).judge(model.replace(targets=None), few, seed).values.mean()
    needed = math.exp(value + _PCE_MARGIN)
    if needed > count and can_fit_locally(model.prior):
        return ACE(num_contrastive=count // 2, num_proposed=_NUM_PROPOSED)
    return PCE(num_contrastive=int(min(count, max(_FEWEST_DRAWS, needed))))


def _few_outcomes(task: Task, pilots: list[Runs]) -> Tensor | None:
    if task.model.targets is not None or task.q > math.log2(_MOST_ENUMERATED):
        return None
    # A value seen at any row may turn up at every row, once the design has moved.
    seen = torch.cat([runs.y for runs in pilots]).flatten(0, 1)
    outcomes = list_outcomes(seen[:, None].expand(-1, task.q, -1))
    if outcomes is None or len(outcomes) > _MOST_ENUMERATED:
        return None
    complete = all(sums_to_one(task.model, r.theta, outcomes, r.design) for r in pilots)
    return outcomes if complete else None
