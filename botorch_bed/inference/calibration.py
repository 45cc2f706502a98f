"""Do the posterior's intervals hold the truth as often as they claim?"""

from dataclasses import dataclass

import pandas as pd
import torch
from scipy.stats import kstest
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics import CriticFunction
from botorch_bed.inference.contrast import Contrast, can_fit_locally, scorer
from botorch_bed.models.priors import Prior

_EXPERIMENTS_AT_ONCE = 100
# From the prior and near each posterior: enough that ranks are far finer than the test can see.
_NUM_DRAWS, _NUM_OWN = 8192, 512
_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Calibration:
    """`ranks[i, j]` is the posterior probability below the true parameter j in experiment i.

    Under a calibrated posterior, each column is uniform between 0 and 1.
    """

    names: tuple[str, ...]
    ranks: Tensor

    def coverage(self, level: float = 0.9) -> Tensor:
        """For each parameter, how often the central interval held the truth."""
        return ((self.ranks - 0.5).abs() <= level / 2).double().mean(0)

    def p_values(self) -> Tensor:
        """For each parameter, a test of uniform ranks that sees both bias and wrong width."""
        forms = torch.stack([self.ranks, 2 * (self.ranks - 0.5).abs()]).numpy()
        return torch.from_numpy(2 * kstest(forms, "uniform", axis=1).pvalue.min(0)).clamp_max(1.0)

    @property
    def passed(self) -> bool:
        """False for a calibrated posterior one time in a hundred."""
        return bool(self.p_values().min() > _FALSE_ALARMS / len(self.names))

    def summary(self) -> pd.DataFrame:
        table = {f"{level:.0%} coverage": self.coverage(level).numpy() for level in (0.5, 0.9)}
        table |= {"mean rank": self.ranks.mean(0).numpy(), "p-value": self.p_values().numpy()}
        return pd.DataFrame(table, index=pd.Index(self.names, name="parameter"))

    def __repr__(self) -> str:
        return f"Calibration {'passed' if self.passed else 'FAILED'}\n{self.summary()}"


@torch.no_grad()
def calibrate(
    critic: CriticFunction, prior: Prior, design: Tensor, theta: Tensor, y: Tensor, seed: int
) -> Calibration:
    """Rank each true theta among draws that the critic weighs for its outcomes."""
    ranks = []
    parts = zip(theta.split(_EXPERIMENTS_AT_ONCE), y.split(_EXPERIMENTS_AT_ONCE), strict=True)
    for index, (truth, outcomes) in enumerate(parts):
        score = scorer(critic, outcomes, design)
        local, own_seed = can_fit_locally(prior), split_seed(seed, index)
        contrast = Contrast.draw(score, prior, _NUM_DRAWS, own_seed, local=local, num_own=_NUM_OWN)
        weights = contrast.weigh(score).softmax(1)
        gaps = torch.cat([truth[:, None] - part for part in contrast.parts()], 1)
        # Ties, which discrete parameters have, are broken at random.
        luck = torch.rand(len(truth), 1, prior.dim, generator=generator(seed, "ties", index))
        ranks.append((weights[:, :, None] * ((gaps > 0) + luck * (gaps == 0))).sum(1))
    return Calibration(prior.names, torch.cat(ranks))
