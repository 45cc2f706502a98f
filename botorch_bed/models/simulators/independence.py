"""A test of whether, given theta, each measurement depends on its own design row alone."""

import math

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError, SimulatorError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators.checks import centred_ranks, is_negligible
from botorch_bed.models.simulators.runner import Job, Runner

_SUSPECT, _PROVEN, _PLAIN = 3.0, 4.5, 5.5
# Two scores that sum to this are as unlikely as one that is proof by itself.
_PROVEN_TOGETHER = 7.8
_FEWEST_RUNS, _FEWEST_TO_PROVE, _FAILURE_RUNS = 100, 48, 144
_MOST_PAIRED = 96
_SOLVER_RUNS, _NUM_PAIRS = 4, 24
_MOST_ROWS = {False: 2_000_000, True: 250_000}  # in all, by whether independence is promised

SHARED_NOISE = "at one theta, the measurements of a run are correlated"
SHARED_FAILURE = "a failure at one row takes the other rows with it"
OTHER_ROWS = "a measurement changes with its place in the design, or with the other rows"


def find_couplings(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, count: int, seed: int
) -> set[str]:
    """The ways in which `count` simulations show the rows of `design` to be coupled.

    A sign that is not plain must show again in three times as many fresh simulations, so false
    alarms are very rare. Half of the rows are put among `spare_rows`, which are at least as many
    as the design's, to see whether they notice.
    """
    if len(spare_rows) == 1:
        return set()
    if runner.simulator.on_failure == "missing" and _fail_together(runner, prior, design, seed):
        return {SHARED_FAILURE}
    if runner.simulator.noise is not None:
        return _of_solver(runner, prior, design, spare_rows, seed)
    first = _statistics(runner, prior, design, spare_rows, count, split_seed(seed, "suspect"))
    plain = {name[0] for name, value in first.items() if value > _PLAIN}
    suspects = [name for name, value in first.items() if value > _SUSPECT and name[0] not in plain]
    count = min(3 * count, runner.affordable(6 * count) // 2)
    if not suspects or (plain and count < _FEWEST_TO_PROVE):
        return plain
    if count < _FEWEST_TO_PROVE:
        raise BudgetError(
            "Pilot simulations suggest that the measurements affect each other, and "
            f"max_simulations={runner.max_simulations} leaves too few to make sure. Raise it."
        )
    second = _statistics(runner, prior, design, spare_rows, count, split_seed(seed, "prove"))
    return plain | {
        name[0]
        for name in suspects
        if second[name] > _PROVEN
        or (second[name] > _SUSPECT and first[name] + second[name] > _PROVEN_TOGETHER)
    }


def couplings_of(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, *, promised: bool, seed: int
) -> set[str]:
    """Test at a size that suits the budget, and refuse a model whose promise proves false."""
    most = 500 if promised else 4000
    affordable = runner.affordable(100 * most) // (30 if promised else 20)
    count = max(_FEWEST_RUNS, min(most, affordable, _MOST_ROWS[promised] // len(spare_rows)))
    count, seed = runner.in_time(count, _FEWEST_RUNS), split_seed(seed, "coupling")
    couplings = find_couplings(runner, prior, design, spare_rows, count, seed)
    if couplings and promised:
        raise SimulatorError(
            f"The model has independent=True, but pilot simulations show that {min(couplings)}. "
            "Remove independent=True, or make whatever the measurements share a parameter."
        )
    return couplings


def disturbs_in_pairs(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, seed: int
) -> bool:
    """Whether some rows' outcomes shift when the others change, under one seed.

    Over many runs even a slight effect matters, and shared noise lets a few pairs show it.
    """
    is_kept, seed = torch.arange(len(design)).flip(0) % 2 == 0, split_seed(seed, "pairs")
    designs, theta = (design, design.where(is_kept[:, None], spare_rows)), prior.sample(4, seed)
    for size in 1, _NUM_PAIRS:
        first, second = runner.solve_all([Job(theta.repeat(size, 1), own, seed) for own in designs])
        if torch.allclose(first[:, is_kept], second[:, is_kept], 1e-4, 0):
            return False
    changes = (first - second)[:, is_kept].nan_to_num(0.0).view(_NUM_PAIRS, -1)
    scores = changes.sum(0).abs() / changes.square().sum(0).sqrt().clamp_min(1e-300)
    return _beyond_chance(scores.max().item(), len(scores)) > _SUSPECT + 0.5


def is_driven(runner: Runner, prior: Prior, run: Tensor, seed: int) -> bool | None:
    """Whether a run's rows act on each other; `None` if they do not even share noise."""
    spare = run.roll(1, 0)
    couplings = couplings_of(runner, prior, run, spare, promised=False, seed=seed)
    if OTHER_ROWS in couplings or disturbs_in_pairs(runner, prior, run, spare, seed):
        return True
    return False if couplings else None


def cost_of_test(runner: Runner) -> int:
    """The simulations to keep for the smallest test, and for making sure of what it suspects."""
    usual = 2 * (_FEWEST_RUNS if runner.simulator.noise is None else _SOLVER_RUNS)
    return usual + _FAILURE_RUNS * (runner.simulator.on_failure == "missing")


def _rearranged(design: Tensor, spare_rows: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """A design with half of these rows in other places; where they were, and where they are."""
    kept = torch.randperm(len(design), generator=generator(seed, "kept"))[: (len(design) + 1) // 2]
    moved = (kept + len(spare_rows) // 2) % len(spare_rows)
    return spare_rows.index_copy(0, moved, design[kept]), kept, moved


def _of_solver(
    runner: Runner, prior: Prior, design: Tensor, spare_rows: Tensor, seed: int
) -> set[str]:
    """Its values can be compared as they are, and its noise says itself whether it is shared."""
    noise, theta = runner.simulator.noise, prior.sample(_SOLVER_RUNS, seed)
    assert noise is not None
    changed, kept, moved = _rearranged(design, spare_rows, seed)
    first, second = runner.solve_all([Job(theta, design, seed), Job(theta, changed, seed)])
    couplings = set() if noise.is_by_row(second.nan_to_num(1.0), theta) else {SHARED_NOISE}
    mended = first.index_copy(1, kept, second[:, moved])
    return couplings if is_negligible(runner, first, mended, theta) else couplings | {OTHER_ROWS}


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
    num_groups = max(4, min(8, count // 100))
    size = max(4, count // (2 * num_groups))
    changed, kept, moved = _rearranged(design, spare_rows, seed)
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
    sides = [torch.cat([_scores(y) for y in runs[side::2]]) for side in (0, 1)]
    products = list(map(_products, sides, (design, changed)))
    for name in products[0]:
        results[SHARED_NOISE, name] = _self_normalized(torch.cat([own[name] for own in products]))
    own = sides[len(design) == 1][:, :_MOST_PAIRED, : runs[0].shape[2]]
    return results | {(SHARED_NOISE, "pair"): _strongest_pair(own)}


def _products(scores: Tensor, design: Tensor) -> dict[str, Tensor]:
    """For each run, sums of products of two rows' scores."""
    in_order = scores[:, design[:, 0].argsort(stable=True)]
    return {
        "all": scores.sum(1).square() - scores.square().sum(1),
        "adjacent": (scores[:, 1:] * scores[:, :-1]).sum(1),
        "nearest": (in_order[:, 1:] * in_order[:, :-1]).sum(1),
    }


def _scores(y: Tensor) -> Tensor:
    """Ranks of the outcomes, then of their distance from the middle, with variance one or zero."""
    ranks = centred_ranks(y)
    both = torch.cat([ranks, centred_ranks(ranks.abs())], -1)
    return both / both.std(0).clamp_min(1e-9)


def _self_normalized(terms: Tensor) -> float:
    """The largest score over the outcomes; then, since they may be many, that of their sum."""
    terms = torch.cat([terms, terms.unflatten(1, (2, -1)).sum(2)], 1)
    largest = (terms.sum(0).abs() / terms.square().sum(0).sqrt().clamp_min(1e-9)).max().item()
    return _beyond_chance(largest, terms.shape[1] // 2 - 1)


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
