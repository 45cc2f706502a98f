"""Estimators of a design's EIG, and the names by which users choose them."""

from botorch_bed.estimators.ace import ACE
from botorch_bed.estimators.base import TermEstimator
from botorch_bed.estimators.bracket import Bracket, bracket_eig
from botorch_bed.estimators.importance_nmc import ImportanceNMC
from botorch_bed.estimators.laplace import Laplace
from botorch_bed.estimators.lfire import LFIRE
from botorch_bed.estimators.marginal import Marginal
from botorch_bed.estimators.mlmc import MLMC
from botorch_bed.estimators.nmc import NMC
from botorch_bed.estimators.pce import PCE
from botorch_bed.estimators.rao_blackwell import RaoBlackwell
from botorch_bed.estimators.vnmc import VNMC

ESTIMATORS: dict[str, type[TermEstimator]] = {
    "nmc": NMC,
    "importance-nmc": ImportanceNMC,
    "rao-blackwell": RaoBlackwell,
    "mlmc": MLMC,
    "marginal": Marginal,
    "vnmc": VNMC,
    "pce": PCE,
    "ace": ACE,
    "laplace": Laplace,
    "lfire": LFIRE,
}

__all__ = [
    "ACE",
    "ESTIMATORS",
    "LFIRE",
    "MLMC",
    "NMC",
    "PCE",
    "VNMC",
    "Bracket",
    "ImportanceNMC",
    "Laplace",
    "Marginal",
    "RaoBlackwell",
    "TermEstimator",
    "bracket_eig",
]
