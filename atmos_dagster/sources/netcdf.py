"""Read the part of a netCDF file that a site needs: grids or stations, with or without levels."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import Region
from atmos_dagster.errors import InputError
from atmos_dagster.sources import layout
from atmos_dagster.sources.fields import Fields, merge, plain_name

SIMULATED_SOURCE = "atmos-dagster simulation"
VALUES_PER_READ = 20_000_000
UNDECLARED_FILL_ABOVE = 1e19
PSL_FORECAST_SPAN = pd.Timedelta(hours=6)


def _is_psl_forecast(variable: xr.DataArray, path: Path) -> bool:
    """PSL's Gaussian-grid fields are six-hour forecasts, stamped with their start."""
    from_psl = "var_desc" in variable.attrs or "level_desc" in variable.attrs
    on_t62 = "lon" in variable.coords and np.allclose(variable["lon"].to_numpy() % 1.875, 0)
    return ".gauss." in path.name or variable.name == "prate" or (from_psl and on_t62 and variable["lon"].size > 1)


def _known_at(dataset: xr.Dataset, variable: xr.DataArray, path: Path) -> pd.DatetimeIndex:
    """When each value exists: a mean over a period is not known until the period ends."""
    axis = layout.time_axis(dataset, path)
    stamps = layout.decode_times(axis.to_numpy(), axis, path)
    if stamps.dropna().has_duplicates:
        repeated = stamps[stamps.duplicated() & stamps.notna()][0]
        raise InputError(
            f"{path} holds the time {repeated} twice. It may be cut off: fetch it again, or drop the repeats."
        )
    methods = str(variable.attrs.get("cell_methods", ""))
    bounds = axis.attrs.get("bounds", "time_bnds")
    if bounds in dataset and "time: point" not in methods:
        ends = layout.decode_times(dataset[bounds].to_numpy().max(axis=-1), axis, path)
        if (ends != stamps).any():
            return ends.ceil("h")
    step = pd.Series(stamps.sort_values()).diff().min()
    if _is_psl_forecast(variable, path):
        return stamps + max(PSL_FORECAST_SPAN, step)
    is_mean = str(variable.attrs.get("statistic", "")).startswith("Mean") or re.search(r"time: (mean|max|min)", methods)
    if is_mean and bounds not in dataset:
        return stamps + (pd.Timedelta(days=1) if pd.isna(step) else step)
    return stamps


def _variables(dataset: xr.Dataset, places: layout.Places, region: Region, path: Path) -> list[xr.DataArray]:
    needed = {*layout.time_axis(dataset, path).dims, *places.index}
    usable = [
        variable
        for name, variable in dataset.data_vars.items()
        if needed <= set(variable.dims)
        and variable.dtype.kind in "fiu"
        and not str(name).endswith(("_bnds", "_bounds"))
    ]
    if not usable:
        raise InputError(f"{path} has no variable over time and place. Leave it out of `predictors`.")
    wanted = {name.lower() for name in region.variables or ()}
    return [variable for variable in usable if not wanted or str(variable.name).lower() in wanted]


def _layers(variable: xr.DataArray, region: Region, path: Path) -> Iterator[tuple[float, xr.DataArray]]:
    """The variable level by level; the level is 0 where it is no pressure."""
    for dimension in variable.dims:
        levels = layout.levels_hpa(variable[dimension]) if dimension in variable.coords else None
        if levels is not None:
            for position in layout.choose_levels(levels, region, f"{path}: {variable.name}"):
                yield float(levels[position]), variable.isel({dimension: position})
            return
    scalars = [
        layout.levels_hpa(each) for each in variable.coords.values() if each.ndim == 0 and each.dtype.kind in "fiu"
    ]
    yield next((float(level[0]) for level in scalars if level is not None), 0.0), variable


def _read_points(
    layer: xr.DataArray, time_dims: list[str], rows: np.ndarray, places: layout.Places, path: Path
) -> np.ndarray:
    """Values by time and place. Reading blocks and picking in NumPy is far faster than picking in netCDF."""
    for dimension in set(layer.dims) - {*time_dims, *places.index, "expver"}:
        if layer.sizes[dimension] > 1:
            raise InputError(
                f"{path}: {layer.name} has a dimension {dimension!r} that is not time, pressure or place. "
                "Select one value of it, or leave the variable out with `variables` in atmos.toml."
            )
        layer = layer.isel({dimension: 0})
    window = {dim: slice(index.min(), index.max() + 1) for dim, index in places.index.items()}
    picks = tuple(index - index.min() for index in places.index.values())
    block = layer.variable.isel(window)
    rows_per_read = max(1, VALUES_PER_READ * int(np.prod([block.sizes[dim] for dim in time_dims])) // block.size)
    values = []
    for chunk in np.array_split(rows, range(rows_per_read, len(rows), rows_per_read)):
        part = block.isel({dim: slice(chunk[0], chunk[-1] + 1) for dim in time_dims}).load()
        if "expver" in part.dims:  # ERA5's final and preliminary streams fill each other's gaps
            part = part.max("expver")
        array = part.transpose(*time_dims, *places.index).to_numpy()
        array = array[chunk - chunk[0]] if time_dims else array[None]
        values.append(array[(slice(None), *picks)].reshape(len(chunk), -1).astype(np.float32))
    joined = np.concatenate(values)
    return np.where(np.abs(joined) < UNDECLARED_FILL_ABOVE, joined, np.float32("nan"))


def read_outline(path: Path, region: Region) -> dict[str, tuple[pd.DatetimeIndex, int]]:
    """When each of the file's variables is known, and how many columns it makes, without reading any."""
    with layout.open_netcdf(path) as dataset:
        places = layout.choose_places(dataset, region, path)
        return {
            str(variable.name): (
                _known_at(dataset, variable, path).dropna(),
                len(places.names) * len(list(_layers(variable, region, path))),
            )
            for variable in _variables(dataset, places, region, path)
        }


def read_cell_degrees(path: Path) -> list[float] | None:
    """The grid's own spacing, north-south and east-west, before any thinning. None for stations."""
    with layout.open_netcdf(path) as dataset:
        axes = layout.place_axes(dataset, path)
        return None if axes[0].dims == axes[1].dims else [layout.cell_degrees(axis) for axis in axes]


def read_fields(path: Path, region: Region, year: int | None = None) -> Fields:
    """The file's variables around a site, each value stamped with the time at which it is known."""
    parts = {}
    with layout.open_netcdf(path) as dataset:
        places = layout.choose_places(dataset, region, path)
        time_dims = [str(dim) for dim in layout.time_axis(dataset, path).dims]
        for variable in _variables(dataset, places, region, path):
            times = _known_at(dataset, variable, path)
            rows = np.flatnonzero(times.notna() if year is None else times.year == year)
            if not len(rows):
                continue
            name = plain_name(str(variable.name)) + ("_gauss" if _is_psl_forecast(variable, path) else "")
            for level, layer in _layers(variable, region, path):
                field = plain_name(f"{name}_{level:g}") if level else name
                catalogue = pd.DataFrame(
                    {
                        "column": [f"{field}_{place}" for place in places.names],
                        "field": field,
                        "units": str(variable.attrs.get("units", "")),
                        "level_hpa": level,
                        "place": places.names,
                        "latitude": places.latitude,
                        "longitude": places.longitude,
                    }
                )
                values = pd.DataFrame(
                    _read_points(layer, time_dims, rows, places, path), times[rows], catalogue["column"].to_list()
                )
                simulated = dataset.attrs.get("source") == SIMULATED_SOURCE
                parts[f"{path} ({variable.name}{f' at {level:g} hPa' if level else ''})"] = Fields(
                    values, catalogue, simulated
                )
    return merge(parts)
