"""Integrating out a run's random effects: Gauss-Newton to their mode, and then sampling there."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import normal_points
from botorch_bed.critics.cells import Cells

NUM_POINTS = 6  # pairs, to integrate the effects on
_PROBE = 0.02
_LONGEST_MOVE = 1.5  # in the population's deviations
_SETTLED = 0.02  # nats that another step would gain


@cache
def even_points(count: int, dim: int) -> Tensor:
    """Points that, with their opposites, have the mean and the covariance of a standard normal."""
    points = normal_points(count * max(1, dim // 3), dim, 0).float()
    return points @ torch.linalg.cholesky(points.T @ points / len(points)).inverse().T


def moments_of(outputs: Tensor, link: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The means and the log deviations, from `... x 2K` products of states and a basis."""
    mean, log_sd = outputs.unflatten(-1, (-1, 2)).unbind(-1)
    return link(mean), log_sd.clamp(-9.0, 4.0)


class Population(NamedTuple):
    """For n runs: `whitening @ (effects - centre)` is standard normal."""

    centre: Tensor
    whitening: Tensor

    def standardized(self, effects: Tensor) -> Tensor:
        return (effects - self.centre[:, None]) @ self.whitening.mT

    def at(self, standard: Tensor) -> Tensor:
        return self.centre[:, None] + standard @ torch.linalg.inv_ex(self.whitening).inverse.mT

    def log_prob(self, effects: Tensor) -> Tensor:
        volume = torch.linalg.slogdet(self.whitening).logabsdet
        return volume[:, None] - self.standardized(effects).square().sum(2) / 2


class Subjects(NamedTuple):
    """n runs of K values each. `respond` takes `n x s x k` effects and `given` to hidden states.

    The `(n x) r x 2K` `basis` takes those to each value's mean, before its `link`, and log sd.
    """

    population: Population
    respond: Callable[[Tensor, Tensor], Tensor]
    given: Tensor
    basis: Tensor
    link: Callable[[Tensor], Tensor]
    blur: float = 0.0

    def some(self, lines: Tensor) -> Self:
        population = Population(*(part[lines] for part in self.population))
        basis = self.basis if self.basis.ndim == 2 else self.basis[lines]
        return self._replace(population=population, given=self.given[lines], basis=basis)

    def moments(self, effects: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_sd = moments_of(self.respond(effects, self.given) @ self.basis, self.link)
        return mean, ((2 * log_sd).exp() + self.blur**2).log() / 2 if self.blur else log_sd

    def slopes(self, effects: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The moments at `n x k` effects, and their `n x k x K` slopes in units of the noise."""
        size = effects.shape[1]
        mean, log_sd = self.moments(effects[:, None] + _PROBE * torch.eye(size + 1)[:, 1:])
        by_mean = (mean[:, 1:] - mean[:, :1]) * (-log_sd[:, :1]).exp() / _PROBE
        return mean[:, 0], log_sd[:, 0], by_mean, (log_sd[:, 1:] - log_sd[:, :1]) / _PROBE

    @torch.no_grad()
    def modes(self, cells: Cells, start: Tensor, most_steps: int) -> tuple[Tensor, Tensor]:
        """Each run's likeliest effects, and the lower root of the precision there."""
        effects, lines = start.clone(), torch.arange(len(start))
        roots = effects.new_empty(*effects.shape, effects.shape[1])
        for step in range(most_steps):
            own, seen = (self.some(lines), cells.at(lines)) if step else (self, cells)
            move, roots[lines], gain = own.step(seen, effects[lines])
            # Shorter steps end a zigzag across the mode.
            effects[lines] += move * (1.0 if step < 4 else 0.6)
            if not len(lines := lines[gain > _SETTLED]):
                break
        return effects, roots

    def log_likelihood(self, cells: Cells, modes: Tensor, roots: Tensor, points: Tensor) -> Tensor:
        """By importance sampling around each mode, at standard `points` and their opposites."""
        steps = torch.linalg.solve_triangular(roots, points, upper=False, left=False)
        log_weights = (points.square().sum(-1) / 2 - math.log(2 * points.shape[-2])).tile(2)
        effects = modes[:, None] + torch.cat([steps, -steps], 1)
        terms = cells.at(slice(None), None).log_prob(*self.moments(effects)).sum(2)
        total = (terms + self.population.log_prob(effects) + log_weights).logsumexp(1)
        return total - roots.diagonal(0, 1, 2).log().sum(1)

    def step(self, cells: Cells, effects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The move towards each mode, the root of the precision, and the nats that it promises."""
        mean, log_sd, by_mean, by_sd = self.slopes(effects)
        first, second, known = (part[:, None] for part in cells.residuals(mean, log_sd))
        whitening = self.population.whitening
        slopes = torch.cat([by_mean, by_sd, whitening.mT], 2)
        standard = self.population.standardized(effects[:, None])
        # Far from the mode, a wider noise would seem the quickest way to explain the data.
        misfit = second.mean(2, keepdim=True).clamp_min(1.0)
        weights = torch.cat([known, 2 * known * misfit, torch.ones_like(standard)], 2)
        pull = slopes @ torch.cat([first, second - 1, -standard], 2).mT
        root = torch.linalg.cholesky_ex(((slopes * weights) @ slopes.mT).double()).L
        move = torch.cholesky_solve(pull.double(), root).float().nan_to_num(0.0, 0.0, 0.0)
        length = (whitening @ move).norm(dim=1)
        shortened = move[..., 0] * (_LONGEST_MOVE / length).clamp_max(1.0)
        return shortened, root.float(), (move * pull).sum((1, 2)) / 2
