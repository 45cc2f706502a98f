"""A true lower bound on a design's EIG, from any critic and simulations that it never saw."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from botorch_bed.core.clock import OutOfTime, cut_short, seconds_left
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import CriticFunction
from botorch_bed.estimators.targeted import against_targets
from botorch_bed.inference.contrast import Contrast, Scorer, can_fit_locally, scorer
from botorch_bed.inference.normalized import with_density
from botorch_bed.models.priors import Prior, Targets

_OUTCOMES_AT_ONCE, _FEWEST_AT_ONCE, _MOST_CURVATURES = 250, 16, 1_000_000
# With more time than these suggest, a full block is sure to finish.
_SHORT_SECONDS, _SECONDS_A_VALUE = 10.0, 1e-4
_MOST_SCORES = 1e8  # of single measurements against shared draws
# With no local fit the shared draws alone set the ceiling, so there are more of them.
_SHARED_WITH_FITS, _SHARED_ALONE = (256, 2048), (2048, 16_384)
_LIGHT, _HARMLESS, _FIRST_AT_ONCE = {"num_shared": 24, "num_starts": 96, "num_own": 48}, 0.025, 48
_USUAL_RUNS = 1000  # fewer runs buy no more draws each, so a small estimate stays cheap
_OWN_DRAWS, _DRAWS_A_TARGET, _MOST_OWN = 96, 40, 1000
_NEAR_CEILING = 2.5  # nats, from where a bound starts to fall short
_DOUBT = 0.002
_NO_INFORMATION = 0.01


@torch.no_grad()
def bound_terms(
    critic: CriticFunction,
    prior: Prior,
    targets: Targets | None,
    design: Tensor,
    theta: Tensor,
    y: Tensor,
    seed: int,
) -> tuple[Tensor, Tensor]:
    """Terms whose mean is a lower bound whatever the critic is, and the ceiling of each.

    Pass `targets` for a critic that scores all of theta when only they are of interest. Under a
    time limit there may be terms for only the first of the runs.
    """
    judge, results = _Judge(critic, prior, targets, design, theta, y, seed), []
    try:
        for block in _blocks(y, prior.dim):
            results.append(judge.terms(block) if block.start else judge.first_terms(block))
    except OutOfTime:
        if not results:
            raise
    terms, ceilings = zip(*results, strict=True)
    # exp(term) has mean at most one if y is unrelated to theta, and so has its blend with one. The
    # blend is therefore still a bound, which no single overconfident score can drag far down.
    blended = torch.logaddexp(
        torch.cat(terms) + math.log1p(-_DOUBT), torch.tensor(math.log(_DOUBT))
    )
    return blended, torch.cat(ceilings).clamp_max(math.log(judge.prior.num_atoms))


@dataclass
class _Judge:
    """Scores blocks of runs, with as much work as the first block shows to be of use."""

    critic: CriticFunction
    prior: Prior
    targets: Targets | None
    design: Tensor
    theta: Tensor
    y: Tensor
    seed: int
    is_light: bool = False
    is_lifted: bool = False

    def first_terms(self, block: slice) -> tuple[Tensor, Tensor]:
        if self.is_local and self.targets is None:
            return self._lightly_if_harmless(block)
        terms, ceilings = self.terms(block)
        ceiling = min(ceilings.mean().item(), math.log(self.prior.num_atoms))
        is_capped = terms.mean() > ceiling - _NEAR_CEILING or (
            not self.is_local and self._is_thin(block)
        )
        if is_capped and (smooth := with_density(self.prior, self.seed)):
            self.prior, self.is_lifted = smooth, True
            return self.terms(block)
        return terms, ceilings

    def terms(self, block: slice) -> tuple[Tensor, Tensor]:
        score, seed = (
            scorer(self.critic, self.y[block], self.design),
            split_seed(self.seed, block.start),
        )
        fewest, most = _SHARED_WITH_FITS if self.is_local else _SHARED_ALONE
        affordable = _MOST_SCORES / max(_USUAL_RUNS, len(self.y)) / self.y[0].numel()
        sizes = _LIGHT if self.is_light else {"num_shared": int(min(most, max(fewest, affordable)))}
        if self.targets is not None:
            sizes["num_own"] = min(
                _MOST_OWN, max(_OWN_DRAWS, _DRAWS_A_TARGET * len(self.targets.names))
            )
        contrast = Contrast.draw(score, self.prior, seed=seed, local=self.is_local, **sizes)
        return contrastive_terms(
            score, contrast, self.targets, self.theta[block], seed, local=self.is_lifted
        )

    @property
    def is_local(self) -> bool:
        """A critic of the targets alone gets local fits only where it would meet the ceiling."""
        is_whole = getattr(self.critic, "targets", None) is None
        return can_fit_locally(self.prior) and (is_whole or self.is_lifted)

    def _lightly_if_harmless(self, block: slice) -> tuple[Tensor, Tensor]:
        """Where the fits find every mode, a few draws from the prior do as well as many."""
        if len(self.y) <= 2 * block.stop:
            return self.terms(block)
        light = replace(self, is_light=True).terms(block)
        # No draw from the prior would land in posteriors as narrow as these.
        if (
            light[0].median() > math.log(_SHARED_WITH_FITS[1]) + _NEAR_CEILING
            and light[0].min() > 0
        ):
            self.is_light = True
            return light
        full = self.terms(block)
        loss = (full[0] - light[0]).mean()
        self.is_light = bool(loss < _HARMLESS * max(1.0, full[0].mean().item() / 8))
        return full

    def _is_thin(self, block: slice) -> bool:
        """Whether too few of the prior's draws explain each outcome to show its targets."""
        if self.targets is None:
            return False
        terms, ceilings = replace(self, targets=None).terms(block)
        return bool(
            terms.mean() > min(ceilings.mean(), math.log(self.prior.num_atoms)) - _NEAR_CEILING
        )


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


def _blocks(y: Tensor, dim: int) -> Iterator[slice]:
    """Runs to score together. If time is short, a few come first and show how many more fit."""
    most = min(_OUTCOMES_AT_ONCE, _MOST_CURVATURES // dim**2)
    is_short = seconds_left() < _SHORT_SECONDS + most * max(y[0].numel(), dim**2) * _SECONDS_A_VALUE
    start, size = 0, _FEWEST_AT_ONCE if is_short else min(most, _FIRST_AT_ONCE)
    while start < len(y):
        began = time.perf_counter()
        yield slice(start, start := start + size)
        fitting = size * seconds_left() / (time.perf_counter() - began)
        size = int(min(most, 4 * size, fitting))
        if size < _FEWEST_AT_ONCE and start < len(y):
            cut_short()
            return


def contrastive_terms(
    score: Scorer,
    contrast: Contrast,
    targets: Targets | None,
    truth: Tensor,
    seed: int,
    *,
    local: bool = False,
) -> tuple[Tensor, Tensor]:
    """Terms of a lower bound for theta, or for any targets, and the ceiling of each."""
    if targets is None:
        total = contrast.against(score, truth)
    else:
        total = against_targets(score, contrast, targets, truth, seed, local=local)
    return total.lower(), total.ceilings()
