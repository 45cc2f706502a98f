"""Rows of measurements, with the run of each."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Design:
    """`q x d` rows, and for each a whole number that labels its run.

    A run is one call of the simulator at one theta. Its rows may disturb each other or share noise,
    and different runs are independent given theta. The rows of a run need not be adjacent.
    """

    rows: Tensor
    run: Tensor

    def __post_init__(self) -> None:
        if self.rows.ndim != 2 or self.run.shape != self.rows.shape[:1]:
            raise InputError(
                f"Expected q x d rows and a run for each, but got shapes {tuple(self.rows.shape)} "
                f"and {tuple(self.run.shape)}."
            )

    @classmethod
    def one_run(cls, rows: Tensor) -> Self:
        return cls(rows, torch.zeros(len(rows), dtype=torch.long))

    @classmethod
    def row_by_row(cls, rows: Tensor) -> Self:
        """Each row as a run of its own."""
        return cls(rows, torch.arange(len(rows)))

    @classmethod
    def labelled(cls, rows: Tensor, run: ArrayLike | None) -> Self:
        """With a user's label for each row's run, such as a subject's name; by default, one run."""
        if run is None:
            return cls.one_run(rows)
        labels = np.asarray(run.cpu() if isinstance(run, Tensor) else run, dtype=object)
        if labels.size != len(rows):
            raise InputError(
                f"Expected run to hold a label for each of the {len(rows)} rows, such as a "
                f"table's column of subjects, but got {labels.size}."
            )
        codes = pd.factorize(labels.ravel())[0]
        if (codes < 0).any():
            raise InputError(f"Row {codes.argmin()} has no run. Give every row its run's label.")
        return cls(rows, torch.from_numpy(codes).long())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice) -> Self:
        """Some of the rows, each still in its run."""
        return type(self)(self.rows[index], self.run[index])

    def __add__(self, other: "Design") -> Self:
        """These runs and then those, kept apart whatever their labels."""
        first_free = self.run.max() + 1 if len(self) else 0
        later = other.run.unique(return_inverse=True)[1] + first_free
        return type(self)(torch.cat([self.rows, other.rows]), torch.cat([self.run, later]))

    @property
    def num_runs(self) -> int:
        return len(self.run.unique())

    def groups(self) -> list[Tensor]:
        """The indices of each run's rows. Runs come in the order in which they first appear."""
        members = defaultdict(list)
        for index, label in enumerate(self.run.tolist()):
            members[label].append(index)
        return [torch.tensor(indices) for indices in members.values()]

    def side_by_side(self) -> tuple[Tensor, Tensor]:
        """`N x L` indices of each run's rows, and which are its own. A short run repeats them."""
        groups = self.groups()
        places = torch.arange(max(map(len, groups)))
        index = torch.stack([group[places % len(group)] for group in groups])
        return index, places < torch.tensor([len(group) for group in groups])[:, None]

    def cuts_a_run(self, chosen: Tensor) -> bool:
        """Whether these flags choose some of a run's rows and not the others."""
        return bool(torch.isin(self.run[chosen], self.run[~chosen]).any())
