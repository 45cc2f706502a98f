"""Studies through sheets, the command line and Ax."""

import re

import numpy as np
import pandas as pd
import pytest
from sheet_files import read
from study_models import assert_exact, exact_sd, mixed_model, normal_equations, simulate
from typer.testing import CliRunner

import botorch_bed as bed
from botorch_bed.cli.commands import app

SOURCE = """
from study_models import mixed_model
model = mixed_model()
def cost(design):
    return len(design)
"""


def run(words):
    done = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sim.py").write_text(SOURCE)
    return tmp_path


def assert_printed(output, design, labels, y):
    means = [float(re.search(rf"^{name} +(\S+)", output, re.MULTILINE)[1]) for name in "ab"]
    exact = np.linalg.solve(*normal_equations(design, labels, y))
    assert np.abs((means - exact) / exact_sd(design, labels)).max() < 0.35


def test_a_study_goes_to_the_lab_and_back(folder):
    (folder / "mine.csv").write_text("t,dose\n0.4,1\n0.6,1\n")
    output = run(
        "design sim.py:model -q 3 --bounds t=0:1 --bounds dose=1:2 --per-run dose --runs 3,3 "
        "--given dose=1,2 --cost sim.py:cost --max-cost 12 --start mine.csv --windows 0.02 "
        "--max-simulations 5000"
    )
    assert all(
        text in output for text in ("expected_sd", "more than the start", "t from", "cost: 12")
    )
    sheet = pd.read_csv(folder / "run/design.csv")
    assert list(sheet) == ["subject", "t", "dose", "y"] and (folder / "run/precision.png").exists()
    assert sheet["dose"].tolist() == [1] * 6 + [2] * 6
    sheet["y"] = simulate(sheet[["t", "dose"]], sheet["subject"], 0)
    done = sheet.sample(11, random_state=0)
    done.to_csv("done.csv", index=False)
    output = run("infer run done.csv --model sim.py:model")
    assert "6 runs" in output and "11 read, 12 planned" in output
    assert_printed(output, done[["t", "dose"]], done["subject"], done["y"])


def test_data_from_elsewhere_are_fitted(folder):
    table = pd.DataFrame({"Patient": np.repeat(list("ABCDE"), 3), "hours": [0, 0.5, 1] * 5})
    table["level"] = simulate(table[["hours"]], table["Patient"], 0)
    table.to_csv("data.csv", index=False)
    output = run("fit sim.py:model data.csv --variables hours --outcomes level --run Patient")
    assert_printed(output, table[["hours"]], table["Patient"], table["level"])


def test_the_questions_of_a_study(folder):
    common = "sim.py:model -q 2 --bounds 0:1 --max-simulations 6000"
    count = re.search(r"fewest runs: (\d+)", run(f"how-many-runs {common} --precision b=0.06"))[1]
    assert int(count) == pytest.approx(0.5 / 0.06**2, rel=0.2)
    output = run(f"cost-curve {common} --runs 100 --cost sim.py:cost --max-cost 100,200")
    low, high = (float(re.search(rf"{n}\.000 +(\S+)", output)[1]) for n in (100, 200))
    assert high > low + 1


@pytest.mark.parametrize("title", ["subject", "ID", "Run"])
def test_the_column_of_subjects(title):
    found = read(f"{title},t,y\n7,1,3.5\nA1,1,2\n7.0,2,1\na1,2,\na1,3,4\n", run="subject")
    assert found.run == ("7", "A1", "7", "A1") and title not in found.reading.unused


def test_a_missing_subject_is_refused():
    with pytest.raises(bed.InputError, match=r"other columns are \['Patient'\]"):
        read("Patient,t,y\n1,1,3.5\n", run="subject")
    with pytest.raises(bed.InputError, match=r"line 3.*belongs to no run"):
        read("subject,t,y\n1,1,3.5\n,2,1\n", run="subject")


def test_a_study_through_ax_survives_saving(tmp_path):
    from ax.api.configs import RangeParameterConfig

    from botorch_bed.ax import DesignClient

    model = mixed_model(detection_limits=(-50, None))
    client = DesignClient(model, "y", random_seed=0, max_simulations=8000)
    client.configure_experiment(
        [
            RangeParameterConfig(name, bounds, "float")
            for name, bounds in [("t", (0, 1)), ("dose", (1, 2))]
        ]
    )
    result, runs = client.get_next_study(2, runs=[5], per_run=["dose"])
    rows = [[row["t"], row["dose"]] for trials in runs for row in trials.values()]
    assert rows == result.design.tolist() and [len(trials) for trials in runs] == [2] * 5
    y = simulate(rows, result.run.numpy(), 0)
    for index, value in zip([index for trials in runs for index in trials], y, strict=True):
        client.complete_trial(index, {"y": value})
    client.save_to_json_file(tmp_path / "ax.json")
    loaded = DesignClient.load_from_json_file(tmp_path / "ax.json", model=model)
    assert_exact(loaded.posterior(), rows, result.run, y)
    ((index,),) = client.attach_study([[{"t": 0.5, "dose": 1.0}]])
    with pytest.raises(bed.InputError, match="only at the model's own limits"):
        client.attach_data(index, {"y": "<3"})
    client.attach_data(index, {"y": "<LOQ"})
    assert client.summarize()["y"].iloc[-1] == -50
