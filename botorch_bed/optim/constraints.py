"""The bounds, constraints and fixed features that BoTorch gives an optimizer, as design spaces."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.space import DesignSpace, LinearConstraint
from botorch_bed.space.parsing import by_column, parse_names, place_of

Constraints = list[tuple[Tensor, Tensor, float]] | None
FixedFeatures = Mapping[int, float | Tensor | None] | None


def spaces_for(
    starts: Tensor,
    sides: tuple[float | Tensor, float | Tensor],
    inequalities: Constraints,
    equalities: Constraints,
    fixed_features: FixedFeatures,
) -> list[DesignSpace]:
    """One for each of `b x q x d` starts, since each may fix a feature at a value of its own."""
    limits = [torch.as_tensor(side).to(starts).expand(starts.shape[2]) for side in sides]
    constraints = _constraints(inequalities, equalities, *starts.shape[1:])
    fixed = by_column(fixed_features or {}, parse_names(None, starts.shape[2]), "fixed_features")
    spaces = []
    for index, start in enumerate(starts):
        bounds = torch.stack(limits)
        for column, value in fixed.items():
            given = start[0, column] if value is None else torch.as_tensor(value, dtype=start.dtype)
            bounds[:, column] = given.flatten()[index if given.numel() > 1 else 0]
        spaces.append(DesignSpace(bounds, **constraints))
    return spaces


def _constraints(
    inequalities: Constraints, equalities: Constraints, q: int, dim: int
) -> dict[str, Any]:
    """BoTorch's `sum(coefficients * X[indices]) >= rhs`, on each row or on the rows' total."""
    found: dict[str, Any] = {"row_constraints": [], "total_constraints": []}
    for side, group in (("lower", inequalities), ("equal", equalities)):
        for indices, coefficients, rhs in group or []:
            across_rows = indices.ndim == 2
            if coefficients.ndim != 1 or indices.shape != (len(coefficients), *[2] * across_rows):
                raise InputError(
                    "Expected a constraint to have k coefficients, and k indices or k x 2, but got "
                    f"shapes {tuple(coefficients.shape)} and {tuple(indices.shape)}."
                )
            weights = torch.zeros(q if across_rows else 1, dim, dtype=torch.float64)
            for index, weight in zip(indices.tolist(), coefficients.tolist(), strict=True):
                row, column = index if across_rows else (0, index)
                weights[
                    place_of(row, len(weights), "A constraint", "rows"),
                    place_of(column, dim, "A constraint", "design variables"),
                ] += weight
            if not (weights == weights[0]).all():
                raise InputError(
                    "A constraint across rows is taken only if it weighs every row alike, "
                    "as a total does."
                )
            kind = "total_constraints" if across_rows else "row_constraints"
            found[kind].append(LinearConstraint(weights[0].tolist(), **{side: float(rhs)}))
    return found
