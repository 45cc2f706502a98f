"""The paper's critic: one network on theta and all outcomes, side by side."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from botorch_bed.core.warp import Warp
from botorch_bed.critics.base import Critic
from botorch_bed.critics.encoder import Outcomes
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.space import DesignSpace

_PAIRS_AT_ONCE = 32_768


class FlatCritic(Critic):
    """A ReLU network that does not see the design, so it holds only where it was trained."""

    sees_design = False

    def __init__(self, q: int, num_outcomes: int, num_targets: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.arguments = {
            "q": q,
            "num_outcomes": num_outcomes,
            "num_targets": num_targets,
            "hidden": list(hidden),
        }
        self.outcomes, self.warp = Outcomes(q, num_outcomes), Warp(num_targets)
        self.from_theta = nn.Linear(num_targets, hidden[0])
        self.from_outcomes = nn.Linear(2 * q * num_outcomes, hidden[0], bias=False)
        layers = [(nn.ReLU(), nn.Linear(*sizes)) for sizes in pairwise([*hidden, 1])]
        self.rest = nn.Sequential(*(layer for pair in layers for layer in pair))
        self.targets: Targets | None = None

    @classmethod
    def untrained(
        cls,
        prior: Prior,
        targets: Targets | None,
        space: DesignSpace,
        y: Tensor,
        *,
        hidden: Sequence[int] = (64, 64),
    ) -> Self:
        """A critic whose scales suit the pilot outcomes `y`."""
        source = targets or prior
        critic = cls(y.shape[1], y.shape[2], len(source.names), hidden)
        critic.warp.load_state_dict(source.warp.state_dict())
        critic.outcomes.standardize(y)
        return critic.bound_to(prior, targets)

    def bound_to(self, prior: Prior, targets: Targets | None) -> Self:
        self.targets = targets
        return self

    def settings(self) -> dict[str, Any]:
        return self.arguments

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        values = self.warp(theta if self.targets is None else self.targets(theta)).float()
        warped, _, failed = self.outcomes(y).chunk(3, 2)
        from_y = self.from_outcomes(torch.cat([warped, failed], 2).flatten(1))[:, None]
        blocks = values.split(max(1, _PAIRS_AT_ONCE // len(y)), 1)
        return torch.cat(
            [self.rest(self.from_theta(block) + from_y)[..., 0] for block in blocks], 1
        )
