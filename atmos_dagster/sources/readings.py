"""What a gauge file says, before its clock is turned into UTC."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Readings:
    """Series that share an index. An unknown amount is NaN."""

    stamp: pd.Series  # as written, without its offset from UTC
    amount_mm: pd.Series
    is_daily: bool = True  # the stamps are dates, and do not say when a value ends
    utc_offset: pd.Series | None = None  # where the stamps state one
    read_at: pd.Series | None = None  # local time of day, where a daily file states one; in order of date
