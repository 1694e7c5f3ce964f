"""Values that cover more than the time since the row before, so that adding them up counts rain twice.

An airport's special reports repeat the rain since its last hourly one. A synoptic station reports six hours' rain
every three. Of such rows only those are kept that lie a whole period apart.
"""

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings, parse_day_ends
from atmos_dagster.errors import OpenSettingError
from atmos_dagster.sources.gauge import steps
from atmos_dagster.sources.gauge.readings import DAY, HOUR, MIDNIGHT, MINUTE, Account, span_text
from atmos_dagster.sources.gauge.running import FEWEST_TO_BE_SURE, FEWEST_TO_SUSPECT, Moves

USUAL_PERIODS = [hours * HOUR for hours in (1, 2, 3, 6, 12, 24)]
LATEST_REPORT = 7 * MINUTE
EARLIEST_AIRPORT_MINUTE = 50
MOST_ROWS_JUDGED = 2_000_000  # nearly four years of minutes
ROUNDING_MM, MANY_SPELLS = 0.15, 50


def _day_end_utc(settings: GaugeSettings) -> pd.Timedelta:
    if not settings.day_ends:
        return 0 * HOUR
    local = (MIDNIGHT + parse_day_ends(settings.day_ends)).tz_localize(settings.timezone or "UTC")
    return local.tz_convert(None) - MIDNIGHT


def _phases(rows: pd.DataFrame, period: pd.Timedelta, settings: GaugeSettings) -> pd.Series:
    """For each row, how far into a period its month's regular reports come.

    Within an hour the last report holds the most rain. Longer periods should end with the day.
    """
    months, phase = steps.months_of(rows["end"]), ((rows["end"] - MIDNIGHT) % period // MINUTE).to_numpy()
    found = rows["amount_mm"].groupby([months, phase]).agg(["size", "count", "sum"]).rename_axis(["month", "phase"])
    rows_at = found["size" if period == HOUR else "count"]
    found = found[2 * rows_at >= rows_at.groupby("month").transform("max")].reset_index()
    if period == HOUR:
        overall_mm = found.groupby("phase")["sum"].transform("sum")
        found["merit"] = found["sum"] + 1e-9 * overall_mm + 1e-12 * found["count"]
        # Sliding totals hold all the rain at any minute, and then the full hour suits the windows best.
        found.loc[(found["phase"] == 0) & (overall_mm > 0.98 * overall_mm.max()), "merit"] = np.inf
    else:
        off = (found["phase"] * MINUTE - _day_end_utc(settings) + period / 2) % period - period / 2
        found["merit"] = -off.abs()
    best = found.loc[found.groupby("month")["merit"].idxmax()].set_index("month")["phase"]
    return pd.Series(best.reindex(months).to_numpy() * MINUTE, rows.index)


def thinned(rows: pd.DataFrame, period: pd.Timedelta, settings: GaugeSettings, account: Account) -> pd.DataFrame:
    """The row nearest to the end of each period."""
    since = rows["end"] - _phases(rows, period, settings) - MIDNIGHT
    number = (since / period).round()
    off = (since - number * period).abs()
    near = off[off <= LATEST_REPORT]
    kept = rows.loc[near.groupby(number).idxmin().sort_values()]
    kept = kept[~(kept["end"].diff() < period * 0.75)]  # where the reports' time changes, two would overlap
    account.count(
        len(rows) - len(kept), f"left out: reports between those {span_text(period)} apart, which repeat them"
    )
    return kept


def _unclear(cause: str, where: str) -> OpenSettingError:
    return OpenSettingError(
        f"{where}: {cause}. Set `period_hours` to the hours that each full value covers or, if each is the rain since "
        'the row before, set `amounts` to "per-period".',
        "period_hours",
        f"{cause[0].upper()}{cause[1:]}. How many hours does each full value cover?",
    )


def _builds_up_hourly(
    rows: pd.DataFrame, step: pd.Timedelta, is_claimed: bool, settings: GaugeSettings, where: str
) -> bool:
    """Whether the rows within an hour count from its start."""
    if step > HOUR or not (rows["end"].diff() < 0.75 * HOUR).any():
        return False
    phase, is_known = _phases(rows, HOUR, settings), rows["amount_mm"].notna()
    hour = (rows["end"] - phase)[is_known].dt.ceil("h")
    moves = Moves.of(rows["amount_mm"][is_known], hour == hour.shift())
    if not moves.hardly_fall and (moves.often_fall or step < HOUR):
        return False
    is_airport = phase.median() >= EARLIEST_AIRPORT_MINUTE * MINUTE
    has_evidence = moves.rises >= FEWEST_TO_BE_SURE
    if is_claimed or (is_airport and (has_evidence or step == HOUR)):
        return True
    is_between = ((rows["end"] - phase).dt.minute != 0) & (rows["amount_mm"] > 0)
    if has_evidence or (step == HOUR and is_between.any()):
        raise _unclear("the values rise within each hour, as an airport's reports do between the hourly ones", where)
    return False


def _spells(rows: pd.DataFrame, step: pd.Timedelta) -> pd.DataFrame:
    """The wet rows that lie unbroken between two dry ones, with their `spell` and their `place` in it."""
    amount_mm, follows = rows["amount_mm"], steps.follows(rows["end"], step)
    is_wet, is_dry = amount_mm > 0, amount_mm == 0
    is_sound = follows & follows.shift(-1, fill_value=False)
    is_sound &= (is_wet | is_dry).shift(fill_value=False) & (is_wet | is_dry).shift(-1, fill_value=False)
    spell = (~is_wet).cumsum()[is_wet]
    wet = rows[is_wet].assign(spell=spell, place=spell.groupby(spell).cumcount())
    return wet[is_sound[is_wet].groupby(spell).transform("all")]


def _too_short_share(spells: pd.DataFrame, rows_per_period: int) -> float:
    """Rain stays in a sliding sum for its whole period, so no spell of one can be shorter."""
    return float((spells.groupby("spell").size() < rows_per_period).mean())


def _are_sliding_sums(spells: pd.DataFrame, rows_per_period: int, step: pd.Timedelta) -> bool:
    """Then every n-th row of a spell adds up to the same, its whole rain, from whichever row one starts."""
    if spells.empty or (too_short := _too_short_share(spells, rows_per_period)) > 0.1:
        return False
    start_phases = (spells["end"][spells["place"] == 0] - MIDNIGHT) % (rows_per_period * step)
    if len(start_phases) >= FEWEST_TO_SUSPECT and start_phases.value_counts(normalize=True).max() > 0.95:
        return False  # longer totals that were shared out among the rows
    if step >= 3 * HOUR and too_short < 0.03 and spells["spell"].nunique() >= MANY_SPELLS:
        return True  # however they were rounded, since real showers often fall within one such step
    sums = spells.groupby(["spell", spells["place"] % rows_per_period])["amount_mm"].sum().groupby("spell")
    agree = sums.max() - sums.min() <= ROUNDING_MM + 0.005 * sums.max()
    varies = spells.groupby("spell")["amount_mm"].nunique() > 1
    return agree.mean() >= 0.7 and ((agree & varies & (sums.max() > 1)).sum() >= 2 or agree.sum() >= FEWEST_TO_BE_SURE)


def covered_period(
    rows: pd.DataFrame, step: pd.Timedelta, claimed: pd.Timedelta | None, settings: GaugeSettings, where: str
) -> pd.Timedelta | None:
    """The period of a full value, or None if each is simply the rain since the row before."""
    if settings.period_hours:
        return settings.period_hours * HOUR
    if settings.amounts or step > 0.75 * DAY:
        return None
    rows = rows.tail(MOST_ROWS_JUDGED)
    if claimed in (None, HOUR) and _builds_up_hourly(rows, step, claimed == HOUR, settings, where):
        return HOUR
    spells = _spells(rows, step)
    if claimed and abs(claimed - step) > step / 8:
        if claimed < step or _too_short_share(spells, claimed // step) > 0.2:
            raise _unclear(
                f"the values are said to cover {span_text(claimed)}, but come every {span_text(step)}", where
            )
        return claimed
    known_gaps = rows["end"][rows["amount_mm"].notna()].diff().dropna()
    if not claimed and len(known_gaps) >= FEWEST_TO_BE_SURE and (known_gaps < 1.5 * step).mean() < 0.02:
        every = span_text(known_gaps.mode().iloc[0])
        raise _unclear(f"the rows come every {span_text(step)}, but hold a value only every {every}", where)
    for period in reversed(USUAL_PERIODS):
        if period > step and not period % step and _are_sliding_sums(spells, period // step, step):
            raise _unclear(f"the values look like totals of {span_text(period)} given every {span_text(step)}", where)
    return None
