"""ProBO as published: three functions of the user's, and Monte Carlo acquisitions over them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design, as_float64
from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import generator, resolve_seed, seeded, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.probo.loop import Acquisition, Measure, Trace, as_box, check_acquisition, run_loop
from botorch_bed.space import DesignSpace

_NUM_NEIGHBOURS = 16


def maximize_plain(
    measure: Measure,
    bounds: ArrayLike,
    *,
    inf: Callable[..., Any],
    post: Callable[..., Any],
    gen: Callable[..., Any],
    num_rounds: int,
    acquisition: Acquisition = "ei",
    beta: float = 4.0,
    num_initial: int = 2,
    num_samples: int = 512,
    num_candidates: int = 128,
    seed: int | None = None,
) -> Trace:
    """Maximize `measure(row)` within `2 x d` bounds.

    Args:
        inf: `inf(design, y, seed=)` gives a belief, of any type, from all `n x d` rows so far.
        post: `post(belief, num_samples, seed=)` gives an array of thetas from it, one a row.
        gen: `gen(theta, design, seed=)` gives an outcome for each theta at a `1 x d` design.
        beta: UCB looks about sqrt(beta) standard deviations above the mean.
        num_candidates: Rows scored in a round, before the search closes in on the best.
    """
    space = as_box(bounds)
    check_acquisition(acquisition, beta)
    check_count("num_samples", num_samples)
    check_count("num_candidates", num_candidates)

    @one_thread()
    def propose(trace: Trace, own: int) -> Tensor:
        belief = _call(inf, trace.design.numpy().copy(), trace.y.numpy().copy(), seed=own)
        score = _scorer(
            acquisition, belief, post, gen, trace.y.max().item(), beta, num_samples, own
        )
        return _search(score, space, num_candidates, own)

    return run_loop(
        measure, space, propose, num_initial=num_initial, num_rounds=num_rounds, seed=seed
    )


def acquisition_values(
    acquisition: Acquisition,
    rows: ArrayLike,
    belief: Any,
    *,
    post: Callable[..., Any],
    gen: Callable[..., Any],
    best: float,
    beta: float = 4.0,
    num_samples: int = 512,
    seed: int | None = None,
) -> Tensor:
    """A value for each of `k x d` rows, all on the same thetas and noise.

    EI is E[max(y - best, 0)], PI is P(y > best), and UCB is E[y] + sqrt(beta pi / 2) E|y - E[y]|,
    as in BoTorch. Thompson sampling is E[y] under a single theta.
    """
    check_acquisition(acquisition, beta)
    count, seed = check_count("num_samples", num_samples), resolve_seed(seed)
    return _scorer(acquisition, belief, post, gen, best, beta, count, seed)(as_design(rows))


def _scorer(
    acquisition: Acquisition,
    belief: Any,
    post: Callable[..., Any],
    gen: Callable[..., Any],
    best: float,
    beta: float,
    count: int,
    seed: int,
) -> Callable[[Tensor], Tensor]:
    theta = _call(post, belief, count, seed=split_seed(seed, "post"))
    if not isinstance(theta, np.ndarray | Tensor) or theta.shape[:1] != (count,):
        found = getattr(theta, "shape", type(theta).__name__)
        raise SimulatorError(f"Expected post to return an array of {count} rows, but got {found}.")
    if acquisition == "thompson":
        theta = theta[[0] * count]
    value = {
        "ei": lambda y: (y - best).clamp_min(0).mean(),
        "pi": lambda y: (y > best).double().mean(),
        "ucb": lambda y: y.mean() + math.sqrt(beta * math.pi / 2) * (y - y.mean()).abs().mean(),
        "thompson": lambda y: y.mean(),
    }[acquisition]
    outcomes = partial(_generate, gen, theta, split_seed(seed, "gen"))
    return lambda rows: torch.stack([value(outcomes(row)) for row in rows])


def _generate(gen: Callable[..., Any], theta: Any, seed: int, row: Tensor) -> Tensor:
    own_theta = theta.clone() if isinstance(theta, Tensor) else theta.copy()
    y = as_float64(_call(gen, own_theta, row[None].numpy().copy(), seed=seed), "gen's output")
    if y.numel() != len(theta):
        raise SimulatorError(
            f"Expected gen to return one outcome for each of {len(theta)} thetas, but got shape "
            f"{tuple(y.shape)}."
        )
    if not y.isfinite().all():
        raise SimulatorError(f"gen returned NaN or inf at {row.tolist()}. Keep it finite.")
    return y.flatten()


def _call(function: Callable[..., Any], *arguments: Any, seed: int) -> Any:
    """Global generators are seeded too, and the seed is short enough for any library."""
    with seeded(seed):
        return function(*arguments, seed=split_seed(seed, "user") % 2**32)


def _search(score: Callable[[Tensor], Tensor], space: DesignSpace, count: int, seed: int) -> Tensor:
    """The best of rows that cover the box, then of ever closer neighbours. It needs no gradient."""
    rng = generator(seed, "search")
    rows = space.candidate_rows(count, seed)
    # Shuffled, so that where every value is zero the choice is a random one.
    rows = rows[torch.randperm(len(rows), generator=rng)]
    for shrinkage in (1.0, 0.3, 0.1):
        centre = rows[score(rows).argmax()]
        steps = torch.randn(_NUM_NEIGHBOURS, space.dim, dtype=torch.float64, generator=rng)
        unit = space.to_unit(centre) + steps * shrinkage * count ** (-1 / space.dim)
        rows = torch.cat([centre[None], space.from_unit(unit.clamp(0, 1))])
    return rows[score(rows).argmax()]
