"""Bayesian optimization of any acquisition, on BoTorch's default Gaussian process."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.generation import gen_candidates_scipy
from botorch.models import SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from botorch_bed.acquisition.base import Objective, is_local
from botorch_bed.acquisition.task import Task
from botorch_bed.core.clock import seconds_left
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.optim.base import Optimizer, steps
from botorch_bed.optim.blocks import Blocks, sorted_design

_REFIT_EVERY, _FIT_STEPS, _POLISH_STEPS = 10, 30, 10
_NUM_CANDIDATES, _NUM_PARENTS = 512, 3
_SCALES = (0.02, 0.1, 0.3, 1.0)  # of a candidate's change, as shares of the range
_CHANGED = 3  # coordinates in which a typical candidate differs from its parent
# The critic finishes its rounds early, since each makes every value so far stale.
_LEARNING_PACE = 2.0


@dataclass(frozen=True, kw_only=True)
class BayesianOptimization(Optimizer):
    """Tries `num_steps` designs: the starts and `num_initial` random ones, and then by log EI.

    Each proposal is the best of many small changes to the best designs so far, improved by
    L-BFGS-B within `reach` of it. Where rows add up they are sorted, so that the process need not
    learn that their order means nothing, and at most `num_blocks` distinct rows are searched.
    """

    num_steps: int = 200
    num_initial: int = 12
    num_blocks: int = 12
    reach: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_initial", self.num_initial)

    def num_values(self, num_starts: int) -> int:
        return self.num_steps + num_starts

    def require(self, acquisition: Callable[[Tensor], Tensor], task: Task) -> None:
        if is_local(acquisition):
            raise InputError(
                "BO compares designs that lie far apart, so it needs a critic that sees the "
                "design. Use the default critic, or MixtureCritic."
            )

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        task, trials = objective.task, _Trials(objective, starts[0], self.num_blocks)
        for start in starts:
            trials.add(trials.blocks_of(start).rows)
        gp = None
        for step, progress in steps(max(0, objective.num_values - len(starts))):
            seed = split_seed(task.seed, "proposal", step)
            stale = objective.learn(trials.best(_NUM_PARENTS), min(1.0, _LEARNING_PACE * progress))
            if stale:
                trials.score_again()
            if step < self.num_initial:
                trials.add(task.space.sample(len(trials.blocks.rows), seed))
            else:
                refit = stale or (step - self.num_initial) % _REFIT_EVERY == 0
                # A warning of a failed line search would make optimize_acqf start again.
                with torch.enable_grad(), seeded(seed), warnings.catch_warnings(record=True):
                    gp = trials.fit(gp, refit)
                    proposal = self._propose(gp, trials.means, seed)
                trials.add(trials.rows_at(proposal))
            best = int(trials.means.argmax())
            task.report(trials.best(1)[0], trials.estimates[best], objective.critic)
        return trials.best(len(starts))

    def _propose(self, gp: SingleTaskGP, means: Tensor, seed: int) -> Tensor:
        rng, best = generator(seed), means.topk(min(_NUM_PARENTS, len(means))).indices
        parents = gp.train_inputs[0][best[torch.arange(_NUM_CANDIDATES) % len(best)]]
        luck = torch.rand(parents.shape, generator=rng)
        changed = (luck < _CHANGED / parents.shape[1]) | (luck == luck.amin(1, keepdim=True))
        choice = torch.randint(len(_SCALES), (len(parents), 1), generator=rng)
        moves = torch.tensor(_SCALES)[choice] * torch.randn(parents.shape, generator=rng)
        candidates = (parents + changed * moves).clamp(0.0, 1.0)[:, None]
        improvement = LogExpectedImprovement(gp, means.max())
        with torch.no_grad():
            start = candidates[improvement(candidates).argmax()]
        sides = (start[0] - self.reach).clamp_min(0.0), (start[0] + self.reach).clamp_max(1.0)
        options = {"maxiter": _POLISH_STEPS}
        return gen_candidates_scipy(start[None], improvement, *sides, options=options)[0].detach()


class _Trials:
    """The designs tried so far, as the rows of their blocks, and what is believed of each."""

    def __init__(self, objective: Objective, start: Tensor, num_blocks: int) -> None:
        self.objective, self.space, self.num_blocks = objective, objective.task.space, num_blocks
        self.blocks = self.blocks_of(start)
        self.rows: list[Tensor] = []
        self.estimates: list[Estimate] = []
        self.means = torch.zeros(0, dtype=torch.float64)

    def blocks_of(self, design: Tensor) -> Blocks:
        most = self.num_blocks if self.objective.adds_up else len(design)
        return Blocks.thinned(self.space, design, most)

    def rows_at(self, unit: Tensor) -> Tensor:
        free = self.space.from_unit(unit.view(-1, self.space.dim))
        return self.space.project(torch.cat([self.space.fixed, free]))

    def best(self, count: int) -> Tensor:
        order = self.means.argsort(descending=True, stable=True)[:count]
        return self.blocks.design(torch.stack(self.rows)[order])

    def add(self, rows: Tensor) -> None:
        self.rows.append(sorted_design(self.space, rows) if self.objective.adds_up else rows)
        self.estimates.append(self._score(len(self.rows) - 1))
        # Until the process has weighed it, a lucky value must not count as the best.
        cautious = self.estimates[-1].value - (
            0.0 if self._shares_draws else 2 * self.estimates[-1].stderr
        )
        self.means = torch.cat([self.means, self.means.new_tensor([cautious]).nan_to_num(-1e30)])

    def score_again(self) -> None:
        self.estimates = [self._score(index) for index in range(len(self.rows))]
        self.means = self._values()

    def fit(self, previous: SingleTaskGP | None, refit: bool) -> SingleTaskGP:
        """A process for all the values, which starts from the hyperparameters of `previous`."""
        unit = self.space.to_unit(torch.stack(self.rows)[:, len(self.space.fixed) :]).flatten(1)
        values = self._values()
        # One dreadful design would otherwise set the scale for all the values.
        lower, upper = values.quantile(values.new_tensor([0.25, 0.75]))
        gp = SingleTaskGP(
            unit.clamp(0.0, 1.0), values.clamp_min(lower - 3 * (upper - lower))[:, None]
        )
        if previous is not None:
            gp.load_state_dict(dict(previous.named_parameters()), strict=False)
        if refit:
            timeout = seconds_left() / 4 if seconds_left() < math.inf else None
            mll = ExactMarginalLogLikelihood(gp.likelihood, gp).train()
            fit_gpytorch_mll_scipy(mll, options={"maxiter": _FIT_STEPS}, timeout_sec=timeout)
        with torch.no_grad():
            self.means = gp.eval().posterior(gp.train_inputs[0]).mean[:, 0]
        return gp

    @property
    def _shares_draws(self) -> bool:
        """Shared draws steady the values, but a critic that learned from them would overfit."""
        return self.objective.is_smooth or self.objective.is_exact

    def _values(self) -> Tensor:
        values = torch.tensor([estimate.value for estimate in self.estimates], dtype=torch.float64)
        return values.nan_to_num(*[values[values.isfinite()].min().item()] * 3)

    def _score(self, index: int) -> Estimate:
        seed = split_seed(self.objective.task.seed, "value", 0 if self._shares_draws else index)
        terms = self.objective.terms(self.blocks.design(self.rows[index])[None], seed)[0]
        return Estimate.from_terms(terms.expand(max(2, len(terms))), "point")


def gen_candidates_bo(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`BayesianOptimization` as `gen_candidates`. Give its settings through `functools.partial`."""
    return BayesianOptimization()(*args, **kwargs)
