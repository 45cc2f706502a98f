"""Bounds on mutual information, as functions of a critic's scores."""

from botorch_bed.mi_bounds.barber_agakov import BarberAgakov
from botorch_bed.mi_bounds.base import Bound, log_mean_exp, log_sum_exp, split_scores
from botorch_bed.mi_bounds.contrastive import ContrastiveSum, InfoNCE, log_sum_blocks
from botorch_bed.mi_bounds.donsker_varadhan import MINE, NWJ, SMILE

BOUNDS: dict[str, Bound] = {
    "smile": SMILE(),
    "mine": MINE(),
    "nwj": NWJ(),
    "infonce": InfoNCE(),
    "barber-agakov": BarberAgakov(),
}

__all__ = [
    "BOUNDS",
    "MINE",
    "NWJ",
    "SMILE",
    "BarberAgakov",
    "Bound",
    "ContrastiveSum",
    "InfoNCE",
    "log_mean_exp",
    "log_sum_blocks",
    "log_sum_exp",
    "split_scores",
]
