"""Least squares for many outcomes at once, on no more of a basis than they call for.

Runs come in groups that share their noise. Only differences within a group are fitted, so that
additive noise drops out and what is left is the misfit of the basis.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.seeding import generator
from botorch_bed.critics.regression.basis import MOST_DEGREE, Basis, products, raised, spread_out

NEGLIGIBLE = 2e-3  # misfit, as a share of the noise's variance
_MOST_TERMS, _MOST_CANDIDATE_VALUES, _MOST_COLUMNS = 700, 15_000_000, 160
_MOST_PASSES, _LEAST_OF_BEST = 12, 0.15
# Bumps fill a space of few dimensions only.
_MOST_BUMP_PARAMETERS, _FEWEST_BUMPS, _MOST_BUMPS = 6, 60, 540
_WIDTHS, _STRETCH = (1.5, 3.0, 6.0), 1.6  # in the spacing of the centres
_RIDGES = torch.logspace(-13, 1, 15, dtype=torch.float64)
_WORTH_IT = 0.8  # of the misfit, which a larger basis must get below


class Fit(NamedTuple):
    """`basis(z) @ weights + offset`, and each column's expected squared error on new runs."""

    basis: Basis
    weights: Tensor
    offset: Tensor
    misfit: Tensor


class Problem:
    """`n x p` thetas and their `n x K` outcomes, of which each `group` in turn shares its noise.

    `noise` is each column's variance. With groups of one, there is none in the outcomes, and it
    must be given; otherwise it shows between the groups.
    """

    def __init__(
        self,
        z: Tensor,
        y: Tensor,
        group: int,
        noise: Tensor | None = None,
        negligible: float = NEGLIGIBLE,
    ) -> None:
        self.z, self.y, self.group, self.given, self.negligible = z, y, group, noise, negligible
        self.freedom = len(z) - (len(z) // group if group > 1 else 1)
        self.target, self.between = self.within(y), self._of_groups(y)

    def within(self, values: Tensor) -> Tensor:
        if self.group == 1:
            return values - values.mean(0)
        groups = values.unflatten(0, (-1, self.group))
        return (groups - groups.mean(1, keepdim=True)).flatten(0, 1)

    def noise(self, fit: Fit) -> Tensor:
        if self.given is not None:
            return self.given
        return (self.between - self._of_groups(fit.basis(self.z)) @ fit.weights).var(0) + 1e-30

    def _of_groups(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, self.group)).mean(1)

    def best_fit(self, start: Basis | None = None) -> Fit:
        """`start` is the basis that did best for like outcomes, whose bumps are tried first."""
        linear = fit = self._polynomial(Basis.linear(self.z.shape[1]))
        if self.y.shape[1] > _MOST_COLUMNS:
            some = torch.randperm(self.y.shape[1], generator=generator(0))[:_MOST_COLUMNS]
            noise = None if self.given is None else self.given[some]
            fewer = Problem(self.z, self.y[:, some], self.group, noise, self.negligible)
            basis = fewer.best_fit(start).basis
            return self._ridge(linear, basis) if len(basis.centres) else self._polynomial(basis)
        for degree in range(1, MOST_DEGREE):
            if self._share(fit, fit) < self.negligible:
                return fit
            fit = self._with_next_degree(fit, degree)
        if self.z.shape[1] > _MOST_BUMP_PARAMETERS or self._share(fit, fit) < self.negligible:
            return fit
        bumpy = self._with_bumps(linear, fit, start)
        return bumpy if self._share(bumpy, fit) < _WORTH_IT * self._share(fit, fit) else fit

    def _share(self, fit: Fit, judge: Fit) -> float:
        return (fit.misfit / self.noise(judge)).mean().item()

    def _polynomial(self, basis: Basis) -> Fit:
        check_time()
        features = self.within(basis(self.z))
        solver = _solver(features)
        weights, leverage = solver @ self.target, (features * solver.T).sum(1, keepdim=True)
        return self._fit(basis, weights, self._left_out(self.target - features @ weights, leverage))

    def _fit(self, basis: Basis, weights: Tensor, misfit: Tensor) -> Fit:
        return Fit(basis, weights, self.between.mean(0) - basis(self.z).mean(0) @ weights, misfit)

    def _left_out(self, residuals: Tensor, leverage: Tensor) -> Tensor:
        """The mean squared error at a run that the fit has not seen, which may lie far out."""
        share = self.freedom / len(self.z)
        return share * (residuals / (share - leverage).clamp_min(1e-3)).square().mean(0)

    def _on_new_runs(self, errors: Tensor, size: Tensor | int) -> Tensor:
        """A cheap guess at that, by generalised cross-validation."""
        left = torch.as_tensor(self.freedom - size).clamp_min(1)
        return errors * self.freedom / left**2

    def _with_next_degree(self, fit: Fit, degree: int) -> Fit:
        """Admit products of the next degree while they explain more than chance would."""
        terms, dim = fit.basis.terms, self.z.shape[1]
        sd = self.noise(fit).sqrt()
        order = (fit.weights / sd).square().sum(1).argsort(descending=True)
        parents = terms[order][(terms[order] > 0).sum(1) == degree]
        if not len(parents):
            return fit
        candidates = raised(parents[: max(1, _MOST_CANDIDATE_VALUES // (len(self.z) * dim))], dim)
        room = min(_MOST_TERMS, self.freedom // 3) - len(terms)
        chosen = _forward_selection(
            self.within(fit.basis(self.z)).float(),
            self.within(products(candidates, self.z.float())),
            ((self.target - self.within(fit.basis(self.z)) @ fit.weights) / sd).float(),
            self.freedom,
            room,
            self.negligible,
        )
        if not chosen:
            return fit
        larger = self._polynomial(fit.basis._replace(terms=torch.cat([terms, candidates[chosen]])))
        return larger if self._share(larger, fit) < self._share(fit, fit) else fit

    def _with_bumps(self, linear: Fit, judge: Fit, start: Basis | None) -> Fit:
        """Find the widths with a few bumps, and add bumps for as long as that helps."""
        most, dim = min(_MOST_BUMPS, 2 * self.freedom // 3), self.z.shape[1]
        centres = spread_out(self.z, most)
        known = start is not None and len(start.centres) > 0
        count = min(most, len(start.centres) if start and known else _FEWEST_BUMPS)

        def attempt(count: int, scales: Tensor) -> tuple[float, Fit]:
            fit = self._ridge(linear, linear.basis._replace(centres=centres[:count], scales=scales))
            return self._share(fit, judge), fit

        if start and known:
            tries = [attempt(count, start.scales * factor) for factor in (1.0, 0.75)]
        else:
            spacing = 2.5 * count ** (-1 / dim) * linear.basis.scales
            tries = [attempt(count, width * spacing) for width in _WIDTHS]
        share, best = min(tries, key=lambda pair: pair[0])
        for axis in range(dim if dim > 1 and not known else 0):
            for factor in (1 / _STRETCH, _STRETCH):
                stretch = torch.ones(dim).index_fill(0, torch.tensor(axis), factor)
                if (trial := attempt(count, best.basis.scales * stretch))[0] < share:
                    share, best = trial
                    break
        while count < most and self._share(best, best) > self.negligible:
            closer, count = (count / min(most, 3 * count)) ** (1 / dim), min(most, 3 * count)
            tries = [attempt(count, best.basis.scales * closer**power) for power in (0.5, 1.0)]
            if (trial := min(tries, key=lambda pair: pair[0]))[0] > _WORTH_IT * share:
                break
            share, best = trial
        return best

    def _ridge(self, linear: Fit, basis: Basis) -> Fit:
        """Each column has the penalty on the bumps that suits it, and none on the straight part."""
        check_time()
        straight, bumps = self.within(linear.basis(self.z)), self.within(basis.bumps(self.z))
        overlap = (solver := _solver(straight)) @ bumps
        bumps, residuals = bumps - straight @ overlap, self.target - straight @ linear.weights
        sizes, axes = torch.linalg.eigh(bumps.T @ bumps)
        sizes, along = sizes.clamp_min(0.0), axes.T @ (bumps.T @ residuals)
        inverse = 1 / (sizes + sizes[-1] * _RIDGES[:, None] + 1e-300)
        explained = (inverse * (2 - sizes * inverse)) @ along.square()
        total, used = residuals.square().sum(0), (sizes * inverse).sum(1, keepdim=True)
        errors = torch.maximum(total - explained, 1e-12 * total)
        best = self._on_new_runs(errors, used + linear.basis.size).argmin(0)
        weights = axes @ (inverse[best].T * along)
        leverage = ((bumps @ axes).square() @ inverse.T)[:, best]
        leverage = leverage + (straight * solver.T).sum(1, keepdim=True)
        misfit = self._left_out(residuals - bumps @ weights, leverage)
        return self._fit(basis, torch.cat([linear.weights - overlap @ weights, weights]), misfit)


def _solver(features: Tensor) -> Tensor:
    """The matrix that gives least squares weights, even if a feature is constant or repeated."""
    gram = features.T @ features
    gram = gram + torch.diag(1e-12 * gram.diagonal() + 1e-20)
    return torch.linalg.inv(gram) @ features.T


def _forward_selection(
    known: Tensor, candidates: Tensor, residuals: Tensor, freedom: int, room: int, negligible: float
) -> list[int]:
    """Which candidates to add to the known features, a few at a time, and at most `room`."""
    chosen: list[int] = []
    latest, floor = known, 1e-4 * candidates.square().sum(0) + 1e-20
    rarity, freedom = math.log(candidates.shape[1]) + 1, freedom - known.shape[1]
    for _ in range(_MOST_PASSES):
        check_time()
        axes = torch.linalg.qr(latest).Q
        candidates = candidates - axes @ (axes.T @ candidates)
        residuals = residuals - axes @ (axes.T @ residuals)
        gram, sizes = residuals.T @ residuals, candidates.square().sum(0)
        if len(chosen) >= room or gram.trace() < negligible / 2 * freedom * len(gram):
            break
        scores = (candidates.T @ residuals).square().sum(1) / sizes.clamp_min(1e-20)
        scores = scores * (sizes > floor) * (freedom - len(chosen)) / gram.trace()
        # By chance a score is about chi-squared over this many degrees, and so below the limit.
        degrees = (gram.trace().square() / gram.square().sum()).item()
        limit = 1 + 2 * math.sqrt(rarity / degrees) + 2 * rarity / degrees
        best, which = scores.topk(min(len(scores), room - len(chosen)))
        if not len(which := which[best > max(limit, _LEAST_OF_BEST * best[0].item())]):
            break
        chosen, latest = chosen + which.tolist(), candidates[:, which]
    return chosen
