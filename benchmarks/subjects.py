"""Studies whose random effects are integrated out by quadrature, which gives exact answers.

Each takes standard normal parameters `z`, standard normal effects `u` and one design variable
`x`, and gives the distribution of a run's outcomes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Binomial, Distribution, LogNormal, Normal, Poisson

_NODES, _ROUNDS, _DRAWS = 9, 12, 1500
_RANDOM, _GRID, _SWEEPS, _ROUGHLY = 24, 12, 3, (16, 256)


@dataclass(frozen=True)
class Subjects:
    outcomes: Callable[[Tensor, Tensor, Tensor], Distribution]
    dim: int
    num_effects: int
    bounds: tuple[float, float]
    q: int
    num_runs: int

    def simulate(self, theta: Tensor, design: Tensor) -> Tensor:
        """The black box."""
        effects = torch.randn(len(theta), self.num_effects, dtype=theta.dtype)
        return self._given(theta, effects, design[:, 0]).sample()

    def log_likelihood(self, z: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """Of n runs, by Gauss-Hermite nodes that close in on each one's effects."""
        line, masses = map(torch.tensor, np.polynomial.hermite_e.hermegauss(_NODES))
        index = torch.tensor(list(product(range(_NODES), repeat=self.num_effects)))
        nodes, log_masses = line[index], (masses.log() + line**2 / 2)[index].sum(1)
        centre, root = 0 * z[:, None, : self.num_effects].detach(), torch.eye(self.num_effects)
        for left in reversed(range(_ROUNDS)):
            with torch.set_grad_enabled(not left):
                u = centre + nodes @ root.double().mT
                terms = self._given(z[:, None], u, x).log_prob(y[:, None]).sum(2)
                terms = terms + log_masses - u.square().sum(2) / 2
            if left:
                weights = terms.softmax(1)[:, None]
                offsets = u - (centre := weights @ u)
                spread = offsets.mT * weights @ offsets
                root = torch.linalg.cholesky(0.8 * spread + 0.2 * root @ root.mT)
        return terms.logsumexp(1) + root.logdet()

    def precisions(self, x: Tensor, num_thetas: int = 64, count: int = 512) -> Tensor:
        """The prior's precision plus the study's Fisher information, over the prior."""
        thetas = torch.quasirandom.SobolEngine(self.dim, True, 0).draw(num_thetas).double()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            found = [self._information(z, x, count) for z in torch.special.ndtri(thetas)]
        return torch.eye(self.dim) + self.num_runs * torch.stack(found)

    def eig(self, x: Tensor, num_thetas: int = 64, count: int = 512) -> float:
        """By Laplace's approximation."""
        return self.precisions(x, num_thetas, count).logdet().mean().item() / 2

    def expected_sd(self, x: Tensor) -> Tensor:
        return self.precisions(x).inverse().diagonal(0, 1, 2).sqrt().mean(0)

    def random_and_best_eig(self) -> tuple[float, float]:
        """The mean of some random schedules, and that of the best after moving its rows."""
        low, high = self.bounds
        draws = np.random.default_rng(0).uniform(low, high, (_RANDOM, self.q))
        values = [self.eig(x, *_ROUGHLY) for x in torch.tensor(draws)]
        x = torch.tensor(draws[np.argmax(values)])
        grid = low + (high - low) * torch.linspace(0, 1, _GRID, dtype=torch.float64) ** 2
        for _, place in product(range(_SWEEPS), range(self.q)):
            near = (x[place] * torch.tensor([0.9, 1.0, 1.1])).clamp(low, high)
            trials = x.repeat(_GRID + 3, 1)
            trials[:, place] = torch.cat([grid, near])
            x = max(trials, key=lambda own: self.eig(own, *_ROUGHLY))
        best = self.eig(x)
        return np.mean(values) + best - self.eig(x, *_ROUGHLY), best

    def posterior(self, truth: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the sd, by importance sampling that starts at the true theta."""
        precision = torch.eye(self.dim) + len(y) * self._information(truth, x, 512)
        mean, covariance, rng = truth, precision.inverse(), np.random.default_rng(0)
        for count in (_DRAWS // 5, _DRAWS // 5, _DRAWS):
            standard = torch.tensor(rng.standard_normal((count, self.dim)))
            z = mean + 1.3 * standard @ torch.linalg.cholesky(covariance).T
            total = sum(self.log_likelihood(z, run.expand(count, -1), x).detach() for run in y)
            weights = (total + (standard.square() - z.square()).sum(1) / 2).softmax(0)
            offsets = z - (mean := weights @ z)
            found = offsets.T * weights @ offsets
            covariance = (covariance + found) / 2
        return mean, found.diagonal().sqrt()

    def _information(self, z: Tensor, x: Tensor, count: int) -> Tensor:
        z = z.expand(count, -1).clone()
        y = self.simulate(z, x[:, None])
        total = self.log_likelihood(z.requires_grad_(), y, x).sum()
        return torch.autograd.grad(total, z)[0].T.cov()

    def _given(self, z: Tensor, u: Tensor, x: Tensor) -> Distribution:
        return self.outcomes(z.movedim(-1, 0)[..., None], u.movedim(-1, 0)[..., None], x)


def _log_normal(typical: float, spread: float, z: Tensor) -> Tensor:
    return typical * (spread * z).exp()


def lines(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """Subjects differ far less than the prior doubts their common line."""
    level = 10 * z[0] + _log_normal(0.7, 0.3, z[2]) * u[0]
    slope = 5 * z[1] + _log_normal(0.5, 0.3, z[3]) * u[1]
    return Normal(level + slope * x, _log_normal(0.3, 0.3, z[4]))


def decay(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    rate = _log_normal(0.2, 0.3, z[1]) * (_log_normal(0.3, 0.4, z[2]) * u[0]).exp()
    return Normal(_log_normal(10, 0.5, z[0]) * (-rate * x).exp(), 0.2)


def tracer(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """Samples differ far more than the instrument's noise, but share one rate."""
    amount = _log_normal(10, 0.3, z[0]) * (_log_normal(0.3, 0.3, z[2]) * u[0]).exp()
    return Normal(amount * (-_log_normal(0.2, 0.3, z[1]) * x).exp(), _log_normal(0.04, 0.3, z[3]))


def cooling(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """Precise too, with a start and an end for each run."""
    start, end = 80 + 5 * z[0] + _log_normal(4, 0.3, z[2]) * u[0], 20 + 2 * u[1]
    mean = end + (start - end) * (-_log_normal(0.1, 0.4, z[1]) * x).exp()
    return Normal(mean, _log_normal(0.1, 0.3, z[3]))


def plates(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """Colonies that survive a dose."""
    plated = _log_normal(200, 0.5, z[0]) * (_log_normal(0.2, 0.4, z[3]) * u[0]).exp()
    return Poisson(
        0.2 + plated / (1 + (x / _log_normal(2, 0.5, z[1])) ** _log_normal(2, 0.2, z[2]))
    )


def growth(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    size = _log_normal(50, 0.3, z[0]) * (_log_normal(0.15, 0.4, z[2]) * u[0]).exp()
    rate = _log_normal(0.4, 0.25, z[1]) * (_log_normal(0.2, 0.4, z[3]) * u[1]).exp()
    mean = size / (1 + (size - 1) * (-rate * x).exp())
    return LogNormal(mean.log(), _log_normal(0.1, 0.3, z[4]))


def response(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """Blood pressure under doses of a drug."""
    baseline = 150 + 8 * z[0] + _log_normal(10, 0.3, z[3]) * u[0]
    half = _log_normal(15, 0.6, z[2]) * (0.4 * u[1]).exp()
    return Normal(baseline - (25 + 6 * z[1]) * x / (half + x), _log_normal(3, 0.3, z[4]))


def trays(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """Of 40 seeds, those that sprout at a temperature."""
    vigour = _log_normal(0.5, 0.4, z[2]) * u[0]
    return Binomial(40, logits=(x - 14 - 3 * z[0]) / _log_normal(3, 0.3, z[1]) + vigour)


def enzyme(z: Tensor, u: Tensor, x: Tensor) -> Distribution:
    """One batch fixes both constants over ten times better than the prior does."""
    most = _log_normal(100, 0.7, z[0]) * (_log_normal(0.04, 0.4, z[2]) * u[0]).exp()
    return LogNormal(
        (most * x / (_log_normal(5, 0.8, z[1]) + x)).log(), _log_normal(0.04, 0.3, z[3])
    )


SUBJECTS = {
    "lines": Subjects(lines, 5, 2, (0, 2), 4, 20),
    "decay": Subjects(decay, 3, 1, (0, 24), 4, 16),
    "tracer": Subjects(tracer, 4, 1, (0, 24), 4, 16),
    "cooling": Subjects(cooling, 4, 2, (0, 60), 5, 10),
    "plates": Subjects(plates, 4, 1, (0, 10), 5, 12),
    "growth": Subjects(growth, 5, 2, (0, 40), 5, 24),
    "response": Subjects(response, 5, 2, (0, 100), 4, 40),
    "trays": Subjects(trays, 3, 1, (0, 30), 4, 15),
    "enzyme": Subjects(enzyme, 4, 1, (0.5, 50), 6, 10),
}
