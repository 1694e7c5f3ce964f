"""Rows with an end in UTC, from one file or several, as records that never overlap."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources.gauge import overlaps, running, steps, tips
from atmos_dagster.sources.gauge.readings import DAY, HOUR, MINUTE, Account, Claims, span_text

FEWEST_REGULAR_SHARE = 0.2
MOST_CORRECTED_SHARE = 0.002


def is_impossible(records: pd.DataFrame) -> pd.Series:
    # World records follow about 422 mm x hours^0.475 (Jennings' envelope); the limit lies a little above.
    limit_mm = 480 * ((records["end"] - records["start"]) / HOUR) ** 0.475
    return (records["amount_mm"] < 0) | (records["amount_mm"] > limit_mm)


def impossible_amounts(records: pd.DataFrame, where: str) -> str | None:
    wrong = records[is_impossible(records)]
    if wrong.empty:
        return None
    first = wrong.iloc[0]
    return (
        f"{where}: {first['amount_mm']:g} mm, in the period from {first['start']:%Y-%m-%d %H:%M} to "
        f"{first['end']:%Y-%m-%d %H:%M} UTC, is impossible ({len(wrong)} such in all). Correct or empty the value, "
        "or list it in `missing_values` if it stands for unknown; check `unit` too."
    )


def _without_long_totals(rows: pd.DataFrame, usual: pd.Timedelta, account: Account) -> pd.DataFrame:
    """A total over several steps says that rain fell, but not in which, unless rows within it account for it."""
    is_long = (rows["period"] > 1.5 * usual) & (rows["amount_mm"] > 0)
    totals, amount_mm = rows[is_long], rows["amount_mm"].mask(is_long)
    so_far_mm = np.concatenate([[0], amount_mm.fillna(0).cumsum()])
    first = rows["end"].searchsorted(totals["end"] - totals["period"] + usual / 2)
    after = rows["end"].searchsorted(totals["end"], "right")
    is_lost = so_far_mm[after] - so_far_mm[first] < 0.9 * totals["amount_mm"].to_numpy()
    edges = np.bincount(first[is_lost], minlength=len(rows) + 1) - np.bincount(after[is_lost], minlength=len(rows) + 1)
    lost_mm = totals["amount_mm"][is_lost].sum()
    account.count(is_lost.sum(), f"unknown: totals over more than {span_text(usual)} ({lost_mm:,.1f} mm in all)")
    return rows.assign(amount_mm=amount_mm.mask(edges.cumsum()[:-1] > 0))


def _one_for_each_time(rows: pd.DataFrame, claims: Claims, files: Sequence[Path], account: Account) -> pd.DataFrame:
    is_shared = (rows["end"] == rows["end"].shift()) | (rows["end"] == rows["end"].shift(-1))
    if not is_shared.any():
        return rows
    shared = rows[is_shared].sort_values(["end", "amount_mm"], kind="stable")
    known = shared.dropna(subset="amount_mm")
    differing = known[known["amount_mm"].groupby(known["end"]).diff() > 1e-6]
    are_corrections = claims.period == HOUR and len(differing) <= MOST_CORRECTED_SHARE * len(rows)  # an airport's
    for row in differing.head(0 if are_corrections else 1).itertuples():
        raise InputError(
            f"{files[row.file]}, line {row.line}: another row gives a different amount for the same time. If the table "
            "holds several stations or quantities, choose one with `where`; if its clock has summer time, set "
            "`timezone`; if its rows are a bucket's tips, set `tip_mm`."
        )
    repeats = shared.index[shared.duplicated("end")]
    account.count(len(repeats), "left out: a second row for the same time")
    account.count(len(differing), "unknown: two reports differ")
    rows = rows.drop(repeats)
    return rows.assign(amount_mm=rows["amount_mm"].mask(rows["end"].isin(differing["end"])))


def _require_regular(rows: pd.DataFrame, step: pd.Timedelta, where: str) -> None:
    ends = rows["end"]
    is_tip_log = step < HOUR and not steps.covers_time(ends, step) and (rows["amount_mm"] == 0).mean() < 0.1
    fills_most_time = 2 * (ends.diff() == step).sum() * step > ends.iloc[-1] - ends.iloc[0]
    if is_tip_log or DAY % step or not (fills_most_time or steps.regular_share(ends, step) >= FEWEST_REGULAR_SHARE):
        raise InputError(
            f"{where}: its times have no regular step that divides a day "
            f"(the commonest is {steps.usual_step(rows['end'])}). Give totals at a fixed step, daily or finer, with "
            "zeros for the dry periods. For a log of a bucket's tips, set `tip_mm`."
        )


def _require_two_amounts(rows: pd.DataFrame, where: str) -> None:
    if rows["amount_mm"].count() < 2:
        raise InputError(f"{where} holds fewer than two known amounts. Check the export, and `amount_column`.")


def _amounts_since_last_row(rows: pd.DataFrame, step: pd.Timedelta, claims: Claims) -> pd.DataFrame:
    ends, own_step = rows["end"], step if claims.is_daily else steps.step_at_each(rows["end"], step)
    if claims.marks_start:
        own_step = pd.Series(own_step, rows.index)
        next_starts = ends.shift(-1).where(steps.follows(ends, own_step.shift()).shift(-1, fill_value=False))
        return pd.DataFrame({"start": ends, "end": next_starts.fillna(ends + own_step), "amount_mm": rows["amount_mm"]})
    starts = steps.starts_of(ends, own_step)
    if "period" in rows and step < DAY:  # a stated period may leave a gap, though not of the minute that 00:59 does
        starts = starts.mask(ends - rows["period"] > starts + MINUTE, ends - rows["period"])
    return pd.DataFrame({"start": starts, "end": ends, "amount_mm": rows["amount_mm"]})


def to_records(
    rows: pd.DataFrame, claims: Claims, settings: GaugeSettings, files: Sequence[Path], where: str, account: Account
) -> pd.DataFrame:
    """`rows` is in order, with `end`, `amount_mm`, each row's `file` and `line`, and perhaps its `period`."""
    if settings.tip_mm and not claims.is_daily and tips.is_log(rows):
        return tips.binned(rows, settings, where, account)
    _require_two_amounts(rows, where)
    rows["end"] = rows["end"].dt.round("min")
    claimed = claims.period
    if "period" in rows and rows["period"].notna().any():
        claimed = DAY if claims.is_daily else rows["period"].mode().iloc[0]
        longest = max(claimed, steps.usual_step(rows["end"].drop_duplicates()))
        rows = _without_long_totals(rows, longest, account)
        claimed = claimed if claimed == longest else None
    rows = _one_for_each_time(rows, claims, files, account)
    _require_two_amounts(rows, where)
    step = DAY if claims.is_daily else steps.usual_step(rows["end"])
    if claims.is_rate and step < HOUR and not settings.amounts:
        raise InputError(
            f"{where}: its values seem to be rates, which add up to too much at a step of {span_text(step)}. Give each "
            'period\'s own total; if they are that already, set `amounts` to "per-period".'
        )
    if running.is_running(rows, step, claims, settings, where):
        _require_regular(rows, step, where)
        return running.differences(rows, step, account)
    period = overlaps.covered_period(rows, step, claimed, settings, where)
    if period is None or period == step >= DAY:
        _require_regular(rows, step, where)
        return _amounts_since_last_row(rows, step, claims)
    rows = overlaps.thinned(rows, period, settings, account) if period >= step else rows
    _require_two_amounts(rows, where)
    ends = rows["end"] + period if claims.marks_start else rows["end"]
    return pd.DataFrame({"start": steps.starts_of(ends, period), "end": ends, "amount_mm": rows["amount_mm"]})
