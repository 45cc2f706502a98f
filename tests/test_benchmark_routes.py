"""Bounds crossed with optimizers, through each interface."""

import json
from dataclasses import replace

from typer.testing import CliRunner

from botorch_bed.acquisition import mutual_information
from botorch_bed.cli import app
from botorch_bed.optim import OPTIMIZERS


def test_every_pair_runs_through_botorch_and_ax_within_one_budget(tmp_path, monkeypatch):
    brief = replace(mutual_information.USUAL_EMULATION, num_training_steps=20)
    monkeypatch.setattr(mutual_information, "USUAL_EMULATION", brief)
    for name in ("guided-es", "bo"):
        monkeypatch.setitem(OPTIMIZERS, name, replace(OPTIMIZERS[name], num_steps=3))
    options = "--bounds mine --through botorch,ax --problems linear -q 2 --max-simulations 2000"
    result = CliRunner().invoke(app, ["benchmark", *options.split(), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert [run["case"]["method"] for run in runs] == [
        f"mine+{name}@{route}" for name in ("guided-es", "bo") for route in ("botorch", "ax")
    ]
    assert all(1000 < run["num_simulations"] <= 2000 for run in runs)
