"""How outcomes scatter about a regression: their size, their shape, and any hard edge."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.critics.emulator.head import mixture_log_prob

_NUM_POWERS, _NUM_COMPONENTS = 3, 4
_MOST_VALUES, _NUM_BINS, _NUM_EM_STEPS = 16_384, 300, 250
_MEDIAN_SQUARE = 0.455  # of a standard normal
_GRID, _GRID_SIZE = 30.0, 2**14
_NUM_SCORING_STEPS, _NUM_PLACING_STEPS = 3, 6
_LEAST_TREND = 0.02  # in the log variance
# An edge has this share of the residuals within this many deviations of the most extreme.
_EDGE_SHARE, _EDGE_WIDTH, _FEWEST_FOR_AN_EDGE = 0.02, 0.13, 200
_FURTHEST_LOG_VARIANCE = 6.0


class Scatter(NamedTuple):
    """For G rows of m outcomes: residual = shift + sd * u, with u from each outcome's own shape.

    The log variance is `level` (`G x m`), plus `trend` (`(3 + p) x m`) times powers of the mean
    and times theta. `shape` holds a mixture's log weights, means and scales (`3 x K x m`). `edges`
    (`3 x m`) has the least and the most u, and how fast the density falls beyond them.
    """

    shift: Tensor
    level: Tensor
    trend: Tensor
    shape: Tensor
    edges: Tensor

    @classmethod
    def plain(cls, level: Tensor, dim: int) -> "Scatter":
        """Normal, with a variance that does not change with theta."""
        count = level.shape[1]
        edges = level.new_tensor([-math.inf, math.inf, 0.0])[:, None].repeat(1, count)
        shape = level.new_tensor([0.0, 0.0, 1.0])[:, None, None].repeat(1, 1, count)
        return cls(0 * level, level, level.new_zeros(_NUM_POWERS + dim, count), shape, edges)

    @property
    def is_normal(self) -> bool:
        return self.shape.shape[1] == 1

    def log_variance(self, mean: Tensor, z: Tensor, rows: Tensor) -> Tensor:
        """At `... x g x m` means of these rows and `... x p` thetas. Only `g x m` if constant."""
        if not self.trend.any():
            return self.level[rows]
        u, (first, second, third) = _squashed(mean), self.trend[:_NUM_POWERS]
        change = (
            u * (first + u * (second + u * third)) + (z @ self.trend[_NUM_POWERS:])[..., None, :]
        )
        return self.level[rows] + change.clamp(
            -_FURTHEST_LOG_VARIANCE * 3, _FURTHEST_LOG_VARIANCE * 3
        )

    def sample(self, size: torch.Size, rng: torch.Generator) -> Tensor:
        """Standardised residuals, of a size that ends in m."""
        log_weights, means, scales = self.shape.mT
        chosen = torch.multinomial(log_weights.softmax(1), size[:-1].numel(), True, generator=rng)
        noise = torch.randn(chosen.shape, generator=rng, dtype=torch.float64)
        u = (means.gather(1, chosen) + scales.gather(1, chosen) * noise).T.reshape(size)
        return (2 * u.clamp(*self.edges[:2]) - u).clamp(*self.edges[:2])


class Density:
    """The log density of a scatter's shape, looked up on a grid, which is several times quicker."""

    def __init__(self, scatter: Scatter) -> None:
        grid = torch.linspace(-_GRID, _GRID, _GRID_SIZE + 1, dtype=torch.float64)[:, None]
        log_weights, means, scales = scatter.shape[:, :, None]
        values = mixture_log_prob((log_weights, means, scales), grid)
        low, high, steepness = scatter.edges
        self.table, self.low, self.high = (
            values.T.flatten().float(),
            low.clamp_min(-_GRID),
            high.clamp_max(_GRID),
        )
        self.steepness = steepness.clamp_min(_GRID)
        self.starts = (_GRID_SIZE + 1) * torch.arange(len(low)) + (_GRID_SIZE + 1) / 2
        # The Fisher information for its place: 1 for a normal. An edge counts as a steep side.
        coarse = self(grid[:: _GRID_SIZE // 1024].expand(-1, len(low)))
        self.sharpness = 4 * (coarse / 2).exp().diff(dim=0).square().sum(0) * 1024 / (2 * _GRID)

    def __call__(self, u: Tensor) -> Tensor:
        """Of `... x m` standardised residuals."""
        inside = u.clamp(self.low.to(u), self.high.to(u))
        index = torch.add(self.starts, inside, alpha=_GRID_SIZE / (2 * _GRID)).long()
        return torch.addcmul(self.table.take(index), (u - inside).abs(), -self.steepness.to(u))


def fit_size(
    residuals: Tensor, mean: Tensor, z: Tensor, which: Tensor, group: int, floor: Tensor
) -> Scatter:
    """From `n x L x m` residuals and means, of which column i is at row `which[i]`."""
    copies = which.bincount()[:, None]
    squares = residuals.square() + floor
    scatter = Scatter.plain(_by_row(squares.mean(0), which).div(copies).log(), z.shape[1])
    columns = slice(None, None, math.ceil(len(which) * group * 64 / _MOST_VALUES))
    runs = slice(group * max(1, _MOST_VALUES // len(which[columns]) // group))
    for outcome in range(mean.shape[2]):
        check_time()
        own = runs, columns, outcome
        scatter.trend[:, outcome] = _trend(squares[own], mean[own], z[runs], group)
    explained = scatter.log_variance(mean, z, which) - scatter.level[which]
    return scatter._replace(
        level=(_by_row((squares / explained.exp()).mean(0), which) / copies).log()
    )


def pooled_levels(level: Tensor, u: Tensor, features: Tensor, num_draws: int) -> Tensor:
    """Shrink each row's log variance towards a smooth function of its features.

    A search would otherwise prefer the rows whose few draws of noise happened to be small.
    """
    doubt = 1.2 * (u.pow(4).mean((0, 1)) - 1).clamp_min(2.0) / num_draws
    guess, size = level.median(0).values.expand_as(level), features.shape[1]
    if len(level) > 4 * size:
        inputs = torch.cat([torch.ones(len(level), 1), features], 1).double()
        smooth = inputs @ torch.linalg.lstsq(inputs, level, driver="gelsd").solution
        chance = doubt * (size + 4 * math.sqrt(2 * size))
        explained = (smooth - level.mean(0)).square().sum(0)
        guess = guess.lerp(smooth, (1 - chance / explained).clamp_min(0.0).sqrt())
    # Rows keep their own levels as far as they differ by more than chance, all or singly.
    squares = (level - guess).square()
    usual = squares.median(0).values / _MEDIAN_SQUARE
    share = 1 - doubt * (1 + 7 / math.sqrt(len(level))) / usual
    return guess.lerp(level, torch.maximum(share, 1 - 20 * doubt / squares).clamp_min(0.0))


def fit_shape(scatter: Scatter, u: Tensor, which: Tensor, by_row: bool) -> Scatter:
    """From `n x L x m` independent standardised residuals.

    With `by_row`, each row's place and size are then fitted to the shape.
    """
    flat, count, num_draws = u.flatten(0, 1), len(u) * len(which), len(u)
    third, fourth = flat.pow(3).mean(0), flat.pow(4).mean(0) - 3
    departure = third**2 / 6 + fourth**2 / 24  # about twice the nats that a normal would lose
    is_shaped = (count * departure > 20) & (departure > 0.004) & (flat.std(0) > 0.5)
    if not is_shaped.any():
        return scatter
    shape, edges = scatter.shape.repeat(1, _NUM_COMPONENTS, 1), scatter.edges.clone()
    shape[0] -= math.log(_NUM_COMPONENTS)
    shift, level = scatter.shift.clone(), scatter.level.clone()
    for outcome in is_shaped.nonzero()[:, 0].tolist():
        check_time()
        values, low, high, origin, unit = _aligned(u[..., outcome], which, num_draws * by_row)
        shape[..., outcome] = _mixture(values.flatten(), low, high)
        if math.isfinite(low) or math.isfinite(high):
            edges[:, outcome] = torch.tensor([low, high, count / len(level)])
        elif by_row:
            origin, unit = _placed(values, which, shape[..., outcome])
            values = (values - origin[which]) / unit[which]
            shape[..., outcome] = _mixture(values.flatten(), low, high)
        shift[:, outcome] = origin * (level[:, outcome] / 2).exp()
        level[:, outcome] += 2 * unit.log()
    return scatter._replace(shift=shift, level=level, shape=shape, edges=edges)


def _squashed(mean: Tensor) -> Tensor:
    return mean / (1 + mean.square() / 9).sqrt()


def _by_row(values: Tensor, which: Tensor) -> Tensor:
    return values.new_zeros(int(which.max()) + 1, *values.shape[1:]).index_add(0, which, values)


def _trend(squares: Tensor, mean: Tensor, z: Tensor, group: int) -> Tensor:
    """A gamma regression of `n x L` squares, on differences between runs that share noise."""
    powers = _squashed(mean)[..., None] ** torch.arange(1, _NUM_POWERS + 1)
    inputs = torch.cat([powers, z[:, None].expand(-1, mean.shape[1], -1)], 2)
    grouped = inputs.unflatten(0, (-1, group))
    inputs = (grouped - grouped.mean(1, keepdim=True)).flatten(0, 2)
    gram = inputs.T @ inputs
    inverse = torch.linalg.inv(gram + torch.diag(1e-4 * gram.diagonal() + 1e-9))
    trend = torch.zeros(len(gram), dtype=torch.float64)
    for _ in range(_NUM_SCORING_STEPS):
        ratios = squares / (inputs @ trend).view_as(squares).exp()
        ratios = (ratios / ratios.mean(0)).unflatten(0, (-1, group))
        ratios = (ratios - ratios.mean(1, keepdim=True)).flatten()
        trend = trend + inverse @ (inputs.T @ ratios)
        explained = trend @ gram @ trend
        chance = ratios.square().mean() * (2 * len(gram) + 12)
        if explained < max(chance.item(), _LEAST_TREND**2 * len(inputs)):
            return 0 * trend
    return trend


def _aligned(
    u: Tensor, which: Tensor, num_draws: int
) -> tuple[Tensor, float, float, Tensor, Tensor]:
    """`n x L` residuals from each row's own edge, if any; the edges; each row's origin and unit.

    An extreme places an edge far more precisely than a mean and a variance do.
    """
    count, inf = int(which.max()) + 1, math.inf
    least, most = (
        u.new_zeros(count).scatter_reduce(0, which, values, how, include_self=False)
        for values, how in zip(u.aminmax(dim=0), ("amin", "amax"), strict=True)
    )
    below, above = (
        (distance < _EDGE_WIDTH).double().mean() > _EDGE_SHARE
        and num_draws * len(which) >= _FEWEST_FOR_AN_EDGE * count
        for distance in (u - least[which], most[which] - u)
    )
    origin, unit = 0 * least, 0 * least + 1
    if below and above:
        origin, unit = least, ((most - least) / 3).clamp_min(1e-9)
    elif below or above:
        origin = least if below else most
    edges = (0.0, 3.0 if above else inf) if below else (-inf, 0.0 if above else inf)
    return (u - origin[which]) / unit[which], *edges, origin, unit


def _placed(u: Tensor, which: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's most likely origin and unit. Under heavy tails, moments give them only roughly."""
    log_weights, means, scales = shape[:, :, None, None].float()
    copies = which.bincount()
    origin, unit = torch.zeros(len(copies)), torch.ones(len(copies))
    for _ in range(_NUM_PLACING_STEPS):
        own = (u.float() - origin[which]) / unit[which]
        offsets = (own - means) / scales
        shares = (log_weights - scales.log() - offsets.square() / 2).softmax(0) / scales
        pull, weight = (shares * offsets).sum(0), (shares / scales).sum(0)
        origin = origin + unit * _by_row(pull.mean(0), which) / _by_row(weight.mean(0), which)
        unit = unit * (_by_row((pull * own).mean(0), which) / copies).clamp(0.25, 4.0).sqrt()
    return origin.double(), unit.double()


def _mixture(values: Tensor, low: float, high: float) -> Tensor:
    """By EM on a histogram, from components that overlap so much that the density stays smooth.

    Values near an edge are mirrored, so that the density does not fall before it.
    """
    mirrored = [2 * edge - values[(values - edge).abs() < 1] for edge in (low, high)]
    points = torch.cat([values, *mirrored]).numpy()
    counts, borders = np.histogram(np.arcsinh(points), _NUM_BINS)
    x, mass = np.sinh((borders[1:] + borders[:-1]) / 2), counts / len(values)
    spread = np.subtract(*np.quantile(points, [0.84, 0.16])) / 2
    means = np.quantile(points, [0.2, 0.5, 0.8, 0.55])[:, None]
    scales, weights = spread * np.array([[0.6], [0.6], [0.7], [2.0]]), np.full((4, 1), 0.25)
    for _ in range(_NUM_EM_STEPS):
        shares = softmax(np.log(weights / scales) - ((x - means) / scales) ** 2 / 2, 0) * mass
        weights = shares.sum(1, keepdims=True) + 1e-12
        means = shares @ x[:, None] / weights
        variances = (shares * (x - means) ** 2).sum(1, keepdims=True) / weights
        scales = np.sqrt(variances + (0.03 * spread) ** 2 + 1e-12)
    return torch.from_numpy(np.stack([np.log(weights), means, scales])[..., 0])
