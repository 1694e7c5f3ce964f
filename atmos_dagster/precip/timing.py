"""Accumulation windows, and which leads line them up with the analyses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings, parse_day_ends
from atmos_dagster.errors import InputError
from atmos_dagster.sources.gauge.readings import HOUR, MIDNIGHT
from atmos_dagster.sources.gauge.steps import usual_step

SECOND = pd.Timedelta(seconds=1)
SLACK = 3 * HOUR


def default_window_hours(records: pd.DataFrame) -> int:
    step = usual_step(records["end"])
    return next(hours for hours in (6, 8, 12, 24) if not hours * HOUR % step or hours == 24)


def _nearest(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.searchsorted(times[:-1] + np.diff(times) / 2, wanted)


def _ends_a_window(records: pd.DataFrame, spacing: pd.Timedelta, step: pd.Timedelta, gauge: GaugeSettings) -> pd.Series:
    """One record for each window: that which ends nearest to it, within half its own length."""
    clock = records["end"]
    if gauge.day_ends:
        clock = clock.dt.tz_localize("UTC").dt.tz_convert(gauge.timezone or "UTC").dt.tz_localize(None)
        clock -= parse_day_ends(gauge.day_ends)
    late = (clock - MIDNIGHT + spacing / 2 - SECOND) % spacing - spacing / 2 + SECOND
    reach = (records["end"] - records["start"]).clip(upper=step) / 2
    off = late[(late > -reach) & (late <= reach)].abs()
    nearest = off.groupby((records["end"] - late)[off.index]).idxmin()
    return pd.Series(records.index.isin(nearest), records.index)


def sum_to_windows(records: pd.DataFrame, window_hours: int, gauge: GaugeSettings) -> pd.DataFrame:
    """Totals (`end`, `amount_mm`) of the windows that known records cover completely.

    Windows end at whole multiples of their length after midnight UTC or, given `day_ends`, after that local time.
    """
    step, window = usual_step(records["end"]), window_hours * HOUR
    known = records.dropna()
    start, end = known["start"].to_numpy(), known["end"].to_numpy()
    stretch = min(step / 4, SLACK)  # summer time, or an observer's new hour
    first = np.minimum(_nearest(start, end - window.to_timedelta64()), np.arange(len(end)))
    breaks = np.concatenate([[0], np.cumsum(start[1:] != end[:-1])])
    whole = (breaks == breaks[first]) & (np.abs(end - start[first] - window.to_timedelta64()) <= stretch)
    if step < (spacing := min(window, 24 * HOUR)):
        whole &= _ends_a_window(records, spacing, step, gauge)[known.index].to_numpy()
    running = np.concatenate([[0], np.cumsum(known["amount_mm"].to_numpy())])
    return pd.DataFrame({"end": end[whole], "amount_mm": (running[1:] - running[first])[whole].round(4) + 0.0})


@dataclass(frozen=True)
class Analyses:
    """The regular times at which predictors exist."""

    step_hours: int
    first: pd.Timestamp
    last: pd.Timestamp = pd.Timestamp.max

    def issue_times(self, ends: pd.Series, lead_hours: int | np.ndarray, window_hours: int) -> pd.Series:
        """The analysis for each window at this lead, or NaT where none is near enough."""
        step = self.step_hours * HOUR
        ideal = ends - lead_hours * HOUR
        # Halfway between two analyses the earlier one wins, and halfway between two windows the later one.
        nearest = self.first + np.ceil((ideal - self.first) / step - 0.5).astype("int64") * step
        off = ideal - nearest
        return nearest.where((off.abs() <= SLACK) & (off <= window_hours * HOUR / 2) & (off > -window_hours * HOUR / 2))


def _lead_table(ends: pd.Series, analyses: Analyses, window_hours: int, leads: list[int]) -> pd.DataFrame:
    """How well each lead lines up."""
    cycle = int(np.lcm(analyses.step_hours, 24)) * HOUR
    usual = ((ends - MIDNIGHT) % cycle).value_counts(normalize=True)
    phases, lead = pd.Series(np.tile(MIDNIGHT + usual.index, len(leads))), np.repeat(leads, len(usual))
    hours_ahead = (phases - analyses.issue_times(phases, lead, window_hours)) / HOUR
    kinds = {"lined_up": hours_ahead.notna(), "exact": hours_ahead == lead, "begun": hours_ahead < window_hours}
    table = pd.DataFrame(kinds).mul(np.tile(usual, len(leads)), axis=0).groupby(lead).sum()
    is_round = table.index % np.gcd.reduce([analyses.step_hours, window_hours, 6]) == 0
    table["fits"] = (table["lined_up"] >= 0.9 * table["lined_up"].max()) & (
        is_round | (table["exact"] >= 0.3 * table["lined_up"])
    )
    table["fits"] &= table.index >= window_hours
    return table


def resolve_leads(
    ends: pd.Series, analyses: Analyses, window_hours: int, wanted: tuple[int, ...] | None, where: str
) -> tuple[int, ...]:
    """Check the wanted leads, or choose the first few whose windows open after the analysis."""
    candidates = range(window_hours, window_hours + 4 * 24 + 1)
    table = _lead_table(ends, analyses, window_hours, sorted({*candidates, *(wanted or ())}))
    ahead = table.index[table["fits"] & (table["begun"] < 0.05) & table.index.isin(candidates)]
    spacing = min(window_hours, 24)
    first = next((lead for lead in ahead if lead % min(6, spacing) == 0), ahead[0])
    usual = [int(lead) for lead in ahead if lead >= first and (lead - first) % spacing == 0]
    if wanted is None:
        return tuple(usual[: 4 if window_hours < 24 else 2])
    for lead in wanted:
        if not table["fits"][lead]:
            hours = ", ".join(sorted(ends.dt.strftime("%H:%M").value_counts().index[:4]))
            fitting = [each for each in table.index[table["fits"]] if (each - first) % min(6, spacing) == 0]
            raise InputError(
                f"{where}: a lead of {lead} h does not line up with the truth. Leads run from an analysis (every "
                f"{analyses.step_hours} h, one at {analyses.first:%H:%M} UTC) to the end of a {window_hours} h window "
                f"({hours} UTC). Choose `lead_hours` from {', '.join(map(str, fitting[:6]))} and so on."
            )
    return wanted
