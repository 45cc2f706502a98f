"""The command line says how it read a file, and takes the options that settle one."""

import shlex
from pathlib import Path

import pytest
from sheet_files import workbook
from typer.testing import CliRunner

from botorch_bed.cli import app, options, questions
from botorch_bed.core.errors import InputError
from botorch_bed.plots.canvas import Plot


def cli(command, code=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Plot, "png", lambda figure: b"picture")


def test_infer_says_how_it_read_a_workbook_and_finds_what_the_plain_file_gives():
    cli("design death -q 2 --method even --bounds 1:2 --max-simulations 600")
    Path("lab.csv").write_text("t,infected\n1,32\n2,43\n")
    plain = cli("infer run lab.csv --max-simulations 600")
    rows = [("id", "t (d)", "DV"), ("A", 1, 32), ("B", 2, 43), ("Mean", 1.5, 37.5)]
    Path("lab.xlsx").write_bytes(workbook(rows[:1], **{"Day 2": rows}))
    command = "infer run lab.xlsx --max-simulations 600"
    assert "(--columns infected=TITLE)" in cli(command, 1)
    assert "(--sheet 'Day 2')" in cli(command + " --columns infected=DV", 1)
    output = cli(command + " --columns infected=DV --sheet 'Day 2'")
    assert output.splitlines()[:5] == [
        "Read as sheet 'Day 2' of a workbook, header on line 1.",
        "Columns: t from 't (d)', infected from 'DV'.",
        "Columns that the model does not use: 'id'.",
        "Units: t in d. They are not converted, so they must be the model's.",
        "Left out as summaries: line 4.",
    ]
    assert output.partition("Measurements")[2] == plain.partition("Measurements")[2] != ""


def test_compare_reads_its_designs_with_the_options(monkeypatch):
    def show(model, designs, **settings):
        raise InputError(str(designs["a"].flatten().tolist()))

    monkeypatch.setattr(questions, "compare_designs", show)
    Path("a.csv").write_bytes("время;by\nx;1,250;AB\ny;50%;SD\nz;9;\n".encode("cp1251"))
    command = "compare pk a=a.csv --encoding cp1251 --columns t=время --row-names --decimal ,"
    assert "[1.25, 0.5]" in cli(command + " --percent fraction --summary-rows 4", 1)
    assert "[1.25, 50.0, 9.0]" in cli(command + " --percent number --summary-rows none", 1)


def test_a_title_may_have_a_comma():
    found = options.file_options(["t=Time, h,y=DV", "z=a=b"], *[None] * 6)
    assert found["columns"] == {"t": "Time, h", "y": "DV", "z": "a=b"}


@pytest.mark.parametrize("words", ["--columns DV", "--summary-rows last", "--decimal x"])
def test_a_misused_option_is_one_message(words):
    output = cli(f"compare pk a.csv {words}", 1)
    assert output.startswith("Error: Expected") and output.count("\n") == 1
