"""The columns of a gauge table that tell when each value ends, and how long it was measured."""

from dataclasses import astuple, dataclass, replace

import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources.cells import DATED, Table
from atmos_dagster.sources.gauge.names import choose, matching, mostly, without_point_zero, words
from atmos_dagster.sources.gauge.readings import DAY, HOUR, MINUTE

CLOCK = r"^\d{1,2}:\d\d"
WITH_UNIT = r"( ?\(.*\)| (utc|gmt|ut|lst|local)\b.*)?$"
YEAR, MONTH = "^(year|yr|yyyy|jahr|ann[eé]e|a[nñ]o)$", "^(month|mo|mon|monat|mois|mes|mês)$"
DAY_NAME = "^(day|dy|dd|tag|jour|d[ií]a)$"
HOUR_NAME = f"^((utc|lst|local) )?(hours?|hr|hh|h|time|hhmm|hrmn|uur|hora|heure|stunde|hour ending){WITH_UNIT}"
MINUTE_NAME = f"^(minutes?|mi|mn){WITH_UNIT}"
START_NAME = r"\b(start|begin|from|von\b|från|fra\b|d[eé]but|desde|inicio|van\b)"
END_NAME = r"\b(end(s|e|ed|ing|date|time|datetime)?|stop|to|until|bis|till?|fin|hasta|tot)\b"
OTHER_MOMENT_NAME = r"max|min\b|gust|peak|sun|high|low|duration"
ZONE_NAME = r"^(tz( cd)?|time ?zone|zone|utc offset)$"
PERIOD_NAME = r"period|\b(day|hour) c(ou)?nt|days( of)? accum|accum\w* days|^(n|no\.?|num|number)? ?(of )?days$|^dapr$"
FEWEST_READ_AT_ONE_TIME = 0.2


@dataclass(frozen=True)
class Moment:
    """The columns that together give one time."""

    date: str  # or the year, if there are a month and a day
    month: str | None = None
    day: str | None = None
    clock: str | None = None
    hour: str | None = None
    minute: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in astuple(self) if name is not None]

    def text(self, cells: pd.DataFrame) -> pd.Series:
        cells = cells[self.columns].apply(without_point_zero)
        text = cells[self.date]
        if self.month is not None and self.day is not None:
            text = text + "-" + cells[self.month].str.zfill(2) + "-" + cells[self.day].str.zfill(2)
        if self.clock is not None:
            return (text + " " + cells[self.clock]).str.strip()
        if self.hour is not None:
            digits = cells[self.hour].str.replace(r" ?(UTC|Z|h)$", "", regex=True)
            digits = digits.str.zfill(4) if digits.str.fullmatch(r"\d{3,4}").any() else digits.str.zfill(2) + "00"
            minutes = digits.str[2:] if self.minute is None else cells[self.minute].str.zfill(2)
            return text + " " + digits.str[:2] + ":" + minutes
        if self.minute is not None:  # of the day
            clocks = {str(minute): " {:02}:{:02}".format(*divmod(minute, 60)) for minute in range(24 * 60 + 1)}
            return text + cells[self.minute].map(clocks).fillna(" ?:?").astype(str)
        return text


def _first(names: list[str]) -> str | None:
    return next(iter(names), None)


def _with_clock(moment: Moment, sample: pd.DataFrame, side: str) -> Moment:
    """Add the column with the time of day. Of several, the right one is named like the date or matches `side`."""
    dates = moment.text(sample)
    if mostly(dates, r"\d:\d\d|\d{9}"):
        return moment
    others = [name for name in sample.columns.drop(moment.columns) if not matching([name], OTHER_MOMENT_NAME)]
    others.sort(key=lambda name: words(name).split()[:1] != words(moment.date).split()[:1])
    clocks = [name for name in others if mostly(sample[name], CLOCK)]
    if dates.is_unique:  # beside a daily value, a time that keeps changing is that of something else
        clocks = [name for name in clocks if sample[name].value_counts(True).max() >= FEWEST_READ_AT_ONE_TIME]
    if clocks:
        return replace(moment, clock=(matching(clocks, side) or clocks)[0])
    hour = _first([name for name in matching(others, HOUR_NAME) if mostly(sample[name], r"^\d{1,4}(\.0| ?UTC|Z|h)?$")])
    minute = _first([name for name in matching(others, MINUTE_NAME) if mostly(sample[name], r"^\d{1,4}(\.0)?$")])
    return replace(moment, hour=hour, minute=minute)


def _date_in_parts(names: list[str]) -> Moment | None:
    year, month, day = (_first(matching(names, pattern)) for pattern in (YEAR, MONTH, DAY_NAME))
    if month is None and matching(names, "^yyyy$"):  # else mm is the amount
        month = _first(matching(names, "^mm$"))
    return Moment(year, month, day) if year and month and day else None


def _dated(sample: pd.DataFrame) -> list[str]:
    """Not the columns of years, nor those of station numbers that could be dates or epoch times."""
    return [
        name
        for name in sample
        if mostly(sample[name], DATED.pattern)
        and mostly(sample[name], r"^(?!\d{1,7}([.,]\d+)?$|[A-Z0-9]{11}$)")
        and not (matching([name], r"station|site|\bid\b|num|serial") and mostly(sample[name], r"^\d+$"))
    ]


def find_moments(table: Table, sample: pd.DataFrame, settings: GaugeSettings) -> tuple[Moment, Moment | None]:
    """The columns of the stamps and, if those end periods whose starts are given too, of the starts."""
    dated = _dated(sample)
    starts = matching(dated, START_NAME)
    ends = [name for name in matching(dated, END_NAME) if name not in starts]
    moment = None if settings.time_column or ends else _date_in_parts(table.names)
    if moment is None:
        name = choose(table, ends or dated, settings.time_column, "time_column")
        # With dates alone, `day_ends` may be meant of the start's.
        is_timed_start = name in starts and not mostly(sample[name], r"^[^:]*([ T]00:00.*)?$")
        moment = Moment(ends[0] if is_timed_start and len(ends) == 1 else name)
    has_start = moment.date in ends and len(starts) == 1
    start = _with_clock(Moment(starts[0]), sample, START_NAME) if has_start else None
    moment = _with_clock(moment, sample, END_NAME)
    if moment.clock and matching([moment.clock], END_NAME) and not start:
        for name in matching(sample, START_NAME):
            if mostly(sample[name], CLOCK) and (sample[name] > sample[moment.clock]).any():
                raise InputError(
                    f"{table.path}: some periods from {name!r} to {moment.clock!r} pass midnight, and {moment.date!r} "
                    "could be the date of either. Give the date and time of each period's end in one column."
                )
    return moment, start


def marks_start(moment: Moment) -> bool:
    return bool(matching(moment.columns, START_NAME)) and not matching(moment.columns, END_NAME)


def zone_column(table: Table) -> str | None:
    return _first(matching(table.names, ZONE_NAME))


def period_column(sample: pd.DataFrame) -> str | None:
    names = [name for name in matching(sample, PERIOD_NAME) if not matching([name], "snow|wave|return")]
    return _first([name for name in names if (sample[name] == "").all() or mostly(sample[name], r"^\d{1,4}(\.0+)?$")])


def periods(cells: pd.Series, is_daily: bool) -> pd.Series | None:
    """From a column of numbers of days, hours or minutes; None if it turns out to hold something else."""
    counts = pd.to_numeric(cells, errors="coerce").where(lambda each: each.between(1, 9998))
    for pattern, unit in ((r"day|dapr", DAY), (r"hour|\bhr?s?\b", HOUR), (r"\bmin", MINUTE)):
        if matching([str(cells.name)], pattern):
            return counts * unit
    if is_daily and counts.notna().any() and (counts.dropna() == 24).mean() > 0.5:
        return counts * HOUR
    is_numbering = counts.count() > 3 and counts.dropna().is_unique and counts.is_monotonic_increasing
    return counts * DAY if is_daily and not is_numbering else None
