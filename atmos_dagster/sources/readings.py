"""What a gauge file says, before its clock is turned into UTC."""

from dataclasses import dataclass

import pandas as pd

from atmos_dagster.errors import InputError


class OpenSettingError(InputError):
    """The file leaves a setting open, and a guess could be wrong. `atmos init` asks `question`."""

    def __init__(self, message: str, setting: str, question: str) -> None:
        super().__init__(message)
        self.setting = setting
        self.question = question


@dataclass(frozen=True)
class Readings:
    """Series that share an index. An unknown amount is NaN."""

    stamp: pd.Series  # as written, without its offset from UTC
    amount_mm: pd.Series
    is_daily: bool = True  # the stamps are dates, and do not say when a value ends
    utc_offset: pd.Series | None = None  # where the stamps state one
    read_at: pd.Series | None = None  # local time of day, where a daily file states one; in order of date
