"""What a search finds out about its simulator. Each test is run once, when it is first needed."""

from dataclasses import KW_ONLY, dataclass, field

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.independence import OTHER_ROWS, SHARED_NOISE, couplings_of
from botorch_bed.models.simulators.pilot import Pilot, Sharing, find_sharing, takes
from botorch_bed.space import DesignSpace


@dataclass
class _Known:
    sharing: Sharing | None = None
    allows_long_runs: bool = False
    takes_only_q: bool = False
    longest_tried: int = 0


@dataclass
class PilotRuns:
    """Copies share their findings."""

    model: SimulatorModel
    space: DesignSpace
    q: int
    runner: Runner
    seed: int
    _: KW_ONLY
    verdicts: list[bool] = field(default_factory=list)  # of the tests of independence so far
    pilot: Pilot = field(default_factory=Pilot)
    known: _Known = field(default_factory=_Known)

    def is_independent(self, design: Tensor | None = None) -> bool:
        """Test a design, by default a random one with repeats, which show coupling best."""
        if design is None and self.verdicts:
            return all(self.verdicts)
        seed = split_seed(self.seed, "independence", int(design is None))
        spare = self.space.sample(self.q, split_seed(seed, "spare"))
        if design is None:
            design = self.space.sample(self.q, seed)
            if self.q > 2 and self.space.allows_repeats:
                design[1::3] = design[0::3][: len(design[1::3])]
        promised, runner = self.model.independent, self.runner

        def test(others: Tensor) -> set[str]:
            others = others.where(~self.space.is_per_run, design[:1])
            return couplings_of(
                runner, self.model.prior, design, others, promised=promised, seed=seed
            )

        if not (promised or self.verdicts) and runner.length > self.q:
            # One test serves for both lengths, unless the length itself makes a difference.
            couplings = test(self.rows(runner.length, split_seed(seed, "long")))
            self.known.allows_long_runs = OTHER_ROWS not in couplings and (
                self.q > 1 or not couplings
            )
            if not self.known.allows_long_runs:
                couplings = test(spare)
        else:
            couplings = test(spare)
        pilot = self.pilot
        pilot.rows_disturb = bool(pilot.rows_disturb or couplings - {SHARED_NOISE})
        pilot.rows_share_noise = bool(pilot.rows_share_noise or SHARED_NOISE in couplings)
        self.verdicts.append(not couplings)
        return not couplings

    def rows(self, count: int, seed: int) -> Tensor:
        """Allowed rows from all over the space, which need not make an allowed design."""
        rows = self.space.candidate_rows(count, seed)
        return rows[torch.randperm(count, generator=generator(seed)) % len(rows)]

    def sharing(self) -> Sharing:
        if self.known.sharing is None:
            design = self.space.sample(self.q, split_seed(self.seed, "sharing"))
            self.known.sharing = find_sharing(self.runner, self.model.prior, design, self.seed)
            if self.runner.simulator.noise is None:
                self.pilot.seeds_share_noise = self.known.sharing.is_shared
        return self.known.sharing

    def free_length(self) -> int:
        """The most rows that one simulation can give, where they do not disturb each other."""
        if self.runner.length > self.q and not self.verdicts:
            self.is_independent()
        is_safe = self.model.independent or self.known.allows_long_runs
        return self.runner.length if is_safe else self.q

    def run_length(self, rows: Tensor) -> int:
        """How many of these independent rows to put in each run."""
        length = min(len(rows), most) if (most := self.free_length()) > self.q else self.q
        # A promise allows any length, and fewer calls are quicker.
        if self.model.independent and len(rows) != length and not self.known.takes_only_q:
            if len(rows) > self.known.longest_tried:
                self.known.takes_only_q = not takes(self.runner, self.model.prior, rows, self.seed)
                self.known.longest_tried = len(rows)
            length = length if self.known.takes_only_q else len(rows)
        self.pilot.longest_run = max(self.pilot.longest_run or 0, length)
        return length
