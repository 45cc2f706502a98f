"""A bound's value on fresh runs of the simulator, under a critic that needs no training."""

from collections.abc import Callable

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import CriticFunction
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.mi_bounds import Bound
from botorch_bed.models.priors import Prior

# Of the budget. The rest chooses among the finalists, and trains a critic for the final bound.
_SEARCH_SHARE, _JUDGED_SHARE = 0.6, 0.1
_FEWEST_RUNS, _MOST_RUNS = 2, 1024
_NUM_CONTRASTIVE = 255


class FixedObjective(Objective):
    simulates = True

    def __init__(
        self,
        task: Task,
        critic: CriticFunction,
        bound: Bound,
        num_values: int,
        whole: Callable[[Tensor], Tensor],
    ) -> None:
        self.function, self.bound, self.whole = critic, bound, whole
        self.total = task.planned(CriticRecipe.num_simulations)
        count = int(_SEARCH_SHARE * self.total)
        self.size = max(_FEWEST_RUNS, min(_MOST_RUNS, count // num_values))
        super().__init__(task, min(num_values, count // self.size))

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        return self._terms(designs, seed, self.size)

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        count = int(_JUDGED_SHARE * self.total / len(designs))
        return self._terms(designs, seed, max(_FEWEST_RUNS, min(_MOST_RUNS, count)))

    def _terms(self, designs: Tensor, seed: int, count: int) -> Tensor:
        prior, terms = self.task.model.prior, []
        theta, others = prior.sample(count, seed), contrasts(prior, seed)
        for design in self.whole(designs):
            y = self.task.runner.run(theta, design, seed)
            terms.append(self.bound.terms(*scores(self.function, theta, others, y, design)))
        return torch.stack(terms)


def contrasts(prior: Prior, seed: int) -> Tensor:
    return prior.sample(_NUM_CONTRASTIVE, split_seed(seed, "others"))


def scores(
    critic: CriticFunction, theta: Tensor, others: Tensor, y: Tensor, design: Tensor
) -> tuple[Tensor, Tensor]:
    """Each of n runs' score with its own theta, and its `n x k` scores with the others."""
    joint, marginal = critic(theta[:, None], y, design), critic(others[None], y, design)
    if (joint.shape, marginal.shape) != ((len(y), 1), (len(y), len(others))):
        raise InputError(
            f"Expected the critic to give {len(y)} x {len(others)} scores, one for each run and "
            f"each theta, but got shape {tuple(marginal.shape)}."
        )
    return joint[:, 0], marginal
