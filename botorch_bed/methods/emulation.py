"""Designing through an emulator of one measurement, simulating where the design is going."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.emulator import Emulator, Measurements
from botorch_bed.critics.emulator.first_fit import DrawRows, among, anywhere, first_fit, near
from botorch_bed.estimators.held_out import bound_terms
from botorch_bed.methods.task import Found, Task
from botorch_bed.mi_bounds import InfoNCE, split_scores
from botorch_bed.models.simulators import Job
from botorch_bed.models.simulators.independence import cost_of_test, rows_are_independent
from botorch_bed.optim.emulated import DesignOnEmulator
from botorch_bed.optim.exchange import Blocks, gradient_of
from botorch_bed.optim.joint import JointAscent
from botorch_bed.optim.probing import ProbingAscent
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace

_DEFAULT_SIMULATIONS = 17_000
_ROUND_SHARES = (0.28, 0.22, 0.22, 0.2)
_FOCUS_RADII = (0.02, 0.05, 0.1, 0.2)
_PREVIEW_SHARE, _PREVIEW_MEASUREMENTS = 0.04, 20_000
_PREVIEW = DesignOnEmulator(num_draws=256, num_anchors=64, num_candidates=100, num_polish_steps=10)
_SETTLE_SHARE = 0.12
_FEWEST_TO_EXPLORE = 80
_GUIDED_STEPS = 24
_GUIDED_RUNS = 128


@dataclass(frozen=True)
class EmulatorDesign:
    """The method for `independent=True`. Its cost in simulations does not grow with q.

    The first round simulates all over the space, and later ones mostly near the current design,
    where an error of the emulator would mislead. If the real simulator then yields less than the
    emulator expects, Guided ES goes on from there. The last simulations are at the design itself.
    """

    num_training_steps: int = 6500
    max_measurements: int = 1_200_000
    designer: DesignOnEmulator = DesignOnEmulator()
    strategy: GuidedES = GuidedES(radius=0.02)

    def search(self, task: Task) -> Found:
        if not task.model.independent:
            raise InputError(
                'method="emulator" needs a model with independent=True. If each measurement does '
                'depend only on theta and its own row, pass that; if not, use method="auto".'
            )
        is_independent(task)
        count = task.planned(_DEFAULT_SIMULATIONS)
        can_afford_guide = count >= 10_000
        spare = _GUIDED_STEPS * _GUIDED_RUNS + 1500 if can_afford_guide else count // 12
        design, emulator = self.explore(task, before_last_test(task, count - spare // 2))
        is_independent(task, design)
        if can_afford_guide and _falls_short(task, emulator, design):
            design = self.guide(task, emulator, design)
        return Found(self.settle(task, emulator, design, count), "emulator", emulator)

    def explore(
        self, task: Task, count: int, num_rounds: int | None = None
    ) -> tuple[Tensor, Emulator]:
        """Alternate training with designing, on most of `count` simulations."""
        model, space = task.model, task.space
        emulator, blocks = None, None
        for index, share in enumerate(_ROUND_SHARES[:num_rounds]):
            seed = split_seed(task.seed, "round", index)
            if emulator is None or blocks is None:
                emulator = self._explore_evenly(task, count, share)
            else:
                rows = near(space, blocks.design(), _FOCUS_RADII)
                self._learn(task, emulator, rows, int(share * count), share, seed)
            designer = self.designer.finer() if index == len(_ROUND_SHARES) - 1 else self.designer
            blocks = designer(emulator, model.prior, model.targets, space, task.q, seed, blocks)
            task.report(blocks.design(), self._criterion_value(task, emulator, blocks), emulator)
        assert emulator is not None and blocks is not None
        return blocks.design(), emulator

    def _explore_evenly(self, task: Task, count: int, share: float) -> Emulator:
        """Where a little of the data is enough to begin, a rough design is reported early."""
        if count * task.q * _PREVIEW_SHARE < _PREVIEW_MEASUREMENTS or count < 5000:
            return self.first_fit(task, int(share * count), share)
        emulator = self.first_fit(task, int(_PREVIEW_SHARE * count), 1.5 * _PREVIEW_SHARE)
        model, seed = task.model, split_seed(task.seed, "preview")
        blocks = _PREVIEW(emulator, model.prior, model.targets, task.space, task.q, seed)
        task.report(blocks.design(), self._criterion_value(task, emulator, blocks), emulator)
        share -= _PREVIEW_SHARE
        self._learn(task, emulator, anywhere(task.space), int(share * count), share, seed)
        return emulator

    def first_fit(self, task: Task, count: int, share: float) -> Emulator:
        """An emulator of the whole space, given `share` of the training."""
        keep = int(share * self.max_measurements)
        emulator = first_fit(
            task.runner,
            task.model.prior,
            task.space,
            anywhere(task.space),
            count=count,
            rows_per_run=_run_length(task, count, keep),
            keep=keep,
            num_steps=int(share * self.num_training_steps),
            seed=split_seed(task.seed, "first fit"),
        )
        emulator.explored = True
        return emulator

    def guide(self, task: Task, emulator: Emulator, design: Tensor) -> Tensor:
        """Guided ES on the real simulator, with the emulator as critic and its gradient as guide.

        The moved design is kept only if fresh simulations show it to be better.
        """
        model, space, seed = task.model, task.space, split_seed(task.seed, "guided")
        per_step = min(_GUIDED_RUNS, (task.budget(10_000) - 1500) // _GUIDED_STEPS)
        if per_step < 32:
            return design

        def gradient(rows: Tensor, step_seed: int) -> Tensor:
            designer = replace(self.designer, num_draws=512, num_anchors=128)
            criterion = designer.criterion(emulator, model.prior, model.targets, step_seed)
            distinct, which, counts = rows.unique(dim=0, return_inverse=True, return_counts=True)
            return (gradient_of(criterion, space, distinct, counts) / counts[:, None])[which]

        ascent = ProbingAscent(
            space, design, self.strategy, rate=0.006, seed=seed, trust_guide=True
        )
        loop = JointAscent(
            task.runner,
            model.prior,
            _EmulatorLearner(emulator, seed),
            ascent,
            simulations_per_step=per_step,
            critic_steps=15,
            seed=seed,
            guide=gradient,
        )
        for step in range(_GUIDED_STEPS):
            ascent.anneal(1 - step / _GUIDED_STEPS)
            loop.step()
        theta = model.prior.sample(500, seed)
        runs = task.runner.run_all([Job(theta, rows, seed) for rows in (loop.design, design)])
        moved, kept = (
            bound_terms(emulator, model.prior, model.targets, rows, theta, y, seed)[0]
            for rows, y in zip((loop.design, design), runs, strict=True)
        )
        gain = Estimate.from_difference(moved, kept)
        return loop.design if gain.value > 2.5 * gain.stderr else design

    def settle(self, task: Task, emulator: Emulator, design: Tensor, count: int) -> Tensor:
        """Sharpen the emulator at the final design, for the bound and the posterior; sort it."""
        size = min(task.budget(count), count // 4)
        if size >= 50:
            self._learn(
                task, emulator, among(design), size, _SETTLE_SHARE, split_seed(task.seed, "settle")
            )
        return sorted_design(task.space, design)

    def _learn(
        self, task: Task, emulator: Emulator, rows: DrawRows, count: int, share: float, seed: int
    ) -> None:
        keep, theta = int(share * self.max_measurements), task.model.prior.sample(count, seed)
        data = Measurements.simulate(
            task.runner,
            theta,
            rows,
            rows_per_run=_run_length(task, count, keep),
            keep=keep,
            seed=seed,
        )
        emulator.learn(data, num_steps=int(share * self.num_training_steps), seed=seed)

    def _criterion_value(self, task: Task, emulator: Emulator, blocks: Blocks) -> Estimate:
        criterion = self.designer.criterion(
            emulator, task.model.prior, task.model.targets, task.seed
        )
        return criterion.estimate(blocks.design()[:: task.q // 5000 + 1])


def is_independent(task: Task, design: Tensor | None = None) -> bool:
    """Test a design, by default a random one with repeats, which show coupling best."""
    seed = split_seed(task.seed, "independence", int(design is None))
    spare = task.space.sample(task.q, split_seed(seed, "spare"))
    if design is None:
        design = task.space.sample(task.q, seed)
        if task.q > 2 and task.space.allows_repeats:
            design[1::3] = design[0::3][: len(design[1::3])]
    return rows_are_independent(
        task.runner, task.model.prior, design, spare, promised=task.model.independent, seed=seed
    )


def before_last_test(task: Task, count: int) -> int:
    """`count` for `explore`, or fewer if that would leave too few to test its design."""
    test = cost_of_test(task.runner) if task.q > 1 else 0
    most = int((task.budget(count + test) - test) / sum(_ROUND_SHARES))
    if most < _FEWEST_TO_EXPLORE:
        raise BudgetError(
            f"max_simulations={task.runner.max_simulations} leaves too few to search with, after "
            "the checks on the simulator and the final estimate. Raise it."
        )
    return min(count, most)


def sorted_design(space: DesignSpace, design: Tensor) -> Tensor:
    """The same rows in order, after the fixed ones."""
    free, counts = design[len(space.fixed) :].unique(dim=0, return_counts=True)
    return torch.cat([space.fixed, free.repeat_interleave(counts, 0)])


def _run_length(task: Task, count: int, keep: int) -> int:
    """With the promise, no more rows are simulated than will be used."""
    return min(task.q, -(-keep // count)) if task.model.independent else task.q


def _falls_short(task: Task, emulator: Emulator, design: Tensor) -> bool:
    model, seed = task.model, split_seed(task.seed, "shortfall")
    theta = model.prior.sample(250 if task.q <= 100 else 80, seed)
    expected, real = (
        bound_terms(emulator, model.prior, model.targets, design, theta, y, seed)[0]
        for y in (emulator.sample(theta, design, seed), task.runner.run(theta, design, seed))
    )
    gap = Estimate.from_difference(expected, real)
    return gap.value > 2.5 * gap.stderr


class _EmulatorLearner:
    """The emulator as the critic of Algorithm 1, under InfoNCE."""

    def __init__(self, emulator: Emulator, seed: int) -> None:
        self.emulator, self.seed = emulator, seed
        self.waiting: list[Measurements] = []

    def terms(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        designs, counts = design.unique_consecutive(dim=0, return_counts=True)
        pairs = zip(y.split(counts.tolist()), designs, strict=True)
        scores = torch.cat([self.emulator(theta[None], outcomes, rows) for outcomes, rows in pairs])
        return InfoNCE().terms(*split_scores(scores))

    def learn(self, theta: Tensor, y: Tensor, design: Tensor, num_steps: int) -> None:
        rows = Measurements(
            theta.repeat_interleave(y.shape[1], 0), design.flatten(0, 1), y.flatten(0, 1)
        )
        self.waiting.append(rows.thinned(10_000))
        # A fit has a fixed cost, so the steps of several rounds of probes are taken together.
        if len(self.waiting) == _GUIDED_STEPS // 2:
            self.seed = split_seed(self.seed, "learn")
            data, total = Measurements.join(*self.waiting), num_steps * len(self.waiting)
            self.emulator.learn(data, num_steps=total, rate=1e-3, seed=self.seed)
            self.waiting = []
