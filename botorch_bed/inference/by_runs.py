"""Posteriors from many runs, by an emulator of one that is checked and mended on the simulator."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from pyro.distributions import MultivariateStudentT
from torch import Tensor
from torch.distributions import Categorical, MixtureSameFamily

from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.critics.base import DrawRows
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.emulator.first_fit import among
from botorch_bed.critics.mixed import MixedEmulator
from botorch_bed.critics.mixed.learner import refitted
from botorch_bed.inference.contrast import can_fit_locally
from botorch_bed.inference.diagnostics import report_error
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.posterior import Posterior
from botorch_bed.inference.runs import Frame, Layout, Normals, fit_normals
from botorch_bed.inference.smc import Particles, effective_size
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import Design

_NUM_STARTS, _SAME_MODE, _NEGLIGIBLE = 8, 3.0, 12.0  # the last two in deviations and in nats
_CHECKS_A_RUN, _FEWEST_CHECKS, _MOST_CHECKS = 150, 1000, 30_000
_REFINE_RUNS, _FEWEST_TO_REFINE, _MOST_REFINEMENTS = 3000, 300, 4
_REFITS, _REFIT_STEPS = (1, 3), 800  # the attempts at which training starts afresh
_TOLERANCE, _BEYOND_CHANCE = 0.4, 3.0  # in the posterior's deviations, and in standard errors
_WIDENING, _REACH = 2.5, 6.0
_DRAWS, _ENOUGH, _FREEDOM = (768, 2048, 2048, 4096), 900, 6.0
_HEAVIEST = 0.004  # the share of one draw, beyond which it shows as a spike


class _Mode(NamedTuple):
    """`centre + root @ standard normal`, in the frame's coordinates."""

    centre: Tensor
    root: Tensor

    def draws(self, count: int, seed: int, scale: float = 1.0) -> Tensor:
        shape, rng = (count, len(self.centre)), generator(seed, "near the mode")
        return self.centre + scale * torch.randn(shape, generator=rng).double() @ self.root.T


class _Checked(NamedTuple):
    """How far an emulator shifts the first mode along each axis, in its deviations; the standard
    error of that; and the most that is beyond chance."""

    emulator: RunSurrogate
    modes: list[_Mode]
    bias: Tensor
    doubt: float
    error: float


@dataclass(frozen=True, eq=False)
class _Likelihood:
    """Of one study's cells, less the slope that the emulator has by error near the mode."""

    emulator: RunSurrogate
    layout: Layout
    cells: Cells
    frame: Frame
    mode: _Mode
    bias: Tensor

    def __call__(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        offsets = self.frame.x(theta[0]) - self.mode.centre
        standard = torch.linalg.solve(self.mode.root, offsets.T).T
        nearness = (-((standard.norm(dim=1) / (_REACH + len(self.bias) ** 0.5)) ** 6)).exp()
        totals = self.layout.totals(self.emulator, theta[0], self.cells)
        return (totals - nearness * (standard @ self.bias))[None]


def infer_by_runs(
    runner: Runner,
    prior: Prior,
    emulator: RunSurrogate,
    design: Design,
    cells: Cells,
    *,
    is_new: bool,
    seed: int,
) -> tuple[Posterior, RunSurrogate]:
    """An emulator that `is_new` has had little training, and gets more near the posterior."""
    frame, layout, belief = Frame(prior), Layout.of(design), Posterior.of(prior, seed)
    observed, first = layout.cells(cells).at(None), emulator
    starts = frame.x(prior.sample(_NUM_STARTS, split_seed(seed, "starts")))
    starts[0] = 0.0
    wanted = min(_MOST_CHECKS, max(_FEWEST_CHECKS, _CHECKS_A_RUN * len(layout)))
    checked: list[_Checked] = []
    for attempt in range(_MOST_REFINEMENTS + 1):
        own_seed = split_seed(seed, "runs", attempt)
        fitted = fit_normals(emulator, frame, layout, observed, starts, tolerance=0.03, seed=seed)
        modes = _distinct(*fitted)
        starts = torch.stack([mode.centre for mode in modes])
        if not (
            is_new and not attempt and runner.affordable(_REFINE_RUNS) >= 2 * _FEWEST_TO_REFINE
        ):
            left = runner.affordable(3 * wanted)
            count = min(wanted, left if left < 3 * _FEWEST_TO_REFINE else left // 2)
            checked.append(_check(runner, emulator, frame, layout, modes, count, own_seed))
            is_last = (
                attempt == _MOST_REFINEMENTS or runner.affordable(10**6) < 2 * _FEWEST_TO_REFINE
            )
            if checked[-1].error < _TOLERANCE * (1 + attempt / 2) or is_last:
                break
        count = min(_REFINE_RUNS, runner.affordable(2 * _REFINE_RUNS) // 2)
        around = torch.cat([mode.draws(count // len(modes), own_seed, _WIDENING) for mode in modes])
        theta = _allowed(frame, around, own_seed)
        emulator = emulator.refined(runner, belief.base, theta, _whole_runs(layout), own_seed)
        if attempt in _REFITS and isinstance(emulator, MixedEmulator):
            emulator = refitted(emulator, 2 * count, num_steps=_REFIT_STEPS, seed=own_seed)
    emulator, modes, bias, doubt, error = min(checked, key=lambda own: own.error)
    # The bias is taken off, so what is left is the doubt about it, and some of a large one.
    report_error(max(doubt, error / 2), was_refined=emulator is not first or error < 1)
    shrunk = bias * (1 - len(bias) * doubt**2 / bias.square().sum().clamp_min(1e-12)).clamp_min(0.0)
    likelihood = _Likelihood(emulator, layout, observed, frame, modes[0], shrunk)
    evidence = Evidence(
        likelihood, design, cells.low.where(cells.low == cells.high, torch.nan), True
    )
    if can_fit_locally(belief.base) and (found := _sampled(belief, evidence, frame, modes, seed)):
        return Posterior(belief.base, (*belief.evidence, evidence), found), emulator
    return belief.updated(evidence, seed), emulator


def _distinct(fits: Normals, values: Tensor) -> list[_Mode]:
    """The modes that may hold some of the posterior, the heaviest first."""
    roots, centres = torch.linalg.cholesky(torch.linalg.inv(fits.precision)), fits.centre
    masses = values + roots.diagonal(0, 1, 2).log().sum(1)
    modes: list[_Mode] = []
    for index in masses.argsort(descending=True).tolist():
        gaps = (
            torch.linalg.solve(mode.root, centres[index] - mode.centre).norm() for mode in modes
        )
        if masses[index] >= masses.max() - _NEGLIGIBLE and all(gap > _SAME_MODE for gap in gaps):
            modes.append(_Mode(centres[index], roots[index]))
    return modes


def _allowed(frame: Frame, x: Tensor, seed: int) -> Tensor:
    """Thetas there, or the nearest draws of the prior where it would not allow them."""
    theta, base = frame.theta(x), getattr(frame.prior, "base", frame.prior)
    strays = (
        ~base.log_mass(theta).isfinite() | ~torch.tensor(base.has_density) | base.discrete.any()
    )
    if strays.any():
        draws = frame.prior.sample(4096, seed)
        theta[strays] = draws[torch.cdist(x[strays].float(), frame.x(draws).float()).argmin(1)]
    return theta


def _whole_runs(layout: Layout) -> DrawRows:
    length = layout.rows.shape[1]
    return lambda count, seed: among(layout.rows)(count // length, seed).flatten(0, 1)


def _check(
    runner: Runner,
    emulator: RunSurrogate,
    frame: Frame,
    layout: Layout,
    modes: list[_Mode],
    count: int,
    seed: int,
) -> _Checked:
    """On fresh runs, over which a right likelihood's slope has mean zero."""
    mode = modes[0]
    theta = _allowed(frame, mode.draws(count, seed), seed)
    runs = torch.randperm(len(layout), generator=generator(seed, "checked"))
    runs = runs[torch.arange(count) % len(layout)]
    cells, slopes = Cells.of(layout.simulate(runner, theta, runs, seed)), []
    for lines in torch.arange(count).split(2048):
        with torch.enable_grad():
            x = frame.x(theta[lines]).requires_grad_()
            scores = layout.scores(emulator, frame.theta(x), cells.at(lines), runs[lines])
            slopes.append(torch.autograd.grad(scores.sum(), x)[0].nan_to_num(0.0, 0.0, 0.0))
    shifts = len(layout) * torch.cat(slopes) @ mode.root
    bias, doubts = shifts.mean(0), shifts.std(0) / count**0.5
    error = (bias.abs() * (bias.abs() > _BEYOND_CHANCE * doubts)).max().item()
    # Its variance is the curvature, which the prior's adds to.
    stretch = (shifts.var(0) / len(layout) + mode.root.square().sum(0)).max().item() ** 0.5 - 1
    return _Checked(
        emulator, modes, bias, doubts.square().mean().sqrt().item(), max(error, stretch)
    )


def _sampled(
    belief: Posterior, evidence: Evidence, frame: Frame, modes: list[_Mode], seed: int
) -> Particles | None:
    """By importance sampling around the modes, if that comes to enough draws' worth."""
    x, targets = modes[0].root[:0], modes[0].centre[:0]
    proposals: list[tuple[int, MixtureSameFamily]] = []
    shares = torch.ones(len(modes), dtype=torch.float64)
    for stage, count in enumerate(_DRAWS):
        centres, roots = map(torch.stack, zip(*modes, strict=True))
        students = MultivariateStudentT(max(_FREEDOM, x.shape[1]), centres, roots)
        proposals.append((count, MixtureSameFamily(Categorical(shares), students)))
        with seeded(split_seed(seed, "importance", stage)):
            new = proposals[-1][1].sample((count,))
        theta = frame.theta(new)
        values = belief.log_mass(theta) - frame.prior.warp.log_slope(theta).sum(1)
        if (inside := values.isfinite()).any():
            values[inside] += evidence(theta[inside])
        x, targets = torch.cat([x, new]), torch.cat([targets, values])
        crowding = [proposal.log_prob(x) + torch.tensor(size).log() for size, proposal in proposals]
        log_weights = (targets - torch.stack(crowding).logsumexp(0)).nan_to_num(
            -torch.inf, 0, -torch.inf
        )
        if not log_weights.isfinite().any():
            return None
        is_smooth = log_weights.softmax(0).max() < _HEAVIEST or stage == len(_DRAWS) - 1
        if is_smooth and effective_size(log_weights) > _ENOUGH:
            kept = log_weights.isfinite()
            return Particles(frame.theta(x[kept]), log_weights[kept])
        weights = students.log_prob(x[:, None]).softmax(1) * log_weights.softmax(0)[:, None]
        modes = [_refitted(mode, x, own) for mode, own in zip(modes, weights.T, strict=True)]
        shares = weights.sum(0) + 0.05
    return None


def _refitted(mode: _Mode, x: Tensor, weights: Tensor) -> _Mode:
    """Moved towards these weighted draws, as far as they are many enough to say."""
    if not weights.sum() > 0:
        return mode
    size = effective_size(weights.log())
    weights, trust = weights / weights.sum(), size / (size + 3 * x.shape[1])
    offsets = x - (centre := weights @ x)
    covariance = (mode.root @ mode.root.T).lerp(offsets.T * weights @ offsets, trust)
    return _Mode(mode.centre.lerp(centre, max(trust, 0.5)), torch.linalg.cholesky(covariance))
