"""A number of nats, with its uncertainty."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from torch import Tensor

Kind = Literal["lower", "upper", "point"]
# A contrastive bound starts to fall short of the truth about this many nats below its ceiling.
_CEILING_MARGIN = 1.0


@dataclass(frozen=True)
class Estimate:
    """An expected information gain in nats.

    `kind` says which side of the truth its expectation lies on. `saturated` means that the
    estimator is near the most that it can report, so the truth may be far higher. `note` says
    in words whatever else the reader must know.
    """

    value: float
    stderr: float
    kind: Kind
    saturated: bool = False
    note: str = ""

    @classmethod
    def from_terms(cls, terms: Tensor, kind: Kind) -> Self:
        """The mean of independent terms."""
        terms = terms.detach().double().flatten()
        return cls(terms.mean().item(), terms.std().item() / len(terms) ** 0.5, kind)

    @classmethod
    def from_difference(cls, terms: Tensor, others: Tensor) -> Self:
        """How far the first are above the others, over the leading runs that both share."""
        count = min(len(terms), len(others))
        return cls.from_terms(terms[:count] - others[:count], "point")

    def against_ceiling(self, ceiling: float) -> Self:
        """This estimate, marked if it is close to the most that its estimator can report."""
        if self.value < ceiling - _CEILING_MARGIN:
            return self
        note = f"The bound is at its ceiling of {ceiling:.1f} nats, so the EIG may be far higher."
        return replace(self, saturated=True, note=note)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        kind = "point estimate" if self.kind == "point" else f"{self.kind} bound"
        return f"{self.value:.3f} ± {self.stderr:.3f} nats ({kind}). {self.note}".rstrip(". ")
