"""Find the date at which a gauge's amounts change size, as they do when its unit changes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

LARGEST_STEADY_RATIO = 5
FEWEST_WET_TO_COMPARE = 60
SEASONS = pd.Timedelta(days=300)
SLIPS = (10, 25.4, 100, 1 / 10, 1 / 25.4, 1 / 100)  # between millimetres and tenths, inches or centimetres
LOG_STEP, LOG_BLUR, RAREST_DENSITY = 0.05, 0.3, 0.004
LEAST_LOG_ODDS = 12  # sound stretches of real gauges reached 10.3
FEWEST_RECENT_WET_DAYS = 5


@dataclass(frozen=True)
class UnitChange:
    since: pd.Timestamp
    heavy_before_mm: float
    heavy_after_mm: float

    def message(self, gauge_name: str) -> str:
        return (
            f"{gauge_name}: amounts change size around {self.since:%Y-%m-%d}: a heavy one is "
            f"{self.heavy_before_mm:.1f} mm before and {self.heavy_after_mm:.1f} mm after, as if the unit had changed. "
            "Correct the file, or set `years = [first, last]` to the part that is right; if the amounts are true, set "
            'warn_only = "truth_steady".'
        )


def _change_at(wet: pd.Series, since: pd.Timestamp) -> UnitChange:
    return UnitChange(since, wet[wet.index < since].quantile(0.9), wet[wet.index >= since].quantile(0.9))


def _lasting_change(wet: pd.Series) -> UnitChange | None:
    """Where both sides span most of a year, the seasons even out and the heavy amounts can simply be compared."""
    logs, ends, before = np.log(wet.to_numpy()), wet.index, np.arange(1, len(wet))
    splits = before[
        (np.minimum(before, len(wet) - before) >= FEWEST_WET_TO_COMPARE)
        & (ends[1:] >= ends.min() + SEASONS)
        & (ends[1:] <= ends.max() - SEASONS)
    ]
    if not len(splits):
        return None
    drift = np.cumsum(logs - logs.mean())[splits - 1]
    change = _change_at(wet, ends[splits[np.argmax(drift**2 / (splits * (len(wet) - splits)))]])
    ratio = change.heavy_after_mm / change.heavy_before_mm
    return change if max(ratio, 1 / ratio) >= LARGEST_STEADY_RATIO else None


def _log_odds(wet: pd.Series) -> pd.Series:
    """For each recent wet day: how much likelier it and all later ones are in another unit than in the old."""
    sizes = np.log(wet).groupby(wet.index.ceil("D")).mean()  # a day's records are no separate evidence
    is_recent = sizes.index >= sizes.index[-min(len(sizes), FEWEST_WET_TO_COMPARE)]
    is_recent |= sizes.index > sizes.index[-1] - SEASONS
    is_recent &= sizes.index > sizes.index[0] + SEASONS
    earlier = sizes[~is_recent]
    if len(earlier) < FEWEST_WET_TO_COMPARE or not is_recent.any():
        return pd.Series(dtype=float)
    by_month = (earlier - earlier.mean()).groupby(earlier.index.month)
    season = (by_month.sum() / (by_month.size() + 10)).reindex(sizes.index.month, fill_value=0)  # shrunk towards none
    sizes -= season.to_numpy()
    edges = np.arange(sizes.min() - 6, sizes.max() + 6, LOG_STEP)
    density = gaussian_filter1d(np.histogram(sizes[~is_recent], edges, density=True)[0], LOG_BLUR / LOG_STEP)

    def log_density(of: pd.Series) -> np.ndarray:
        return np.log(np.interp(of, edges[1:] - LOG_STEP / 2, density) + RAREST_DENSITY)

    recent = sizes[is_recent][::-1]
    odds = np.max([np.cumsum(log_density(recent - np.log(slip)) - log_density(recent)) for slip in SLIPS], axis=0)
    return pd.Series(odds, recent.index)[FEWEST_RECENT_WET_DAYS - 1 :]


def _recent_change(wet: pd.Series) -> UnitChange | None:
    odds = _log_odds(wet)
    if not odds.max() >= LEAST_LOG_ODDS:
        return None
    # The earliest day that is nearly as likely, so that no changed amount counts as sound.
    day_end = odds.index[odds >= odds.max() - 3].min()
    return _change_at(wet, wet.index[wet.index > day_end - pd.Timedelta(days=1)][0])


def find(records: pd.DataFrame) -> UnitChange | None:
    wet = records.set_index("end")["amount_mm"].loc[lambda amount_mm: amount_mm > 0]
    if len(wet) < FEWEST_WET_TO_COMPARE:
        return None
    drift = np.log(wet) - np.log(wet).mean()

    def contrast(change: UnitChange) -> float:
        later = drift[change.since :]
        return later.sum() ** 2 / (len(later) * (len(wet) - len(later)))

    return max(filter(None, [_recent_change(wet), _lasting_change(wet)]), key=contrast, default=None)
