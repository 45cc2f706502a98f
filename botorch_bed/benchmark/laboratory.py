"""The true EIG of the laboratory problems, for scoring only. No design method may use it."""

import math
from functools import cache

import numpy as np
from scipy import special, stats

from botorch_bed.problems import laboratory as lab

_NUM_EXPERIMENTS, _NUM_DRAWS, _FREEDOM = 1024, 256, 8
# These posteriors are wide enough for one set of points to serve all experiments.
_WIDE, _NUM_WIDE, _NUM_POINTS = {"cohort": lab.survivors, "relaxation": lab.relaxing}, 8192, 16_384
_DRAWS_FOR_QUANTILES, _STEP = 4096, 1e-5


class Truth:
    """One problem at one `q x d` design, in coordinates z in which the prior is standard normal."""

    def __init__(self, name: str, design: np.ndarray) -> None:
        self.name, self.design = name, design
        self.centre, self.spread, self.is_log = np.array(list(lab.BELIEFS[name].values())).T
        self.dim = len(self.centre)

    def theta(self, z: np.ndarray) -> np.ndarray:
        values = self.centre + self.spread * z
        return np.where(self.is_log, np.exp(values), values)

    def moments(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`n x K` means and their covariances: of one subject, where there are several."""
        theta, times = self.theta(z), self.design[:, 0]
        if self.name in lab.SOLVERS:
            mean = lab.SOLVERS[self.name](theta, self.design).reshape(len(z), -1)
            return mean, lab.NOISE_SD[self.name] ** 2 * np.eye(mean.shape[1])[None]
        eye = np.eye(len(times))
        if self.name == "warfarin":
            mean, slopes = lab.typical_curve(theta, times)
            own = theta[:, 6:] * mean**2 + lab.ADDITIVE_VARIANCE
            return mean, slopes @ slopes.swapaxes(1, 2) + own[:, None] * eye
        level, rate, sd = theta.T[:, :, None, None]
        earlier, later = np.minimum.outer(times, times), np.maximum.outer(times, times)
        shared = sd**2 * -np.expm1(-2 * rate * earlier) * np.exp(-rate * (later - earlier))
        mean = level + (lab.START - level) * np.exp(-rate * times)
        return mean[:, 0], shared + lab.READING_SD**2 * eye

    def draws(self, start: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values of z and their posterior weights, given `q x m` outcomes and a z near them."""
        if self.name == "heat":  # which is linear, and has too many parameters to sample well
            root, (mean, noise) = self._root(start, y), self.moments(np.eye(self.dim + 1)[:, 1:])
            pull = (mean[1:] - mean[0]) @ np.linalg.solve(noise[0], y.ravel() - mean[0])
            z = root @ root.T @ pull + _normals(_DRAWS_FOR_QUANTILES, self.dim, 0) @ root.T
            return z, np.full(len(z), 1 / len(z))
        if self.name not in _WIDE:
            return self._sampled(start, y, _DRAWS_FOR_QUANTILES)[:2]
        z = _normals(_NUM_POINTS, self.dim, 0)
        return z, special.softmax(self._natural(z) @ self._statistics(y[None])[0])

    def _sampled(
        self, start: np.ndarray, y: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Importance sampling that follows the posterior: draws, weights, and its entropy."""
        steps, log_proposal = _student_points(self.dim, count)
        for _ in range(3):
            root = self._root(start, y)
            z = start + steps @ root.T
            log_joint = self._log_joint(z, y)
            log_weights = log_joint - log_proposal + np.log(root.diagonal()).sum()
            start = (weights := special.softmax(log_weights)) @ z
        return z, weights, special.logsumexp(log_weights) - math.log(len(z)) - weights @ log_joint

    def eig(self) -> float:
        rng = np.random.default_rng(0)
        if self.name in _WIDE:
            y = _WIDE[self.name](self.theta(_normals(_NUM_WIDE, self.dim, 2)), self.design, rng)
            natural = self._natural(_normals(_NUM_POINTS, self.dim, 0))
            blocks = (part @ natural.T for part in np.split(self._statistics(y), 32))
            entropies = [special.entr(special.softmax(part, 1)).sum(1) for part in blocks]
            return math.log(_NUM_POINTS) - float(np.mean(entropies))
        truths = _normals(_NUM_EXPERIMENTS, self.dim, 2)
        if self.name == "heat":  # which is linear
            return -np.log(self._root(truths[0], np.zeros(len(self.design))).diagonal()).sum()
        mean, covariance = self.moments(truths)
        copies = lab.NUM_SUBJECTS if self.name == "warfarin" else 1
        noise = rng.standard_normal((len(truths) // 2, mean.shape[1], copies))
        outcomes = mean[..., None] + np.linalg.cholesky(covariance) @ np.vstack([noise, -noise])
        entropies = [
            self._sampled(z, y, _NUM_DRAWS)[2] for z, y in zip(truths, outcomes, strict=True)
        ]
        return self.dim * math.log(2 * math.pi * math.e) / 2 - float(np.mean(entropies))

    def _columns(self, y: np.ndarray) -> np.ndarray:
        """`K x copies`."""
        return y if self.name == "warfarin" else y.reshape(-1, 1)

    def _log_joint(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        (mean, covariance), columns = self.moments(z), self._columns(y)
        root = np.linalg.cholesky(covariance)
        white = np.linalg.inv(root) @ (columns - mean[..., None])
        log_volume = columns.shape[1] * np.log(root.diagonal(0, 1, 2)).sum(1)
        return -((white**2).sum((1, 2)) + (z**2).sum(1)) / 2 - log_volume

    def _root(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The root of the covariance at z, by the Fisher information."""
        points = z + _STEP * np.vstack([np.zeros(self.dim), np.eye(self.dim)])
        mean, covariance = self.moments(points)
        precision, slopes = np.linalg.inv(covariance[0]), (mean[1:] - mean[0]) / _STEP
        fisher = slopes @ precision @ slopes.T
        if len(covariance) > 1:
            turns = precision @ (covariance[1:] - covariance[0]) / _STEP
            fisher = fisher + np.einsum("aij,bji->ab", turns, turns) / 2
        fisher = np.eye(self.dim) + self._columns(y).shape[1] * fisher
        return np.linalg.cholesky(np.linalg.inv(fisher))

    def _natural(self, z: np.ndarray) -> np.ndarray:
        """Its product with a run's `_statistics` is the log-likelihood."""
        if self.name != "cohort":
            mean, covariance = self.moments(z)
            precision = np.linalg.inv(covariance)
            pulled = np.einsum("nij,nj->ni", precision, mean)
            constant = (pulled * mean).sum(1) + np.linalg.slogdet(covariance)[1]
            return np.column_stack([precision.reshape(len(z), -1) / -2, pulled, constant / -2])
        alive = lab.survival(self.theta(z), np.sort(self.design[:, 0]))
        return np.log(np.maximum(-np.diff(alive, prepend=1, append=0), 1e-300))

    def _statistics(self, y: np.ndarray) -> np.ndarray:
        y = y.reshape(len(y), -1)
        if self.name != "cohort":
            return np.column_stack(
                [(y[:, None] * y[..., None]).reshape(len(y), -1), y, y[:, 0] ** 0]
            )
        alive = y[:, np.argsort(self.design[:, 0])]
        return -np.diff(alive, prepend=lab.COHORT_SIZE, append=0)


@cache
def _student_points(dim: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws of a standard Student-t, and their log densities."""
    unit = stats.qmc.Sobol(dim + 1, seed=1).random(count * max(1, dim // 7))
    freedom = max(_FREEDOM, dim)
    steps = special.ndtri(unit[:, 1:]) / np.sqrt(stats.chi2(freedom).ppf(unit[:, :1]) / freedom)
    return steps, stats.multivariate_t(np.zeros(dim), df=freedom).logpdf(steps)


def _normals(count: int, dim: int, seed: int) -> np.ndarray:
    return special.ndtri(stats.qmc.Sobol(dim, seed=seed).random(count))
