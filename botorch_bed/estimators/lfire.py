"""Ratio estimation by logistic regression (Thomas et al. 2022; Kleinegesse and Gutmann 2019)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.critics import Critic, FlatCritic, batch_scores
from botorch_bed.critics.fitting import fit_network
from botorch_bed.estimators.base import Runs, TermEstimator, Terms
from botorch_bed.mi_bounds.donsker_varadhan import jensen_shannon
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

_MOST_TRAINING_VALUES = 4_000_000
_TRAINING_SHARE = 0.8  # of a limited budget; the classifier errs more than the mean does
_NUM_SHUFFLES = 4
_FEWEST_CLOSE_PAIRS = 1000


@dataclass(frozen=True, kw_only=True)
class LFIRE(TermEstimator):
    """The mean log odds of a classifier that tells (theta, y) from shuffled pairs. Neither bound.

    It needs no likelihood. One network serves every theta, in place of the paper's regression for
    each. The standard error leaves out the error of training, which grows with the EIG.
    """

    num_training_runs: int = 20_000
    num_steps: int = 1000

    kind = "point"
    needs_likelihood = False
    honours_targets = True

    def terms(self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int) -> Terms:
        wanted = min(self.num_training_runs, _MOST_TRAINING_VALUES // len(design))
        count = self.affordable(runner, wanted, _TRAINING_SHARE)
        fit_seed = split_seed(seed, "classifier")
        critic = self._train(model, Runs.simulate(model, design, runner, count, fit_seed), fit_seed)
        values = [
            critic(runs.theta[:, None], runs.y, design)[:, 0]
            for runs, _ in self.batches(model, design, runner, seed)
        ]
        # Odds can be learned only where some of the shuffled pairs fall.
        terms = torch.cat(values).double()
        note = (
            "Few shuffled pairs look like true ones, so the classifier has probably learned odds "
            "that are too low. The default estimator suits a large EIG better."
        )
        is_sparse = count * (-terms.mean()).exp() < _FEWEST_CLOSE_PAIRS
        return Terms(terms, math.log(count), note if is_sparse else "")

    def _train(self, model: SimulatorModel, runs: Runs, seed: int) -> Critic:
        theta, y, design = runs
        with seeded(seed):
            critic = FlatCritic.untrained(model.prior, model.targets, DesignSpace.around(design), y)

        def objective(batch: Tensor) -> Tensor:
            scores = batch_scores(critic, theta[batch], y[batch], design, _NUM_SHUFFLES)
            return jensen_shannon(*scores)

        fit_network(critic, objective, len(y), num_steps=self.num_steps, seed=seed)
        return critic
