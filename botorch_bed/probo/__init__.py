"""ProBO: Bayesian optimization with any model that can be conditioned and simulated."""

from botorch_bed.probo.loop import Trace, random_search
from botorch_bed.probo.plain import acquisition_values, maximize_plain
from botorch_bed.probo.stock import maximize_with_botorch

__all__ = [
    "Trace",
    "acquisition_values",
    "maximize_plain",
    "maximize_with_botorch",
    "random_search",
]
