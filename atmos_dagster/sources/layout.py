"""Where a netCDF file keeps its times, levels and places, and which of them a site needs."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import Region
from atmos_dagster.errors import InputError
from atmos_dagster.sources.fields import EARTH_RADIUS_KM, distance_km, east_of, place_name, plain_name

SPACING_DEGREES = 2.5
NEAR_GRID_KM, NEAR_STATIONS_KM = 150, 300
MAX_AXIS_LENGTH, MAX_GRID_POINTS = 5_000_000, 100_000_000
USUAL_LEVELS_HPA = (300, 500, 700, 850, 1000)
MOST_LEVELS_READ_WHOLE = 6
HPA_PER_UNIT = {"hpa": 1, "mb": 1, "mbar": 1, "millibar": 1, "millibars": 1, "pa": 0.01}
CF_UNITS = {"latitude": r"degrees?_?n(orth)?$", "longitude": r"degrees?_?e(ast)?$", "time": r"\w+ since "}
_ONE_THREAD = threading.RLock()  # the netCDF library is not thread-safe


def _require_whole(dataset: xr.Dataset, path: Path) -> None:
    """The library reads the missing end of a netCDF3 file as zeros, without complaint."""
    with path.open("rb") as file:
        is_netcdf3 = file.read(3) == b"CDF"
    data_bytes = sum(each.size * np.dtype(each.encoding["dtype"]).itemsize for each in dataset.variables.values())
    if is_netcdf3 and path.stat().st_size < data_bytes:
        raise OSError("it is shorter than its header says")


@contextmanager
def open_netcdf(path: Path) -> Iterator[xr.Dataset]:
    with _ONE_THREAD, warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # PSL's packed files have two fill values
        try:
            with xr.open_dataset(
                path, engine="netcdf4", decode_times=False, decode_timedelta=False, cache=False,
                create_default_indexes=False,
            ) as dataset:  # fmt: skip
                _require_whole(dataset, path)
                yield dataset
        except FileNotFoundError:
            raise InputError(f"{path} does not exist. Check its name, and the folder that it is given from.") from None
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{path} cannot be read as netCDF ({getattr(error, 'strerror', None) or error}). It may be cut off, or "
                "be another format or an error page under this name: fetch or convert it again."
            ) from None


def _find(dataset: xr.Dataset, names: tuple[str, ...], standard_name: str, path: Path) -> xr.DataArray:
    by_name = {str(name).lower(): name for name in dataset.variables}
    found = [by_name[name] for name in names if name in by_name]
    found += [name for name, each in dataset.variables.items() if each.attrs.get("standard_name") == standard_name]
    by_units = [
        name
        for name, each in dataset.variables.items()
        if re.match(CF_UNITS[standard_name], str(each.attrs.get("units")), re.IGNORECASE) and each.ndim <= 1
    ]
    found += sorted(by_units, key=lambda name: name not in dataset.dims)
    if not found:
        raise InputError(f"{path} has no {standard_name} coordinate. Name it {' or '.join(names)}.")
    if dataset.variables[found[0]].size > MAX_AXIS_LENGTH:
        raise InputError(f"{path}: its {standard_name} has over {MAX_AXIS_LENGTH:,} values. Cut it to what is needed.")
    return dataset[found[0]].load()


def time_axis(dataset: xr.Dataset, path: Path) -> xr.DataArray:
    return _find(dataset, ("valid_time", "time"), "time", path)


@lru_cache(maxsize=128)  # each variable's file of a year has the same
def _decoded(content: bytes, dtype: np.dtype, **attrs: str) -> pd.DatetimeIndex:
    numbers = np.frombuffer(content, dtype)
    numbers = numbers.astype(float) if (is_single := dtype.kind == "f" and dtype.itemsize == 4) else numbers
    known, stamps = np.abs(numbers) < 9e18, np.full(len(numbers), np.datetime64("NaT"), "datetime64[us]")
    decoded = xr.coders.CFDatetimeCoder().decode(xr.Variable("row", numbers[known], attrs)).to_numpy()
    if decoded.dtype.kind != "M":
        raise ValueError
    stamps[known] = decoded
    times = pd.DatetimeIndex(stamps, name="time")
    # Single precision holds a date only to some minutes.
    is_blurred = is_single and times.round("30min").nunique() == times.nunique()
    return times.round("30min" if is_blurred else "min")


def decode_times(numbers: np.ndarray, axis: xr.DataArray, path: Path) -> pd.DatetimeIndex:
    """Stamps in UTC, to the minute; NaT where the file masks one."""
    attrs = {key: str(axis.attrs[key]) for key in ("units", "calendar") if key in axis.attrs}
    try:
        return _decoded(numbers.tobytes(), numbers.dtype, **attrs)
    except (ValueError, OverflowError, TypeError):
        raise InputError(
            f"{path}: the times ({attrs or 'no units'}) are not dates of the real calendar. Give them CF units "
            'such as "hours since 1900-01-01" and the standard calendar.'
        ) from None


@dataclass(frozen=True)
class Places:
    """The chosen points. `index` has each one's position along each horizontal dimension."""

    index: dict[str, np.ndarray]
    latitude: np.ndarray
    longitude: np.ndarray
    names: list[str]


def box_positions(offsets_degrees: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` evenly spaced positions around offset zero, ascending, about 2.5 degrees apart."""
    offsets, order = np.unique(offsets_degrees.round(4), return_index=True)
    if len(order) <= count:
        return order
    wanted_stride = round(SPACING_DEGREES / float(np.median(np.diff(offsets))))
    stride = max(1, min(wanted_stride, (len(order) - 1) // max(count - 1, 1)))
    thinned = np.arange(np.abs(offsets).argmin() % stride, len(order), stride)
    return order[np.sort(thinned[np.argsort(np.abs(offsets[thinned]), kind="stable")[:count]])]


def _station_names(dataset: xr.Dataset, dimension: str, rows: np.ndarray) -> list[str] | None:
    ids = [each for each in dataset.variables.values() if each.attrs.get("cf_role") == "timeseries_id"]
    if not ids or ids[0].dims != (dimension,):
        return None
    names = [
        plain_name(each.decode(errors="replace") if isinstance(each, bytes) else str(each))
        for each in ids[0].values[rows]
    ]
    return names if len(set(names)) == len(names) else None


def place_axes(dataset: xr.Dataset, path: Path) -> tuple[xr.DataArray, xr.DataArray]:
    latitude = _find(dataset, ("lat", "latitude"), "latitude", path)
    return latitude, _find(dataset, ("lon", "longitude"), "longitude", path)


def cell_degrees(axis: xr.DataArray) -> float:
    steps = np.abs(np.diff(np.atleast_1d(axis.values).astype(float)))
    return round(float(np.median(steps)), 4) if len(steps) else 0


def choose_places(dataset: xr.Dataset, lat: xr.DataArray, lon: xr.DataArray, region: Region, path: Path) -> Places:
    if lat.ndim > 1 or lon.ndim > 1:
        raise InputError(f"{path} is on a curved or projected grid. Regrid it to latitude and longitude.")
    latitude, longitude = np.atleast_1d(lat.values).astype(float), east_of(np.atleast_1d(lon.values).astype(float), 0)
    names, near_km = None, float(NEAR_STATIONS_KM)
    if lat.dims == lon.dims:
        away_km = distance_km(latitude, longitude, region.latitude, region.longitude)
        nearest = np.argsort(away_km, kind="stable")[: region.box[0] * region.box[1]]
        rows = columns = np.sort(nearest[np.isfinite(away_km[nearest])])
        names = _station_names(dataset, str(lat.dims[0]), rows) if lat.dims else None
    else:
        if lat.size * lon.size > MAX_GRID_POINTS:
            raise InputError(f"{path}: its grid has over {MAX_GRID_POINTS:,} points. Cut it to the site's region.")
        # Within a grid, no place is further from a point than half a cell's diagonal.
        half_diagonal_km = np.radians(np.hypot(cell_degrees(lat), cell_degrees(lon))) * EARTH_RADIUS_KM / 2
        near_km = max(NEAR_GRID_KM, half_diagonal_km) if lat.size * lon.size > 1 else near_km
        rows, columns = (
            each.ravel()
            for each in np.meshgrid(
                box_positions(latitude - region.latitude, region.box[1]),
                box_positions(east_of(longitude, region.longitude), region.box[0]),
                indexing="ij",
            )
        )
    latitude, longitude = latitude[rows].round(4), longitude[columns].round(4)
    nearest_km = distance_km(latitude, longitude, region.latitude, region.longitude).min(initial=np.inf)
    if nearest_km > near_km:
        raise InputError(
            f"{path}: its nearest point is {nearest_km:,.0f} km from the site ({region.latitude}, "
            f"{region.longitude}). Check the site's coordinates (west and south are negative), or use files "
            "that cover it."
        )
    index = {str(dim): rows for dim in lat.dims} | {str(dim): columns for dim in lon.dims}
    names = names or [place_name(*point) for point in zip(latitude.tolist(), longitude.tolist(), strict=True)]
    return Places(index, latitude, longitude, names)


def levels_hpa(coordinate: xr.DataArray) -> np.ndarray | None:
    """The coordinate in hPa, or None if it is not a pressure."""
    factor = HPA_PER_UNIT.get(str(coordinate.attrs.get("units", "")).lower())
    if (
        factor is None
        and "units" not in coordinate.attrs
        and str(coordinate.name).lower() in ("level", "pressure_level")
    ):
        factor = 1
    return None if factor is None else np.atleast_1d(coordinate).astype(float) * factor


def choose_levels(levels: np.ndarray, region: Region, what: str) -> list[int]:
    if region.levels_hpa:
        absent = [level for level in region.levels_hpa if not np.isclose(levels, level).any()]
        if absent and len(levels) > 1:
            raise InputError(
                f"{what} has no level {absent[0]} hPa. "
                f"Choose `levels_hpa` from {', '.join(f'{each:g}' for each in levels)}."
            )
        return np.flatnonzero(np.isin(levels.round(), region.levels_hpa)).tolist()
    if len(levels) <= MOST_LEVELS_READ_WHOLE:
        return list(range(len(levels)))
    return sorted({int(np.abs(levels - level).argmin()) for level in USUAL_LEVELS_HPA})
