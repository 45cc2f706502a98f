"""Rows that sum up other rows are never measurements, and measurements are never lost as such."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sheet_files import pairs, read, times

from botorch_bed.core.errors import InputError

ROWS = [(0.5, 3.21), (2.25, 5.47), (8.5, 2.93), (24, 0.84)]
COLUMNS = np.array(ROWS)
MEAN, SD, SUM = COLUMNS.mean(0), COLUMNS.std(0, ddof=1), COLUMNS.sum(0)
SUMMARIES = {
    **dict.fromkeys(["Avg", "avg.", "MEAN:", "Mean (n=4)", "Placebo mean", "Mittelwert"], MEAN),
    **dict.fromkeys(["SD", "S.D.", "Std. Dev.", "StDev", "Standard deviation"], SD),
    **dict.fromkeys(["Total", "Grand Total", "Sum", "合計"], SUM),
    **dict.fromkeys(["CV%", "%RSD", "CV (%)", "Coefficient of variation"], 100 * SD / MEAN),
    **dict.fromkeys(["SEM", "Standard error"], SD / 2),
    **dict.fromkeys(["n", "N", "Count"], (4, 4)),
    "Min": COLUMNS.min(0),
    "Maximum": COLUMNS.max(0),
    "Median": np.median(COLUMNS, 0),
}
# The header, a measurement and a summary.
LAYOUTS = [
    ("id,t,y", "S{i},{t},{y}", "{label},{t},{y}"),
    ("id,t,y", "S{i},{t},{y}", "{label},,{y}"),
    ("t,y", "{t},{y}", "{label},{y}"),
    ("t,y,note", "{t},{y},", "{t},{y},{label}"),
    ("t,y", "{t},{y}", "{t},{y},{label}"),
    ("day,t,by,y", "1,{t},AB,{y}", ",{t},{label},{y}"),
    ("t,y", "{t},{y}", "\n{label}\n{t},{y}"),
]


def table(layout, summaries, on_top=False):
    header, row, summary = layout
    rows = [row.format(i=i, t=t, y=y) for i, (t, y) in enumerate(ROWS)]
    extra = [summary.format(label=k, t=f"{t:.4g}", y=f"{y:.3g}") for k, (t, y) in summaries.items()]
    return "\n".join([header, *extra, "", *rows] if on_top else [header, *rows, *extra])


@settings(max_examples=300)
@given(
    st.sampled_from(LAYOUTS),
    st.lists(st.sampled_from(list(SUMMARIES)), min_size=1, max_size=3),
    st.booleans(),
)
def test_a_labelled_summary_is_left_out_wherever_it_stands(layout, labels, on_top):
    # Alone beneath the header, "Min" and "N" are units.
    on_top &= layout != LAYOUTS[-1]
    content = table(layout, {label: SUMMARIES[label] for label in labels}, on_top)
    assert pairs(content, decimal=".") == ROWS
    assert times(content, decimal=".") == [t for t, _ in ROWS]
    assert read(content, decimal=".").reading.left_out["summaries"]


@pytest.mark.parametrize("label", SUMMARIES)
def test_a_label_with_other_numbers_is_refused(label):
    with pytest.raises(InputError, match=r"line 6: .*summary_rows=\[6\]"):
        read(table(LAYOUTS[0], {label: (5.5, 7.5)}))


@pytest.mark.parametrize("values", [MEAN, SD, SUM])
@pytest.mark.parametrize("label", ["Snitt", "S9", ""])
def test_a_summary_with_no_known_label_is_refused(label, values):
    with pytest.raises(InputError, match=r"line 6: .*may be a summary"):
        read(table(LAYOUTS[0], {label: values}))


@pytest.mark.parametrize(
    "row", ["95% CI,1.5,4.5", "Min conc,1.5,4.5", "Lägsta,0.5,0.84", "S4,,0.7,SD", "AUC,24,47"]
)
def test_a_row_that_might_be_a_summary_is_refused(row):
    with pytest.raises(InputError, match=r"line 6: .*summary_rows="):
        read(table(LAYOUTS[0], {}) + "\n" + row)


def test_means_that_outnumber_the_measurements_are_still_means():
    with pytest.raises(InputError, match="line 3: 'Mean' suggests a summary"):
        read("id,t,y\nA,1,3.2\nMean,1,3.2\nMean,2,1.5\n")


def test_an_unknown_label_after_a_known_one_is_refused():
    with pytest.raises(InputError, match="line 7: 'Spridning' follows a summary"):
        read(table(LAYOUTS[0], {"Mean": MEAN, "Spridning": (5.5, 7.5)}))


def test_summaries_of_each_setting():
    rows = ["1,1,3.1", "2,1,3.3", "{},1,3.2", "1,4,1.0", "2,4,2.0", "{},4,1.5"]
    content = "\n".join(["rep,t,y", *rows])
    assert pairs(content.format("Mean", "Mean")) == [(1, 3.1), (1, 3.3), (4, 1), (4, 2)]
    with pytest.raises(InputError, match=r"line 4: .*may be a summary"):
        read(content.format("", ""))


def test_what_pandas_describes():
    frame = pd.DataFrame(ROWS, columns=["t", "y"])
    both = pd.concat([frame, frame.describe()])
    assert pairs(both.to_csv()) == pairs(both.to_string()) == ROWS


@pytest.mark.parametrize(
    "cells",
    [
        ["Y", "N", "N", "Y"],
        ["K", "L", "M", "N"],
        ["min"] * 4,
        ["total protein"] * 4,
        ["SD", "SD", "AB", "SD"],
        ["Std 1", "Std 2", "blank", "sample"],
        ["", "5 min", "", "n=3"],
        ["", "mean of two readings", "max speed", "total volume 2 mL"],
    ],
)
def test_ordinary_words_are_no_labels(cells):
    lines = [f"{t},{y},{cell}" for (t, y), cell in zip(ROWS, cells, strict=True)]
    assert pairs("\n".join(["t,y,note", *lines])) == ROWS


@pytest.mark.parametrize("rows", [[(1, 2), (2, 4), (3, 6)], [(0, 1), (2, 5), (1, 3)]])
def test_small_numbers_that_happen_to_add_up_are_measurements(rows):
    lines = [f"{t},{y},{note}" for (t, y), note in zip(rows, ["", "", "late"], strict=True)]
    assert pairs("\n".join(["t,y,note", *lines])) == rows


@pytest.mark.parametrize(
    "rows",
    [
        "0,3.2,Anna 0,2.5,Anna 4,4.1,Anna 4,4.1,Max",
        "0,3.2, 0,2.5, 4,4.1, 4,4.10,Max",
        "0,4.1,Anna 0,2.5,Anna 4,3.2,Anna 4,4.1,Max",
        "0,3.2,Anna 4,2.5,Anna 4,4.1,Anna 4,2.5,Min",
        "0,3.2,AB 4,0.5,AB 4,1.5,AB 4,0.7,SD",
    ],
)
def test_a_name_and_a_tie_do_not_make_a_summary(rows):
    content = "\n".join(["t,y,operator", *rows.split()])
    with pytest.raises(InputError, match=r"line 5: .*happens to equal.*summary_rows=\[\]"):
        read(content)
    assert len(pairs(content, summary_rows=[])) == 4


def test_extremes_among_other_summaries_are_left_out():
    content = "id,t,y\nlow,1,1.5\nmid,2,2.5\nhigh,6,5.0\nMin,1,1.5\nMax,6,5.0\nMean,3,3.0\n"
    assert pairs(content) == [(1, 1.5), (2, 2.5), (6, 5)]
