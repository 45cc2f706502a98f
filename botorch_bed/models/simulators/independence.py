"""A test of whether, given theta, each measurement depends on its own design row alone."""

import math

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError, SimulatorError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators.checks import centred_ranks
from botorch_bed.models.simulators.runner import Job, Runner

_SUSPECT, _PROVEN = 3.0, 4.5
# Two scores that sum to this are as unlikely as one that is proof by itself.
_PROVEN_TOGETHER = 7.8
_FEWEST_RUNS, _FEWEST_TO_PROVE, _FAILURE_RUNS = 100, 48, 144
_MOST_PAIRED = 96
_MOST_PROMISED_ROWS = 48

SHARED_NOISE = "at one theta, the measurements of a run are correlated"
SHARED_FAILURE = "a failure at one row takes the other rows with it"
OTHER_ROWS = "a measurement changes with its place in the design, or with the other rows"


def find_coupling(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, count: int, seed: int
) -> str | None:
    """How the rows of `design` are coupled, or `None` if `count` simulations show no sign of it.

    A sign must show again in three times as many fresh simulations, so false alarms are very rare.
    `spare_rows`, as many as the design has, are swapped in to see whether the others notice.
    """
    if len(design) == 1:
        return None
    if runner.simulator.on_failure == "missing" and _fail_together(runner, prior, design, seed):
        return SHARED_FAILURE
    first = _statistics(runner, prior, design, spare_rows, count, split_seed(seed, "suspect"))
    if not (suspects := [name for name, value in first.items() if value > _SUSPECT]):
        return None
    count = min(3 * count, runner.affordable(6 * count) // 2)
    if count < _FEWEST_TO_PROVE:
        raise BudgetError(
            "Pilot simulations suggest that the measurements affect each other, and "
            f"max_simulations={runner.max_simulations} leaves too few to make sure. Raise it."
        )
    second = _statistics(runner, prior, design, spare_rows, count, split_seed(seed, "prove"))
    proven = {
        name[0]
        for name in suspects
        if second[name] > _PROVEN
        or (second[name] > _SUSPECT and first[name] + second[name] > _PROVEN_TOGETHER)
    }
    return OTHER_ROWS if OTHER_ROWS in proven else SHARED_NOISE if proven else None


def rows_are_independent(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, *, promised: bool, seed: int
) -> bool:
    """Test at a size that suits the budget, and refuse a model whose promise proves false."""
    if promised:
        design, spare_rows = design[:_MOST_PROMISED_ROWS], spare_rows[:_MOST_PROMISED_ROWS]
    most = 500 if promised else 4000
    count = max(
        _FEWEST_RUNS,
        min(
            most,
            runner.affordable(100 * most) // (30 if promised else 20),
            2_000_000 // len(design),
        ),
    )
    count = runner.in_time(count, _FEWEST_RUNS)
    coupling = find_coupling(runner, prior, design, spare_rows, count, split_seed(seed, "coupling"))
    if coupling is not None and promised:
        raise SimulatorError(
            f"The model has independent=True, but pilot simulations show that {coupling}. Remove "
            "independent=True, or make whatever the measurements share a parameter."
        )
    return coupling is None


def cost_of_test(runner: Runner) -> int:
    """The simulations to keep for the smallest test, and for making sure of what it suspects."""
    return 2 * _FEWEST_RUNS + _FAILURE_RUNS * (runner.simulator.on_failure == "missing")


def _fail_together(runner: Runner, prior: Prior, design: Tensor, seed: int) -> bool:
    """Whether a row that fails along with all the others succeeds without them."""
    seed, size = split_seed(seed, "failures"), 12
    theta = prior.sample(48, seed)
    doomed = theta[runner.run(theta, design, seed).isnan().flatten(1).all(1)]
    ends = design[torch.cat([design.argmin(0), design.argmax(0)]).unique()[:3]]
    designs = [design, *(row.expand_as(design) for row in ends)]
    for row in doomed[:2]:
        jobs = [
            Job(row.repeat(size, 1), rows, split_seed(seed, i)) for i, rows in enumerate(designs)
        ]
        together, *alone = runner.run_all(jobs)
        if together.isnan().all() and any(not y.isnan().all(2).any() for y in alone):
            return True
    return False


def _statistics(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, count: int, seed: int
) -> dict[tuple[str, str], float]:
    """Scores that are about standard normal, or smaller, if the rows are independent."""
    q, num_groups = len(design), max(4, min(8, count // 100))
    size = max(4, count // (2 * num_groups))
    # The second design has half of the rows in other places, among other rows.
    kept = torch.randperm(q, generator=generator(seed, "kept"))[: (q + 1) // 2]
    moved = (kept + q // 2) % q
    changed = spare_rows.index_copy(0, moved, design[kept])
    # Coupling often grows with a parameter, so every other group is from the prior's outskirts.
    thetas = prior.sample(5 * num_groups, seed)
    outer = thetas[prior.distance(thetas).argsort(descending=True)]
    thetas[:num_groups:2] = outer[: (num_groups + 1) // 2]
    jobs = [
        Job(theta.repeat(size, 1), rows, split_seed(seed, group, side))
        for group, theta in enumerate(thetas[:num_groups])
        for side, rows in enumerate((design, changed))
    ]
    runs = runner.run_all(jobs)
    together = [
        _scores(torch.cat([a[:, kept], b[:, moved]]))
        for a, b in zip(runs[::2], runs[1::2], strict=True)
    ]
    shifts = torch.stack([s[:size].sum(0) - s[size:].sum(0) for s in together]) / (2 * size) ** 0.5
    # Coupled rows would move together, so they could not be counted as separate evidence.
    results = {
        (OTHER_ROWS, "most"): _beyond_chance(shifts.abs().max().item(), shifts.numel()),
        (OTHER_ROWS, "all"): _common_shift(together, size),
    }
    scores = torch.cat([_scores(y) for y in runs])
    orders = [rows[:, 0].argsort(stable=True) for rows in (design, changed)]
    in_order = torch.cat([_scores(y[:, orders[i % 2]]) for i, y in enumerate(runs)])
    products = {
        "all": scores.sum(1).square() - scores.square().sum(1),
        "adjacent": (scores[:, 1:] * scores[:, :-1]).sum(1),
        "nearest": (in_order[:, 1:] * in_order[:, :-1]).sum(1),
    }
    results |= {(SHARED_NOISE, name): _self_normalized(terms) for name, terms in products.items()}
    own = torch.cat([_scores(y[:, :_MOST_PAIRED])[..., : y.shape[2]] for y in runs[::2]])
    return results | {(SHARED_NOISE, "pair"): _strongest_pair(own)}


def _scores(y: Tensor) -> Tensor:
    """Ranks of the outcomes, then of their distance from the middle, with variance one or zero."""
    ranks = centred_ranks(y)
    both = torch.cat([ranks, centred_ranks(ranks.abs())], -1)
    return both / both.std(0).clamp_min(1e-9)


def _self_normalized(terms: Tensor) -> float:
    return (terms.sum(0).abs() / terms.square().sum(0).sqrt().clamp_min(1e-9)).max().item()


def _common_shift(together: list[Tensor], size: int) -> float:
    """The product of two replicates' differences has mean zero unless the designs differ."""
    differences = torch.stack([scores[:size] - scores[size:] for scores in together]).flatten(2)
    products = (differences @ differences.mT).triu(1)
    return (products.sum() / products.square().sum().sqrt().clamp_min(1e-9)).item()


def _strongest_pair(scores: Tensor) -> float:
    flat = scores.flatten(1)[:, : 4 * _MOST_PAIRED]
    row = torch.arange(flat.shape[1]) // scores.shape[2]
    ratios = (flat.T @ flat).abs() / (flat.square().T @ flat.square()).sqrt().clamp_min(1e-9)
    pairs = ratios[row[:, None] < row]
    return _beyond_chance(pairs.max().item(), len(pairs))


def _beyond_chance(largest: float, count: int) -> float:
    """The single score that is as unlikely as this largest of `count`."""
    return math.sqrt(max(0.0, largest**2 - 2 * math.log(count)))
