"""A spreadsheet's sheets as text, so that one reader finds the table in workbooks and text files alike."""

import csv
import io
import re
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from atmos_dagster.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED_BYTES, MAX_CELLS = 600_000_000, 30_000_000
EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def _is_too_large(path: Path) -> bool:
    """The reader allocates every cell up to a sheet's last, however few are filled."""
    if not zipfile.is_zipfile(path):
        return path.stat().st_size > MAX_UNPACKED_BYTES
    with zipfile.ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
            return True
        extents = [EXTENT.search(archive.open(each).read(4000)) for each in archive.infolist()]
    return any(
        int(each[2]) * sum((letter - 64) * 26**at for at, letter in enumerate(reversed(each[1]))) > MAX_CELLS
        for each in extents
        if each
    )


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):  # a time of day from 24:00 on
        return "{:02}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    if isinstance(cell, datetime):  # dragging a formula down leaves times a hair off
        return f"{cell + timedelta(seconds=0.5):%Y-%m-%d %H:%M:%S}"
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())


def read_sheets(path: Path) -> dict[str, str]:
    """Each sheet by its name, with a line for each row and semicolons between the cells."""
    sheets = {}
    try:
        if _is_too_large(path):
            raise InputError(
                f"{path} is above the limit of {MAX_CELLS:,} cells in a sheet or {MAX_UNPACKED_BYTES // 10**6} MB "
                "unpacked. Delete any stray cell far from the table, or save the table as CSV."
            )
        with CalamineWorkbook.from_path(path) as book:
            for name in (each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet):
                sheet, text = book.get_sheet_by_name(name, load_merged_cells=False), io.StringIO()
                rows = sheet.to_python(skip_empty_area=False)  # so that line numbers are row numbers
                csv.writer(text, delimiter=";", lineterminator="\n").writerows(map(_text, row) for row in rows)
                sheets[name] = text.getvalue()
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    return sheets
