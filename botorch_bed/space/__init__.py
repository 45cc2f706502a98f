"""What a lab can really do: variables, gaps, constraints, fixed measurements and pools."""

from botorch_bed.space.constraints import LinearConstraint
from botorch_bed.space.design import Design
from botorch_bed.space.design_space import DesignSpace, as_space

__all__ = ["Design", "DesignSpace", "LinearConstraint", "as_space"]
