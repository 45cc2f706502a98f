"""How many runs does a stated precision take, and what does each budget buy?"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.seeding import resolve_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.estimators.study import imagined_precision
from botorch_bed.inference.runs import Layout
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.methods.questions import EigCurve, curve_of, share_of
from botorch_bed.methods.result import DesignResult
from botorch_bed.model import SimulatorModel
from botorch_bed.space import DesignSpace
from botorch_bed.space.study import Cost

_FIRST_RUNS, _MOST_DESIGNS = 16, 4


@one_thread()
def fewest_runs(
    model: SimulatorModel,
    space: DesignSpace | ArrayLike,
    q: int,
    precision: Mapping[str, float],
    *,
    groups: int = 1,
    max_simulations: int | None = None,
    seed: int | None = None,
    **options: Any,
) -> DesignResult:
    """The study with about the fewest runs whose `expected_sd` meets `precision`, by name.

    Its `groups` are of equal size, and `result.study.num_runs` is the answer. It takes up to four
    searches, which share `max_simulations`. `options` go to `optimize_design`.
    """
    derived = model.targets.names if model.targets and model.targets.functions else []
    names = [*model.parameter_names, *derived]
    if not (isinstance(precision, Mapping) and precision and set(precision) <= set(names)):
        raise InputError(f"Expected precision to give sds for some of {names}, not {precision!r}.")
    if not all(isinstance(sd, Real) and float(sd) > 0 for sd in precision.values()):
        raise InputError(f"Expected each sd in precision to be above 0, but got {precision}.")
    wanted, groups = (
        np.array([precision.get(n, math.inf) for n in names]),
        check_count("groups", groups),
    )
    most = MAX_MEASUREMENTS // check_count("q", q, MAX_MEASUREMENTS) // groups
    options |= {
        "seed": resolve_seed(seed),
        "max_simulations": share_of(max_simulations, _MOST_DESIGNS),
    }
    size, spent, least, best = min(most, math.ceil(_FIRST_RUNS / groups)), 0, 1, None
    for attempt in range(_MOST_DESIGNS):
        result = optimize_design(model, space, q, runs=[size] * groups, **options)
        spent, found = spent + result.num_simulations, result.precision()["expected_sd"].to_numpy()
        if result.interrupted:
            raise KeyboardInterrupt
        if (found <= wanted).all():
            best, most = result, size - 1
        else:
            least = size + 1
        guess = _size_for(result, wanted * (0.97 if attempt and best is None else 1), least, most)
        if guess is None or (best is not None and guess > 0.97 * (most + 1)):
            break
        size = guess
    if best is None:
        j = int(np.argmax(found / wanted))
        raise InputError(
            f"Found no study of up to {most * groups:,} runs that gives {names[j]!r} an sd of "
            f"{wanted[j]:g}: {size * groups:,} runs give {found[j]:.3g}. Ask for less, or raise q."
        )
    best.num_simulations = spent
    return best


def _size_for(result: DesignResult, wanted: np.ndarray, least: int, most: int) -> int | None:
    """The least size of a group in this range that would do, if each run taught what these do."""
    assert result.study is not None and isinstance(result.critic, RunSurrogate)
    layout = Layout.of(result.study.design(result.design.cpu().double()))
    at_scale = imagined_precision(result.model, result.critic, layout, result.seed)
    correction = result.precision()["expected_sd"].to_numpy() / at_scale(1.0).expected_sd

    def is_enough(size: int) -> bool:
        assert result.study is not None
        return bool(
            (correction * at_scale(size / result.study.sizes[0]).expected_sd <= wanted).all()
        )

    index = bisect_left(sizes := range(least, most + 1), True, key=is_enough)
    return sizes[index] if index < len(sizes) else None


def cost_curve(
    model: SimulatorModel,
    space: DesignSpace | ArrayLike,
    q: int,
    cost: Callable[[np.ndarray], float],
    max_costs: Iterable[float],
    *,
    runs: int | Sequence[int] | None = None,
    max_simulations: int | None = None,
    **options: Any,
) -> EigCurve:
    """The best design of up to q rows under each of `max_costs`, which share `max_simulations`.

    `options` go to `optimize_design`. Ctrl-C returns the limits that are done.
    """
    if not isinstance(max_costs, Iterable) or not (limits := list(max_costs)):
        raise InputError(f"Expected a list of costs, such as [100, 200], but got {max_costs!r}.")
    for limit in limits:
        Cost.checked(cost, limit)
    options |= {
        "runs": runs,
        "cost": cost,
        "max_simulations": share_of(max_simulations, len(limits)),
    }
    return curve_of(
        "max_cost",
        sorted(set(limits)),
        lambda limit: optimize_design(model, space, q, max_cost=limit, **options),
    )
