"""Posteriors from a critic of whole runs, refined where its training had little to go on."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.inference.diagnostics import check_size, is_unusual, posterior_error, report_error
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.posterior import Posterior
from botorch_bed.inference.smc import renew, temper
from botorch_bed.inference.state_odds import NUM_RUNS, with_state_odds
from botorch_bed.mi_bounds import InfoNCE
from botorch_bed.models.priors import DrawsPrior, Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import Design

_FIT_RUNS, _REFINE_RUNS, _CHECK_RUNS = 30_000, 12_000, 500
_FEWEST_TO_REFINE = 1000
_REFINE_STEPS = 700  # a narrow region is learned sooner than the whole prior
_TOLERANCE = 0.3  # in the posterior's standard deviations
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
    """Condition on one run. Also returns the critic that holds for any outcome of this design.

    A critic from a search has hardly seen a rare state, so then a new one is trained.
    """
    belief = Posterior.of(prior, seed)
    if not prior.has_rare_states:
        return _infer(runner, prior, belief, critic, design, y, skipped, seed)
    with runner.keeping(min(NUM_RUNS, runner.affordable(5 * NUM_RUNS) // 5)):
        posterior, critic = _infer(runner, prior, belief, None, design, y, skipped, seed)
    run, seed = Evidence(critic, Design.one_run(design), y), split_seed(seed, "state odds")
    return with_state_odds(runner, belief, posterior, run, skipped, seed), critic


def _infer(
    runner: Runner,
    prior: Prior,
    belief: Posterior,
    critic: Critic | None,
    design: Tensor,
    y: Tensor,
    skipped: Tensor,
    seed: int,
) -> tuple[Posterior, Critic]:
    fit = partial(_RECIPE.fit, runner, targets=None, design=design, skipped=skipped)
    if critic is None:
        count = min(_FIT_RUNS, runner.affordable(2 * _FIT_RUNS) * 2 // 3)
        source = prior.covering
        recipe = CriticRecipe() if source.normalized else _RECIPE
        critic = recipe.fit(runner, source, None, design, count=count, seed=seed, skipped=skipped)
    evidence = Evidence(critic, Design.one_run(design), y)
    posterior, trained_on = belief.updated(evidence, seed), prior
    for attempt in range(_MOST_REFINEMENTS):
        own_seed = split_seed(seed, "refine", attempt)
        count = min(_REFINE_RUNS, runner.affordable(2 * _REFINE_RUNS) - _CHECK_RUNS)
        if count < _FEWEST_TO_REFINE or not prior.has_density:
            if not attempt:
                error = _error(runner, posterior, evidence, skipped, own_seed)
                report_error(error, was_refined=not prior.has_density)
            break
        if not is_unusual(posterior, trained_on, 0.9 if attempt else 0.99) and (
            attempt or _error(runner, posterior, evidence, skipped, own_seed) < _TOLERANCE
        ):
            break
        trained_on = DrawsPrior(posterior.widened(4 * count, own_seed), prior.names)
        local = fit(prior=trained_on, count=count, seed=own_seed, num_steps=_REFINE_STEPS)
        fine = replace(evidence, critic=local, holds_at=partial(_is_typical, trained_on))
        posterior, evidence = _swapped(posterior, belief, evidence, fine, own_seed), fine
    return posterior, critic


def _error(
    runner: Runner, posterior: Posterior, evidence: Evidence, skipped: Tensor, seed: int
) -> float:
    theta = posterior.sample(check_size(runner, _CHECK_RUNS), seed)
    y = runner.run(theta, evidence.design.rows, seed).masked_fill(skipped, torch.nan)
    return posterior_error(evidence.critic, posterior, theta, y, evidence.design.rows)


def _is_typical(region: Prior, theta: Tensor) -> Tensor:
    return region.distance(theta) < region.distance(region.reference_draws).quantile(0.998)


def _swapped(
    posterior: Posterior, belief: Posterior, rough: Evidence, fine: Evidence, seed: int
) -> Posterior:
    """`belief` with the fine evidence, reached from the posterior that the rough one gave."""
    base = belief.base
    particles = temper(
        posterior.particles,
        base,
        posterior.log_likelihood,
        lambda theta: (fine(theta) - rough(theta)).nan_to_num(-torch.inf, -torch.inf, -torch.inf),
        seed,
    )
    # Those stages cannot leave the region in which the rough evidence holds, but these moves can.
    rng = generator(seed, "swap")
    for _ in range(2):
        particles, _ = renew(particles, base, belief.log_likelihood, fine, 1.0, rng)
    return Posterior(base, (*belief.evidence, fine), particles)
