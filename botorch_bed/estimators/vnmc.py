"""Variational nested Monte Carlo (Foster et al. 2019; Rainforth et al. 2024, Eq. 14)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.fitting import fit_network
from botorch_bed.estimators.base import Runs, TermEstimator, Terms, join
from botorch_bed.estimators.evidence import upper_terms
from botorch_bed.inference.contrast import Contrast
from botorch_bed.inference.gaussian_fit import Gaussians
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner

_WIDTH = 64
_MOST_TRAINING_VALUES = 4_000_000
_TRAINING_SHARE = 0.7  # of a limited budget; the rest is for the estimate
# The linear fit takes this many components of y, if it has enough runs for each not to overfit.
_MOST_COMPONENTS, _RUNS_A_COMPONENT = 128, 8
_NETWORK_COMPONENTS = 16
# A curved warp of y spoils a linear fit, so it must win by this many nats a value.
_CURVED_BY = 0.3
# The network may narrow the linear fit far more than it may widen it.
_LOG_RATES = (-3.0, 8.0)


@dataclass(frozen=True, kw_only=True)
class VNMC(TermEstimator):
    """Importance-sampled NMC whose proposal is a network, trained at this design on other runs.

    An upper bound. The network maximises the likelihood of theta given y, as in the Barber-Agakov
    bound, which keeps the proposal wide; it is never trained on the upper bound itself.
    """

    num_proposed: int = 64
    num_contrastive: int = 512
    num_training_runs: int = 10_000
    num_steps: int = 400

    kind = "upper"
    needs_density = True

    def terms(self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int) -> Terms:
        proposal, parts = self._train(model, design, runner, split_seed(seed, "proposal")), []
        for runs, own_seed in self.batches(model, design, runner, seed):
            sizes = self.num_contrastive, self.num_proposed
            contrast = Contrast.around(model.prior, proposal.fits(runs.y), *sizes, own_seed)
            parts.append(upper_terms(contrast.against(runs.scorer(model), runs.theta)))
        return join(parts)

    def _train(
        self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int
    ) -> "_Proposal":
        wanted = min(self.num_training_runs, _MOST_TRAINING_VALUES // len(design))
        runs = Runs.simulate(
            model, design, runner, self.affordable(runner, wanted, _TRAINING_SHARE), seed
        )
        warped = model.prior.warp(runs.theta)
        with seeded(seed):
            proposal = _Proposal(runs.y, warped)
        summaries = proposal.summarize(runs.y)
        fit_network(
            proposal.network,
            lambda batch: proposal.log_prob(warped[batch], summaries[batch]).mean(),
            len(warped),
            num_steps=self.num_steps,
            seed=seed,
        )
        return proposal


class _Proposal:
    """A normal over warped theta: the best linear fit to y, corrected by a network."""

    def __init__(self, y: Tensor, warped: Tensor) -> None:
        pooled = y.flatten(0, 1)
        self.dim = warped.shape[1]
        self.warp = Warp.fit(pooled[:: len(pooled) // 4096 * 2 + 1], curved_by=_CURVED_BY)
        features = self._features(y)
        # The leading components of y tell the network what a linear fit cannot use.
        self.centre, self.mean = features.mean(0), warped.mean(0)
        left, sizes, right = torch.svd_lowrank(
            features - self.centre,
            min(*features.shape, len(y) // _RUNS_A_COMPONENT, _MOST_COMPONENTS),
        )
        self.whiten = right / (sizes / len(y) ** 0.5).clamp_min(1e-6)
        self.slopes = left.T @ warped * (sizes > 1e-6)[:, None] / len(y) ** 0.5
        residuals = warped - self.mean - (features - self.centre) @ self.whiten @ self.slopes
        covariance = residuals.T @ residuals / len(y) + 1e-12 * torch.eye(self.dim)
        self.root = torch.linalg.cholesky(covariance)
        last = nn.Linear(_WIDTH, self.dim * (self.dim + 1))
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        first = nn.Linear(self.summarize(y[:1]).shape[1], _WIDTH)
        self.network = nn.Sequential(first, nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), last)

    def summarize(self, y: Tensor) -> Tensor:
        components = (self._features(y) - self.centre) @ self.whiten
        return torch.cat(
            [self.mean + components @ self.slopes, components[:, :_NETWORK_COMPONENTS]], 1
        )

    def fits(self, y: Tensor) -> Gaussians:
        summaries = self.summarize(y)
        normal = self._correction(summaries)
        centre = summaries[:, : self.dim] + normal.means[:, 0] @ self.root.T
        return Gaussians(centre, self.root @ normal.whitening()[:, 0].inverse())

    def log_prob(self, warped: Tensor, summaries: Tensor) -> Tensor:
        """Up to a constant."""
        residuals = (warped - summaries[:, : self.dim]) @ self.root.inverse().T
        return self._correction(summaries).log_prob(residuals[:, None])

    def _features(self, y: Tensor) -> Tensor:
        return self.warp(y).flatten(1)

    def _correction(self, summaries: Tensor) -> NormalMixture:
        """One normal over the linear fit's residuals, in units that make those standard."""
        inputs = summaries.to(next(self.network.parameters()))
        outputs = self.network(inputs).double().unflatten(1, (1, self.dim + 1, self.dim))
        shift, square = outputs[:, :, 0], outputs[:, :, 1:]
        log_rates = square.diagonal(dim1=2, dim2=3).clamp(*_LOG_RATES)
        return NormalMixture(shift.new_zeros(len(shift), 1), shift, log_rates, square.tril(-1))
