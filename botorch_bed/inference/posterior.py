"""The belief about theta after observations. It serves as the prior of the next round."""

import copy
import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import pandas as pd
import torch
from torch import Tensor

from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import generator, resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.inference.evidence import Evidence, with_evidence
from botorch_bed.inference.shortcut import from_normal_fit
from botorch_bed.inference.smc import Particles, effective_size, move, temper
from botorch_bed.models.priors import DrawsPrior, Prior, Targets
from botorch_bed.models.priors.draws import SmoothedDraws
from botorch_bed.models.priors.states import state_boost
from botorch_bed.models.priors.supports import Drawn, Line, Steps

NUM_PARTICLES = 4096
_ATOM_REPEATS = 8
_FEW_PARTICLES, _TOO_FEW_PARTICLES = 50, 10


class Posterior(Prior):
    """Weighted particles for `base` times all the `evidence`. `names` gives their columns."""

    def __init__(self, base: Prior, evidence: tuple[Evidence, ...], particles: Particles) -> None:
        # Data tie a part that can only be drawn to all the others, so then all must be drawn.
        self._is_drawn = bool(base.columns_of(Drawn).any())
        super().__init__(base.names, None if self._is_drawn else base.supports)
        self.base, self.evidence, self.particles = base, evidence, particles
        self.has_density, self.device = base.has_density, base.device
        self.num_atoms = effective_size(particles.log_weights)
        self.targets: Targets | None = None

    @classmethod
    def of(cls, belief: Prior, seed: int) -> "Posterior":
        """A belief as particles, if it is not so already."""
        if isinstance(belief, Posterior):
            return belief
        if isinstance(belief, DrawsPrior):
            return cls(belief, (), Particles.equal(belief.draws))
        # A part that can only be drawn seldom moves, so there must be more to choose from.
        count = NUM_PARTICLES * (4 if belief.columns_of(Drawn).any() else 1)
        return cls(belief, (), Particles(*belief.cover(count, split_seed(seed, "particles"))))

    def updated(self, new: Evidence, seed: int) -> "Posterior":
        """The belief after `new` too."""
        route = self.particles, self.base, self.log_likelihood, new, seed
        particles = from_normal_fit(*route) or temper(*route)
        posterior = Posterior(self.base, with_evidence(self.evidence, new), particles)
        base, is_thin = self.base, posterior.num_atoms < _FEW_PARTICLES
        if is_thin and isinstance(base, DrawsPrior) and base.can_be_smoothed():
            return Posterior.given(SmoothedDraws(base), posterior.evidence, seed)
        return posterior

    @classmethod
    def given(cls, base: Prior, evidence: Sequence[Evidence], seed: int) -> "Posterior":
        """The belief worked out from its base."""
        posterior = cls.of(base, seed)
        for index, part in enumerate(evidence):
            posterior = posterior.updated(part, split_seed(seed, index))
        return posterior

    def with_targets(self, targets: Targets | None) -> "Posterior":
        """The same belief, whose summary and plots show these targets too."""
        if (self.targets and self.targets.spec) is (targets and targets.spec):
            return self
        clone = copy.copy(self)
        clone.targets = targets
        return clone

    def widened(self, count: int, seed: int) -> Tensor:
        """Draws up to twice as spread out, within the base's support: where to train further."""
        theta, base = self.covering.sample(count, split_seed(seed, "centres")), self.base
        warped, other = base.warp(theta), base.warp(self.sample(count, split_seed(seed, "offsets")))
        # Offsets as large as the gaps between modes would leave the modes themselves bare.
        luck = torch.rand(count, 1, dtype=torch.float64, generator=generator(seed, "lengths"))
        lengths = 1.8 * 100 ** (1 - 3 * luck).clamp(0, 1).neg()
        wider = base.warp.inverse(warped + lengths * (other - warped.mean(0)))
        counted = base.columns_of(Steps) & ~base.listed
        whole = torch.where(counted, theta + (wider - theta).round(), theta)
        wider = torch.where(base.columns_of(Line), wider, whole)
        return torch.where(base.log_mass(wider).isfinite()[:, None], wider, theta)

    def log_likelihood(self, theta: Tensor) -> Tensor:
        return sum(
            (part(theta) for part in self.evidence), torch.zeros(len(theta), dtype=torch.float64)
        )

    def log_mass(self, theta: Tensor) -> Tensor:
        """Up to a constant."""
        if self._is_drawn:
            return super().log_mass(theta)
        total = self.base.log_mass(theta)
        if (inside := total.isfinite()).any():
            total[inside] += self.log_likelihood(theta[inside])
        return total

    def states(self, theta: Tensor) -> Tensor:
        return self.base.states(theta)

    def in_play(self, theta: Tensor) -> Tensor:
        return self.base.in_play(theta)

    def cover(self, count: int, seed: int, share: float | None = None) -> tuple[Tensor, Tensor]:
        theta, log_weights = self.particles
        boost = state_boost(states := self.states(theta), log_weights)(states)
        chosen = Particles(theta, log_weights + boost).resample(count, generator(seed, "draws"))
        return theta[chosen], -boost[chosen]

    @cached_property
    def discrete(self) -> Tensor:
        return self.base.discrete

    @cached_property
    def levels(self) -> list[list[float]]:
        return self.base.levels

    @one_thread()
    def sample(
        self,
        count: int,
        seed: int | None = None,
        *,
        method: Literal["resampling", "mcmc"] = "resampling",
    ) -> Tensor:
        """`count x p` draws.

        "resampling" picks particles by their weights, so draws can repeat. "mcmc" then runs a
        Markov chain from each on the posterior's density, which needs a prior with one.
        """
        if method not in ("resampling", "mcmc"):
            raise InputError(f'Expected method to be "resampling" or "mcmc", but got {method!r}.')
        count, rng = (
            check_count("the number of draws", count),
            generator(resolve_seed(seed), "draws"),
        )
        if method == "resampling":
            return self.particles.theta[self.particles.resample(count, rng)]
        if self._is_drawn:
            raise InputError(
                'This prior has no density to run a chain on. Use method="resampling".'
            )
        theta = self.particles.theta[self.particles.resample(max(count, 256), rng)]
        for _ in range(4):
            theta, _ = move(
                theta, self.base, lambda rows: torch.zeros(len(rows)), self.log_likelihood, 1.0, rng
            )
        return theta[:count]

    def marginal_draws(self, count: int, seed: int) -> Tensor:
        """Draws of what `summary` describes, with a column for each of its rows."""
        values, weights = self._columns()
        luck = torch.rand(count, dtype=torch.float64, generator=generator(seed, "draws"))
        totals = weights.cumsum(0).T.nan_to_num(1.0).contiguous()
        chosen = torch.searchsorted(totals, luck.repeat(len(totals), 1))
        return values.gather(0, chosen.T.clamp_max(len(values) - 1))

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, median and central interval; then each derived target's.

        A rival model's parameters are given that model. An angle is measured around its mean.
        """
        if not 0 < level < 1:
            raise InputError(f"Expected a level between 0 and 1, such as 0.9, but got {level}.")
        values, weights = self._columns()
        names = [*self.names, *(self.targets.names if self.targets else ())][: values.shape[1]]
        self._unwind(values, weights)
        mean = (weights * values).sum(0)
        table = {"mean": mean, "sd": (weights * (values - mean) ** 2).sum(0).sqrt()}
        ordered, order = values.sort(0)
        shares = weights.gather(0, order).cumsum(0)
        for share in ((1 - level) / 2, 0.5, (1 + level) / 2):
            index = (shares < share).sum(0, keepdim=True).clamp_max(len(values) - 1)
            table[f"{100 * share:.4g}%"] = ordered.gather(0, index)[0].where(~mean.isnan(), mean)
        columns = {name: column.numpy() for name, column in table.items()}
        return pd.DataFrame(columns, index=pd.Index(names, name="parameter"))

    def check_enough_draws(self) -> None:
        """Refuse a posterior that rests on a handful of draws of a part that cannot be moved."""
        base, (theta, log_weights) = self.base, self.particles
        is_list = isinstance(base, DrawsPrior) and not base.is_sample()
        for support, columns in base.spans():
            if not isinstance(support, Drawn) or base.discrete[columns].all():
                continue
            size = _num_draws_behind(theta, log_weights, base, columns)
            message = (
                f"The posterior of {list(self.names[columns])} rests on about {size:.0f} of the "
                "prior's draws, too few to trust, because that prior has no density to move them "
                "by. Give it as distributions with a density, or as more draws."
            )
            if size < _TOO_FEW_PARTICLES and not is_list:
                raise InputError(message)
            if size < _FEW_PARTICLES:
                warnings.warn(message, BedWarning, stacklevel=6)

    def _columns(self) -> tuple[Tensor, Tensor]:
        """Parameters, then derived targets; and weights, which are NaN for a rival ruled out."""
        theta, log_weights = self.particles
        derived = self.targets(theta) if self.targets and self.targets.functions else theta[:, :0]
        in_play = torch.cat([self.in_play(theta), torch.ones_like(derived, dtype=torch.bool)], 1)
        weights = torch.where(in_play, log_weights[:, None], -torch.inf).softmax(0)
        return torch.cat([theta, derived], 1), weights

    def _unwind(self, values: Tensor, weights: Tensor) -> None:
        """Bring each angle to within half a turn of its circular mean, in place."""
        for support, columns in self.base.spans():
            if isinstance(support, Line) and support.period:
                turns = values[:, columns] / support.period
                centre = (weights[:, columns] * torch.exp(math.tau * 1j * turns)).sum().angle()
                values[:, columns] -= support.period * (turns - centre / math.tau).round()

    def __repr__(self) -> str:
        return f"Posterior\n{self.summary()}"


def _num_draws_behind(theta: Tensor, log_weights: Tensor, base: Prior, columns: slice) -> float:
    """The effective number of distinct values, beside those with a probability of their own."""
    if isinstance(base, DrawsPrior):
        return effective_size(log_weights)
    both = torch.cat([theta, base.reference_draws])[:, columns]
    ours, theirs = both.unique(dim=0, return_inverse=True)[1].tensor_split([len(theta)])
    masses = torch.bincount(ours, log_weights.softmax(0), len(both))
    return (
        1
        / masses[torch.bincount(theirs, minlength=len(both)) < _ATOM_REPEATS]
        .square()
        .sum()
        .clamp_min(1e-12)
        .item()
    )
