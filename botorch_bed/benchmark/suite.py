"""Methods by problems by sizes by seeds, saved run by run so that a benchmark can resume."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path

from botorch_bed.benchmark.cases import Case, Run, run_case
from botorch_bed.benchmark.report import Report
from botorch_bed.benchmark.truth import KNOWN_EIG, REFERENCE_EIG, check_scorable
from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import read_bytes, write_atomically

ENVELOPE = Envelope(1, "Delete it to run that case again, or choose another folder.")


def grid(
    methods: Sequence[str],
    problems: Sequence[str] = tuple(REFERENCE_EIG),
    sizes: Sequence[int] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    *,
    independent: bool = True,
    max_simulations: int | None = None,
    max_seconds: float | None = None,
) -> list[Case]:
    """Every combination, a whole seed at a time. Sizes default to those with a known best EIG."""
    for problem in problems:
        check_scorable(problem, 1)
    cases = (
        Case(problem, q, method, seed, independent, max_simulations, max_seconds)
        for seed, problem in product(seeds, problems)
        for q, method in product(sizes or KNOWN_EIG[problem], methods)
    )
    return list(dict.fromkeys(cases))


def run_benchmark(
    cases: Sequence[Case], folder: str | Path, *, log: Callable[[str], object] = lambda line: None
) -> Report:
    """Run the cases that `folder` does not hold yet, and write the report on all of them there.

    A method that refuses a case, as MINE+SGD does without gradients, is listed with its reason.
    """
    if not cases:
        raise InputError("Expected at least one case to run, but got none.")
    (Path(folder) / "runs").mkdir(parents=True, exist_ok=True)
    paths = {case: Path(folder) / "runs" / f"{case.key}.json" for case in cases}
    saved = {case: _load(path, case) for case, path in paths.items() if path.exists()}
    report = Report([], {})
    for index, (case, path) in enumerate(paths.items(), 1):
        label = f"[{index}/{len(paths)}] {case.problem} q={case.q} {case.method} seed {case.seed}"
        try:
            run = saved.get(case) or run_case(case)
        except InputError as error:
            report.refusals[case] = str(error)
            log(f"{label}: refused. {error}")
            continue
        if case not in saved:
            _save(path, asdict(run))
        report.runs.append(run)
        log(f"{label}: {_describe(run)}{' (saved earlier)' if case in saved else ''}")
    _write_report(Path(folder), report)
    return report


def _describe(run: Run) -> str:
    gain = "" if run.gain is None else f"gain {run.gain:.2f}, "
    return (
        f"{gain}true EIG {run.true_eig:.2f}, bound {run.eig:.2f}, "
        f"{run.num_simulations:,} simulations, {run.cpu_seconds:.1f} CPU seconds"
    )


def _save(path: Path, content: dict[str, object]) -> None:
    write_atomically(path, ENVELOPE.encode(content, indent=None))


def _load(path: Path, case: Case) -> Run:
    with ENVELOPE.opened(read_bytes(path), f"Cannot resume from {path}, which") as (_, content):
        if content.pop("case") != asdict(case):
            raise ValueError("it holds a run with other settings")
        return Run(case, **content)


def _write_report(folder: Path, report: Report) -> None:
    refusals = [{"case": asdict(case), "reason": why} for case, why in report.refusals.items()]
    _save(folder / "results.json", {"runs": list(map(asdict, report.runs)), "refusals": refusals})
    if report.runs:
        write_atomically(folder / "table.txt", f"{report}\n".encode())
        write_atomically(folder / "eig.png", report.plot_eig().png())
        write_atomically(folder / "cost.png", report.plot_cost().png())
