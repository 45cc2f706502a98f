"""Guided ES as a candidate generator for BoTorch's `optimize_acqf`."""

import math
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.optim.probing import ProbingAscent
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace, LinearConstraint
from botorch_bed.space.parsing import by_column, parse_names, place_of

Constraints = list[tuple[Tensor, Tensor, float]] | None
_NUM_STEPS = 200
# Shares of the steps, and their sizes. Long steps can leave a narrow peak, so short ones follow.
_PHASES = ((0.7, 1.0), (0.3, 0.06))
# The short steps shrink by one of these factors, to fit a peak that is narrower than they are.
_SHRINKAGES = tuple(0.2**power for power in range(5))


@one_thread()
def gen_candidates_guided_es(
    initial_conditions: Tensor,
    acquisition_function: AcquisitionFunction,
    lower_bounds: float | Tensor | None = None,
    upper_bounds: float | Tensor | None = None,
    inequality_constraints: Constraints = None,
    equality_constraints: Constraints = None,
    nonlinear_inequality_constraints: list[Any] | None = None,
    options: Mapping[str, Any] | None = None,
    fixed_features: Mapping[int, float | Tensor | None] | None = None,
    timeout_sec: float | None = None,
    *,
    strategy: GuidedES | None = None,
    max_simulations: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Improve each of `b x q x d` starts, with or without gradients. Returns them and b values.

    `options["maxiter"]` sets the number of steps. Give `strategy`, and `max_simulations` for each
    start's training, through `functools.partial`. The result is a function of the starts.
    """
    if lower_bounds is None or upper_bounds is None:
        raise InputError(
            "Guided ES searches within bounds. Pass both lower_bounds and upper_bounds."
        )
    if nonlinear_inequality_constraints:
        raise InputError(
            "Guided ES takes linear constraints only. Fold the others into the simulator."
        )
    starts = initial_conditions.detach().reshape(-1, *initial_conditions.shape[-2:])
    num_steps, strategy = (options or {}).get("maxiter", _NUM_STEPS), strategy or GuidedES()
    end = time.monotonic() + (math.inf if timeout_sec is None else timeout_sec)
    limits = [
        torch.as_tensor(side).to(starts).expand(starts.shape[2])
        for side in (lower_bounds, upper_bounds)
    ]
    constraints = _constraints(inequality_constraints, equality_constraints, *starts.shape[1:])
    names = parse_names(None, starts.shape[2])
    fixed = by_column(fixed_features or {}, names, "fixed_features")
    results = []
    for index, start in enumerate(starts):
        bounds = torch.stack(limits)
        for column, value in fixed.items():
            given = start[0, column] if value is None else torch.as_tensor(value, dtype=start.dtype)
            bounds[:, column] = given.flatten()[index if given.numel() > 1 else 0]
        space = DesignSpace(bounds, **constraints)
        design = space.project(start)
        seed = split_seed(zlib.crc32(design.numpy().tobytes()), index)
        now = time.monotonic()
        settings = {
            "strategy": strategy,
            "num_steps": num_steps,
            "deadline": now + (end - now) / (len(starts) - index),
            "seed": seed,
        }
        trained = None
        if hasattr(acquisition_function, "ascend"):
            trained = acquisition_function.ascend(
                space, design, max_simulations=max_simulations, **settings
            )
        results.append(
            space.export(
                _ascend(acquisition_function, space, design, **settings)
                if trained is None
                else trained
            )
        )
    candidates = torch.stack(results).reshape(initial_conditions.shape)
    with torch.no_grad():
        return candidates, acquisition_function(candidates)


def _ascend(
    function: AcquisitionFunction,
    space: DesignSpace,
    start: Tensor,
    *,
    strategy: GuidedES,
    num_steps: int,
    deadline: float,
    seed: int,
) -> Tensor:
    @torch.no_grad()
    def values(designs: Tensor) -> Tensor:
        return function(designs.to(space.device, space.dtype)).cpu()

    best, has_gradients = start, True
    for phase, (share, scale) in enumerate(_PHASES):
        ascent = ProbingAscent(
            space, best, strategy, rate=0.03 * scale, seed=split_seed(seed, phase)
        )
        visited, length = [best], math.ceil(share * num_steps) if ascent.search.size else 0
        shrinkage = 1.0
        for step in range(length):
            if time.monotonic() > deadline:
                break
            if phase and not step:
                shrinkage = _shrinkage(values, ascent, strategy.radius * scale**0.5)
            ascent.anneal(1 - step / length)
            ascent.search.radius *= shrinkage * scale**0.5
            # Probes must fit within the peak, but steps must still be able to cross it.
            ascent.ascent.rate *= min(1.0, shrinkage / _SHRINKAGES[1])
            probes = ascent.ask()
            differences = torch.sub(*values(torch.cat([probes.plus, probes.minus])).chunk(2))
            guide = _gradient(function, space, ascent.design) if has_gradients else None
            has_gradients = guide is not None
            ascent.tell(probes, _scaled(differences), None if guide is None else _scaled(guide))
            if step % 5 == 0:
                visited.append(ascent.design)
        designs = torch.stack([ascent.design, *visited])
        best = designs[values(designs).nan_to_num(-torch.inf).argmax()]
    return best


def _shrinkage(values: Callable[[Tensor], Tensor], ascent: ProbingAscent, radius: float) -> float:
    """The largest share of `radius` at which some probe beats the design, or 1 if none does."""
    for shrinkage in _SHRINKAGES:
        ascent.search.radius = radius * shrinkage
        probes = ascent.ask()
        found = values(torch.cat([ascent.design[None], probes.plus, probes.minus]))
        if (found[1:] > found[0]).any():
            return shrinkage
    return 1.0


def _scaled(slopes: Tensor) -> Tensor:
    """At most 1 in size, so that neither the function's units nor a peak's far tail stall steps."""
    finite = slopes.double().nan_to_num(0.0, 0.0, 0.0)
    return finite / (finite.abs().max() or 1.0)


def _gradient(function: AcquisitionFunction, space: DesignSpace, design: Tensor) -> Tensor | None:
    """The function's own gradient in unit coordinates, if it has one, to serve as the guide."""
    with torch.enable_grad():
        unit = space.to_unit(design).requires_grad_()
        try:
            value = function(space.from_unit(unit).to(space.device, space.dtype)[None])
            return torch.autograd.grad(value.sum(), unit)[0]
        except (RuntimeError, InputError):
            return None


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
                    "Guided ES takes a constraint across rows only if it weighs every row alike, "
                    "as a total does."
                )
            kind = "total_constraints" if across_rows else "row_constraints"
            found[kind].append(LinearConstraint(weights[0].tolist(), **{side: float(rhs)}))
    return found
