"""A prior that is known only through draws from it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from botorch_bed.arrays import ArrayLike, as_float64
from botorch_bed.errors import InputError
from botorch_bed.priors.base import Prior, column_names
from botorch_bed.seeding import generator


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
        if not self.draws.isfinite().all():
            raise InputError("The prior draws hold NaN or inf. Give finite values only.")
        super().__init__(checked_names(names, self.draws.shape[1]))
        self.num_atoms = len(self.draws)

    def sample(self, count: int, seed: int) -> Tensor:
        rows = torch.randint(len(self.draws), (count,), generator=generator(seed, "draws"))
        return self.draws[rows]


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
