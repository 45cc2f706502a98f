import datetime
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sheet_files import pack, pairs, read, rewritten, times, workbook

from botorch_bed.core.errors import BedWarning, InputError

BOTH = [(0.5, 3.2), (24, 0.8)]
TABLE = [("t", "y"), *BOTH]
VALUES = st.floats(-1e30, 1e30).map(lambda value: float(f"{value:.15g}")) | st.just(1.234)


def formatted(form):
    def edit(sheet):
        sheet["B2"].number_format = form

    return edit


@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=5))
def test_stored_numbers_are_read_exactly_whatever_the_decimal_mark(rows):
    content = workbook([("t", "y"), *rows], formatted("0.0"))
    assert pairs(content, decimal=",", summary_rows=[]) == rows


def test_a_sheet_as_a_lab_keeps_it():
    rows = [("Study 7",), (), (None, "T", "Y"), (None, "h", "mg/L"), (None, 0.5, "3,2")]
    rows += [
        (None, 4, "#N/A"),
        (),
        (None, "24", 0.8, datetime.date(2024, 3, 1)),
        ("Total", None, 4),
    ]
    reading = read(workbook(rows)).reading
    assert pairs(workbook(rows)) == BOTH and times(workbook(rows)) == [0.5, 4, 24]
    assert (reading.sheet, reading.units) == ("Data", {"t": "h", "y": "mg/L"})
    assert reading.left_out == {"units": (4,), "summaries": (9,)}


def test_pandas_merges_the_cells_of_an_index():
    frame, content = pd.DataFrame({"t": [1, 1, 2], "rep": [1, 2, 1], "y": [3, 4, 9]}), io.BytesIO()
    frame.set_index(["t", "rep"]).to_excel(content)
    assert pairs(content.getvalue()) == [(1, 3), (1, 4), (2, 9)]


def test_a_merged_outcome_is_one_measurement():
    content = workbook([*TABLE, (25, None)], lambda sheet: sheet.merge_cells("B3:B4"))
    assert pairs(content) == BOTH


def test_sheets():
    assert pairs(workbook([("Notes",)], Results=TABLE)) == BOTH
    two = workbook([("t", "y"), (1, 2)], Results=TABLE)
    with pytest.raises(InputError, match=r"\['Data', 'Results'\].*sheet='Results'"):
        read(two)
    with pytest.raises(InputError, match="no sheet named 'Result'"):
        read(two, sheet="Result")
    assert pairs(two, sheet="Results") == BOTH
    hide = lambda sheet: setattr(sheet, "sheet_state", "hidden")  # noqa: E731
    assert pairs(workbook([("t", "y"), (1, 2)], hide, Results=TABLE)) == BOTH


def test_formulas_need_their_results():
    content = workbook([("t", "y", "check"), (0.5, "=1.6*2"), (4, '=""'), (24, 0.8, "=1/0")])
    with pytest.raises(
        InputError, match=r"sheet 'Data', line 2, column 'y': '=1.6\*2' is a formula"
    ):
        read(content)
    with pytest.raises(InputError, match="is a formula"):
        read(rewritten(content, (b"<v />", b"<v>0</v>")))
    results = (b"*2</f><v />", b"*2</f><v>3.2</v>"), (b'<c r="B3">', b'<c r="B3" t="str">')
    assert pairs(rewritten(content, *results)) == BOTH


def test_a_formula_over_its_own_column_is_a_summary():
    content = workbook([("t", "y"), (1, 3), (1, 5), (2, "=AVERAGE(D4:E4)"), (2, "=MAX(B2:B4)")])
    assert pairs(rewritten(content, (b"<v />", b"<v>7</v>"))) == [(1, 3), (1, 5), (2, 7)]


def test_percentages():
    content = workbook([("t", "y"), (1, 0.07)], formatted("0.0%"))
    with pytest.raises(InputError, match=r"'7%' could mean 0.07 or 7.*percent="):
        read(content)
    assert pairs(content, percent="fraction") == [(1, 0.07)]
    assert pairs(content, percent="number") == [(1, 7)]
    assert pairs(workbook([("t", "y"), (1, 7)], formatted('0" %"'))) == [(1, 7)]


def test_hidden_rows_are_read_with_a_warning():
    content = workbook(TABLE, lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True))
    with pytest.warns(BedWarning, match=r"hidden.*line 3"):
        assert pairs(content) == BOTH


def test_a_sheet_that_declares_too_few_rows_is_read_whole():
    assert pairs(rewritten(workbook(TABLE), (b'ref="A1:B3"', b'ref="A1:B2"'))) == BOTH


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: workbook([*TABLE, (datetime.time(8, 30), 1)]), "line 4.*date or a time"),
        (lambda: workbook([*TABLE, (datetime.timedelta(hours=30), 1)]), "date or a time"),
        (lambda: workbook([*TABLE, (1, datetime.date(2024, 2, 3))]), "date or a time"),
        (lambda: workbook([*TABLE, (1, "#DIV/0!")]), "spreadsheet's error"),
        (lambda: workbook([*TABLE, (1, "1.234")]), "could mean.*decimal="),
        (lambda: workbook([("t", "y", "MDV"), (0, 0, "=IF(A2=0,1,0)")]), "column 'MDV'"),
        (lambda: workbook([("time", "y")]), "no column named 't'"),
        (lambda: workbook([]), "is empty"),
        (lambda: workbook(TABLE)[:-40], "damaged"),
        (lambda: rewritten(workbook(TABLE), (b'<row r="3"', b'<row r="2"')), "out of order"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(600), r"old \.xls.*save it as \.xlsx"),
        (lambda: pack({"content.xml": b""}), r"\.ods.*save it as \.xlsx"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        read(make())


def test_a_format_that_shows_a_sign_censors_the_value():
    assert read(workbook(TABLE, formatted('"<"0.0'))).y.readings[0, 0] == "<3.2"
