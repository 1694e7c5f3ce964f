"""Dates and times of day in any spelling, as clock times and offsets from UTC."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pandas.api.types import union_categoricals

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources.cells import EPOCH, ROWS_AT_ONCE
from atmos_dagster.sources.gauge import zones
from atmos_dagster.sources.gauge.names import mostly
from atmos_dagster.sources.gauge.readings import HOUR, MIDNIGHT

NUMERIC_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)(?!\d)"
PACKED = r"^((?:1[789]|2[01])\d\d(?:0[1-9]|1[0-2])[0-3]\d)[T :]?([0-2]\d):?([0-5]\d)?([0-5]\d)?(Z?)$"  # 202401310700
ZONE_LABEL = re.compile(r" ?\b(?![AP]M\b)([A-Z]{3,4})$")
FEWEST_MILLISECONDS = 1e11


def _day_first(text: pd.Series, settings: GaugeSettings, path: Path) -> bool:
    if settings.date_order:
        return settings.date_order == "day-first"
    parts = text.str.extract(NUMERIC_DATE).dropna().astype(int)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        raise OpenSettingError(
            f"{path}: dates such as {text[parts.index[0]]!r} could have the day or the month "
            'first. Set `date_order` to "day-first" or "month-first".',
            "date_order",
            "Are the dates day-first or month-first?",
        )
    return bool(day_first)


def _dates(text: pd.Series, settings: GaugeSettings, path: Path) -> pd.Series:
    if text.str.match(NUMERIC_DATE).any():
        month_first = r"\2/\1/\3" if _day_first(text, settings, path) else r"\1/\2/\3"
        text = text.str.replace(NUMERIC_DATE, month_first, regex=True)
        text = text.mask(text.str.match(r"(1[3-9]|[23]\d)/\d\d?/"), "")  # the parser would swap day and month
    is_whole_date = text.str.contains(r"\d.*\d.*\d") & ~text.str.fullmatch(r"\d{1,7}|\d{4}\D\d\d?|\D+\d{4}")
    dates = pd.to_datetime(text.where(is_whole_date), format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
    two_digit_future = (dates > pd.Timestamp.now() + pd.Timedelta(days=2)) & ~text.str.contains(r"\d{4}")
    return dates.mask(two_digit_future, dates - pd.DateOffset(years=100))


def _clock(text: str) -> tuple[pd.Timedelta, pd.Timedelta | None]:
    """The time since midnight, and any offset from UTC."""
    days = int(text.startswith("24:"))
    text = re.sub(r"(UTC|GMT)(?=[-+])", "", re.sub("^24:", "00:", text))  # the parser reads UTC+2 as two hours west
    moment = pd.to_datetime(f"{MIDNIGHT.date()} {text}".strip(), errors="coerce")
    if pd.isna(moment):
        return pd.NaT, None
    return moment.tz_localize(None) - MIDNIGHT + pd.Timedelta(days=days), moment.utcoffset()


def _clocks(texts: pd.Index) -> tuple[pd.TimedeltaIndex, pd.TimedeltaIndex]:
    parsed = [_clock(ZONE_LABEL.sub("", text)) for text in texts]
    since_midnight, offsets = (pd.to_timedelta(list(each)).as_unit("us") for each in zip(*parsed, strict=True))
    labelled = zones.offsets_of([found[1] if (found := ZONE_LABEL.search(text)) else "" for text in texts])
    return since_midnight, offsets.where(offsets.notna(), labelled)


def _in_slices(text: pd.Series) -> Iterator[pd.Series]:
    """Each change to millions of texts makes a copy of them all."""
    return (text.iloc[first : first + ROWS_AT_ONCE] for first in range(0, len(text), ROWS_AT_ONCE))


def _day_and_clock(text: pd.Series) -> tuple[pd.Categorical, pd.Categorical]:
    if mostly(text, PACKED):
        text = text.str.replace(PACKED, r"\1 \2:\3:\4\5", regex=True)
        text = text.str.replace(r":(Z?)$", r":00\1", regex=True).str.replace("::", ":00:", regex=False)
    day = text.str.replace(r"[ T,]*\d\d?:\d\d.*$", "", regex=True)
    clock = text.str.replace(r"^[^:]*(?:$|[^\d:])", "", regex=True)  # thrice as quick as keeping a group
    return pd.Categorical.from_codes(*day.factorize()), pd.Categorical.from_codes(*clock.factorize())


def _written_out(text: pd.Series, settings: GaugeSettings, path: Path) -> tuple[pd.Series, pd.Series | None]:
    """Dates and times of day repeat, so each is parsed once however long the record."""
    days, clocks = map(union_categoricals, zip(*map(_day_and_clock, _in_slices(text)), strict=True))
    stamps = _dates(pd.Series(days.categories), settings, path).to_numpy("datetime64[us]")[days.codes]
    since_midnight, offsets = _clocks(clocks.categories)
    stamps += since_midnight.to_numpy()[clocks.codes]
    utc_offset = pd.Series(offsets.to_numpy()[clocks.codes], text.index, copy=False) if offsets.notna().any() else None
    return pd.Series(stamps, text.index, copy=False), utc_offset


def _from_epoch(text: pd.Series) -> pd.Series:
    counts = text.where(text.str.fullmatch(EPOCH)).astype("double[pyarrow]").astype(float)
    milliseconds = counts.mask(counts < FEWEST_MILLISECONDS, counts * 1000).round()
    return pd.to_datetime(milliseconds, unit="ms").dt.as_unit("us")


def _is_epoch(text: pd.Series) -> bool:
    """Ten digits that all spell a date and an hour are that, and no count of seconds."""
    return mostly(text, f"^{EPOCH}$") and text.iloc[:: len(text) // 5000 + 1].str.match(PACKED).mean() < 0.9


def parse_stamps(text: pd.Series, settings: GaugeSettings, path: Path) -> tuple[pd.Series, pd.Series | None]:
    """Clock times as written, and their offsets from UTC if any states one."""
    if _is_epoch(text):
        stamp, utc_offset = pd.concat(map(_from_epoch, _in_slices(text))), pd.Series(0 * HOUR, text.index, "m8[us]")
    else:
        stamp, utc_offset = _written_out(text, settings, path)
    for line, cell in text[stamp.isna()].head(1).items():
        raise InputError(f"{path}, line {line}: {cell!r} is not a date. Write it like 2024-01-31 or 2024-01-31 07:00.")
    return stamp, utc_offset
