"""Training a critic as the published baselines do: on each epoch's runs, and on no older ones."""

import torch
from torch import Tensor

from botorch_bed.critics import Critic, batch_scores
from botorch_bed.critics.soap import Soap
from botorch_bed.critics.training import CriticRecipe

_PAIRS_IN_AN_EPOCH = 2048


class EpochLearner:
    """Older runs would teach a critic that does not see the design to pull the design back."""

    def __init__(self, critic: Critic, recipe: CriticRecipe) -> None:
        self.critic, self.bound = critic, recipe.bound
        optimizer = torch.optim.Adam if recipe.adam else Soap
        self.optimizer = optimizer(critic.parameters(), recipe.rate)

    def terms(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        return self.bound.terms(*self._scores(theta, y, design))

    @torch.enable_grad()
    def learn(self, theta: Tensor, y: Tensor, design: Tensor, num_steps: int) -> None:
        for _ in range(num_steps):
            loss = -self.bound.critic_objective(*self._scores(theta, y.detach(), design.detach()))
            if isinstance(self.optimizer, Soap):
                self.optimizer.step(loss)
            else:
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()

    def _scores(self, theta: Tensor, y: Tensor, design: Tensor) -> tuple[Tensor, Tensor]:
        # Among probes each theta comes twice, half a batch apart, and must not meet itself.
        num_contrastive = max(1, min(len(theta) // 2 - 1, _PAIRS_IN_AN_EPOCH // len(theta)))
        return batch_scores(self.critic, theta, y, design, num_contrastive)
