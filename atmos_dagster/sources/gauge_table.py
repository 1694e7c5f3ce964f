"""A gauge table: a time column and an amount column, under whatever names."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources.cells import DATED, UNKNOWN_WORDS
from atmos_dagster.sources.readings import Readings

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4, "0.1mm": 0.1}
UNIT_SPELLINGS = {
    "0.1mm": r"0[.,]1 ?mm|1/10 ?mm|tenths?( of)?( an?)? (mm|millimet)",
    "mm": r"(?<![a-z])mm\b|millimet|(?<=precip)mm|(?<=rain)mm|\bkg[ /]?m|\bl/m",
    "cm": r"\bcm\b|centimet",
    "in": r"inch|\bin\W*$",
    "m": r"\bm\W*$|\bmet(re|er)s\b",
}
NOT_A_PLAIN_TOTAL = (
    r"/ ?(h|s|min)|\b(h|s) ?\^?-1|per (hour|second)|\brate\b|intensit|cumul|running|hundredth|0[.,]01|1/100"
)
AMOUNT_NAME = r"precip|prcp|rain|\brr\d*\b|\bppt\b|pluie|lluvia|chuva|pioggia|niederschlag|neerslag|nedb|amount"
SIDE_NOTE_NAME = r"flag|qual|attrib|code|period|status|type|duration|\bqc?\b"
UNKNOWN_CODES = (-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, 999.9, 9999, 9999.9, 99999)
TRACE_WORDS = ("t", "tr", "trace")
CLOCK = r"\d{1,2}:\d\d(:\d\d)?( ?[AaPp][Mm])?"
NUMERIC_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)(?!\d)"


def _words(name: str) -> str:
    return re.sub(r"[_\s]+", " ", name.lower()).strip()


def _mostly(cells: pd.Series, pattern: str) -> bool:
    filled = cells[cells != ""]
    sample = filled.iloc[:: max(1, len(filled) // 200)]
    return sum(bool(re.search(pattern, cell)) for cell in sample) > len(sample) / 2


def _choose(cells: pd.DataFrame, candidates: list[str], given: str | None, setting: str, path: Path) -> str:
    if given is not None:
        candidates = [name for name in cells if _words(name) == _words(given)]
    if len(candidates) != 1:
        what = setting.removesuffix("_column")
        choices = ", ".join(repr(name) for name in (candidates or cells))
        cause = f"it has no column {given!r}" if given else f"{len(candidates) or 'no'} columns look like the {what}"
        raise OpenSettingError(
            f"{path}: {cause}. Set `{setting}` to one of {choices}.",
            setting,
            f"Which column holds the {what} ({choices})?",
        )
    return candidates[0]


def _time_text(cells: pd.DataFrame, settings: GaugeSettings, path: Path) -> tuple[pd.Series, list[str]]:
    """The stamps as text, and the columns that they came from."""
    named = {_words(name): name for name in cells}
    if settings.time_column is None and {"year", "month", "day"} <= set(named):
        used = [named["year"], named["month"], named["day"]]
        text = cells[used[0]] + "-" + cells[used[1]].str.zfill(2) + "-" + cells[used[2]].str.zfill(2)
    else:
        dated = [
            name
            for name in cells
            if _mostly(cells[name], DATED.pattern) and _mostly(cells[name], r"^(?!\d{1,7}$|[A-Z0-9]{11}$)")
        ]
        ends = [name for name in dated if re.search(r"\b(end|to|until)\b", _words(name))]
        used = [_choose(cells, ends or dated, settings.time_column, "time_column", path)]
        if re.search(r"\b(start|begin|from)", _words(used[0])) and settings.time_column is None:
            raise InputError(
                f"{path}: {used[0]!r} seems to mark each period's start. Give the end of each period instead."
            )
        text = cells[used[0]]
    if _mostly(text, r"\d:\d\d"):
        return text, used
    for name in cells.columns.drop(used):
        if _mostly(cells[name], f"^{CLOCK}"):
            return (text + " " + cells[name]).str.strip(), [*used, name]
        if _words(name) in ("hour", "time", "hhmm") and _mostly(cells[name], r"^\d{1,4}$"):
            digits = cells[name].str.zfill(4) if cells[name].str.len().max() > 2 else cells[name].str.zfill(2) + "00"
            minutes = cells[named["minute"]].str.zfill(2) if "minute" in named else digits.str[2:]
            return text + " " + digits.str[:2] + ":" + minutes, [*used, name]
    return text, used


def _day_first(text: pd.Series, settings: GaugeSettings, path: Path) -> bool:
    if settings.date_order:
        return settings.date_order == "day-first"
    parts = text.str.extract(NUMERIC_DATE).dropna().astype(int)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        raise OpenSettingError(
            f"{path}, line {parts.index[0]}: dates such as {text[parts.index[0]]!r} could have the day or the month "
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
    moment = pd.to_datetime(f"2000-01-01 {text}".strip(), errors="coerce")
    if pd.isna(moment):
        return pd.NaT, None
    return moment.tz_localize(None) - pd.Timestamp("2000-01-01") + pd.Timedelta(days=days), moment.utcoffset()


def parse_stamps(text: pd.Series, settings: GaugeSettings, path: Path) -> tuple[pd.Series, pd.Series]:
    """Clock times as written, and their offsets from UTC where they state one.

    Dates and times of day repeat, so each is parsed once however long the record.
    """
    spaced = text.str.replace(r"^(\d{8})(\d\d)$", r"\1 \2:00", regex=True)
    day = spaced.str.replace(r"[ T,]*\d\d?:\d\d.*$", "", regex=True)
    clock = spaced.str.replace(r"^.*?(\d\d?:\d\d.*)?$", r"\1", regex=True)
    dates = _dates(day.drop_duplicates(), settings, path).to_numpy()[day.factorize()[0]]
    which, clocks = clock.factorize()
    since_midnight, offsets = (pd.to_timedelta(list(each))[which] for each in zip(*map(_clock, clocks), strict=True))
    stamp = pd.Series(dates + since_midnight, text.index)
    for line in stamp.index[stamp.isna()][:1]:
        raise InputError(
            f"{path}, line {line}: {text[line]!r} is not a date. Write it like 2024-01-31 or 2024-01-31 07:00."
        )
    return stamp, pd.Series(offsets, text.index)


def resolve_unit(name: str, settings: GaugeSettings, path: Path) -> str:
    words = _words(name)
    if settings.unit is None and re.search(NOT_A_PLAIN_TOTAL, words):
        raise InputError(
            f"{path}: {name!r} seems to be a rate, a running total or in an unusual unit. Give each period's own "
            "total; if it is that already, say so by setting `unit`."
        )
    stated = next((unit for unit, spelling in UNIT_SPELLINGS.items() if re.search(spelling, words)), None)
    if stated and settings.unit and stated != settings.unit:
        raise InputError(
            f"{path}: the header {name!r} says {stated}, but `unit` says {settings.unit}. Correct one of them."
        )
    unit = stated or settings.unit
    if unit is None:
        choices = ", ".join(MM_PER_UNIT)
        raise OpenSettingError(
            f"{path}: the header {name!r} names no unit. Call the column precip_mm or precip_in, "
            f"or set `unit` to one of {choices}.",
            "unit",
            f"What is the unit of {name!r} ({choices})?",
        )
    return unit


def _amounts(cells: pd.Series, settings: GaugeSettings, path: Path) -> pd.Series:
    unit = resolve_unit(str(cells.name), settings, path)
    lines, which, cells = cells.index, cells.factorize()[0], cells.drop_duplicates()
    text = cells.str.lower().str.removesuffix(unit).str.strip()
    numbers = pd.to_numeric(text.replace(TRACE_WORDS, "0").str.replace(",", "."), errors="coerce").astype(float)
    words = [*UNKNOWN_WORDS, *(each.lower() for each in settings.missing_values if isinstance(each, str))]
    codes = [*UNKNOWN_CODES, *(each for each in settings.missing_values if not isinstance(each, str))]
    unknown = text.isin(words) | numbers.isin(codes)
    thousands = text.str.fullmatch(r"[1-9]\d*,\d{3}") & text.str.contains(".", regex=False).any()
    for line in cells.index[(~np.isfinite(numbers) | thousands) & ~unknown][:1]:
        raise InputError(
            f"{path}, line {line}: {cells[line]!r} is not an amount. Correct it, leave it empty if it is unknown, "
            "or list it in `missing_values`."
        )
    return pd.Series((numbers.mask(unknown) * MM_PER_UNIT[unit]).to_numpy()[which], lines)


def read_readings(cells: pd.DataFrame, settings: GaugeSettings, path: Path) -> Readings:
    text, used = _time_text(cells, settings, path)
    dated = text.tail(50).map(lambda cell: bool(DATED.search(cell)))
    footer = dated.index[dated[::-1].cumsum()[::-1] == 0]  # totals and notes under the last dated row
    cells, text = cells.drop(footer), text.drop(footer)
    if cells.empty:
        raise InputError(f"{path}: {used[0]!r} holds no dates. Write them like 2024-01-31.")
    others = [name for name in cells.columns.drop(used) if not re.search(SIDE_NOTE_NAME, _words(name))]
    named = [name for name in others if re.search(AMOUNT_NAME, _words(name))]
    with_unit = [
        name for name in named or others if any(re.search(each, _words(name)) for each in UNIT_SPELLINGS.values())
    ]
    numeric = [name for name in others if _mostly(cells[name], r"^-?[\d.,]+$")]
    candidates = (with_unit if len(named) > 1 else named) or named or (numeric if len(numeric) == 1 else [])
    amount_column = _choose(cells, candidates, settings.amount_column, "amount_column", path)
    stamp, utc_offset = parse_stamps(text, settings, path)
    is_daily = (stamp == stamp.dt.normalize()).all() and not text.str.contains("[ T]24:00").all()
    return Readings(stamp, _amounts(cells[amount_column], settings, path), bool(is_daily), utc_offset)
