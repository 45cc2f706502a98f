"""Writing small observation files and workbooks, and reading them back."""

import io
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

from openpyxl import Workbook

from botorch_bed.sheets import read_design, read_observations
from botorch_bed.space import DesignSpace

TIME = DesignSpace({"t": (0, 24)})


@contextmanager
def saved(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lab.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        yield path


def read(content, space=TIME, outcomes=("y",), **options):
    with saved(content) as path:
        return read_observations(path, space, outcomes, **options)


def pairs(content, **options):
    """Each measurement as its settings followed by its outcomes."""
    found = read(content, **options)
    return [(*x, *y) for x, y in zip(found.design.tolist(), found.y.tolist(), strict=True)]


def times(content, space=TIME, **options):
    with saved(content) as path:
        return read_design(path, space, **options).flatten().tolist()


def workbook(rows, edit=lambda sheet: None, **more_sheets):
    """The bytes of a workbook whose first sheet, "Data", has been handed to `edit`."""
    book, content = Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, cells in {"Data": rows, **more_sheets}.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    edit(book["Data"])
    book.save(content)
    return content.getvalue()


def unpack(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(parts):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, part in parts.items():
            # With no date, the same parts always give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), part, zipfile.ZIP_DEFLATED, 1)
    return content.getvalue()


def rewritten(content, *changes):
    """The workbook with each (old, new) replaced in its XML, as another program would write it."""
    parts = unpack(content)
    for old, new in changes:
        assert any(old in part for part in parts.values()), old
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    return pack(parts)
