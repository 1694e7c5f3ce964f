"""The step of a gauge's times, which may shorten in rain or change over the years."""

import numpy as np
import pandas as pd

from atmos_dagster.sources.gauge.readings import DAY, HOUR

LONGEST_STRETCH, LONGEST_DRY_STEP = 3 * HOUR, 6 * HOUR


def months_of(ends: pd.Series) -> np.ndarray:
    return ends.to_numpy().astype("datetime64[M]").astype(np.int32)


def _time_at_each_step(gaps: pd.Series, longest: pd.Timedelta) -> pd.Series:
    """Counting only gaps that come twice in a row, as missing rows seldom do."""
    counts = gaps[(gaps == gaps.shift()) & gaps.between(0 * HOUR, longest, "right")].value_counts()
    return pd.Series(counts.index * counts.to_numpy(), counts.index)


def usual_step(ends: pd.Series) -> pd.Timedelta:
    """The commonest gap, unless a step that shortens in rain has the most rows but a longer one the most time."""
    gaps = ends.diff()
    commonest = gaps.mode().iloc[0]
    covered = _time_at_each_step(gaps, LONGEST_DRY_STEP)
    if not 2 * covered.max() > gaps.sum():
        covered = covered[covered.index <= HOUR]
    return max(covered.idxmax(), commonest) if len(covered) else commonest


def regular_share(ends: pd.Series, step: pd.Timedelta) -> float:
    return float(((ends.diff().dropna() - step).abs() <= step / 8).mean())


def covers_time(ends: pd.Series, step: pd.Timedelta) -> bool:
    """More of it than rows in rain alone would."""
    return len(ends) * step > 0.2 * (ends.iloc[-1] - ends.iloc[0])


def step_at_each(ends: pd.Series, usual: pd.Timedelta) -> pd.Series:
    """The step that covers most of each month, as loggers get replaced; else the usual one."""

    def of_month(gaps: pd.Series) -> pd.Timedelta:
        covered = _time_at_each_step(gaps, max(usual, HOUR))
        is_clear = len(covered) and 2 * covered.max() > gaps.iloc[1:].sum() and not DAY % covered.idxmax()
        return covered.idxmax() if is_clear else usual

    months = pd.Series(months_of(ends), ends.index)
    return months.map(pd.Series({month: of_month(gaps) for month, gaps in ends.diff().groupby(months)}))


def follows(ends: pd.Series, step: pd.Series | pd.Timedelta) -> pd.Series:
    """Whether no row is missing before each. Summer time or a late observer stretches a step."""
    late = ends.diff() - step
    return (late <= step / 4) & (late <= LONGEST_STRETCH)


def starts_of(ends: pd.Series, step: pd.Series | pd.Timedelta) -> pd.Series:
    """A record runs from the one before it, unless rows are missing in between."""
    return ends.shift().where(follows(ends, step), ends - step)
