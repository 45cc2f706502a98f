"""The odds between states, where a rare one takes stronger evidence than a critic can give.

A critic learns odds from cases that could go either way, so it knows few beyond a thousand to one.
A density of each state's outcomes has tails, and so reaches further.
"""

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.normal_mixtures import fit_mixture
from botorch_bed.critics.closed_form import LinearSummary
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.posterior import Posterior
from botorch_bed.models.simulators import Runner

NUM_RUNS = 4000
_FEWEST_RUNS = 20  # of a state, for each number that summarises its outcomes
# Log odds: up to which a critic is exact, and from which it only says "at least this".
_EXACT, _SATURATED = 3.0, 5.0
_MOST_DOUBTFUL_MASS = 0.1


def with_state_odds(
    runner: Runner,
    belief: Posterior,
    posterior: Posterior,
    run: Evidence,
    skipped: Tensor,
    seed: int,
) -> Posterior:
    """`posterior`, which is `belief` after `run`, with long odds against a state made longer."""
    theta = belief.covering.sample(
        max(_FEWEST_RUNS, min(NUM_RUNS, runner.affordable(NUM_RUNS))), seed
    )
    y = runner.run(theta, run.design.rows, seed).masked_fill(skipped, torch.nan)
    states, labels = belief.states(theta).unique(dim=0, return_inverse=True)
    by_critic = _log_masses(posterior, states) - _log_masses(belief, states)
    by_critic = by_critic - by_critic.max()
    by_density = _by_density(belief.base.warp(theta), labels, y, run.y)
    is_far = by_density < torch.minimum(by_critic, torch.tensor(-_EXACT))
    shifts = torch.where(is_far, by_density - by_critic, 0.0)

    def critic(theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        matches = (belief.states(theta[0])[:, None] == states).all(2)
        return (matches * shifts).sum(1)[None]

    posterior = posterior.updated(Evidence(critic, run.design, run.y), seed)
    doubtful = _log_masses(posterior, states)[(by_critic < -_SATURATED) & ~is_far]
    if doubtful.exp().sum() > _MOST_DOUBTFUL_MASS:
        raise InputError(
            "These data favour a rare state of the prior by odds that are too long to measure by "
            "simulation, so its probability is unknown. Give the model a log_likelihood, or give "
            "that state a larger prior probability."
        )
    return posterior


def _log_masses(belief: Posterior, states: Tensor) -> Tensor:
    theta, log_weights = belief.particles
    own, shares = belief.states(theta), log_weights.log_softmax(0)
    masses = [shares[(own == state).all(1)].logsumexp(0) for state in states]
    return torch.stack(masses).clamp_min(-1e30)


def _by_density(warped: Tensor, labels: Tensor, y: Tensor, observed: Tensor) -> Tensor:
    """Each state's log density of the observation, less the highest; 0 where runs are too few."""
    counts = labels.bincount()
    common = (counts >= _FEWEST_RUNS).nonzero()[:, 0]
    summary = LinearSummary(torch.cat([warped, (labels[:, None] == common[1:]).double()], 1), y)
    points, point = summary(y), summary(observed[None])
    # Directions in which no run differs from another would let rounding decide.
    _, sizes, axes = torch.linalg.svd(points - points.mean(0), full_matrices=False)
    whiten = (axes.T / sizes * len(y) ** 0.5)[:, sizes > 1e-4 * sizes[0]]
    log_density = torch.full(counts.shape, torch.nan, dtype=torch.float64)
    for label in (counts >= _FEWEST_RUNS * max(1, whiten.shape[1])).nonzero()[:, 0]:
        mixture = fit_mixture(points[labels == label] @ whiten, (1, 2, 4))
        log_density[label] = mixture.log_prob(point @ whiten)[0]
    return (log_density - log_density.nan_to_num(-torch.inf).max()).nan_to_num(0.0, 0.0)
