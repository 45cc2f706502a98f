"""A prior that is known only through draws from it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.normal_mixtures import fit_mixture
from botorch_bed.core.seeding import generator, seeded
from botorch_bed.models.priors.base import Prior, check_size, column_names
from botorch_bed.models.priors.supports import Line

# Fewer distinct rows than this are a list of the only possibilities, and no sample of a continuum.
_FEWEST_IN_A_SAMPLE = 100
_MOST_FITTED = 10_000
_ATOM_SHARE = 0.03


class DrawsPrior(Prior):
    """Equal weight on each row of an `n x p` array."""

    def __init__(self, draws: ArrayLike, names: Sequence[str] | None = None) -> None:
        rows = as_float64(draws, "the prior (a dict of distributions, a distribution or draws)")
        self.draws = rows[:, None] if rows.ndim == 1 else rows
        if self.draws.ndim != 2 or len(self.draws) < 2:
            raise InputError(
                f"Expected prior draws of shape n x p with n of at least 2, but got shape "
                f"{tuple(rows.shape)}."
            )
        check_size(self.draws.shape[1])
        if not self.draws.isfinite().all():
            raise InputError("The prior draws hold NaN or inf. Give finite values only.")
        super().__init__(checked_names(names, self.draws.shape[1]))
        self.num_atoms = len(self.draws)

    def sample(self, count: int, seed: int) -> Tensor:
        rows = torch.randint(len(self.draws), (count,), generator=generator(seed, "draws"))
        return self.draws[rows]

    def is_sample(self) -> bool:
        """Whether the values between the draws are possible too."""
        return not self.discrete.all() and len(self.draws.unique(dim=0)) >= _FEWEST_IN_A_SAMPLE

    def can_be_smoothed(self) -> bool:
        """Whether every parameter varies smoothly, and none is a sum of multiples of the others."""
        is_whole = (self.draws == self.draws.round()).all(0)
        # A value that many draws share, such as an exact 0, would be lost.
        has_atom = (self.draws == self.draws.mode(0).values).double().mean(0) > _ATOM_SHARE
        if (self.discrete | is_whole | has_atom).any() or not self.is_sample():
            return False
        correlations = torch.atleast_2d(self.draws.T.corrcoef())
        return bool(torch.linalg.eigvalsh(correlations)[0] > 1e-10)


class SmoothedDraws(Prior):
    """A mixture of normals fitted to draws, kept to their range in each parameter."""

    has_density = True

    def __init__(self, draws: DrawsPrior) -> None:
        super().__init__(draws.names, [Line()] * draws.dim)
        self.fitted_warp, (self.low, self.high) = draws.warp, draws.draws.aminmax(dim=0)
        points = draws.warp(draws.draws[:: len(draws.draws) // _MOST_FITTED + 1])
        self.mixture = fit_mixture(points, (1, 2, 4, 8))

    def sample(self, count: int, seed: int) -> Tensor:
        kept = torch.zeros(0, self.dim, dtype=torch.float64)
        with seeded(seed):
            while len(kept) < count:
                theta = self.fitted_warp.inverse(self.mixture.sample((2 * count,)))
                kept = torch.cat([kept, theta[self._is_inside(theta)]])
        return kept[:count]

    def log_mass(self, theta: Tensor) -> Tensor:
        warp = self.fitted_warp
        log_prob = self.mixture.log_prob(warp(theta)) + warp.log_slope(theta).sum(1)
        return log_prob.masked_fill(~self._is_inside(theta), -torch.inf)

    def _is_inside(self, theta: Tensor) -> Tensor:
        return ((self.low <= theta) & (theta <= self.high)).all(1)


class FittedDraws(SmoothedDraws):
    """The same with a density that integrates to one, so that a bound under it has no ceiling."""

    normalized = True

    def __init__(self, draws: DrawsPrior) -> None:
        super().__init__(draws)
        with seeded(0):
            theta = self.fitted_warp.inverse(self.mixture.sample((5 * _MOST_FITTED,)))
        self.log_share = self._is_inside(theta).double().mean().log()

    def log_mass(self, theta: Tensor) -> Tensor:
        return super().log_mass(theta) - self.log_share


def checked_names(names: Sequence[str] | None, dim: int) -> list[str]:
    """The user's `parameter_names`, or numbered ones."""
    if names is None:
        return column_names("theta", dim)
    if isinstance(names, str) or len(names) != dim:
        raise InputError(
            f"Expected a list of {dim} parameter_names, one for each column of theta, "
            f"but got {names!r}."
        )
    return list(names)
