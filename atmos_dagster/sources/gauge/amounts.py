"""The column of amounts: its unit, what its header claims, and its traces, flags and codes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources.cells import UNKNOWN_WORDS, Table
from atmos_dagster.sources.gauge.names import choose, matching, mostly, words
from atmos_dagster.sources.gauge.readings import HOUR, Account

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4, "0.1mm": 0.1}
UNIT_SPELLINGS = {
    "0.1mm": r"0[.,]1 ?mm|1/10 ?mm|tenths?( of)?( an?)? (mm|millimet)",
    "mm": r"(?<![a-z])mm\b|millimet|(?<=precip)mm|(?<=rain)mm|\bkg[ /]?m|\bl/m",
    "cm": r"\bcm\b|centimet",
    "in": r"inch|\bin\W*$|\(in\)",
    "m": r"\bm\W*$|\bmet(re|er)s\b",
}
RATE_NAME = r"/ ?(h|s|min)|\b(h|s) ?\^?-1|per (hour|second)|\brate\b|intensit"
RATE_OR_ODD_UNIT = RATE_NAME + "|hundredth|0[.,]01|1/100"
RUNNING_NAME = r"cumulative|\bcum\b|running|since|to date|\bytd\b"
AMOUNT_NAME = (
    r"precip|prcp|rain|\brr\d*\b|\bppt\b|^p01[im]$|pluie|lluvia|chuva|pioggia|niederschlag|neerslag|ned(er)?b|amount"
)
TIP_NAME = r"\btips?\b|event|count|pulse"
SIDE_NOTE_NAME = r"flag|qual|attrib|code|period|status|type|duration|\bqc?\b|\bcd$|snow|cloud|\bprob|chance"
PERIOD_IN_NAME = r"(?:\brr ?|\bp0)(1|3|6|12|24)[im]?\b|(?<![\d.:])0?(1|2|3|6|12|24)[ -]?(?:h|hrs?|hours?|hourly)\b"
UNKNOWN_CODES = (-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, 999.9, 9999, 9999.9, 99999)
LIKELY_CODES = (99.9, 99.99, 999, 999.99)  # possible amounts, so unknown only where they stand out
TRACE_WORDS = ("t", "tr", "trace", "ip")
TRACE_OR_UNKNOWN = (-1, -0.1)
FLAGGED = r"^(\d[\d.,]*) ?([a-z*])$"
SOUND_FLAGS = ("t", "e")  # trace, estimated
ACCUMULATED_FLAGS = ("a", "c", "f", "l")  # Canada's: a total of several days, and the days within it


def _unit_in(text: str) -> str | None:
    return next((unit for unit, spelling in UNIT_SPELLINGS.items() if re.search(spelling, words(text))), None)


def find_column(table: Table, sample: pd.DataFrame, settings: GaugeSettings) -> str | None:
    """Among the columns of `sample`. A log of tips may have none."""
    others = [name for name in sample if not matching([name], SIDE_NOTE_NAME)]
    named = matching(others, AMOUNT_NAME) or (matching(others, TIP_NAME) if settings.tip_mm else [])
    numeric = [name for name in others if mostly(sample[name], r"^-?\d*[.,]?\d+([eE][-+]?\d+)?$")]
    if settings.tip_mm and not (named or settings.amount_column):
        numeric = [name for name in numeric if not matching([name], r"^(#|no?\.?|index|record|row)?( ?#\d+)?$")]
        if not numeric:
            return None
    with_unit = [name for name in named if _unit_in(name)]
    candidates = (with_unit if len(named) > 1 else named) or named or (numeric if len(numeric) == 1 else [])
    return choose(table, candidates, settings.amount_column, "amount_column")


def flag_column(table: Table, name: str) -> str | None:
    stem = re.sub(r" ?\(.*", "", words(name))
    return next(iter(matching(table.names, f"^{re.escape(stem)} flag$")), None)


def legend_of(table: Table, name: str) -> str:
    """What the lines above the header say of a column, as in `RH = daily amount (in 0.1 mm)`."""
    definition = re.compile(rf"(\d+-\d+ +)?{re.escape(name)} *[=:](.*)", re.IGNORECASE)
    return " ".join(found[2] for line in table.preamble if (found := definition.match(line)))


def claimed_period(name: str) -> pd.Timedelta | None:
    if found := re.search(PERIOD_IN_NAME, words(name)):
        return int(found[1] or found[2]) * HOUR
    if re.search(r"(?<!half.)(?<!sub.)(?<!sub)hourly|(last|past) hour", words(name)):
        return HOUR
    return 24 * HOUR if words(name).startswith("daily") else None


def resolve_unit(name: str, legend: str, settings: GaugeSettings, path: Path) -> str:
    if settings.unit is None and re.search(RATE_OR_ODD_UNIT, words(name)):
        raise InputError(
            f"{path}: {name!r} seems to be a rate or in an unusual unit. Give each period's own "
            "total; if it is that already, say so by setting `unit`."
        )
    stated = _unit_in(name)
    if stated and settings.unit and stated != settings.unit:
        raise InputError(
            f"{path}: the header {name!r} says {stated}, but `unit` says {settings.unit}. Correct one of them."
        )
    unit = stated or settings.unit or (None if re.search(RATE_OR_ODD_UNIT, words(legend)) else _unit_in(legend))
    if unit is None:
        choices = ", ".join(MM_PER_UNIT)
        raise OpenSettingError(
            f"{path}: the header {name!r} names no unit. Call the column precip_mm or precip_in, "
            f"or set `unit` to one of {choices}. If it counts a bucket's tips, set `tip_mm` instead.",
            "unit",
            f"What is the unit of {name!r} ({choices})?",
        )
    return unit


def _numbers(text: pd.Series) -> pd.Series:
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)


def _is_among(text: pd.Series, values: Sequence[float | str]) -> pd.Series:
    spelled = pd.Series([str(each).strip().lower() for each in values], dtype=str)
    return text.isin(spelled) | _numbers(text).isin(_numbers(spelled).dropna())


def _values(
    text: pd.Series, rows: np.ndarray, legend: str, settings: GaugeSettings, path: Path, account: Account
) -> np.ndarray:
    """A number for each distinct cell, which `rows` rows hold. The index is the line on which it first stands."""
    flag = text.str.extract(FLAGGED)[1]
    numbers = _numbers(text.str.replace(FLAGGED, r"\1", regex=True))
    is_set_unknown = _is_among(text, settings.missing_values)
    explained = re.findall(r"(-[\d.]+) (?:for|voor|=|means) ?(?:<|less than|trace)", legend)
    is_trace = _is_among(text, [*TRACE_WORDS, *explained]) | text.str.fullmatch(r"< ?0[.,]\d+")
    is_trace = (is_trace & ~is_set_unknown) | _is_among(text, settings.trace_values)
    is_unknown = (is_set_unknown | _is_among(text, [*UNKNOWN_WORDS, *UNKNOWN_CODES])) & ~is_trace
    is_likely_code = numbers.isin(LIKELY_CODES) & (rows > 1)
    is_unknown |= is_likely_code & (numbers > 2 * numbers[~(is_unknown | is_likely_code)].max())
    is_open = ~(is_trace | is_unknown)
    has_thousands = text.str.fullmatch(r"[1-9]\d*,\d{3}") & text.str.contains(".", regex=False).any()
    for line, cell in text[is_open & (~np.isfinite(numbers) | has_thousands)].head(1).items():
        raise InputError(
            f"{path}, line {line}: {cell!r} is not an amount. Correct it, leave it empty if it is unknown, "
            "or list it in `missing_values` or `trace_values`."
        )
    for line, number in numbers[is_open & numbers.isin(TRACE_OR_UNKNOWN)].head(1).items():
        raise InputError(
            f"{path}, line {line}: {number:g} means a trace in some records and unknown in others. List it in "
            "`trace_values` or in `missing_values`."
        )
    is_doubted = is_open & flag.notna() & ~flag.isin(SOUND_FLAGS)
    account.count(rows[is_trace].sum(), "read as 0 mm: a trace")
    account.count(rows[is_unknown].sum(), "unknown: empty, or a code for missing")
    account.count(rows[is_doubted].sum(), "unknown: flagged with a letter, such as s for suspect")
    return numbers.mask(is_trace, 0).mask(is_unknown | is_doubted).to_numpy()


def read_mm(cells: pd.Series, legend: str, settings: GaugeSettings, path: Path, account: Account) -> pd.Series:
    name, which = str(cells.name), cells.factorize()[0]
    text, rows = cells.drop_duplicates().str.lower(), np.bincount(which)
    if settings.tip_mm and not _unit_in(name) and not (_numbers(text).clip(lower=0) % 1 > 0).any():
        account.state("Unit", f"tips of {settings.tip_mm:g} mm")
        mm_per_unit = settings.tip_mm
    else:
        account.state("Unit", unit := resolve_unit(name, legend, settings, path))
        text, mm_per_unit = text.str.replace(rf"(\d ?|\S ){unit}$", r"\1", regex=True), MM_PER_UNIT[unit]
    values = _values(text.str.strip(), rows, legend, settings, path, account)
    return pd.Series((values * mm_per_unit)[which], cells.index, copy=False)


def without_accumulated(amount_mm: pd.Series, flags: pd.Series, account: Account) -> pd.Series:
    """Where most rows have a flag, its letters are some other scheme's, such as A for approved."""
    is_accumulated = flags.str.lower().isin(ACCUMULATED_FLAGS) & ((flags == "").mean() > 0.5)
    account.count(is_accumulated.sum(), "unknown: flagged as part of a total over several days")
    return amount_mm.mask(is_accumulated)
