"""When a predictor's value exists. A mean over a period is not known until the period ends."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import Region
from atmos_dagster.errors import InputError
from atmos_dagster.sources import layout

HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
PSL_FORECAST_SPAN = 6 * HOUR
LAST_ANALYSIS_OF_A_DAY = 18 * HOUR


def is_psl_forecast(variable: xr.DataArray, path: Path) -> bool:
    """PSL's Gaussian-grid fields are six-hour forecasts, stamped with their start."""
    from_psl = "var_desc" in variable.attrs or "level_desc" in variable.attrs
    on_t62 = from_psl and "lon" in variable.coords and np.allclose(variable["lon"].to_numpy() % 1.875, 0)
    is_psl_rain = variable.name == "prate" and "GRIB_stepType" not in variable.attrs
    return ".gauss." in path.name or is_psl_rain or (on_t62 and variable["lon"].size > 1)


def stamps_of(axis: xr.DataArray, path: Path) -> pd.DatetimeIndex:
    stamps = layout.decode_times(axis.to_numpy(), axis, path)
    for repeated in stamps[stamps.duplicated() & stamps.notna()][:1]:
        raise InputError(
            f"{path} holds the time {repeated} twice. It may be cut off: fetch it again, or drop the repeats."
        )
    return stamps


def _store_day_ends(stamps: pd.DatetimeIndex, axis: xr.DataArray, path: Path) -> pd.DatetimeIndex:
    """The Climate Data Store stamps a daily statistic with its day, which is `time_shift` ahead of UTC."""
    shift = pd.to_timedelta(str(axis.attrs.get("time_shift", "0")), errors="coerce")
    if pd.isna(shift):
        raise InputError(f"{path}: its time_shift, {axis.attrs['time_shift']!r}, is no span of time. Fetch it again.")
    return stamps.normalize() + DAY - shift


def by_marks(
    stamps: pd.DatetimeIndex, dataset: xr.Dataset, axis: xr.DataArray, variable: xr.DataArray, path: Path
) -> pd.DatetimeIndex | None:
    """None if the file does not say what kind of value it holds."""
    methods = str(variable.attrs.get("cell_methods", ""))
    bounds, is_point = axis.attrs.get("bounds", "time_bnds"), "time: point" in methods
    if bounds in dataset and not is_point:
        ends = layout.decode_times(dataset[bounds].to_numpy().max(axis=-1), axis, path)
        if (ends != stamps).any():
            return ends.ceil("h")
    if "time_shift" in axis.attrs or "daily_reduce" in str(dataset.attrs.get("history")):
        return _store_day_ends(stamps, axis, path).ceil("h")
    step = pd.Series(stamps.sort_values()).diff().min()
    if is_psl_forecast(variable, path):
        return stamps + max(PSL_FORECAST_SPAN, step)
    is_mean = re.search(r"time: (mean|max|min|sum)", methods) or str(variable.attrs.get("statistic")).startswith("Mean")
    if is_mean and bounds not in dataset:
        return _on_the_hour(stamps + (DAY if pd.isna(step) else step), step)
    return _on_the_hour(stamps, step) if is_point or is_mean else None


def _on_the_hour(times: pd.DatetimeIndex, step: pd.Timedelta) -> pd.DatetimeIndex:
    """Of steps under an hour, the ones on the hour are picked later."""
    return times if step < HOUR else times.ceil("h")


def by_step(stamps: pd.DatetimeIndex, step: pd.Timedelta, region: Region) -> pd.DatetimeIndex:
    """For values with no mark, the latest reading of their stamps that is likely, so that none leaks."""
    if step >= DAY and region.daily_values == "means":
        is_complete = stamps - stamps.normalize() == LAST_ANALYSIS_OF_A_DAY  # even a mean of the day's four is by then
        return stamps.where(is_complete, stamps.normalize() + DAY)
    if HOUR <= step < DAY and (stamps.minute == 30).all():  # the middle of a mean's period, as in MERRA-2
        return (stamps + step / 2).ceil("h")
    return _on_the_hour(stamps, step)
