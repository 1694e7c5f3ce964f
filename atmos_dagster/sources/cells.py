"""Find the table in a text file or workbook as people save it: any separator, with titles, blank rows and totals."""

import csv
import io
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources import text, workbook

HEAD_LINES, LONGEST_NOTES = 300, 40
ROWS_AT_ONCE = 200_000
SEPARATORS = (";", "\t", "|", ",", " ")  # commas and spaces also turn up inside cells, so they come last
UNKNOWN_WORDS = ("", "na", "n/a", "nan", "null", "none", "m", "missing", "-", "--", "---", "?", "#n/a")
REMARK = r"#|```|(grand )?totals?:?$|sum:?$"
SPREADSHEET_ERROR = r"#(n/a|div/0|value!|ref!|num!|name\?)"
VALUE = re.compile(r"[-+.]?\d|[A-Za-z]{3,9}[.,]? ?\d\d?\b.*\d\d")
EPOCH = r"\d{9,10}(\d{3})?(\.\d+)?"  # seconds or milliseconds since 1970
# A date in any spelling has a year in it, or three short numbers.
DATED = re.compile(
    rf"(?<![\d.,])(1[789]|20|21)\d\d(\d{{4,10}})?(?!\d)|\d{{1,2}}[-/.]\w{{1,9}}[-/.]\d\d(\d\d)?(?!\d)|^{EPOCH}$"
)
COLUMN_TYPE = re.compile(
    r"\d*[sdn]|str(ing)?|text|char|(float|int|datetime)\d*|double|integer|real|num(ber|eric)|date|time(stamp)?",
    re.IGNORECASE,
)
TIME_NAME = re.compile(r"^(date|time|day|year)(?!.?zone)", re.IGNORECASE)
DAYS_OF_A_MONTH = ",".join(map(str, range(1, 32)))


@dataclass(frozen=True)
class Table:
    """A table whose header has been found. A large one is cheap until its cells are asked for."""

    path: Path
    preamble: list[str]  # the lines above the header
    header: list[list[str]]  # names, and perhaps rows of units
    separator: str
    first_line: int
    body: memoryview

    @property
    def names(self) -> list[str]:
        """Names and units on several rows are joined."""
        names = [" ".join(filter(None, parts)) for parts in itertools.zip_longest(*self.header, fillvalue="")]
        return [name if names.count(name) == 1 else f"{name} #{at + 1}" for at, name in enumerate(names)]

    def _data_rows(self, cells: pd.DataFrame) -> pd.DataFrame:
        cells = cells.fillna("").apply(lambda column: column.str.strip())
        cells.index += self.first_line
        is_remark = cells[0].str.match(REMARK, case=False) & ~cells[0].str.match(SPREADSHEET_ERROR, case=False)
        cells = cells[cells.ne("").any(axis=1) & ~is_remark]
        for line in cells.index[cells.pop(len(self.names)) != ""][:1]:
            raise InputError(
                f"{self.path}, line {line}: it has more cells than the header. With a decimal comma, separate the "
                "columns by semicolons."
            )
        is_repeated_header = cells[0].isin([row[0] for row in self.header if row[0]])
        return cells[~is_repeated_header]

    def cells(self, wanted: Collection[str] | None = None, most_rows: int | None = None) -> pd.DataFrame:
        """Some columns or all, as text and indexed by line number."""
        names = self.names
        kept = [at for at, name in enumerate(names) if wanted is None or name in wanted]
        # The parser pads short rows to the first, so that one is made up, with a spare cell that catches any excess.
        content = b"".join([self.separator.join("x" * (len(names) + 1)).encode(), b"\n", self.body])
        try:
            with pd.read_csv(
                io.BytesIO(content), sep=self.separator, header=0, names=range(len(names) + 1),
                usecols=sorted({0, *kept, len(names)}), dtype=str, na_filter=False, skip_blank_lines=False,
                skipinitialspace=True, index_col=False, nrows=most_rows, chunksize=ROWS_AT_ONCE,
            ) as chunks:  # fmt: skip
                cells = pd.concat(self._data_rows(chunk)[kept] for chunk in chunks)
        except pd.errors.ParserError as error:
            raise InputError(
                f"{self.path}: its rows do not all fit the header ({str(error).strip()}). Mend that row."
            ) from None
        return cells.set_axis([names[at] for at in kept], axis=1)


def head_of(content: bytes) -> list[bytes]:
    return list(itertools.islice(io.BytesIO(content), HEAD_LINES))


def split(line: str, separator: str) -> list[str]:
    row = csv.reader([line[:10_000].rstrip("\n")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(row, [])]


def _is_names(row: list[str]) -> bool:
    return not any(map(VALUE.match, row)) or DAYS_OF_A_MONTH in ",".join(cell.lstrip("0") for cell in row)


def _is_types(row: list[str]) -> bool:
    """As in `5s 20d 14n` or `string,float`. A bare width may be among them."""
    typed = [cell for cell in row if COLUMN_TYPE.fullmatch(cell)]
    return 2 * len(typed) >= len(row) and all(cell in typed or cell.isdigit() for cell in row if cell)


def _header_rows(head: list[str], separator: str, data: re.Pattern[str]) -> dict[int, list[str]]:
    """The rows of names above the first long run of data rows; export details make only short runs."""
    rows = {at: row for at, line in enumerate(head) if len(row := split(line, separator)) > 1 and any(row)}
    # USGS names columns by number, so there only the row of types shows which is the header.
    typed = {at for at in rows if at + 1 in rows and _is_types(rows[at + 1]) and len(rows[at]) == len(rows[at + 1])}
    typed = {at for at in typed if not any(map(data.fullmatch, rows[at]))}
    is_names = {at: at in typed or at - 1 in typed or _is_names(row) for at, row in rows.items()}
    runs = [(kind, list(numbers)) for kind, numbers in itertools.groupby(rows, is_names.get)]
    tables = [
        (names, filled)
        for (kind, names), (_, body) in itertools.pairwise(runs)
        if kind and (filled := [at for at in body if any(map(data.search, rows[at]))])
    ]
    for names, filled in tables:
        if 2 * len(filled) > max(len(each) for _, each in tables):
            fitting = [at for at in names[-3:] if abs(len(rows[at]) - len(rows[filled[0]])) <= 1] or names[-1:]
            # In a narrow table, details such as `Station,Hanover` fit as well.
            timed = [at for at in fitting if data is DATED and any(map(TIME_NAME.search, rows[at]))]
            fitting = [at for at in fitting if at >= min(timed, default=0)]
            fullest = max(fitting, key=lambda at: sum(map(bool, rows[at])))
            return {at: rows[at] for at in fitting if at >= fullest}
    return {}


def _single_column(head: list[str]) -> dict[int, list[str]]:
    """A list of times under its name, as in a log of tips."""
    filled = [at for at, line in enumerate(head) if line.strip()]
    timed = [at for at in filled if DATED.search(head[at].strip()) and VALUE.match(head[at].strip('" '))]
    above = [at for at in filled if timed and at < timed[0]]
    return {above[-1]: [head[above[-1]].strip('" \n')]} if above else {}


def find_table(content: bytes, path: Path, dated: bool = True, may_be_list: bool = False) -> Table:
    lines = head_of(content)
    head = [re.sub(r"^[# ]*(?!,)", "", line.decode()) for line in lines]
    headers = ((separator, _header_rows(head, separator, DATED if dated else VALUE)) for separator in SEPARATORS)
    separator, header = next((each for each in headers if each[1]), ("", {}))
    if may_be_list and separator in ("", " ") and not any("  " in line for line in head):
        separator, header = "\t", _single_column(head)
    if not header:
        dates = " such as date,precip_mm and dates such as 2024-01-31 (not spreadsheet serial numbers)" * dated
        raise InputError(f"{path}: no row of column names followed by data was found. The table needs a header{dates}.")
    first, *units = header.values()
    widest = max(map(len, header.values()))
    body = memoryview(content)[sum(map(len, lines[: max(header) + 1])) :]
    preamble = [line.strip() for line in head[: min(header)]]
    names = [first + [""] * (widest - len(first)), *(row for row in units if not _is_types(row))]
    return Table(path, preamble, names, separator, max(header) + 2, body)


def _sheet_text(path: Path, sheet: str | None) -> str:
    sheets = workbook.read_sheets(path)
    if sheet is None:
        heads = {name: each.split("\n", HEAD_LINES)[:HEAD_LINES] for name, each in sheets.items()}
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


def read_content(path: Path, sheet: str | None = None) -> bytes:
    """A text file or one sheet of a workbook, as UTF-8."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths in atmos.toml are relative to that file.")
    is_workbook = path.suffix.lower() in workbook.SUFFIXES
    content = text.normalised(_sheet_text(path, sheet)) if is_workbook else text.read_utf8(path)
    if not content or content.isspace():
        raise InputError(f"{path} is empty. Export it again.")
    return content
