"""The default critic: a design-aware network that gives a posterior density."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.warp import Warp
from botorch_bed.critics.base import Critic
from botorch_bed.critics.encoder import WIDTH, RunEncoder
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.space import DesignSpace

_NUM_COMPONENTS = 6
# Rates and odds have further to go than means, so their outputs are multiplied by these.
_RATE_GAIN, _ODDS_GAIN = 2, 3
# Components range from far wider than the prior to as narrow as float32 can resolve.
_LOG_RATES = (-4.0, 12.0)
# At first the components are spread out, and the data barely move them.
_FIRST_SPREAD, _FIRST_WEIGHTS = 0.3, 0.1


class MixtureCritic(Critic):
    """T = log q(target | y, design) - log q(target), both mixtures of normals.

    It is fitted by maximum likelihood, which does not saturate however much the data reveal.
    Where the prior has a known density that is q(target), and the critic is normalised.
    `levels` lists the values of each discrete target, and is empty for a continuous one.
    """

    whitening: Tensor

    def __init__(
        self, space: DesignSpace, q: int, num_outcomes: int, levels: list[list[float]]
    ) -> None:
        super().__init__()
        self.encoder, self.levels = RunEncoder(space, q, num_outcomes), levels
        self.warp = Warp(len(levels))
        self.continuous = [index for index, values in enumerate(levels) if not values]
        size = len(self.continuous)
        self.sizes = [1, size, size, size * size, *(len(values) for values in levels if values)]
        self.output = nn.Linear(2 * WIDTH, _NUM_COMPONENTS * sum(self.sizes))
        self.reference = nn.Parameter(
            _FIRST_SPREAD * torch.randn(1, _NUM_COMPONENTS, sum(self.sizes))
        )
        self.register_buffer("whitening", torch.eye(size))
        self.prior: Prior | None = None
        self.targets: Targets | None = None
        with torch.no_grad():
            self.output.weight.mul_(_FIRST_WEIGHTS)
            self.output.bias.copy_(self.reference.flatten())

    @classmethod
    def untrained(
        cls, prior: Prior, targets: Targets | None, space: DesignSpace, y: Tensor
    ) -> Self:
        """A critic whose scales suit the pilot outcomes `y`."""
        source = targets or prior
        critic = cls(space, y.shape[1], y.shape[2], source.levels)
        critic.warp.load_state_dict(source.warp.state_dict())
        if critic.continuous:
            warped = source.warp(source.reference_draws)[:, critic.continuous]
            variances, axes = torch.linalg.eigh(torch.atleast_2d(warped.T.cov()))
            critic.whitening.copy_(axes * variances.clamp_min(1e-6).rsqrt() @ axes.T)
        critic.encoder.standardize(y)
        return critic.bound_to(prior, targets)

    def bound_to(self, prior: Prior, targets: Targets | None) -> Self:
        self.prior, self.targets = prior, targets
        self.normalized = targets is None and prior.normalized and not prior.discrete.any()
        return self

    def settings(self) -> dict[str, Any]:
        encoder = self.encoder
        return {
            "space": encoder.space.to_dict(),
            "q": encoder.q,
            "num_outcomes": encoder.num_outcomes,
            "levels": self.levels,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**{**settings, "space": DesignSpace.from_dict(settings["space"])})

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        return torch.sub(*self.log_densities(theta, y, design))

    def objective(self, theta: Tensor, y: Tensor, design: Tensor, bound: Any) -> Tensor:
        """Maximum likelihood for both mixtures, beside the bound's own objective if it has one."""
        posterior, reference = self.log_densities(theta[:, None], y, design, with_prior=False)
        likelihood = posterior.mean() + reference.mean()
        if bound is None or bound.needs_normalized_critic:
            return likelihood
        return likelihood + super().objective(theta, y, design, bound)

    def log_densities(
        self, theta: Tensor, y: Tensor, design: Tensor, *, with_prior: bool = True
    ) -> tuple[Tensor, Tensor]:
        """log q(target | y) and log q(target), in warped coordinates."""
        assert self.prior is not None
        values = theta if self.targets is None else self.targets(theta)
        warped = self.warp(values)
        outputs = self.output(self.encoder(y, design)).view(len(y), _NUM_COMPONENTS, -1)
        posterior = self._log_density(outputs, values, warped.float())
        if not self.normalized:
            return posterior, self._log_density(self.reference, values, warped.float())
        if not with_prior:
            return posterior, torch.zeros(())
        log_prior = self.prior.log_prob(theta) - self.warp.log_slope(theta).sum(-1)
        return posterior, log_prior.float().nan_to_num(0.0, 0.0, 0.0)

    def _log_density(self, outputs: Tensor, values: Tensor, warped: Tensor) -> Tensor:
        logits, means, log_rates, shears, *categories = outputs.split(self.sizes, 2)
        size = len(self.continuous)
        mixture = NormalMixture(
            logits[..., 0],
            means,
            (_RATE_GAIN * log_rates).clamp(*_LOG_RATES),
            shears.unflatten(2, (size, size)).tril(-1),
        )
        discrete = [(index, levels) for index, levels in enumerate(self.levels) if levels]
        log_shares, n = None, max(len(outputs), len(values))
        for (index, levels), scores in zip(discrete, categories, strict=True):
            gaps = values[..., index, None] - torch.tensor(levels, dtype=torch.float64)
            shares = (_ODDS_GAIN * scores).log_softmax(2).expand(n, -1, -1)
            shares = shares.gather(2, gaps.abs().argmin(2)[:, None].expand(n, _NUM_COMPONENTS, -1))
            log_shares = shares if log_shares is None else log_shares + shares
        white = warped[..., self.continuous] @ self.whitening
        return mixture.log_prob(white, log_shares) + torch.logdet(self.whitening)
