"""The time zone of a gauge's clock, wherever the file or the settings name it, and its stamps in UTC."""

import re
from collections.abc import Sequence
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings, parse_day_ends
from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources.gauge.readings import DAY, HOUR, Account, Readings

# Beside a single time these are exact. In a header, "EST" often means Eastern time with its summers, so is not used.
HOURS_AHEAD = {
    "utc": 0, "gmt": 0, "z": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3,
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "akst": -9, "akdt": -8,
    "hst": -10, "aest": 10, "aedt": 11, "acst": 9.5, "acdt": 10.5, "awst": 8, "nzst": 12, "nzdt": 13, "jst": 9,
}  # fmt: skip
OFFSET = re.compile(r"(?:utc|gmt|^) ?([-+]) ?(0?\d|1[0-4])(?::?([0-5]\d))?(?![\d.,])", re.IGNORECASE)
PLAIN_UTC = re.compile(r"(utc|gmt|\but|\bzulu)\b(?! ?([-+]|off|plus|minus|\d))", re.IGNORECASE)
MAY_HAVE_SUMMER_TIME = re.compile(r"daylight|summer|\bdst\b|\bbst\b|local|\) ?[a-z]{4}", re.IGNORECASE)
ZONE_STATEMENT = re.compile(
    r"(?:time[ _]?zone|zeitzone|\btz|\b(?:time(?:stamp)?|date)s?(?: are| is)?(?: given)?(?: in| are))\b"
    r"(?: is)?[\s:=,;|\"']+(.*)",
    re.IGNORECASE,
)
MOST_HOURS_FROM_GREENWICH = 1
NO_SPAN = np.timedelta64("NaT", "us")  # pandas 3.0 and 3.1.0 make 292 years of a column filled with pd.NaT
_zone_names = cache(available_timezones)


def named_in(text: str) -> tzinfo | None:
    for name in re.findall(r"[A-Za-z]+(?:/[\w+-]+)+", text):
        if name in _zone_names():
            return ZoneInfo(name)
    text = text.replace("_", " ")
    if MAY_HAVE_SUMMER_TIME.search(text):
        return None
    if offset := OFFSET.search(text):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    return UTC if PLAIN_UTC.search(text) else None


def stated(time_columns: Sequence[str], preamble: Sequence[str]) -> tzinfo | None:
    """Above the header only a statement counts, as a time of export says nothing of the gauge's clock."""
    statements = [found[1] for line in preamble if (found := ZONE_STATEMENT.search(line))]
    for texts in (time_columns, statements):
        if zones := {zone for text in texts if (zone := named_in(text))}:
            return zones.pop() if len(zones) == 1 else None
    return None


def offsets_of(labels: Sequence[str]) -> pd.TimedeltaIndex:
    """For labels such as EDT or +01:00; NaT for others."""
    labels = [label.lower() for label in labels]
    hours = {name: each for name, each in HOURS_AHEAD.items() if name != "cst" or "cdt" in labels}  # or China's
    zones = [timezone(hours[label] * HOUR) if label in hours else named_in(label) for label in labels]
    return pd.to_timedelta([zone and zone.utcoffset(None) for zone in zones]).as_unit("us")


def _localised(local: pd.Series, zone: tzinfo | str, nonexistent: str) -> pd.Series:
    # The hour that repeats when summer time ends comes first as summer time, unless the file runs backwards.
    is_first = True
    if local.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna().any():
        is_first = ~local.duplicated(keep="first" if local.iloc[0] <= local.iloc[-1] else "last").to_numpy()
    return local.dt.tz_localize(zone, ambiguous=is_first, nonexistent=nonexistent).dt.tz_convert(None)


def _zone(readings: Readings, settings: GaugeSettings, longitude: float | None, path: Path) -> tuple[tzinfo, str]:
    """The zone of the stamps that state no offset, and how it is known."""
    if readings.zone and settings.timezone and not readings.claims.is_daily:
        sample = readings.stamp.iloc[:: len(readings.stamp) // 500 + 1]
        by_file, by_setting = (_localised(sample, each, "shift_forward") for each in (readings.zone, settings.timezone))
        if not by_file.equals(by_setting):
            if settings.day_ends:  # then `timezone` is that of `day_ends`
                return readings.zone, "as the file says"
            raise InputError(
                f"{path} says that its times are in {readings.zone}, but `timezone` says {settings.timezone}. "
                "Remove `timezone`, or correct the file."
            )
    if settings.timezone:
        return ZoneInfo(settings.timezone), "as set"
    if readings.zone:
        return readings.zone, "as the file says"
    hours_west = None if longitude is None else -round(((longitude + 180) % 360 - 180) / 15)
    if readings.read_at is not None and hours_west is not None:
        return ZoneInfo(f"Etc/GMT{hours_west:+d}"), "going by the longitude"
    is_calendar_day = settings.day_ends and parse_day_ends(settings.day_ends) == DAY and readings.read_at is None
    is_dates = (readings.stamp == readings.stamp.dt.normalize()).all()
    if is_calendar_day and is_dates and abs(hours_west or 0) <= MOST_HOURS_FROM_GREENWICH:
        return ZoneInfo("UTC"), "assumed for calendar days; a site far from Greenwich needs `timezone`"
    raise OpenSettingError(
        f"{path} does not say which time zone its clock keeps, and a guess would shift the rain by hours. Set "
        '`timezone`, such as "UTC", "America/New_York", or "Etc/GMT+5" for five hours behind UTC all year.',
        "timezone",
        "Which time zone does the gauge's clock keep (UTC, America/New_York, ...)?",
    )


def _daily_ends(readings: Readings, settings: GaugeSettings, path: Path) -> pd.Series:
    """Local end of each day's value; NaT where nothing tells."""
    hours = pd.Series(NO_SPAN, readings.stamp.index) if readings.read_at is None else readings.read_at
    hours = hours.ffill().where(hours.ffill() == hours.bfill())  # a blank between two equal hours is that hour
    if settings.day_ends:
        hours = hours.fillna(parse_day_ends(settings.day_ends))
    if hours.isna().all():
        raise OpenSettingError(
            f"{path} holds daily values but not the hour at which they end, and a guess would leak or lose a day. "
            'Set `day_ends` to when the value dated D ends: "07:00", "24:00", "09:00 next day", or "00:00" if the '
            "stamp itself is the end.",
            "day_ends",
            "When does the value dated D end (07:00, 24:00, 09:00 next day; 00:00 if its stamp is the end)?",
        )
    return readings.stamp + hours


def ends_in_utc(
    readings: Readings, settings: GaugeSettings, longitude: float | None, path: Path, account: Account
) -> tuple[pd.Series, str | None]:
    """With the IANA name of the zone that the clock was read in, if it has one."""
    is_daily, offset = readings.claims.is_daily, readings.utc_offset
    local = _daily_ends(readings, settings, path) if is_daily else readings.stamp
    if is_daily:
        account.count(local.isna().sum(), "left out: no hour of reading, which `day_ends` would give")
        account.state("Day ends", str(settings.day_ends) if readings.read_at is None else "at the hours in the file")
    if offset is None or (is_daily and settings.timezone):
        offset = pd.Series(NO_SPAN, local.index)
    is_open = offset.isna().to_numpy()
    if not is_open.any():
        account.state("Zone", "as each row says")
        return local - offset, None
    zone, source = _zone(readings, settings, longitude, path)
    account.state("Zone", f"{zone}, {source}")
    ends = _localised(local, zone, "shift_forward" if is_daily else "NaT").where(is_open, local - offset)
    for line, stamp in local[ends.isna() & local.notna()].head(1).items():
        raise InputError(
            f"{path}, line {line}: {stamp} did not exist in {zone}. If the gauge keeps standard time all year, "
            'set `timezone` to a fixed one: "Etc/GMT+5" is five hours behind UTC.'
        )
    return ends, getattr(zone, "key", None)
