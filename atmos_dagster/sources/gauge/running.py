"""Running totals, since midnight or since the logger started: telling them from amounts, and undoing them.

Amounts fall about as often as they rise, since rain stops. A running total falls only when it is reset.
"""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import OpenSettingError
from atmos_dagster.sources.gauge import steps
from atmos_dagster.sources.gauge.readings import DAY, Account, Claims

FALLS_PER_RISE_IF_RUNNING, FALLS_PER_RISE_IF_AMOUNTS = 0.1, 0.35
FEWEST_TO_SUSPECT, FEWEST_TO_BE_SURE, MANY = 5, 12, 30


class Moves(NamedTuple):
    """How often a value is above, the same as, or below the one before. Two zeros count as nothing."""

    rises: int
    holds: int
    falls: int

    @classmethod
    def of(cls, values: pd.Series, where: pd.Series | bool = True) -> "Moves":
        change = values.diff().where((values > 0) | (values.shift() > 0))
        return cls(*(int((each & where).sum()) for each in (change > 0, change == 0, change < 0)))

    @property
    def hardly_fall(self) -> bool:
        return self.falls <= FALLS_PER_RISE_IF_RUNNING * self.rises

    @property
    def often_fall(self) -> bool:
        return self.falls > FALLS_PER_RISE_IF_AMOUNTS * self.rises


def _moves_between_resets(known: pd.DataFrame, step: pd.Timedelta) -> Moves:
    """Leaving out the hour of day with the most falls, and the one to which summer time may shift it."""
    values, hour = known["amount_mm"], known["end"].dt.hour
    if step >= DAY:
        return Moves.of(values)
    falls = np.bincount(hour[values.diff() < 0], minlength=24)
    usual = int(falls.argmax())
    beside = max((usual - 1) % 24, (usual + 1) % 24, key=lambda each: falls[each])
    return Moves.of(values, ~hour.isin([each for each in (usual, beside) if falls[each]]))


def _is_noisy_level(values: pd.Series) -> bool:
    """A weighing gauge's content goes up and down a little, but hardly ever back to nothing."""
    moves, halvings = Moves.of(values), (values < values.shift() / 2).sum()
    return min(moves.rises, moves.falls) >= MANY and (values > 0).mean() > 0.9 and halvings < 0.05 * moves.falls


def _judge(known: pd.DataFrame, step: pd.Timedelta, is_claimed: bool) -> Literal["running", "amounts", "unclear"]:
    values, moves = known["amount_mm"], _moves_between_resets(known, step)
    stays_up = moves.rises > 0 and 4 * moves.holds >= moves.rises  # in dry weather
    if moves.rises and moves.hardly_fall:
        evidence = moves.rises + moves.holds
        if is_claimed or (stays_up and moves.rises > 1 and evidence >= FEWEST_TO_BE_SURE):
            return "running"
        only_climbs = values.is_monotonic_increasing or (values > 0).mean() > 0.9
        is_uneven = values.diff().round(4).nunique() > 2
        return "unclear" if (stays_up or (only_climbs and is_uneven)) and evidence >= FEWEST_TO_SUSPECT else "amounts"
    if is_claimed and not (moves.often_fall and moves.falls >= FEWEST_TO_BE_SURE):
        return "unclear"
    mostly_rises = stays_up and moves.rises >= FEWEST_TO_BE_SURE and not moves.often_fall
    return "unclear" if mostly_rises or _is_noisy_level(values) else "amounts"


def is_running(rows: pd.DataFrame, step: pd.Timedelta, claims: Claims, settings: GaugeSettings, where: str) -> bool:
    if settings.amounts or settings.period_hours:
        return settings.amounts == "running"
    verdict = _judge(rows[["end", "amount_mm"]].dropna(), step, claims.is_running)
    if verdict == "unclear":
        raise OpenSettingError(
            f"{where}: its values may be running totals, which must not be added up. "
            'Set `amounts` to "running" if they are, or to "per-period" if each is the rain since the row before.',
            "amounts",
            "Are the values running totals (running), or each the rain since the row before (per-period)?",
        )
    return verdict == "running"


def _daily_resets(ends: pd.Series, values: pd.Series, step: pd.Timedelta) -> pd.Series:
    """When each value's day began, for a total that is reset daily; else NaT.

    A reset shows as a fall, unless the new day starts wet. So its time is taken from the nearest falls that agree.
    """
    has_halved = values < values.shift() / 2
    at_fall = ends.where(has_halved & steps.follows(ends, step))
    began = []
    for nearest in (at_fall.ffill().fillna(at_fall.bfill()), at_fall.bfill().fillna(at_fall.ffill())):
        began.append(ends - (ends - nearest + step / 2) % DAY - step / 2)
    agreed = began[0].where((began[0] - began[1]).abs() < step / 2)
    is_first_of_day = (agreed + step / 2 > ends.shift()) & (values.shift() > 0)
    is_daily = step < DAY and has_halved[is_first_of_day].mean() > 0.3
    return agreed if is_daily else pd.Series(np.datetime64("NaT", "us"), ends.index)


def _without_dropouts(known: pd.DataFrame, is_new_day: pd.Series) -> pd.DataFrame:
    """A single zero amid a total is a fault of the sensor, and no reset."""
    values = known["amount_mm"]
    return known[~((values < values.shift() / 2) & (values.shift(-1) >= values.shift()) & ~is_new_day)]


def gains(values: pd.Series, is_reset: pd.Series) -> pd.Series:
    """A small fall is noise or evaporation, so rain counts again only above the highest value so far."""
    return values.groupby(is_reset.cumsum().to_numpy()).cummax().diff().mask(is_reset, values).round(6)


def differences(rows: pd.DataFrame, step: pd.Timedelta, account: Account) -> pd.DataFrame:
    """Records of the rain between rows. One may span missing rows, unless a reset hides its total."""
    known = rows[["end", "amount_mm"]].dropna()
    day_began = _daily_resets(known["end"], known["amount_mm"], step)
    known = _without_dropouts(known, day_began + step / 2 > known["end"].shift())
    ends, values, day_began = known["end"], known["amount_mm"], day_began[known.index]
    follows, previous = steps.follows(ends, step), ends.shift()
    is_new_day = day_began.notna() & ~(day_began + step / 2 <= previous)
    has_fallen = values < values.shift() * np.where(day_began.isna().all(), 0.5, 1)
    amount_mm = gains(values, is_new_day | has_fallen)
    # After any other reset the value counts from zero, unless it is too large for that: a bucket partly emptied.
    is_unclear = has_fallen & ~is_new_day & ~(follows & (values <= amount_mm[~has_fallen].max()))
    starts = previous.mask(is_new_day & ~follows, np.fmax(day_began, previous)).fillna(ends - step)
    account.state("Values", "running totals" + ", reset daily" * bool(day_began.notna().any()) + "; differences taken")
    account.count(is_unclear.sum(), "unknown: the total was reset")
    return pd.DataFrame({"start": starts, "end": ends, "amount_mm": amount_mm.mask(is_unclear)})
