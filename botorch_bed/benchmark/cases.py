"""One run of a benchmark: its settings, its record, and how it is made."""

import hashlib
import json
import math
import sys
import time
from dataclasses import asdict, dataclass, field
from importlib.metadata import version

from botorch_bed.benchmark.routes import ROUTES, Counted, Request
from botorch_bed.benchmark.truth import check_scorable, gain, true_eig
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.methods import Method, MineSGD, as_method
from botorch_bed.model import SimulatorModel
from botorch_bed.problems import PROBLEMS
from botorch_bed.problems.laboratory import LABORATORY


@dataclass(frozen=True)
class Case:
    """Everything that decides a run. `method` may end in a route, as "sagabed@ax" does."""

    problem: str
    q: int
    method: str
    seed: int = 0
    independent: bool = True
    max_simulations: int | None = None
    max_seconds: float | None = None
    library_version: str = field(default_factory=lambda: version("botorch_bed"))

    def __post_init__(self) -> None:
        check_scorable(self.problem, self.q)
        method, route = self.parts()
        as_method(method)
        if route not in ROUTES:
            raise InputError(f"Expected a route from {list(ROUTES)}, but got {route!r}.")
        if self.max_simulations is not None:
            check_count("max_simulations", self.max_simulations)
        if self.max_seconds is not None and not 0 < self.max_seconds < float("inf"):
            raise InputError(f"Expected max_seconds to be above 0, but got {self.max_seconds}.")

    def parts(self) -> tuple[str, str]:
        """The method's own name, and its route."""
        method, _, route = self.method.partition("@")
        return method, route or "python"

    @property
    def key(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return f"{self.problem}-q{self.q}-{self.method}-seed{self.seed}-{digest[:12]}"


@dataclass(frozen=True)
class Run:
    """What a case gave. `true_eig` is the exact score, and `eig` what the route reports.

    That is a lower bound, except through BoTorch, where it is the acquisition's value.

    `peak_megabytes` is the most that the process had held by the end of the run, earlier runs
    included, so it is an upper bound. `gain` is `None` at sizes that have no reference.
    """

    case: Case
    method_used: str
    gain: float | None
    true_eig: float
    eig: float
    eig_stderr: float
    num_simulations: int
    seconds: float
    cpu_seconds: float
    peak_megabytes: float | None
    design: list[list[float]]


def model_for(problem_name: str, method: Method, independent: bool) -> SimulatorModel:
    """The problem without its likelihood, and without gradients unless the method is pathwise."""
    if problem_name in LABORATORY:
        model = PROBLEMS[problem_name]().model
        return model.replace(independent=independent and model.independent)
    black_box = not isinstance(method, MineSGD)
    problem = PROBLEMS[problem_name](independent=independent, black_box=black_box)
    return problem.model.replace(likelihood=None)


def run_case(case: Case) -> Run:
    """Design, then score. Scoring is not timed."""
    method, route = case.parts()
    model = model_for(case.problem, as_method(method), case.independent)
    problem = PROBLEMS[case.problem]()
    counted = Counted(model.simulator.replace(num_outcomes=len(problem.outcomes)), case.q)
    model = model.replace(simulator=counted)
    space, limits = problem.space, (case.max_simulations, case.max_seconds)
    began, cpu_began = time.perf_counter(), time.process_time()
    answer = ROUTES[route](Request(model, space, case.q, method, case.seed, *limits))
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    count, peak = math.ceil(counted.count), _peak_megabytes()
    estimate, eig = answer.estimate(), true_eig(case.problem, answer.design)
    return Run(
        case=case,
        method_used=answer.method,
        gain=gain(case.problem, case.q, eig),
        true_eig=eig,
        eig=estimate.value,
        eig_stderr=estimate.stderr,
        num_simulations=count,
        seconds=seconds,
        cpu_seconds=cpu_seconds,
        peak_megabytes=peak,
        design=answer.design.tolist(),
    )


def _peak_megabytes() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
