import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from botorch_bed import BedWarning, Estimate
from botorch_bed.cli import app
from botorch_bed.cli.matching import match_to_plan
from botorch_bed.methods import METHODS, Found
from botorch_bed.methods.storage import read_record
from botorch_bed.plots.canvas import Plot
from botorch_bed.sheets import Observations
from botorch_bed.space import DesignSpace

SIMULATORS = """
import numpy as np
from scipy.stats import norm
import botorch_bed as bed

open("imported", "w").close()

def count(theta, design):
    with open("spent", "a") as file:
        print(len(theta) * max(1, len(design) / 3), file=file)

def make(mean, **options):
    def simulator(theta, design, rng):
        count(theta, design)
        return rng.normal(mean(theta, design[:, 0]))

    def log_likelihood(y, theta, design):
        return -0.5 * (y - mean(theta, design[:, 0])) ** 2 - 0.5 * np.log(2 * np.pi)

    prior = {"slope": norm(0, 1)}
    return bed.SimulatorModel.from_numpy(simulator, prior, log_likelihood=log_likelihood, **options)

line = make(lambda theta, x: theta * x, independent=True)
build_up = make(lambda theta, x: theta * x.cumsum())
fragile = make(lambda theta, x: np.where(theta > 0, np.nan, theta * x))
"""
LINE = "design sims.py:line --bounds t=-2:4 -q 3 --method even"
CHANGED = """
changed = bed.SimulatorModel.from_numpy(
    lambda theta, design, rng: rng.normal(-theta * design[:, 0]),
    line.prior,
    log_likelihood=lambda y, t, design: -0.5 * (y + t * design[:, 0]) ** 2,
)
"""


def cli(command, code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def numbers(output, start):
    line = next(line for line in output.splitlines() if line.strip().startswith(start))
    return [float(word) for word in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", line.replace(",", ""))]


def infer(rows, model="line", folder="run", code=0):
    Path("lab.csv").write_text("t,y\n" + "\n".join(rows))
    return cli(f"infer {folder} lab.csv --model sims.py:{model}", code)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    (folder / "sims.py").write_text(SIMULATORS)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        return folder, cli(LINE + " --max-simulations 4000")


@pytest.fixture(autouse=True)
def workplace(first_run, tmp_path, monkeypatch):
    """A copy of the first run's folder. That run drew real pictures; the others skip the pixels."""
    monkeypatch.chdir(shutil.copytree(first_run[0], tmp_path / "work"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(Plot, "png", lambda figure: b"picture")


@pytest.fixture
def search(monkeypatch):
    """Registers the method "scripted", which reports a design and then does as it is told."""

    def register(action):
        class Scripted:
            def search(self, task):
                design = task.space.evenly_spaced(task.q)
                task.report(design, Estimate(1.0, 0.1, "point"))
                action()
                return Found(design, "scripted")

        monkeypatch.setitem(METHODS, "scripted", Scripted)

    return register


def test_design_prints_its_worth_and_its_whole_cost(first_run):
    output = first_run[1]
    sheet = pd.read_csv("run/design.csv")
    assert sheet.t.tolist() == [-2, 1, 4] and sheet.y.isna().all()
    value, stderr = numbers(output, "EIG of this design")
    assert abs(value - 0.5 * np.log1p(21)) < 4 * stderr
    assert 0 < numbers(output, "EIG of a random design")[0] < 0.5 * np.log1p(48)
    cost = numbers(output, "Cost")[0]
    assert cost == np.ceil(np.loadtxt("spent").sum() - 1e-6) and cost <= 4000
    for name in ("design.png", "convergence.png"):
        assert Path("run", name).read_bytes().startswith(b"\x89PNG")


def test_a_small_budget_goes_to_the_search():
    output = cli(LINE + " --max-simulations 600")
    assert "not estimated" in output and numbers(output, "Cost")[0] <= 600


def test_infer_matches_the_closed_form_with_an_edited_and_an_empty_row():
    output = infer(["4,2.5", "1,", "-1.5,-0.4"])
    assert "1 not taken, 1 edited" in output and "t = -1.5, not -2" in output
    mean, sd = numbers(output, "slope")[:2]
    assert abs(mean - 10.6 / 19.25) < 4 * sd / 2000**0.5
    assert sd == pytest.approx(19.25**-0.5, rel=4 / 4000**0.5)
    assert Path("run/posterior.png").exists()


def test_a_sorted_file_gives_an_order_dependent_simulator_the_clean_posterior():
    cli("design sims.py:build_up --bounds t=1:3 -q 3 --method even --out up --max-simulations 900")
    clean = infer(["1,0.4", "2,1.6", "3,3.1"], "build_up", "up")
    assert infer(["3,3.1", "1,0.4", "2,1.6"], "build_up", "up") == clean
    mean, sd = numbers(clean, "slope")[:2]
    assert abs(mean - (0.4 + 4.8 + 18.6) / 47) < 4 * sd / 2000**0.5


def test_a_saved_folder_never_causes_an_import():
    Path("imported").unlink()
    assert "--model 'sims.py:line'" in cli("infer run run/design.csv", 1)
    assert not Path("imported").exists()


def test_a_built_in_problem_is_found_by_name_with_its_options():
    cli(
        "design death -q 2 --method even --bounds 1:2 --no-independent --targets rate --out d"
        " --max-simulations 600"
    )
    record = json.loads(Path("d/command.json").read_text())
    assert record["setup"]["independent"] is False
    assert read_record(Path("d"))["model"]["targets"] == ["rate"]
    Path("d/design.csv").write_text("t,infected\n1,32\n2,43\n")
    mean = numbers(cli("infer d d/design.csv --draws draws.csv"), "rate")[0]
    assert 0.8 < mean < 1.2
    assert pd.read_csv("draws.csv").rate.mean() == pytest.approx(mean, abs=0.02)
    assert "new file" in cli("infer d d/design.csv --draws d/design.csv", 1)


@pytest.mark.parametrize(
    "use",
    [
        lambda: Path("run/design.csv").write_text("t,y\n1,2\n"),
        lambda: Path("run/design.csv").rename("lab.csv"),
        lambda: Path("run/copy.csv").write_text("t,y\n1,2\n"),
        lambda: infer(["1,2"]),
    ],
    ids=["filled in", "moved", "copied", "inferred from"],
)
def test_a_run_in_use_is_refused_before_anything_is_simulated(use):
    use()
    before = {path: path.read_bytes() for path in [*Path("run").iterdir(), Path("spent")]}
    assert "left as it is" in cli(LINE, 1)
    assert before == {path: path.read_bytes() for path in before}


def test_a_sheet_filled_in_during_the_search_is_kept_and_so_is_the_new_design(search):
    saved = Path("run/result.json").read_bytes()
    search(lambda: Path("run/design.csv").write_text("t,y\n1,2\n"))
    cli(LINE + " --method scripted --max-simulations 900")
    assert Path("run/design.csv").read_text() == "t,y\n1,2\n"
    assert Path("run/result.json").read_bytes() == saved
    assert len(pd.read_csv(next(Path("run").glob("new-*/design.csv")))) == 3


@pytest.mark.parametrize("failing", ["design.csv", "command.json", "result.json"])
def test_a_failed_write_leaves_the_old_run_whole_and_still_shows_the_design(monkeypatch, failing):
    def listing():
        return {path: path.read_bytes() for path in Path("run").iterdir()}

    def full_disk(path, target):
        if target.name == failing and path.read_bytes() not in before.values():
            raise OSError("No space left on device")
        return rename(path, target)

    before, rename = listing(), Path.replace
    monkeypatch.setattr(Path, "replace", full_disk)
    output = cli(LINE + " --method even --max-simulations 900 --outcomes z", 1)
    assert "unchanged" in output and numbers(output, "2 ") == [2, 1]
    assert listing() == before


def test_infer_takes_a_changed_simulator_only_when_told_to():
    Path("sims.py").write_text(SIMULATORS + CHANGED)
    assert "--reestimate" in infer(["1,2"], "changed", code=1)
    assert "slope" in cli("infer run lab.csv --model sims.py:changed --reestimate")


def test_ctrl_c_writes_the_best_design_so_far(search):
    def interrupt():
        raise KeyboardInterrupt

    search(interrupt)
    assert "interrupted" in cli(LINE + " --method scripted --out stopped", 130)
    assert pd.read_csv("stopped/design.csv").t.tolist() == [-2, 1, 4]
    assert read_record(Path("stopped"))["interrupted"]


def test_negative_bounds_gaps_and_names():
    cli(
        "design sims.py:line --bounds -10:10 --bounds dose=-3:-1 --min-gap dose=0.9 -q 3 "
        "--outcomes =cost --method random --max-simulations 900"
    )
    sheet = pd.read_csv("run/design.csv", float_precision="round_trip")
    assert list(sheet) == ["x1", "dose", "'=cost"]
    assert np.diff(np.sort(sheet.dose)).min() >= 0.9 and sheet.dose.between(-3, -1).all()


def test_failures_become_outcomes_on_request(search):
    def interrupt():
        raise KeyboardInterrupt

    search(interrupt)
    command = "design sims.py:fragile --bounds 0:1 -q 1 --method scripted --out f"
    assert "returned NaN at theta" in cli(command, 1)
    cli(command + " --on-failure missing", 130)
    assert json.loads(Path("f/command.json").read_text())["setup"]["on_failure"] == "missing"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("design pq -q 3", "one of ['linear'"),
        ("design none.py:model -q 3", "no file none.py"),
        ("design sims.py:lien -q 3", "Choose from ['line'"),
        ("design broken.py:model -q 3", "broken.py, line 2: ZeroDivisionError"),
        ("design sims.py:line -q 3", "--bounds 0:24"),
        ("design sims.py:line -q 3 --bounds 0-24", "like 0:24"),
        ("design pk -q 3 --bounds 0:1,0:2", "each of ['t']"),
        ("design pk -q 0", "at least 1"),
        ("design pk -q 3 --min-gap -1", "min_gap"),
        ("design pk -q 3 --method best", "one of"),
        ("design pk -q 3 --targets ke", "not a parameter"),
        ("design pk -q 3 --outcomes a,b", "gives 1 outcomes"),
        ("design pk -q 3 --outcomes t", "name of its own"),
        ("design pk -q 3 --max-simulations 20", "--max-simulations 20"),
        ("design pk -q 3 --out sims.py", "is a file"),
        ("infer nowhere lab.csv", "no saved result"),
        ("infer run run/design.csv --model sims.py:line", "no measurements yet"),
        ("infer run run/design.csv --model pk", "another model"),
        ("how-many pk -q 1,two", "1,2,5,10"),
        ("compare pk a=run/design.csv a=run/design.csv", "Two designs"),
    ],
)
def test_an_error_is_one_message(command, message):
    Path("broken.py").write_text("import math\n1 / 0\n")
    output = cli(command, 1)
    assert output.startswith("Error: ") and message in output and output.count("\n") == 1


@pytest.mark.parametrize(
    ("content", "message"), [("{", "damaged"), ('{"format_version": 9}', "Upgrade")]
)
def test_a_bad_record_is_named(content, message):
    Path("run/command.json").write_text(content)
    assert message in infer(["1,2"], code=1)


def test_how_many_follows_the_closed_form():
    output = cli("how-many sims.py:line --bounds 1:1 -q 1,8 --method even --nats 0.8")
    for q in (1, 8):
        _, value, stderr = numbers(output, f"{q} ")
        assert abs(value - 0.5 * np.log1p(q)) < 4 * stderr
    assert "0.8 nats: 8" in output and Path("how-many.png").exists()


def test_compare_follows_the_closed_form():
    Path("mine.csv").write_text("Plan\nnote;T\nfirst;0,5\nsecond;1,5\n")
    output = cli("compare sims.py:line mine=mine.csv run/design.csv --variables t")
    for name, q, total in (("mine", 2, 2.5), ("run/design.csv", 3, 21)):
        size, value, stderr, *_ = numbers(output, name)
        assert size == q and abs(value - 0.5 * np.log1p(total)) < 4 * stderr


def test_python_dash_m_runs_the_command(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["botorch_bed", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("botorch_bed", run_name="__main__")
    assert "Usage: botorch-bed" in capsys.readouterr().out


def matched(plan, lines, independent):
    """The run's (setting, outcome) pairs, for a file of such pairs. `None` is an empty cell."""
    places = [index for index, (_, y) in enumerate(lines) if y is not None]
    design, y = torch.tensor([lines[index] for index in places], dtype=torch.float64).split(1, 1)
    found = Observations(design, y, y.isnan(), len(lines) - len(places), torch.tensor(places))
    rows = torch.tensor(plan, dtype=torch.float64)[:, None]
    run = match_to_plan(rows, found, DesignSpace([0, 10]), independent=independent)
    columns = (part.flatten().tolist() for part in run)
    return [(x, None if skipped else y) for x, y, skipped in zip(*columns, strict=True)]


@given(st.permutations([(5, 0.1), (1, 0.2), (5, 0.3), (5, None), (2.5, 0.4), (9, 0.5), (9, 0.6)]))
def test_independent_rows_give_one_run_in_any_order(lines):
    expected = [(5, 0.1), (1, 0.2), (5, 0.3), (5, None), (2.5, 0.4), (9, 0.5), (9, 0.6)]
    assert matched([5, 1, 5, 5, 2, 9, 9], lines, True) == expected


@given(st.permutations([(5, 0.1), (1, None), (3, 0.3), (7.5, 0.4), (0, 0.5)]))
def test_coupled_rows_go_back_to_the_plans_order(lines):
    expected = [(5, 0.1), (1, None), (3, 0.3), (7.5, 0.4), (0, 0.5)]
    found = matched([5, 1, 3, 8, 0], lines, False)
    # With every unedited row in its place, the file's own order is believed.
    swapped = [(5, 0.1), (7.5, 0.4), (3, 0.3), (8, None), (0, 0.5)]
    assert found == (swapped if lines[::2] == expected[::2] and lines != expected else expected)


@pytest.mark.parametrize(
    "lines",
    [
        [(5, None), (5, 0.9), (1, 0.2)],
        [(4, 0.9), (5, 0.1), (1, 0.2)],
        [(0.5, 0.9), (5, 0.1), (7, 0.2)],
        [(5, 0.9), (5, 0.1), (1, 0.2), (9, 0.3), (2, 0.4)],
    ],
)
def test_a_coupled_file_in_the_plans_order_stays_in_it(lines):
    assert matched([5, 5, 1], lines, False) == lines


def test_digits_that_a_spreadsheet_drops_are_no_edit():
    lines = [(0.666666667, 1.0), (0.333333333, 2.0)]
    assert matched([1 / 3, 2 / 3], lines, False) == [(1 / 3, 2.0), (2 / 3, 1.0)]


def test_sorted_repeats_of_a_coupled_run_get_a_warning():
    with pytest.warns(BedWarning, match="order of repeats"):
        assert matched([5, 5, 1], [(1, 0.2), (5, 0.9), (5, 0.1)], False)[0] == (5, 0.9)
