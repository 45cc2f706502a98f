"""Posteriors from a critic of whole runs, refined where its training had little to go on."""

from dataclasses import replace

import torch
from torch import Tensor

from botorch_bed.critics import Critic
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.inference.diagnostics import is_unusual, posterior_error
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.posterior import Posterior
from botorch_bed.inference.smc import temper
from botorch_bed.mi_bounds import InfoNCE
from botorch_bed.priors import Prior
from botorch_bed.seeding import split_seed
from botorch_bed.simulators import Runner

_FIT_RUNS, _REFINE_RUNS, _CHECK_RUNS = 30_000, 12_000, 500
_TOLERANCE = 0.3
_WIDENING_POWER = 0.2
_MOST_REFINEMENTS = 3
# The contrastive term makes the score a true ratio even where the prior has no known density.
_RECIPE = CriticRecipe(bound=InfoNCE())


def infer_by_critic(
    runner: Runner,
    prior: Prior,
    critic: Critic | None,
    design: Tensor,
    y: Tensor,
    skipped: Tensor,
    seed: int,
) -> tuple[Posterior, Critic]:
    """Condition on one run. Also returns the critic that holds for any outcome of this design."""
    if critic is None:
        count = min(_FIT_RUNS, runner.affordable(2 * _FIT_RUNS) * 2 // 3)
        recipe = CriticRecipe() if prior.normalized else _RECIPE
        critic = recipe.fit(runner, prior, None, design, count=count, seed=seed, skipped=skipped)
    belief, evidence, trained_on = (
        Posterior.of(prior, seed),
        Evidence(critic, design, y.masked_fill(skipped, torch.nan)),
        prior,
    )
    posterior = belief.updated(evidence, seed)
    for attempt in range(_MOST_REFINEMENTS if prior.has_density else 0):
        own_seed = split_seed(seed, "refine", attempt)
        count = min(_REFINE_RUNS, runner.affordable(2 * _REFINE_RUNS) - _CHECK_RUNS)
        if count < 1000:
            break
        if not is_unusual(posterior, trained_on) and (
            attempt or _holds(runner, posterior, evidence, skipped, own_seed)
        ):
            break
        posterior, evidence, trained_on = _refined(
            runner, belief, replace(evidence, fence=None), skipped, count, own_seed
        )
    return posterior, critic


def _holds(
    runner: Runner, posterior: Posterior, evidence: Evidence, skipped: Tensor, seed: int
) -> bool:
    theta = posterior.sample(_CHECK_RUNS, seed)
    y = runner.run(theta, evidence.design, seed).masked_fill(skipped, torch.nan)
    return posterior_error(evidence.critic, posterior, theta, y, evidence.design) < _TOLERANCE


def _refined(
    runner: Runner, belief: Posterior, rough: Evidence, skipped: Tensor, count: int, seed: int
) -> tuple[Posterior, Evidence, Prior]:
    """Train a new critic on a widened version of the rough posterior, and trust it only there."""
    wide = belief.updated(rough, seed, power=_WIDENING_POWER)
    critic = _RECIPE.fit(
        runner, wide, None, rough.design, count=count, seed=seed, num_steps=1000, skipped=skipped
    )
    floor = rough(wide.reference_draws).quantile(0.005).item()
    fine = Evidence(critic, rough.design, rough.y, fence=rough, floor=floor)
    particles = temper(
        wide.particles,
        belief.base,
        lambda theta: belief.log_likelihood(theta) + _WIDENING_POWER * rough(theta),
        lambda theta: fine(theta) - _WIDENING_POWER * rough(theta),
        seed,
    )
    return Posterior(belief.base, (*belief.evidence, fine), particles), fine, wide
