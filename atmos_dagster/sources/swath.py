"""Imager swaths: PPS level 1c, NOAA's VGAC and EUMETSAT's AVHRR FDR."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.errors import InputError
from atmos_dagster.sources import layout
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE

MAX_PIXELS = 100_000_000
# name: what it is; its id_tag or name in PPS level 1c, VGAC and the FDR; its physical range
BANDS: dict[str, tuple[str, tuple[str, ...], tuple[float, float]]] = {
    "t11": ("11 µm channel", ("ch_tb11", "M15", "brightness_temperature_channel_4"), (150, 360)),
    "t12": ("12 µm channel", ("ch_tb12", "M16", "brightness_temperature_channel_5"), (150, 360)),
    "satz": ("satellite zenith angle", ("satzenith", "vza", "sensor_zenith_angle"), (0, 90)),
    "sunz": ("solar zenith angle", ("sunzenith", "sza", "solar_zenith_angle"), (0, 180)),
    "latitude": ("latitude", ("lat", "latitude"), (-90, 90)),
    "longitude": ("longitude", ("lon", "longitude"), (-180, 360)),
}


@dataclass(frozen=True)
class Swath:
    images: dict[str, np.ndarray]  # (line, pixel) for each of BANDS; NaN where bad
    times: pd.DatetimeIndex  # of each line
    instrument: str | None
    platform: str
    orbit: int
    simulated: bool


def _image(dataset: xr.Dataset, name: str, path: Path) -> np.ndarray:
    what, spellings, (lowest, highest) = BANDS[name]
    tagged = {each.attrs.get("id_tag"): key for key, each in dataset.variables.items()}
    key = next((tagged.get(each, each) for each in spellings if each in tagged or each in dataset.variables), None)
    if key is None:
        raise InputError(
            f"{path} has no {what}, which the retrieval needs. "
            "Use a PPS level 1c, VGAC or FDR file of an imager that has one."
        )
    variable = dataset.variables[key]
    if variable.ndim < 2 or variable.size > MAX_PIXELS:
        raise InputError(
            f"{path}: its {what} is not an image of at most {MAX_PIXELS:,} pixels. Give one orbit or granule."
        )
    values = variable.values.reshape(variable.shape[-2:])
    if f"{key}_LUT" in dataset:  # VGAC stores radiance counts, and leaves zeros unmasked
        table = dataset[f"{key}_LUT"].to_numpy()
        counts = np.nan_to_num(values / variable.encoding["scale_factor"]).round().astype(np.int32)
        values = np.where((counts > 0) & (counts < len(table)), table[counts.clip(0, len(table) - 1)], np.nan)
    return np.where((values >= lowest) & (values <= highest), values, np.nan).astype(np.float32)


def _line_times(dataset: xr.Dataset, path: Path) -> pd.DatetimeIndex:
    if "proj_time0" in dataset:  # VGAC's units are not CF's
        return pd.Timestamp("2010-01-01") + pd.to_timedelta(
            24 * float(dataset["proj_time0"]) + dataset["time"].to_numpy(), unit="h"
        )
    for name, unit in (("scanline_timestamps", "ms"), ("acq_time", "s")):
        if name in dataset.variables:
            numbers = dataset[name].to_numpy().ravel().astype(float)
            stated = re.fullmatch(r"(\w+) since (.+)", dataset[name].attrs.get("units", ""))
            unit, origin = (stated[1].lower(), stated[2]) if stated else (unit, "1970-01-01")
            return pd.Timestamp(origin).tz_localize(None) + pd.to_timedelta(
                np.where(numbers >= 0, numbers, np.nan), unit=unit
            )
    raise InputError(f"{path} has no times for its lines. Use a PPS level 1c, VGAC or FDR file.")


def _known_times(dataset: xr.Dataset, path: Path) -> pd.DatetimeIndex:
    times = _line_times(dataset, path)
    if times.isna().all():
        raise InputError(f"{path}: none of its lines has a time. Fetch it again.")
    return times


def read_period(path: Path) -> tuple[pd.Timestamp, pd.Timestamp]:
    with layout.open_netcdf(path) as dataset:
        times = _known_times(dataset, path)
    return times.min(), times.max()


def read_swath(path: Path) -> Swath:
    with layout.open_netcdf(path) as dataset:
        images, times = {name: _image(dataset, name, path) for name in BANDS}, _known_times(dataset, path)
        if {image.shape for image in images.values()} != {(len(times), images["t11"].shape[1])}:
            raise InputError(
                f"{path}: its channels, angles and positions differ in size. Give them at full resolution."
            )
        bad_lines = times.isna()
        if "qual_flags" in dataset:  # the first column is the line's number
            bad_lines |= (dataset["qual_flags"].to_numpy().reshape(len(times), -1)[:, 1:] > 0).any(axis=1)
        attrs = dataset.attrs
    images["t11"][bad_lines] = images["t12"][bad_lines] = np.nan
    described = f"{attrs.get('instrument', '')} {attrs.get('sensor', '')} {path.name}".lower()
    instrument = re.search("avhrr|viirs|modis|seviri|slstr|mersi|metimage", described)
    orbit = re.search(r"_n?(\d{5,6})_", path.name)
    platform = str(attrs.get("platform", "unknown")).split(">")[-1].strip()
    return Swath(
        images, times, instrument[0] if instrument else None, platform,
        int(orbit[1]) if orbit else 0, attrs.get("source") == SIMULATED_SOURCE,
    )  # fmt: skip


def read_cloud_mask(path: Path, shape: Sequence[int]) -> np.ndarray:
    """1 for cloudy, 0 for clear and NaN for unknown."""
    with layout.open_netcdf(path) as dataset:
        name = next((name for name in ("cma", "cloud_mask") if name in dataset), None)
        if name is None or dataset[name].shape[-2:] != tuple(shape) or dataset[name].size != np.prod(shape):
            raise InputError(
                f"{path} needs a variable `cma` or `cloud_mask` of the swath's size, {shape[0]} x {shape[1]}."
            )
        mask = dataset[name].to_numpy().reshape(shape)
    if np.isin(mask, (2, 3)).any():
        raise InputError(
            f"{path}: {name} has classes above 1, whose meaning differs by product. Use 1 for cloudy and 0 for clear."
        )
    return np.where(np.isin(mask, (0, 1)), mask, np.nan).astype(np.float32)
