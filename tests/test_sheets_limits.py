"""An oversized table is refused before it takes much more memory than the file itself."""

import tracemalloc

import pytest
from sheet_files import TIME, pack, read, rewritten, saved, unpack, workbook

from botorch_bed.core.errors import InputError
from botorch_bed.sheets import read_observations

SMALL = [("t", "y"), (1, 2.5)]
WIDE = "t,y" + ",x" * 50 + "\n" + ("1.5" + ",2.5" * 51 + "\n") * 25_000


def with_rows(xml):
    return rewritten(workbook(SMALL), (b"</sheetData>", xml + b"</sheetData>"))


@pytest.mark.parametrize(
    ("make", "message", "megabytes"),
    [
        (lambda: "t,y\n" + "1,2\n" * 12_000_000, "too many rows", 52),
        (lambda: "t,y\n1,2" + "\n" * 5_000_000, "too many rows", 52),
        (lambda: WIDE, "too many rows", 52),
        (lambda: WIDE.replace(",", " "), "too many rows", 52),
        (lambda: b"1" * 50_000_001, "larger than the limit", 1),
        (lambda: "t,y\n1,2" + "," * 2_000_000, "line 2: this line is longer", 52),
        (lambda: "t,y\n1,2" + "," * 20_000, "line 2: this row has 20,002 cells", 52),
        (lambda: pack(unpack(workbook(SMALL)) | {"x.xml": bytes(51_000_000)}), "unpacks to", 52),
        (lambda: with_rows(b"<row><c><v>1</v></c></row>" * 300_000), "too many rows", 52),
        (lambda: with_rows(b'<row r="99999999"/>'), "too many rows", 52),
        (lambda: with_rows(b'<row><c r="XFD1"/></row>' * 4000), "span more than", 52),
    ],
)
def test_an_oversized_table_is_refused_in_little_memory(make, message, megabytes):
    with saved(make()) as path:
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match=message):
                read_observations(path, TIME, ["y"])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    # Reading a file of any size reserves the 50 MB that it may hold.
    assert peak < megabytes * 1e6


def test_the_largest_table_is_read_with_its_units_and_summary():
    assert len(read("id,t,y\n,h,mg\n" + "a,1,2\n" * 20_000 + "Mean,1,2\n").y) == 20_000
