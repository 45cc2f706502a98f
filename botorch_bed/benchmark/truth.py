"""A design's true expected information gain, and exact posteriors, by quadrature."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from botorch_bed.benchmark.laboratory import Truth
from botorch_bed.benchmark.likelihoods import EXACT_MODELS, ExactModel, Linear, Rabi
from botorch_bed.core.arrays import ArrayLike, as_design, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.problems.laboratory import LABORATORY

MAX_SCORED_MEASUREMENTS = 2000
# The EIG in nats of the average uniformly random design, and of the best design known.
REFERENCE_EIG: dict[str, dict[int, tuple[float, float]]] = {
    "linear": {1: (1.61, 2.42), 10: (4.48, 5.14), 50: (6.21, 6.78), 100: (6.91, 7.48)},
    "pk": {10: (3.35, 4.06), 50: (5.56, 6.33), 100: (6.57, 7.35), 500: (8.95, 9.74)},
    "rabi": {
        1: (0.05, 0.24),
        5: (0.23, 0.94),
        10: (0.44, 1.45),
        50: (1.84, 3.21),
        100: (2.90, 4.02),
        500: (5.22, 5.75),
    },
}
LABORATORY_EIG: dict[str, dict[int, tuple[float, float]]] = {
    "heat": {20: (30.64, 61.25)},
    "spectrum": {20: (13.21, 27.75)},
    "reactor": {1: (7.90, 12.95)},
    "infusion": {12: (2.25, 6.10)},
    "relaxation": {10: (2.75, 3.25)},
    "cohort": {4: (2.15, 3.11)},
    "warfarin": {5: (4.13, 6.34)},
}
KNOWN_EIG = REFERENCE_EIG | LABORATORY_EIG
_MOST_LABORATORY_VALUES = 48  # in one subject's run, whose covariance is dense
# Posteriors that gain less than this may be curved, but are wide enough for one shared lattice.
_WIDE_POSTERIOR = 5.0
_VALUES_AT_ONCE = 500_000


def true_eig(problem_name: str, design: ArrayLike) -> float:
    """The EIG in nats of a `q x d` design for a problem in `KNOWN_EIG`, to about 0.02.

    Every call uses the same quasi-random numbers, so designs of one size compare more closely.
    """
    if problem_name in LABORATORY:
        return float(Truth(problem_name, _checked(problem_name, design).numpy()).eig())
    rows, counts = _checked(problem_name, design).unique(dim=0, return_counts=True)
    model = EXACT_MODELS[problem_name](rows.repeat_interleave(counts, 0))
    if isinstance(model, Rabi):
        return _eig_on_lattice(model, 8192 if len(model.design) <= 100 else 4096, 10_946)
    eig = _eig_around_modes(model, 2048 if len(model.design) <= 50 else 512)
    if eig < _WIDE_POSTERIOR and not isinstance(model, Linear):
        return _eig_on_lattice(model, 2048, 46_368)
    return eig


def gain(problem_name: str, q: int, eig: float) -> float | None:
    """0 for the average random design and 1 for the best known; `None` where they are unknown."""
    if q not in KNOWN_EIG.get(problem_name, {}):
        return None
    random, best = KNOWN_EIG[problem_name][q]
    return (eig - random) / (best - random)


def true_posterior(problem_name: str, design: ArrayLike, y: ArrayLike) -> tuple[Tensor, Tensor]:
    """`n x p` thetas and their exact posterior weights, given the q outcomes `y`."""
    if problem_name not in EXACT_MODELS:
        raise InputError(f"Expected one of {list(EXACT_MODELS)}, but got {problem_name!r}.")
    rows, outcomes = _checked(problem_name, design), as_float64(y, "y").flatten()
    if len(outcomes) != len(rows) or not outcomes.isfinite().all():
        raise InputError(f"Expected {len(rows)} finite outcomes, one a row, but got {y!r}.")
    model = EXACT_MODELS[problem_name](rows)
    return lattice_posterior(model, lambda z: model.log_joint(z, outcomes))


@torch.no_grad()
def lattice_posterior(
    model: ExactModel, log_joint: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Thetas and weights for a latent density, on a lattice that closes in on its mass."""
    unit = _lattice(46_368, model.num_parameters)
    z = 12 * unit - 6
    for is_last in (False, False, True):
        parts = z.split(_VALUES_AT_ONCE // len(model.design))
        values = torch.cat([log_joint(part) for part in parts])
        if not is_last:
            kept = z[values >= torch.minimum(values.max() - 12, values.topk(100).values[-1])]
            low, high = kept.aminmax(dim=0)
            z = low + (high - low) * (1.2 * unit - 0.1)
    return model.theta(z), values.softmax(0)


def check_scorable(problem_name: str, q: int) -> None:
    if problem_name not in KNOWN_EIG:
        raise InputError(
            f"Expected a problem with an exact likelihood, one of {list(KNOWN_EIG)}, "
            f"but got {problem_name!r}."
        )
    most = MAX_SCORED_MEASUREMENTS
    if problem_name in LABORATORY:
        most = _MOST_LABORATORY_VALUES // (24 if problem_name == "reactor" else 1)
    check_count("q in an exact score", q, most)


def _checked(problem_name: str, design: ArrayLike) -> Tensor:
    rows = as_design(design).detach()
    check_scorable(problem_name, len(rows))
    low, high = (
        LABORATORY[problem_name]().space.bounds
        if problem_name in LABORATORY
        else torch.tensor(EXACT_MODELS[problem_name].bounds, dtype=torch.float64)
    )
    if rows.shape[1] != len(low) or (rows < low - 1e-6).any() or (rows > high + 1e-6).any():
        raise InputError(
            f"Expected a q x {len(low)} design for {problem_name} between {low.tolist()} and "
            f"{high.tolist()}, but got shape {tuple(rows.shape)}, between "
            f"{rows.amin(0).tolist()} and {rows.amax(0).tolist()}."
        )
    return rows


def _experiments(model: ExactModel, count: int) -> tuple[Tensor, Tensor]:
    p, q = model.num_parameters, len(model.design)
    engine = torch.quasirandom.SobolEngine(p + q * model.noises_per_row, scramble=True, seed=0)
    uniform = engine.draw(count, dtype=torch.float64).clamp(1e-9, 1 - 1e-9)
    z = ndtri(uniform[:, :p])
    return z, model.outcomes(z, uniform[:, p:].unflatten(1, (q, -1)))


def _lattice(count: int, dim: int) -> Tensor:
    """Evenly spread points in the unit square or cube, from the golden or the plastic ratio."""
    steps = [0.6180339887498949] if dim == 2 else [0.7548776662466927, 0.5698402909980532]
    index = torch.arange(count, dtype=torch.float64)[:, None] + 0.5
    return index * index.new_tensor([1 / count, *steps]) % 1


def _eig_on_lattice(model: ExactModel, num_experiments: int, num_points: int) -> float:
    """The mean divergence of posterior from prior. Normal likelihoods make it a matrix product."""
    y = _experiments(model, num_experiments)[1]
    rows, which, counts = model.design.unique(dim=0, return_inverse=True, return_counts=True)
    mean, variance = type(model)(rows).moments(ndtri(_lattice(num_points, model.num_parameters)))
    # Centring keeps the products small enough for float32.
    centre = mean.mean(0)
    y, mean = y - centre[which], mean - centre
    sums = [y.new_zeros(len(y), len(rows)).index_add(1, which, y**power) for power in (1, 2)]
    precision = 1 / variance
    weights = torch.cat([mean * precision, (precision.mean(0) - precision) / 2], 1).float()
    offsets = (mean.square() * precision + variance.log()) @ counts.double() / -2
    offsets = (offsets - offsets.max()).float()
    total = 0.0
    for part in torch.cat(sums, 1).float().split(128):
        scores = torch.addmm(offsets, part, weights.T)
        scores = scores.sub_(scores.amax(1, keepdim=True)).clamp_min_(-40.0)
        masses = scores.exp()
        mass = masses.sum(1)
        total += (masses.mul_(scores).sum(1) / mass - mass.log()).sum().item()
    return total / len(y) + math.log(num_points)


def _eig_around_modes(model: ExactModel, num_experiments: int) -> float:
    """Prior entropy less the mean posterior entropy, by Gauss-Hermite rules around each mode."""
    z, y = _experiments(model, num_experiments)
    p, q = model.num_parameters, len(model.design)
    order = 4 if p == 3 else 25 if q <= 10 else 7
    points, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(order))
    nodes = torch.cartesian_prod(*[points] * p)
    log_volumes = torch.cartesian_prod(*[weights.log() + points.square() / 2] * p).sum(1)
    modes = _modes(model, z, y)
    roots = torch.linalg.cholesky(_covariance(model, modes))
    size, entropies = max(1, _VALUES_AT_ONCE // (q * len(nodes))), []
    for mode, root, outcomes in zip(*(v.split(size) for v in (modes, roots, y)), strict=True):
        log_joint = model.log_joint(mode[:, None] + nodes @ root.mT, outcomes[:, None])
        masses = log_joint + log_volumes
        entropy = masses.logsumexp(1) - (masses.softmax(1) * log_joint).sum(1)
        entropies.append(entropy + root.logdet())
    return p / 2 * math.log(2 * math.pi * math.e) - torch.cat(entropies).mean().item()


@torch.enable_grad()
def _modes(model: ExactModel, z: Tensor, y: Tensor) -> Tensor:
    """Fisher scoring from the true values, with the best of a few step lengths."""
    covariance, lengths = _covariance(model, z), z.new_tensor([1.0, 0.4, 0.1])[:, None]
    for _ in range(4):
        leaf = z.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model.log_joint(leaf, y).sum(), leaf)
        trials = z[:, None] + lengths * (slope[:, None] @ covariance)
        z = trials[torch.arange(len(z)), model.log_joint(trials, y[:, None]).argmax(1)]
    return z


def _covariance(model: ExactModel, z: Tensor) -> Tensor:
    """The inverse of the Fisher information plus the prior's precision, `n x p x p`."""
    identity = torch.eye(z.shape[1], dtype=torch.float64)
    mean, variance = model.moments(z[:, None])
    slopes = (model.moments(z[:, None] + 1e-5 * identity)[0] - mean) / 1e-5
    return torch.linalg.inv(slopes / variance @ slopes.mT + identity)
