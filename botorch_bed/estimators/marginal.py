"""The variational marginal bound (Foster et al. 2019; Rainforth et al. 2024, Eq. 12)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.normal_mixtures import fit_mixture
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.estimators.base import Runs, TermEstimator, Terms
from botorch_bed.estimators.pce import PCE
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner

_MOST_VALUES = 500
_NUM_CONTRASTIVE = 512
_TRAINING_SHARE = 0.7  # of a limited budget; the rest is for the estimate
_NUM_COMPONENTS = (1, 4, 12)  # BIC chooses among those that the runs can support
_LOOSE = 1.0


@dataclass(frozen=True, kw_only=True)
class Marginal(TermEstimator):
    """E [log p(y | theta) - log q(y)], for a mixture of normals q fitted to other runs.

    An upper bound, too high by KL(p(y) || q), so it suits few outcomes and many parameters. The
    likelihood must keep its constants. Whole-number outcomes are spread over a unit interval.
    """

    num_training_runs: int = 10_000

    kind = "upper"

    def terms(self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int) -> Terms:
        if (size := len(design) * model.num_outputs) > _MOST_VALUES:
            raise InputError(
                f"Marginal fits a density to at most {_MOST_VALUES} outcomes, but this design has "
                f'{size:,}. Use "importance-nmc".'
            )
        count = self.affordable(runner, self.num_training_runs, _TRAINING_SHARE)
        fit_seed = split_seed(seed, "q")
        density = _Density(Runs.simulate(model, design, runner, count, fit_seed).y, fit_seed)
        upper, lower = [], []
        for runs, own_seed in self.batches(model, design, runner, seed):
            upper.append(runs.joint(model) - density.log_prob(runs.y, own_seed))
            lower.append(PCE(num_contrastive=_NUM_CONTRASTIVE).judge(model, runs, own_seed).values)
        return _against_lower_bound(torch.cat(upper), torch.cat(lower))


class _Density:
    def __init__(self, y: Tensor, seed: int) -> None:
        flat = y.flatten(1)
        self.whole = (flat == flat.round()).all(0)
        spread = self._spread(y, seed)
        self.mean, self.sd = spread.mean(0), spread.std(0).clamp_min(1e-12)
        sizes = [k for k in _NUM_COMPONENTS if k == 1 or k * flat.shape[1] ** 2 < len(flat)]
        self.mixture = fit_mixture((spread - self.mean) / self.sd, sizes)

    def log_prob(self, y: Tensor, seed: int) -> Tensor:
        points = (self._spread(y, seed) - self.mean) / self.sd
        return self.mixture.log_prob(points) - self.sd.log().sum()

    def _spread(self, y: Tensor, seed: int) -> Tensor:
        """By Jensen's inequality, the density at a jittered count still gives an upper bound."""
        flat = y.flatten(1)
        jitter = torch.rand(flat.shape, dtype=torch.float64, generator=generator(seed, "jitter"))
        return flat + self.whole * jitter


def _against_lower_bound(upper: Tensor, lower: Tensor) -> Terms:
    """A likelihood without its constants shifts this bound, but not a contrastive one."""
    gap = Estimate.from_terms(upper - lower, "point")
    if gap.value < -5 * gap.stderr - 1e-3:
        raise InputError(
            f"Marginal came out {-gap.value:.2f} nats below a lower bound, so the likelihood is "
            'not a normalised density of y. Keep its constants, or use "nmc", which needs none.'
        )
    note = (
        f"This upper bound may be loose: PCE is {gap.value:.1f} nats below it. It is if "
        "log_likelihood lacks its constants, or if the outcomes are far from a mixture of normals."
    )
    return Terms(upper, note=note if gap.value > _LOOSE else "")
