"""A gauge table: times and amounts, under whatever names and among whatever other columns."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from atmos_dagster.config import GaugeSettings, parse_day_ends
from atmos_dagster.errors import InputError
from atmos_dagster.sources.cells import DATED, Table, find_table
from atmos_dagster.sources.gauge import amounts, matrix, selection, times, zones
from atmos_dagster.sources.gauge.names import matching, mostly
from atmos_dagster.sources.gauge.readings import DAY, Account, Claims, Readings
from atmos_dagster.sources.gauge.stamps import parse_stamps

SAMPLE_ROWS = 5000
LONGEST_FOOTER = 50


@dataclass(frozen=True)
class Columns:
    """The names of those that are used. A large table's others are never loaded."""

    stamp: times.Moment
    start: times.Moment | None
    zone: str | None
    period: str | None
    station: str | None
    amount: str | None = None
    flag: str | None = None

    @property
    def names(self) -> list[str]:
        single = (self.zone, self.period, self.station, self.amount, self.flag)
        starts = self.start.columns if self.start else []
        return [*self.stamp.columns, *starts, *(name for name in single if name is not None)]


def _find_columns(table: Table, settings: GaugeSettings) -> Columns:
    sample = table.cells(most_rows=SAMPLE_ROWS)
    found = Columns(
        *times.find_moments(table, sample, settings),
        times.zone_column(table),
        times.period_column(sample),
        selection.station_column(sample),
    )
    amount = amounts.find_column(table, sample.drop(columns=found.names), settings)
    flag = None if amount is None else amounts.flag_column(table, amount)
    return replace(found, amount=amount, flag=flag, period=None if found.period == amount else found.period)


def _without_footer(cells: pd.DataFrame, stamp: times.Moment, path: Path, account: Account) -> pd.DataFrame:
    """Drop the totals and notes under the last dated row."""
    tail = stamp.text(cells.tail(LONGEST_FOOTER))
    dated = [line for line, cell in tail.items() if DATED.search(cell)]
    if not dated and len(cells) <= LONGEST_FOOTER:
        raise InputError(f"{path}: {stamp.date!r} holds no dates. Write them like 2024-01-31.")
    kept = cells.loc[: dated[-1]] if dated else cells
    account.count(len(cells) - len(kept), "left out: under the last dated row")
    return kept


def _calendar(table: Table, settings: GaugeSettings, account: Account) -> Readings:
    allowed = selection.conditions(table.names, settings, table.path)
    cells = selection.select(table.cells(), allowed, table.path, account)
    stamp, values = matrix.unfold(table, cells, settings)
    account.state("Columns", "a calendar, with one for each day or month")
    amount_mm = amounts.read_mm(values, " ".join(table.preamble), settings, table.path, account)
    stations = selection.stations_in(cells.loc[stamp.index.unique()], selection.station_column(cells), allowed)
    return Readings(stamp, amount_mm, zone=zones.stated([], table.preamble), stations=stations)


def _with_starts(readings: Readings, start: pd.Series, is_timed: bool, settings: GaugeSettings) -> Readings:
    """A period given by two dates either includes its last date or ends on it."""
    period = (readings.stamp - start).dt.round("min")
    if not readings.claims.is_daily:
        return replace(readings, period=period)
    if (period == 0 * DAY).any():
        return replace(readings, period=period + DAY)
    if is_timed and not settings.day_ends:
        return replace(readings, period=period, claims=replace(readings.claims, is_daily=False))
    days_late = parse_day_ends(settings.day_ends or "00:00") // DAY  # "24:00" is then meant of the start's date
    return replace(readings, period=period, stamp=readings.stamp - days_late * DAY)


def _read_times(table: Table, cells: pd.DataFrame, columns: Columns, settings: GaugeSettings) -> Readings:
    """Readings that still lack their amounts."""
    text = columns.stamp.text(cells)
    stamp, utc_offset = parse_stamps(text, settings, table.path)
    if columns.zone is not None and utc_offset is None:
        which, labels = cells[columns.zone].factorize()
        utc_offset = pd.Series(zones.offsets_of(labels)[which], cells.index)
    is_daily = bool((stamp == stamp.dt.normalize()).all() and not mostly(text, "[ T]24:00"))
    claims = Claims(is_daily=is_daily, marks_start=times.marks_start(columns.stamp) and not is_daily)
    readings = Readings(stamp, pd.Series(), claims, utc_offset, zones.stated(columns.stamp.columns, table.preamble))
    if columns.start:
        start = parse_stamps(columns.start.text(cells), settings, table.path)[0]
        return _with_starts(readings, start, mostly(text, r"\d:\d\d"), settings)
    return replace(readings, period=None if columns.period is None else times.periods(cells[columns.period], is_daily))


def read_readings(content: bytes, settings: GaugeSettings, path: Path, account: Account) -> Readings:
    table = matrix.without_header(content, path) or find_table(content, path, may_be_list=bool(settings.tip_mm))
    if matrix.value_columns(table):
        return _calendar(table, settings, account)
    columns, allowed = _find_columns(table, settings), selection.conditions(table.names, settings, table.path)
    cells = _without_footer(table.cells([*columns.names, *allowed]), columns.stamp, path, account)
    cells = selection.select(cells, allowed, path, account)
    account.state("Time", " + ".join(map(repr, columns.stamp.columns)))
    readings = _read_times(table, cells, columns, settings)
    readings = replace(readings, stations=selection.stations_in(cells, columns.station, allowed))
    if columns.amount is None:
        account.state("Unit", f"a tip of {settings.tip_mm:g} mm in each row")
        return replace(readings, amount_mm=pd.Series(settings.tip_mm, cells.index))
    account.state("Amount", repr(columns.amount))
    amount_mm = amounts.read_mm(
        cells[columns.amount], amounts.legend_of(table, columns.amount), settings, path, account
    )
    if columns.flag is not None:
        amount_mm = amounts.without_accumulated(amount_mm, cells[columns.flag], account)
    claims = replace(
        readings.claims,
        period=amounts.claimed_period(columns.amount),
        is_rate=bool(matching([columns.amount], amounts.RATE_NAME)),
        is_running=bool(matching([columns.amount], amounts.RUNNING_NAME)),
    )
    return replace(readings, amount_mm=amount_mm, claims=claims)
