"""The distribution of one outcome: a few values that recur, and a mixture for all others.

Yes/no outcomes, small counts, detection limits and failures fall to the recurring values, the
atoms. Continuous, skewed and large counted outcomes fall to the mixture, the body.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

NUM_COMPONENTS = 3
_MOST_LEVELS = 6
_LEAST_SCALE = 1e-4
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Head:
    """Reads network outputs, which lie along the first dimension so that sums over them are fast.

    `atoms` are in the user's units, with `None` for a failure. `step` is the spacing of an outcome
    that is counted or rounded, and 0 otherwise.
    """

    atoms: tuple[float | None, ...]
    step: float

    @classmethod
    def fit(cls, column: Tensor, can_fail: bool) -> Self:
        """Choose the atoms from pilot values of one outcome."""
        values, counts = column[column.isfinite()].unique(return_counts=True)
        shares = counts / len(column)
        gaps = values.diff()
        step = (
            gaps.min().item() if len(gaps) and counts[counts > 1].sum() > len(column) / 2 else 0.0
        )
        if step and ((gaps / step) - (gaps / step).round()).abs().max() > 1e-3:
            step = 0.0
        if len(values) <= _MOST_LEVELS:
            chosen = list(range(len(values)))
        elif step:
            chosen = _crowded_end(shares) + [
                len(values) - 1 - i for i in _crowded_end(shares.flip(0))
            ]
        else:
            chosen = [
                i
                for i in shares.topk(_MOST_LEVELS).indices.tolist()
                if shares[i] > 0.005 and counts[i] > 2
            ]
        atoms: list[float | None] = values[sorted(set(chosen))].tolist()
        return cls((*atoms, None) if can_fail else tuple(atoms), step)

    @property
    def size(self) -> int:
        """How many network outputs it reads."""
        return 2 + 3 * NUM_COMPONENTS + len(self.atoms)

    def classify(self, values: Tensor) -> Tensor:
        """The index of each value's atom, or the number of atoms for a value in the body."""
        index = torch.full(values.shape, len(self.atoms))
        for position, atom in enumerate(self.atoms):
            close = values.isnan() if atom is None else (values - atom).abs() <= 1e-6 * self.step
            index[close] = position
        return index

    def body(self, outputs: Tensor, floor: Tensor | float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights, means and scales of the components, each `K x ...`."""
        sizes = [1, 1, *[NUM_COMPONENTS] * 3]
        parts = outputs.split([*sizes, len(outputs) - sum(sizes)])
        location, log_scale, logits, offsets, log_ratios, _ = parts
        log_scale = log_scale.clamp(-12.0, 4.0)
        scales = (log_scale + log_ratios.clamp(-5.0, 5.0)).exp() + _LEAST_SCALE
        if self.step:
            # A density narrower than the spacing would stop being a probability of each count.
            scales = (scales**2 + floor**2).sqrt()
        return logits.log_softmax(0), location + log_scale.exp() * offsets, scales

    def log_shares(self, outputs: Tensor, tilt: Tensor | None = None) -> Tensor:
        """Log probability of each atom, and last of the body."""
        # The factor lets logits reach the large values of a near-certain outcome quickly.
        logits = 3 * outputs[2 + 3 * NUM_COMPONENTS : self.size]
        logits = logits if tilt is None else logits + tilt
        return torch.cat([logits, torch.zeros_like(logits[:1])]).log_softmax(0)


def mixture_log_prob(body: tuple[Tensor, Tensor, Tensor], warped: Tensor) -> Tensor:
    """Log density of warped outcomes, which broadcast against each component."""
    log_weights, means, scales = body
    z = (warped - means) * scales.reciprocal()
    terms = torch.addcmul(log_weights - scales.log(), z, z, value=-0.5)
    top = terms.detach().amax(0)
    # The clamp avoids denormal floats, which are very slow.
    return (terms - top).clamp_min(-40.0).exp().sum(0).log() + (top - _LOG_ROOT_TWO_PI)


def _crowded_end(shares: Tensor) -> list[int]:
    """The first few values of a count, if they are common: a smooth density fits those badly."""
    if shares[0] < 0.005:
        return []
    return [0, *[i for i in (1, 2, 3) if shares[1 : i + 1].min() >= 0.03]]
