"""Evolution strategies: gradients from the values of antithetic pairs of probes."""

from collections import deque
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count


@dataclass(frozen=True)
class GuidedES:
    """Guided ES (Maheswaranathan et al. 2019), over n coordinates of the unit cube.

    Steps are N(0, sigma² Sigma), where Sigma = (alpha / n) I + ((1 - alpha) / k) U U' and U spans
    the last k guides. `radius` is the typical step in one coordinate, so sigma = radius √n.
    Where no guide is offered, the strategy's own past estimates serve.
    """

    radius: float = 0.05
    num_pairs: int = 8
    alpha: float = 0.5
    subspace_size: int = 4

    def __post_init__(self) -> None:
        check_count("num_pairs", self.num_pairs)
        if not (self.radius > 0 and 0 < self.alpha <= 1):
            raise InputError(f"Expected radius above 0 and alpha in (0, 1], but got {self}.")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} is a strategy, and not an optimizer. Pass "
            f"gen_candidates=GuidedAscent(strategy={type(self).__name__}())."
        )

    def start(self, size: int) -> "Search":
        return Search(self, size)


@dataclass(frozen=True)
class PlainES(GuidedES):
    """Isotropic steps, whatever guides are offered."""

    subspace_size: int = 0


@dataclass(frozen=True)
class SelfGuidedES(GuidedES):
    """The paper's variant (Liu et al. 2020), guided only by its own past estimates.

    Each pair lies in the subspace or outside it, and alpha shifts towards whichever did better.
    """

    def start(self, size: int) -> "Search":
        return SelfGuidedSearch(self, size)


class Search:
    """The state of one run of a strategy."""

    takes_guides = True

    def __init__(self, strategy: GuidedES, size: int) -> None:
        self.size, self.radius, self.alpha = size, strategy.radius, strategy.alpha
        self.guides: deque[Tensor] = deque(maxlen=min(strategy.subspace_size, size // 2))
        self.basis = torch.zeros(size, 0, dtype=torch.float64)
        self.latest = torch.zeros(size, dtype=torch.float64)
        self.takes_guides &= strategy.subspace_size > 0

    def draw(self, num_pairs: int, rng: torch.Generator) -> Tensor:
        """`num_pairs x n` steps; probe at plus and at minus each."""
        normal = torch.randn(num_pairs, self.size, dtype=torch.float64, generator=rng)
        return self.radius * self.size**0.5 * self.scale(normal, 0.5)

    def scale(self, vectors: Tensor, power: float) -> Tensor:
        """Multiply by a power of Sigma."""
        rank = self.basis.shape[1]
        outside = (self.alpha if rank else 1.0) / self.size
        inside = outside + (1 - self.alpha) / max(rank, 1)
        along = vectors @ self.basis @ self.basis.T
        return (vectors - along) * outside**power + along * inside**power

    def gradient(self, steps: Tensor, differences: Tensor) -> Tensor:
        """From f(x + step) - f(x - step). Its mean is Sigma times the gradient."""
        return differences.double() @ steps / (2 * self.radius**2 * self.size * len(steps))

    def follow(self, guide: Tensor | None) -> None:
        """Add a guide to the subspace, or in its absence the latest estimate."""
        usable = self.takes_guides and guide is not None and bool(guide.any())
        direction = guide if usable and guide is not None else self.latest
        if self.guides.maxlen and direction.any():
            direction = direction / direction.abs().max()  # or a tiny one's norm underflows
            self.guides.append(direction / direction.norm())
            vectors, values, _ = torch.linalg.svd(
                torch.stack(list(self.guides), 1), full_matrices=False
            )
            self.basis = vectors[:, values > 1e-6]

    def update(self, steps: Tensor, differences: Tensor) -> Tensor:
        """Learn from a round of probes, and return their estimate."""
        self.latest = self.gradient(steps, differences)
        return self.latest


class SelfGuidedSearch(Search):
    takes_guides = False

    def draw(self, num_pairs: int, rng: torch.Generator) -> Tensor:
        steps = super().draw(num_pairs, rng)
        if self.basis.shape[1] == 0:
            return steps
        along = steps @ self.basis @ self.basis.T
        share = self._share_inside()
        inside = torch.rand(num_pairs, 1, generator=rng) < share
        # Scaled so that the steps still have covariance sigma² Sigma.
        return torch.where(inside, along / share**0.5, (steps - along) / (1 - share) ** 0.5)

    def update(self, steps: Tensor, differences: Tensor) -> Tensor:
        inside = (steps @ self.basis).norm(dim=1) > steps.norm(dim=1) / 2
        if inside.any() and not inside.all():
            better_inside = differences[inside].abs().mean() > differences[~inside].abs().mean()
            self.alpha = min(0.9, max(0.1, self.alpha * (1 / 1.05 if better_inside else 1.05)))
        return super().update(steps, differences)

    def _share_inside(self) -> float:
        return 1 - self.alpha + self.alpha * self.basis.shape[1] / self.size
