"""Find the table in a text file or workbook as people save it: any separator, with titles, blank rows and totals."""

import csv
import gzip
import io
import itertools
import re
import unicodedata
import zlib
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources import workbook

MAX_BYTES = 300_000_000
HEAD_LINES, LONGEST_NOTES = 300, 40
SEPARATORS = (";", "\t", "|", ",", " ")  # commas and spaces also turn up inside cells, so they come last
UNKNOWN_WORDS = ("", "na", "n/a", "nan", "null", "none", "m", "missing", "-", "--", "---", "?", "#n/a")
NO_DATA = r"#(?!n/a|div/0|value!|ref!|num!|name\?)|```|(grand )?totals?:?$|sum:?$"
VALUE = re.compile(r"[-+.]?\d|[A-Za-z]{3,9}[.,]? ?\d\d?\b.*\d\d")
# A date in any spelling has a year in it, or three short numbers.
DATED = re.compile(r"(?<![\d.,])(1[789]|20|21)\d\d(\d{4,10})?(?!\d)|\d{1,2}[-/.]\w{1,9}[-/.]\d\d(\d\d)?(?!\d)")


def _sheet_text(path: Path, sheet: str | None) -> str:
    sheets = workbook.read_sheets(path)
    if sheet is None:
        heads = {name: text.split("\n", HEAD_LINES)[:HEAD_LINES] for name, text in sheets.items()}
        found = [name for name, head in heads.items() if _header_rows(head, ";", VALUE)]
        # A sheet of notes may look like a table, but a short one.
        found = [name for name in found if len(heads[name]) > LONGEST_NOTES] or found
    else:
        found = [name for name in sheets if name.strip().lower() == sheet.strip().lower()]
    if len(found) != 1:
        choices = ", ".join(map(repr, found or sheets))
        cause = f"it has no sheet {sheet!r}" if sheet else f"{len(found) or 'no'} sheets hold a table with a header"
        raise OpenSettingError(
            f"{path}: {cause}. Set `sheet` to one of {choices}.", "sheet", f"Which sheet ({choices})?"
        )
    return sheets[found[0]]


def _file_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or download it again.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_BYTES // 10**6} MB. Keep only the columns that are used.")
    # The guesses come best first, but other encodings hardly ever happen to be valid UTF-8.
    decoded = min(from_bytes(content), key=lambda guess: "utf_8" not in guess.could_be_from_charset, default=None)
    if decoded is None:
        raise InputError(f"{path} is not a text file. Save the table as CSV.")
    return str(decoded)


def read_table_text(path: Path, sheet: str | None = None) -> str:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths in atmos.toml are relative to that file.")
    text = _sheet_text(path, sheet) if path.suffix.lower() in workbook.SUFFIXES else _file_text(path)
    text = unicodedata.normalize("NFKC", text)
    if not text.strip():
        raise InputError(f"{path} is empty. Export it again.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("−", "-")


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])]


def _header_rows(head: list[str], separator: str, data: re.Pattern[str]) -> dict[int, list[str]]:
    """The rows of names above the first long run of data rows; export details make only short runs."""
    rows = {at: row for at, line in enumerate(head) if len(row := _split(line, separator)) > 1 and any(row)}
    runs = [
        (is_names, list(numbers))
        for is_names, numbers in itertools.groupby(rows, lambda at: not any(map(VALUE.match, rows[at])))
    ]
    tables = [
        (names, filled)
        for (is_names, names), (_, body) in itertools.pairwise(runs)
        if is_names and (filled := [at for at in body if any(map(data.search, rows[at]))])
    ]
    for names, filled in tables:
        if 2 * len(filled) > max(len(each) for _, each in tables):
            fitting = [at for at in names[-3:] if abs(len(rows[at]) - len(rows[filled[0]])) <= 1] or names[-1:]
            fullest = max(fitting, key=lambda at: sum(map(bool, rows[at])))
            return {at: rows[at] for at in fitting if at >= fullest}
    return {}


def read_cells(text: str, path: Path, dated: bool = True) -> pd.DataFrame:
    """The table's cells as text, indexed by line number. Names and units on several rows are joined."""
    lines = text.split("\n")
    head = [line.lstrip("# ") for line in lines[:HEAD_LINES]]
    for separator in SEPARATORS:
        if header := _header_rows(head, separator, DATED if dated else VALUE):
            break
    else:
        dates = " such as date,precip_mm and dates such as 2024-01-31 (not spreadsheet serial numbers)" * dated
        raise InputError(f"{path}: no row of column names followed by data was found. The table needs a header{dates}.")
    names = [" ".join(filter(None, parts)) for parts in itertools.zip_longest(*header.values(), fillvalue="")]
    body = io.StringIO("\n".join(lines[max(header) + 1 :]))
    try:
        cells = pd.read_csv(
            body, sep=separator, header=None, names=range(len(names) + 1), dtype=str, na_filter=False,
            skip_blank_lines=False, skipinitialspace=True, index_col=False,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        raise InputError(f"{path}: its rows do not all fit the header ({str(error).strip()}). Mend that row.") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += max(header) + 2
    cells = cells[cells.ne("").any(axis=1) & ~cells[0].str.match(NO_DATA, case=False)]
    for line in cells.index[cells.pop(len(names)) != ""][:1]:
        raise InputError(
            f"{path}, line {line}: it has more cells than the header. With a decimal comma, separate the columns "
            "by semicolons."
        )
    repeated_header = cells[0].isin([row[0] for row in header.values() if row[0]])
    cells.columns = pd.Index([name if names.count(name) == 1 else f"{name} #{at + 1}" for at, name in enumerate(names)])
    return cells[~repeated_header]
