"""A daily record laid out as a calendar: a row for each month and a column for each day, or the other way round."""

import calendar
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources.cells import SEPARATORS, Table, find_table, head_of, split
from atmos_dagster.sources.gauge.names import matching, mostly, words
from atmos_dagster.sources.gauge.stamps import parse_stamps
from atmos_dagster.sources.gauge.times import DAY_NAME, MONTH, YEAR

MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
YEAR_AND_MONTH = re.compile(r"(1[789]|20)\d\d,(0?[1-9]|1[0-2])")
DAY_COLUMN = re.compile(r"([^\W\d]*) ?0?([1-9]|[12]\d|3[01])")


def without_header(content: bytes, path: Path) -> Table | None:
    """Lines of a year, a month and its days' values, under nothing but a title."""
    lines = head_of(content)
    for separator in SEPARATORS:
        rows = [split(line.decode().strip(), separator) for line in lines]
        months = {
            at: row
            for at, row in enumerate(rows)
            if 30 <= len(row) <= 33 and YEAR_AND_MONTH.fullmatch(",".join(row[:2]))
        }
        title = rows[: min(months, default=0)]
        if len({tuple(row[:2]) for row in months.values()}) == len(months) > 0 and all(len(row) < 30 for row in title):
            header = separator.join(["year", "month", *map(str, range(1, 32))]).encode()
            table = find_table(b"\n".join([header, content[sum(map(len, lines[: len(title)])) :]]), path)
            preamble = [line.decode().strip() for line in lines[: len(title)]]
            return replace(table, preamble=preamble, first_line=len(title) + 1)
    return None


def value_columns(table: Table) -> dict[str, int]:
    """Each column of a calendar, with the number of its day or month. Empty for any other table."""
    by_prefix: dict[str, dict[str, int]] = {}
    for name in table.names:
        if found := DAY_COLUMN.fullmatch(words(name)):
            by_prefix.setdefault(found[1], {})[name] = int(found[2])
    days = [each for each in by_prefix.values() if len(each) == 31]
    months = {name: MONTHS[words(name)[:3]] for name in table.names if words(name)[:3] in MONTHS}
    return days[0] if len(days) == 1 else months if sorted(months.values()) == list(range(1, 13)) else {}


def _row_dates(cells: pd.DataFrame, by_day: bool, settings: GaugeSettings, path: Path) -> pd.DataFrame:
    """The year of each row, and its month or day."""
    other = "month" if by_day else "day"
    years, others = matching(cells, YEAR), matching(cells, MONTH if by_day else DAY_NAME)
    if years and others:
        text = cells[others[0]]
        number = pd.to_numeric(text, errors="coerce").fillna(text.str.lower().str[:3].map(MONTHS))
        return pd.DataFrame({"year": pd.to_numeric(cells[years[0]], errors="coerce"), other: number})
    for name in matching(cells, "dat|month") if by_day else ():
        text = cells[name] + "-01" if mostly(cells[name], r"^\d{4}-\d\d$") else cells[name]
        first_days = parse_stamps(text, settings, path)[0]
        if (first_days.dt.day == 1).all():
            return pd.DataFrame({"year": first_days.dt.year, "month": first_days.dt.month})
    raise InputError(
        f"{path} is laid out as a calendar, but its rows do not say their year and {other}. Give it columns of those "
        "names; if it has a column of dates, check `date_order`."
    )


def unfold(table: Table, cells: pd.DataFrame, settings: GaugeSettings) -> tuple[pd.Series, pd.Series]:
    """The date and the cell of every day."""
    columns = value_columns(table)
    by_day = len(columns) == 31
    rows = _row_dates(cells, by_day, settings, table.path)
    parts = [
        rows.assign(**{"day" if by_day else "month": number}, cell=cells[name]) for name, number in columns.items()
    ]
    days = pd.concat(parts).sort_index(kind="stable")
    dates = pd.to_datetime(days[["year", "month", "day"]].reset_index(drop=True), errors="coerce").set_axis(days.index)
    is_rain = pd.to_numeric(days["cell"].str.replace(",", "."), errors="coerce").between(0, 99, "neither")
    for line, cell in days["cell"][dates.isna() & is_rain & days.notna().all(axis=1)].head(1).items():
        raise InputError(
            f"{table.path}, line {line}: it has {cell} on a day that does not exist, as if a cell were shifted. "
            "Correct the row."
        )
    return dates.dropna().dt.as_unit("us"), days["cell"][dates.notna()].rename("the days")
