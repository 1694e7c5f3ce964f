"""A tipping bucket's log, which has rows only when the bucket tips, as totals at a regular step."""

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources.gauge import running, steps
from atmos_dagster.sources.gauge.readings import DAY, MINUTE, Account

STEP = 15 * MINUTE  # so that a window can end on the hour in any time zone
LONGEST_LOG = 100 * 366 * DAY


def is_log(rows: pd.DataFrame) -> bool:
    """Unlike counts at a regular step, which are mostly zero or unchanged."""
    known = rows.dropna(subset="amount_mm").drop_duplicates("end")
    if len(known) < 2:
        return True
    ends, values = known["end"].dt.round("min"), known["amount_mm"]
    step = steps.usual_step(ends)
    has_dry_rows = (values == 0).mean() > 0.2 or (values.nunique() > 1 and (values.diff() == 0).mean() > 0.5)
    return not (step and steps.regular_share(ends, step) > 0.5 and has_dry_rows and steps.covers_time(ends, step))


def _tips_mm(log: pd.DataFrame, settings: GaugeSettings) -> pd.Series:
    """The rain at each row of one file."""
    values = log["amount_mm"].dropna()
    moves = running.Moves.of(values)
    counts_up = moves.rises > 0 and not moves.often_fall and moves.rises + moves.falls >= moves.holds / 10
    if settings.amounts == "per-period" or not (counts_up or settings.amounts == "running"):
        return values
    gained = running.gains(values, values.diff() < 0)
    # A count that starts above one tip began before this log did.
    return gained.fillna(values.where(values <= 1.01 * (settings.tip_mm or 0), 0))


def binned(rows: pd.DataFrame, settings: GaugeSettings, where: str, account: Account) -> pd.DataFrame:
    """From a file's first row to its last, no tip means no rain. Between files nothing is known."""
    if rows["end"].iloc[-1] - rows["end"].iloc[0] > LONGEST_LOG:
        raise InputError(f"{where}: its tips span over 100 years. Correct the rows from before the clock was set.")
    tips, covered = [], []
    for _, log in rows.groupby("file"):
        own = log.assign(amount_mm=_tips_mm(log, settings)).query("amount_mm != 0").dropna(subset="amount_mm")
        tips.append(own.assign(repeat=own.groupby("end").cumcount()))
        first, last = log["end"].iloc[[0, -1]].dt.ceil(STEP)
        covered.append(pd.date_range(first, last, freq=STEP, unit="us"))
    each_tip = pd.concat(tips).drop_duplicates(["end", "repeat"])  # read-outs may overlap
    ends = pd.DatetimeIndex(np.unique(np.concatenate(covered)))
    amount_mm = each_tip.groupby(each_tip["end"].dt.ceil(STEP))["amount_mm"].sum().reindex(ends, fill_value=0.0)
    account.state("Values", "a log of tips, taken as dry between its first and last row")
    return pd.DataFrame({"start": ends - STEP, "end": ends, "amount_mm": amount_mm.round(6).to_numpy()})
