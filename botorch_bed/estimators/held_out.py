"""A true lower bound on a design's EIG, from any critic and simulations that it never saw."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.clock import OutOfTime, cut_short, seconds_left, time_limit
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import CriticFunction
from botorch_bed.estimators.control import steadied
from botorch_bed.estimators.precision import NUM_EXPERIMENTS, Spreads
from botorch_bed.estimators.targeted import against_targets
from botorch_bed.inference.contrast import Contrast, Scorer, can_fit_locally, scorer
from botorch_bed.inference.normalized import with_density
from botorch_bed.mi_bounds import ContrastiveSum
from botorch_bed.models.priors import Prior, Targets

_OUTCOMES_AT_ONCE, _FIRST_AT_ONCE, _FEWEST_AT_ONCE = 250, 48, 16
_MOST_CURVATURES = 1_000_000  # entries, over the fits of one block
# With more time than these suggest, a full block is sure to finish.
_SHORT_SECONDS, _SECONDS_A_VALUE = 10.0, 1e-4
_MOST_SCORES = 1e5  # of single measurements against shared draws, for each run
# With no local fit the shared draws alone set the ceiling, so there are more of them.
_SHARED_WITH_FITS, _SHARED_ALONE = (256, 2048), (2048, 16_384)
_LIGHT, _HARMLESS = {"num_shared": 24, "num_starts": 96, "num_own": 48}, 0.025
_OWN_DRAWS, _DRAWS_A_TARGET, _MOST_OWN = 96, 40, 1000
_NEAR_CEILING = 2.5  # nats, from where a bound starts to fall short
_LITTLE = 2.5  # nats, of which even a slight loss is too much
_DOUBT = 0.002
_NO_INFORMATION = 0.01


class _Block(NamedTuple):
    theta: Tensor
    y: Tensor
    seed: int


class _Scored(NamedTuple):
    terms: Tensor
    ceilings: Tensor
    contrast: Contrast
    log_weights: Tensor


@dataclass
class Judge:
    """Scores runs of one design, with as much work as the first few show to be of use.

    Pass `targets` for a critic that scores all of theta when only they are of interest. The
    posteriors of the first runs are added to any `spreads`.
    """

    critic: CriticFunction
    prior: Prior
    targets: Targets | None
    design: Tensor
    sizes: dict[str, int] | None = None  # of its contrasts, once the first runs have set them
    is_lifted: bool = False
    spreads: Spreads | None = None

    @torch.no_grad()
    def __call__(self, theta: Tensor, y: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """Terms whose mean is a lower bound whatever the critic is, and the ceiling of each.

        Under a time limit there may be terms for only the first of the runs.
        """
        results, prior = [], self.prior
        try:
            for lines in _blocks(y, self.prior.dim, is_first=self.sizes is None):
                block = _Block(theta[lines], y[lines], split_seed(seed, lines.start))
                sizes = self.sizes
                scored = self._first_terms(block) if sizes is None else self._terms(block, sizes)
                results.append((scored.terms, scored.ceilings))
                if self.spreads is not None and self.spreads.count < NUM_EXPERIMENTS:
                    self._add_spreads(self.spreads, block, scored)
        except OutOfTime:
            if not results:
                raise
        terms, ceilings = map(torch.cat, zip(*results, strict=True))
        # exp(term) has mean at most one if y is unrelated to theta, and so has its blend with one.
        # The blend is still a bound, which no single overconfident score can drag far down.
        blended = torch.logaddexp(terms + math.log1p(-_DOUBT), torch.tensor(math.log(_DOUBT)))
        steady = steadied(blended, theta[: len(terms)], prior, seed)
        return steady, ceilings.clamp_max(math.log(self.prior.num_atoms))

    @property
    def _is_local(self) -> bool:
        """A critic of the targets alone gets local fits only where it would meet the ceiling."""
        is_whole = getattr(self.critic, "targets", None) is None
        return can_fit_locally(self.prior) and (is_whole or self.is_lifted)

    def _terms(self, block: _Block, sizes: dict[str, int]) -> _Scored:
        score = scorer(self.critic, block.y, self.design)
        contrast = Contrast.draw(score, self.prior, seed=block.seed, local=self._is_local, **sizes)
        total = _total(score, contrast, self.targets, block.theta, block.seed, self.is_lifted)
        return _Scored(total.lower(), total.ceilings(), contrast, total.others)

    def _add_spreads(self, spreads: Spreads, block: _Block, scored: _Scored) -> None:
        contrast, log_weights = scored.contrast, scored.log_weights
        if self.targets is not None:
            with time_limit(math.inf):
                log_weights = contrast.weigh(scorer(self.critic, block.y, self.design))
        spreads.add(contrast, log_weights, block.theta)

    def _full_sizes(self, block: _Block) -> dict[str, int]:
        fewest, most = _SHARED_WITH_FITS if self._is_local else _SHARED_ALONE
        num_targets = len(self.targets.names) if self.targets else 0
        return {
            "num_shared": int(min(most, max(fewest, _MOST_SCORES / block.y[0].numel()))),
            "num_own": min(_MOST_OWN, max(_OWN_DRAWS, _DRAWS_A_TARGET * num_targets)),
        }

    def _first_terms(self, block: _Block) -> _Scored:
        if self._is_local and self.targets is None:
            return self._lightly_if_harmless(block)
        self.sizes = self._full_sizes(block)
        found = self._terms(block, self.sizes)
        is_capped = self._is_capped(found)
        if self.targets is not None and not (is_capped or self._is_local):
            # Too few of the prior's draws may explain each outcome to show its targets.
            is_capped = self._is_capped(replace(self, targets=None)._terms(block, self.sizes))
        if not (is_capped and (smooth := with_density(self.prior, block.seed))):
            return found
        self.prior, self.is_lifted = smooth, True
        self.sizes = self._full_sizes(block)
        return self._terms(block, self.sizes)

    def _is_capped(self, scored: _Scored) -> bool:
        ceiling = min(scored.ceilings.mean().item(), math.log(self.prior.num_atoms))
        return scored.terms.mean().item() > ceiling - _NEAR_CEILING

    def _lightly_if_harmless(self, block: _Block) -> _Scored:
        """Where the fits find every mode, a few draws from the prior do as well as many."""
        self.sizes, full = _LIGHT, self._full_sizes(block)
        light = self._terms(block, _LIGHT)
        # No draw from the prior would land in posteriors as narrow as these.
        if light.terms.median() > math.log(_SHARED_WITH_FITS[1]) + _NEAR_CEILING:
            if light.terms.min() > 0:
                return light
            full["num_shared"] = _LIGHT["num_shared"]
        found = self._terms(block, full)
        value, loss = found.terms.mean().item(), (found.terms - light.terms).mean()
        if value < _LITTLE or loss > _HARMLESS * max(1.0, value / 8):
            self.sizes = full
        return found


def summarize(terms: Tensor, ceilings: Tensor) -> Estimate:
    """The estimate, with a note if it is at its ceiling or shows no information."""
    estimate = Estimate.from_terms(terms, "lower").against_ceiling(ceilings.mean().item())
    if estimate.value < max(_NO_INFORMATION, 2 * estimate.stderr) and not estimate.saturated:
        note = (
            "The EIG is about 0: the outcomes do not seem to depend on what is to be learned. "
            "Check that the simulator uses theta, and that its noise does not swamp the signal."
        )
        return replace(estimate, note=note)
    return estimate


def _blocks(y: Tensor, dim: int, *, is_first: bool) -> Iterator[slice]:
    """Runs to score together. If time is short, a few come first and show how many more fit."""
    most = min(_OUTCOMES_AT_ONCE, _MOST_CURVATURES // dim**2)
    is_short = seconds_left() < _SHORT_SECONDS + most * max(y[0].numel(), dim**2) * _SECONDS_A_VALUE
    start, size = (
        0,
        _FEWEST_AT_ONCE if is_short else min(most, _FIRST_AT_ONCE if is_first else most),
    )
    while start < len(y):
        began = time.perf_counter()
        yield slice(start, start := start + size)
        fitting = size * seconds_left() / (time.perf_counter() - began)
        size = int(min(most, 4 * size, fitting))
        if size < _FEWEST_AT_ONCE and start < len(y):
            cut_short()
            return


def contrastive_terms(
    score: Scorer, contrast: Contrast, targets: Targets | None, truth: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Terms of a lower bound for theta, or for any targets, and the ceiling of each."""
    total = _total(score, contrast, targets, truth, seed, False)
    return total.lower(), total.ceilings()


def _total(
    score: Scorer,
    contrast: Contrast,
    targets: Targets | None,
    truth: Tensor,
    seed: int,
    local: bool,
) -> ContrastiveSum:
    if targets is None:
        return contrast.against(score, truth)
    return against_targets(score, contrast, targets, truth, seed, local=local)
