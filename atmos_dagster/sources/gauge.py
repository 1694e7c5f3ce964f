"""Any gauge file as records with a start and an end in UTC."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from atmos_dagster.config import GaugeSettings, parse_day_ends
from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources import gauge_table, ghcn
from atmos_dagster.sources.cells import read_cells, read_table_text
from atmos_dagster.sources.readings import Readings

DAY = pd.Timedelta(days=1)
SIMULATED_TITLE = "# Simulated by atmos-dagster"


@dataclass(frozen=True)
class Gauge:
    records: pd.DataFrame  # start, end, amount_mm; in order, never overlapping; NaN is unknown
    timezone: str | None  # the zone that the file's clock was read in; None if its stamps state their offsets
    simulated: bool


def usual_step(ends: pd.Series) -> pd.Timedelta:
    return ends.diff().mode().iloc[0]


def _daily_ends(readings: Readings, settings: GaugeSettings, path: Path) -> pd.Series:
    """Local end of each day's value; NaT where nothing tells."""
    stated = (
        pd.Series(pd.NaT, readings.stamp.index, "timedelta64[us]") if readings.read_at is None else readings.read_at
    )
    stated = stated.ffill().where(stated.ffill() == stated.bfill())  # a blank between two equal hours is that hour
    if settings.day_ends:
        stated = stated.fillna(parse_day_ends(settings.day_ends))
    if stated.isna().all():
        raise OpenSettingError(
            f"{path} holds daily values but not the hour at which they end, and a guess would leak or lose a day. "
            'Set `day_ends` to when the value dated D ends: "07:00", "24:00" or "09:00 next day".',
            "day_ends",
            "When does the value dated D end (07:00, 24:00, 09:00 next day)?",
        )
    return readings.stamp + stated


def _to_utc(local: pd.Series, zone: str, daily: bool, path: Path) -> pd.Series:
    # The hour that repeats when summer time ends comes first as summer time, unless the file runs backwards.
    first = ~local.duplicated(keep="first" if local.iloc[0] <= local.iloc[-1] else "last")
    aware = local.dt.tz_localize(zone, ambiguous=first.to_numpy(), nonexistent="shift_forward" if daily else "NaT")
    for line in local.index[aware.isna() & local.notna()][:1]:
        raise InputError(
            f"{path}, line {line}: {local[line]} did not exist in {zone}. If the gauge keeps standard time all year, "
            'set `timezone` to a fixed one: "Etc/GMT+5" is five hours behind UTC.'
        )
    return aware.dt.tz_convert(None)


def _records(ends: pd.Series, amount_mm: pd.Series, daily: bool, path: Path) -> pd.DataFrame:
    records = pd.DataFrame({"end": ends.dt.round("min").astype("datetime64[us]"), "amount_mm": amount_mm})
    records = records.dropna(subset="end").drop_duplicates().sort_values(["end", "amount_mm"], kind="stable")
    known = records.dropna()
    for line in known.index[known.duplicated("end")][:1]:
        raise InputError(
            f"{path}, line {line}: another row gives a different amount for the same time. Keep one row for each "
            "time and one station in a file; if the clock has summer time, set `timezone`."
        )
    if len(known) < 2:
        raise InputError(f"{path} holds fewer than two known amounts. Check the export, and `amount_column`.")
    records = records.drop_duplicates("end").reset_index(drop=True)
    step = DAY if daily else usual_step(records["end"])
    gaps = records["end"].diff().dropna()
    if DAY % step or ((gaps - step).abs() <= step / 8).mean() < 0.2:
        raise InputError(
            f"{path}: its times have no regular step that divides a day "
            f"(the commonest is {usual_step(records['end'])}). "
            "Give totals at a fixed step, daily or finer, with zeros for the dry periods."
        )
    # A record runs from the one before it, unless rows are missing in between. Summer time stretches one.
    follows = records["end"].diff() <= step + min(step / 4, pd.Timedelta(hours=3))
    records.insert(0, "start", records["end"].shift().where(follows, records["end"] - step))
    return records


def read_gauge(path: Path, settings: GaugeSettings, longitude: float = 0.0) -> Gauge:
    """Read a gauge table or GHCN file. `longitude` gives the zone of GHCN's local hours if `settings` has none."""
    text = read_table_text(path, settings.sheet)
    if ghcn.is_ghcn(text):
        readings = ghcn.read_readings(text, settings, path)
    else:
        readings = gauge_table.read_readings(read_cells(text, path), settings, path)
    hours_west = -round(((longitude + 180) % 360 - 180) / 15)
    zone = settings.timezone or ("UTC" if readings.read_at is None else f"Etc/GMT{hours_west:+d}")
    daily = readings.is_daily
    if daily:
        ends, needs_zone = _to_utc(_daily_ends(readings, settings, path), zone, daily, path), True
        if settings.timezone is None and readings.utc_offset is not None:
            ends -= readings.utc_offset.fillna(0 * DAY)
    else:
        ends = readings.stamp - readings.utc_offset
        if needs_zone := bool(ends.isna().any()):
            ends = ends.fillna(_to_utc(readings.stamp[ends.isna()], zone, daily, path))
    records = _records(ends, readings.amount_mm, daily, path)
    return Gauge(records, zone if needs_zone else None, text.startswith(SIMULATED_TITLE))
