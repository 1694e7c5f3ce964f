"""What a gauge file says before its clock is turned into UTC, and the account of how it was read."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import tzinfo

import pandas as pd

MINUTE, HOUR, DAY = pd.Timedelta(minutes=1), pd.Timedelta(hours=1), pd.Timedelta(days=1)
MIDNIGHT = pd.Timestamp("2000-01-01")


@dataclass(frozen=True)
class Claims:
    """What a table's header says of its values."""

    period: pd.Timedelta | None = None  # as in rr6 or HourlyPrecipitation
    is_running: bool = False  # as in "cumulative rain"
    is_rate: bool = False  # as in mm/h
    marks_start: bool = False  # the times are those at which periods begin
    is_daily: bool = False  # the stamps are dates, and do not say when a value ends


@dataclass(frozen=True)
class Readings:
    """Series that share an index of line numbers. An unknown amount is NaN."""

    stamp: pd.Series  # as written, without its offset from UTC
    amount_mm: pd.Series
    claims: Claims = Claims(is_daily=True)
    utc_offset: pd.Series | None = None  # where the rows state one
    zone: tzinfo | None = None  # where the header or the lines above it name one
    read_at: pd.Series | None = None  # local time of day, where a daily file states one; in order of date
    period: pd.Series | None = None  # over which each value was measured, where a column says
    stations: dict[str, list[str]] = field(default_factory=dict)  # a column that names them, and its values


@dataclass
class Account:
    """For the summary that users check."""

    facts: dict[str, list[str]] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)  # how many values were dropped or changed, by reason

    def state(self, topic: str, fact: str) -> None:
        if fact not in self.facts.setdefault(topic, []):
            self.facts[topic].append(fact)

    def count(self, rows: int, what: str) -> None:
        if rows:
            self.changes[what] += int(rows)


def span_text(span: pd.Timedelta) -> str:
    return f"{span / MINUTE:g} min" if span < HOUR else f"{span / HOUR:g} h"
