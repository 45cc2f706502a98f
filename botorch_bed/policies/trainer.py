"""The one training loop behind DAD, iDAD, black-box and static policies."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.critics.soap import Soap
from botorch_bed.mi_bounds import BarberAgakov
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.gradients import Gradient, measure_with_probes
from botorch_bed.policies.histories import Histories, StepRunner
from botorch_bed.policies.networks import POOLED, DesignNetwork, PosteriorNetwork
from botorch_bed.policies.objectives import Quantities, likelihood_terms
from botorch_bed.policies.placement import decode, place
from botorch_bed.space import DesignSpace

_PEAK_RATE = 7e-3
_DECAY_SHARE = 0.7
# These gradients weigh rewards, so rollouts share a theta and serve as each other's baseline.
_BY_REWARD = ("score", "es")
GROUP_SIZE = 4
# From the start of training to its end: probes in unit coordinates, exploration in logits.
_PROBE_RADIUS = (0.02, 0.002)
_EXPLORATION = (0.7, 0.15)
# A measurement's gradient is cut to this many times the batch's mean, since tails can be heavy.
_LARGEST_GRADIENT = 3.0
_PULL_TO_ALLOWED = 5.0
_PULL_TO_CENTRE = 0.05
# For this share of training the policy holds still, as an untrained critic would mislead it.
_CRITIC_FIRST = 0.05


class Rollout(NamedTuple):
    """`log_prob` is that of the exploration noise, and `strain` a penalty on stray wishes."""

    histories: Histories
    totals: Tensor
    log_prob: Tensor
    strain: Tensor


class Trainer:
    """Owns the critic and the optimizer, and improves `network` by one batch at a time."""

    def __init__(
        self,
        model: SimulatorModel,
        space: DesignSpace,
        network: DesignNetwork,
        runner: StepRunner,
        gradient: Gradient,
        use_likelihood: bool,
        seed: int,
    ) -> None:
        self.model, self.space, self.network, self.runner = model, space, network, runner
        self.gradient, self.use_likelihood = gradient, use_likelihood
        self.quantities = Quantities(model)
        with seeded(seed):
            self.critic = PosteriorNetwork(self.quantities.dim)
        self.optimizer = Soap([*network.parameters(), *self.critic.parameters()], _PEAK_RATE)

    def step(self, batch_size: int, progress: float, seed: int) -> float:
        """Ascend on fresh experiments, `progress` of the way through training."""
        group = GROUP_SIZE if self.gradient in _BY_REWARD else 1
        theta = self.model.prior.sample(batch_size // group, seed).repeat_interleave(group, 0)
        rollout = self._roll_out(theta, progress, seed)
        posterior = self._infer(rollout)
        values = self.quantities(theta, seed)
        # A standard normal stands in for the prior, which only shifts the bound by a constant.
        log_prior = -0.5 * (values.square() + math.log(math.tau)).sum(1)
        scores = posterior.log_prob(values[:, None]) - log_prior[:, None]
        objective = BarberAgakov().terms(scores[:, 0], scores[:, 1:])
        reward, log_prob = objective.detach(), rollout.log_prob
        if self.use_likelihood:
            terms = likelihood_terms(self.model, rollout.histories, posterior, seed)
            scored, reward = self.gradient == "score", terms.reward
            objective = objective + (terms.remainder if scored else terms.bound)
            log_prob = terms.log_likelihood if scored else log_prob
        if not objective.isfinite().all():
            raise SimulatorError(
                "The information gain of a simulated experiment is not finite. Check that "
                "log_likelihood is finite for every outcome that the simulator can give."
            )
        if group > 1:
            others = (reward.view(-1, group).sum(1).repeat_interleave(group) - reward) / (group - 1)
            objective = objective + (reward - others) * log_prob
        rate = _PEAK_RATE * min(1.0, (1 - progress) / _DECAY_SHARE)
        self.optimizer.step((rollout.strain - objective).mean(), rate)
        return reward.mean().item()

    def _infer(self, rollout: Rollout) -> NormalMixture:
        encoder, totals = self.network.encoder, rollout.totals
        if self.gradient == "score":
            # With outcomes held still, the critic's gradient for the design would be only a part.
            _, design, y = rollout.histories
            totals = encoder(self.space.features(design.detach()), y).sum(1)
        return self.critic(encoder.summarise(totals, encoder.horizon))

    def _roll_out(self, theta: Tensor, progress: float, seed: int) -> Rollout:
        n, space = len(theta), self.space
        totals = torch.zeros(n, 3 * POOLED, dtype=torch.float32)
        design, outcomes = theta.new_empty(n, 0, space.dim), []
        log_prob, strain = theta.new_zeros(n), theta.new_zeros(n)
        for step in range(self.network.encoder.horizon):
            logits, step_seed = self.network(totals, step), split_seed(seed, "step", step)
            logits.register_hook(self._tame if progress >= _CRITIC_FIRST else torch.zeros_like)
            noise = _antithetic_noise(logits, step_seed)
            if self.gradient == "es":
                # Until late, a pull to the centre keeps every level within reach of the noise.
                strain = strain + _PULL_TO_CENTRE * _fading(progress) * logits.square().sum(1)
                spread = _anneal(_EXPLORATION, progress)
                log_prob = log_prob + ((logits - logits.detach()) * noise).sum(1) / spread
                logits = logits.detach() + spread * noise
            else:
                # Early noise shows the critic how outcomes depend on the design.
                logits = logits + _EXPLORATION[0] * _fading(2 * progress) * noise
            wishes = decode(space, logits)
            rows = place(space, wishes, design)
            if wishes.requires_grad and step >= len(space.fixed):
                # Gradients pass straight through a move, so something must keep wishes close.
                if not torch.equal(wishes, rows):
                    move = space.to_unit(wishes) - space.to_unit(rows)
                    strain = strain + _PULL_TO_ALLOWED * move.square().sum(1)
                rows = rows + (wishes - wishes.detach())
            outcomes.append(self._measure(theta, rows, progress, step_seed))
            design = torch.cat([design, rows[:, None]], 1)
            totals = totals + self.network.encoder(space.features(rows), outcomes[-1])
        return Rollout(Histories(theta, design, torch.stack(outcomes, 1)), totals, log_prob, strain)

    def _measure(self, theta: Tensor, rows: Tensor, progress: float, seed: int) -> Tensor:
        if self.gradient == "probes" and rows.requires_grad:
            radius, warp = _anneal(_PROBE_RADIUS, progress), self.network.encoder.warp
            return measure_with_probes(self.runner, self.space, warp, theta, rows, radius, seed)
        pathwise = self.gradient == "pathwise"
        with torch.set_grad_enabled(pathwise):
            return self.runner.measure(theta, rows if pathwise else rows.detach(), seed)

    def _tame(self, gradient: Tensor) -> Tensor:
        # A simulator can have no slope at a point, as a square root has none at 0.
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
        if self.gradient in _BY_REWARD:
            return gradient
        norms = gradient.norm(dim=1, keepdim=True)
        return gradient * (_LARGEST_GRADIENT * norms.mean() / (norms + 1e-30)).clamp_max(1)


def _antithetic_noise(logits: Tensor, seed: int) -> Tensor:
    shape = len(logits) // 2, logits.shape[1]
    half = torch.randn(shape, generator=generator(seed, "explore"), dtype=logits.dtype)
    return torch.stack([half, -half], 1).flatten(0, 1)


def _fading(progress: float) -> float:
    """From 1 at the start to 0 at halfway."""
    return max(0.0, 1 - 2 * progress)


def _anneal(ends: tuple[float, float], progress: float) -> float:
    return ends[0] * (ends[1] / ends[0]) ** progress
