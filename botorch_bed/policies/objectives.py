"""Lower bounds on the total EIG of a batch of experiments, as functions of a posterior critic."""

from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.mi_bounds import ContrastiveSum
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.histories import Histories, history_log_likelihood

_NUM_PROPOSED = 15
_NUM_FROM_PRIOR = 127
# Neighbouring levels lie this many deviations of their blur apart, so they are rarely confused.
_BLURS_APART = 6


class Quantities:
    """What is to be learnt, theta or the model's targets, in roughly standard normal units."""

    def __init__(self, model: SimulatorModel) -> None:
        self.targets = model.targets
        source = model.targets or model.prior
        self.warp, self.dim = source.warp, source.reference_draws.shape[1]
        self.jitter = torch.zeros(self.dim, dtype=torch.float64)
        for index in source.discrete.nonzero()[:, 0].tolist():
            gaps = self.warp(source.reference_draws)[:, index].unique().diff()
            self.jitter[index] = gaps.median() / _BLURS_APART if len(gaps) else 1.0

    def __call__(self, theta: Tensor, seed: int) -> Tensor:
        """Discrete values are blurred, or their density would grow without end. That can only
        lose information, so a lower bound stays one."""
        values = self.warp(theta if self.targets is None else self.targets(theta))
        noise = torch.randn(values.shape, generator=generator(seed, "jitter"), dtype=values.dtype)
        return values + self.jitter * noise


class LikelihoodTerms(NamedTuple):
    """For each history: a contrastive bound, and what its score-function gradient needs.

    `reward` is the bound averaged over which theta might be the true one, which makes it far less
    noisy, and the gradient of `remainder` is the part of the score gradient that this leaves out.
    """

    bound: Tensor
    reward: Tensor
    remainder: Tensor
    log_likelihood: Tensor


def likelihood_terms(
    model: SimulatorModel, histories: Histories, proposal: NormalMixture, seed: int
) -> LikelihoodTerms:
    """Score each history at its own theta and at contrasts.

    Contrasts come from the critic, with importance weights (sACE), so a few do the work of
    thousands from the prior. A prior without a smooth density supplies them itself (sPCE).
    """
    prior, own = model.prior, histories.theta[:, None]
    with torch.no_grad():
        if prior.has_density and not prior.discrete.any():
            drawn = proposal.sample(_NUM_PROPOSED, generator(seed, "contrasts"))
            warped = torch.cat([prior.warp(own), drawn], 1)
            log_weights = prior.warped_log_prob(warped) - proposal.log_prob(warped)
            # The likelihood may not be defined outside the prior's support.
            others = prior.warp.inverse(drawn).where(log_weights[:, 1:, None].isfinite(), own)
        else:
            others = prior.sample(_NUM_FROM_PRIOR, split_seed(seed, "contrasts"))
            others = others.expand(len(own), -1, -1)
            log_weights = own.new_zeros(len(own), 1)
    theta = torch.cat([own, others], 1)
    log_likelihood = history_log_likelihood(model, theta, histories.y, histories.design)
    scores = log_likelihood + log_weights
    bound = ContrastiveSum(
        log_likelihood[:, 0], scores[:, 0], scores[:, 1:], others.shape[1]
    ).lower()
    shares = scores.detach().softmax(1)
    possible = log_likelihood.where(shares > 0, 0.0)
    average = (shares * possible.detach()).sum(1, keepdim=True)
    remainder = (shares * (possible.detach() - average) * possible).sum(1)
    reward = (bound - log_likelihood[:, 0]).detach() + average[:, 0]
    return LikelihoodTerms(bound, reward, remainder, log_likelihood[:, 0])
