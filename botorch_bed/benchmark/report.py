"""A benchmark's runs as a table and as plots."""

from dataclasses import asdict, dataclass

import pandas as pd
from matplotlib.axes import Axes

from botorch_bed.benchmark.cases import Case, Run
from botorch_bed.benchmark.truth import KNOWN_EIG
from botorch_bed.core.errors import InputError
from botorch_bed.plots.canvas import GREY, Plot, panels

_CELL = ["problem", "q", "method"]
_CONDITIONS = ["independent", "max_simulations", "max_seconds"]


@dataclass(frozen=True)
class Report:
    """The runs that finished, and the reason for each case that a method refused."""

    runs: list[Run]
    refusals: dict[Case, str]

    def frame(self) -> pd.DataFrame:
        """A row for each run. Conditions that differ between runs join the method's name."""
        if not self.runs:
            reasons = " ".join(dict.fromkeys(self.refusals.values()))
            raise InputError(f"Every case was refused. {reasons}")
        frame = pd.DataFrame([asdict(run.case) | vars(run) for run in self.runs])
        for name in _CONDITIONS:
            if frame[name].nunique(dropna=False) > 1:
                frame["method"] += [f" {name}={getattr(run.case, name)}" for run in self.runs]
        return frame.drop(columns=["case", "design"]).astype({"gain": float})

    def table(self) -> pd.DataFrame:
        """Medians over the seeds, and the worst seed's gain."""
        cells = self.frame().groupby(_CELL, sort=False)
        return cells.agg(
            seeds=("seed", "size"),
            gain=("gain", "median"),
            worst=("gain", "min"),
            true_eig=("true_eig", "median"),
            eig=("eig", "median"),
            stderr=("eig_stderr", "median"),
            simulations=("num_simulations", "median"),
            seconds=("seconds", "median"),
            cpu_seconds=("cpu_seconds", "median"),
        ).reset_index()

    def __str__(self) -> str:
        formats = {"simulations": "{:,.0f}", "seconds": "{:.1f}", "cpu_seconds": "{:.1f}"}
        return self.table().to_string(
            index=False,
            na_rep="-",
            float_format="{:.2f}".format,
            formatters={name: text.format for name, text in formats.items()},
        )

    def plot_eig(self) -> Plot:
        """Each run's gain, or true EIG if some size has no reference, with the medians joined."""
        return self._plot("q", "Measurements, q")

    def plot_cost(self) -> Plot:
        """The same scores against what they cost."""
        return self._plot("cpu_seconds", "CPU seconds")

    def _plot(self, across: str, label: str) -> Plot:
        frame = self.frame()
        score = "gain" if frame["gain"].notna().all() else "true_eig"
        colours = {name: f"C{i}" for i, name in enumerate(frame["method"].unique())}
        figure, all_axes = panels(frame["problem"].nunique())
        handles = {}
        for axes, (problem, runs) in zip(all_axes, frame.groupby("problem"), strict=True):
            for method, own in runs.groupby("method", sort=False):
                colour = colours[method]
                handles[str(method)] = axes.scatter(own[across], own[score], 14, colour)
                if across == "q":
                    axes.plot(own.groupby("q")[score].median(), color=colour)
            _mark_references(axes, str(problem), score, across)
            axes.set(title=problem, xlabel=label, xscale="log")
            if across == "q":
                axes.set_xticks(runs["q"].unique(), runs["q"].unique())
                axes.minorticks_off()
        all_axes[0].set_ylabel("Gain: 0 random, 1 best" if score == "gain" else "True EIG, nats")
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
        return figure


def _mark_references(axes: Axes, problem: str, score: str, across: str) -> None:
    if score == "gain":
        for level in (0.0, 1.0):
            axes.axhline(level, color=GREY, linestyle=":")
    elif across == "q":
        known = KNOWN_EIG[problem]
        axes.plot(list(known), list(known.values()), color=GREY, linestyle=":")
