"""The bounds that normalise the critic once for the whole batch: MINE, SMILE and NWJ."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import softplus

from botorch_bed.core.errors import InputError
from botorch_bed.mi_bounds.base import Bound, log_mean_exp

_LARGEST_SCORE = 60.0


@dataclass(frozen=True)
class MINE(Bound):
    """E_joint T - log E_marginal exp T. The log of a sample mean lets it exceed the truth."""

    kind = "point"

    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        rows = log_mean_exp(marginal)
        whole = log_mean_exp(rows)
        # The last part has mean zero. It is each row's share of the normaliser's error.
        return joint - whole - ((rows - whole).exp() - 1).detach()


@dataclass(frozen=True)
class SMILE(MINE):
    """MINE with marginal scores clipped to ±tau. Can exceed the true MI, by many nats.

    Ascending this value diverges, since joint scores are not clipped. The critic ascends the
    Jensen-Shannon objective instead, so tau affects the value alone.
    """

    tau: float = 5.0

    def __post_init__(self) -> None:
        if not self.tau > 0:
            raise InputError(f"Expected tau to be above 0, but got {self.tau}.")

    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        return super().terms(joint, marginal.clamp(-self.tau, self.tau))

    def critic_objective(self, joint: Tensor, marginal: Tensor) -> Tensor:
        return jensen_shannon(joint, marginal)


@dataclass(frozen=True)
class NWJ(Bound):
    """E_joint T + 1 - E_marginal exp T, a lower bound whose variance grows with exp(MI)."""

    kind = "lower"

    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        clipped = marginal.clamp(-_LARGEST_SCORE, _LARGEST_SCORE)
        return joint.clamp_max(_LARGEST_SCORE) + 1 - clipped.exp().mean(-1)


def jensen_shannon(joint: Tensor, marginal: Tensor) -> Tensor:
    """The log-likelihood of logistic regression between joint and marginal pairs."""
    return -softplus(-joint).mean() - softplus(marginal.clamp_min(-_LARGEST_SCORE)).mean()
