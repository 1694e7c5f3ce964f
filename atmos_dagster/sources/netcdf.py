"""Read the part of a netCDF file that a site needs: grids or stations, with or without levels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import Region
from atmos_dagster.errors import InputError
from atmos_dagster.files import kept_while_unchanged
from atmos_dagster.sources import layout
from atmos_dagster.sources.fields import Block, Fields, join, merge_catalogues, plain_name

SIMULATED_SOURCE = "atmos-dagster simulation"
VALUES_PER_READ = 20_000_000
UNDECLARED_FILL_ABOVE = 1e19
PSL_FORECAST_SPAN = pd.Timedelta(hours=6)


@dataclass(frozen=True)
class Layer:
    """One variable at one level."""

    variable: str
    selection: dict[str, int]  # the level's position, and the only one along any further dimension
    field: str
    units: str
    level_hpa: float  # 0 where it is no pressure
    times: pd.DatetimeIndex  # when each value is known


@dataclass(frozen=True)
class Outline:
    """What a file holds for a site, without its values."""

    layers: list[Layer]
    time_dims: list[str]
    places: layout.Places
    cell_degrees: list[float] | None  # the grid's own, north-south and east-west; None for stations
    simulated: bool


def _is_psl_forecast(variable: xr.DataArray, path: Path) -> bool:
    """PSL's Gaussian-grid fields are six-hour forecasts, stamped with their start."""
    from_psl = "var_desc" in variable.attrs or "level_desc" in variable.attrs
    on_t62 = from_psl and "lon" in variable.coords and np.allclose(variable["lon"].to_numpy() % 1.875, 0)
    return ".gauss." in path.name or variable.name == "prate" or (on_t62 and variable["lon"].size > 1)


def _known_at(dataset: xr.Dataset, axis: xr.DataArray, variable: xr.DataArray, path: Path) -> pd.DatetimeIndex:
    """When each value exists: a mean over a period is not known until the period ends."""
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
    is_mean = str(variable.attrs.get("statistic", "")).startswith("Mean") or re.search(r"time: (mean|max|min)", methods)
    is_forecast = _is_psl_forecast(variable, path)
    if not (is_forecast or (is_mean and bounds not in dataset)):
        return stamps
    step = pd.Series(stamps.sort_values()).diff().min()
    if is_forecast:
        return stamps + max(PSL_FORECAST_SPAN, step)
    return stamps + (pd.Timedelta(days=1) if pd.isna(step) else step)


def _variables(dataset: xr.Dataset, dims: set[str], region: Region, path: Path) -> list[xr.DataArray]:
    usable = [
        variable
        for name, variable in dataset.data_vars.items()
        if dims <= set(variable.dims) and variable.dtype.kind in "fiu" and not str(name).endswith(("_bnds", "_bounds"))
    ]
    if not usable:
        raise InputError(f"{path} has no variable over time and place. Leave it out of `predictors`.")
    wanted = {name.lower() for name in region.variables or ()}
    return [variable for variable in usable if not wanted or str(variable.name).lower() in wanted]


def _levels(variable: xr.DataArray, others: list[str], region: Region, path: Path) -> dict[float, dict[str, int]]:
    """Each wanted level's position along the dimensions `others`, which are neither time nor place."""
    found: dict[float, dict[str, int]] = {}
    for dim in others:
        if not found and dim in variable.coords and (levels := layout.levels_hpa(variable[dim])) is not None:
            found = {
                float(levels[at]): {dim: at} for at in layout.choose_levels(levels, region, f"{path}: {variable.name}")
            }
        elif variable.sizes[dim] > 1:
            raise InputError(
                f"{path}: {variable.name} has a dimension {dim!r} that is not time, pressure or place. "
                "Select one value of it, or leave the variable out with `variables` in atmos.toml."
            )
    if not found:
        scalars = [variable[name] for name, each in variable.coords.variables.items() if each.ndim == 0]
        known = (layout.levels_hpa(each) for each in scalars if each.dtype.kind in "fiu")
        found = {next((float(level[0]) for level in known if level is not None), 0.0): {}}
    return {level: dict.fromkeys(others, 0) | position for level, position in found.items()}


@kept_while_unchanged(2048)  # the survey needs it, and then the reading of each year
def read_outline(path: Path, region: Region) -> Outline:
    layers = []
    with layout.open_netcdf(path) as dataset:
        axis, axes = layout.time_axis(dataset, path), layout.place_axes(dataset, path)
        places, time_dims = layout.choose_places(dataset, *axes, region, path), list(map(str, axis.dims))
        dims = {*time_dims, *places.index}
        for variable in _variables(dataset, dims, region, path):
            times, units = _known_at(dataset, axis, variable, path), str(variable.attrs.get("units", ""))
            name = plain_name(str(variable.name)) + ("_gauss" if _is_psl_forecast(variable, path) else "")
            others = [str(dim) for dim in variable.dims if dim not in {*dims, "expver"}]
            for level, selection in _levels(variable, others, region, path).items():
                field = plain_name(f"{name}_{level:g}") if level else name
                layers.append(Layer(str(variable.name), selection, field, units, level, times))
        spacing = None if axes[0].dims == axes[1].dims else [layout.cell_degrees(each) for each in axes]
        return Outline(layers, time_dims, places, spacing, dataset.attrs.get("source") == SIMULATED_SOURCE)


def _read_points(layer: xr.Variable, rows: np.ndarray, outline: Outline) -> np.ndarray:
    """Values by time and place. Reading blocks and picking in NumPy is far faster than picking in netCDF."""
    time_dims, index = outline.time_dims, outline.places.index
    block = layer.isel({dim: slice(each.min(), each.max() + 1) for dim, each in index.items()})
    picks = tuple(each - each.min() for each in index.values())
    rows_per_read = max(1, VALUES_PER_READ * int(np.prod([block.sizes[dim] for dim in time_dims])) // block.size)
    values = []
    for chunk in np.array_split(rows, range(rows_per_read, len(rows), rows_per_read)):
        part = block.isel({dim: slice(chunk[0], chunk[-1] + 1) for dim in time_dims}).load()
        if "expver" in part.dims:  # ERA5's final and preliminary streams fill each other's gaps
            part = part.max("expver")
        array = part.transpose(*time_dims, *index).to_numpy()
        array = (array if time_dims else array[None])[(slice(None), *picks)]
        values.append(array.reshape(len(array), -1)[chunk - chunk[0]])
    joined = np.concatenate(values, dtype=np.float32, casting="unsafe")
    joined[~(np.abs(joined) < UNDECLARED_FILL_ABOVE)] = np.nan
    return joined


def _catalogue(layer: Layer, places: layout.Places) -> dict[str, list]:
    shared = {"field": layer.field, "units": layer.units, "level_hpa": layer.level_hpa}
    return {key: [value] * len(places.names) for key, value in shared.items()} | {
        "column": [f"{layer.field}_{place}" for place in places.names],
        "place": places.names,
        "latitude": places.latitude.tolist(),
        "longitude": places.longitude.tolist(),
    }


def _blocks(path: Path, outline: Outline, year: int | None) -> Iterator[tuple[dict[str, list], Block]]:
    with layout.open_netcdf(path) as dataset:
        for layer in outline.layers:
            rows = np.flatnonzero(layer.times.notna() if year is None else layer.times.year == year)
            if len(rows):
                values = _read_points(dataset.variables[layer.variable].isel(layer.selection), rows, outline)
                catalogue, level = _catalogue(layer, outline.places), f" at {layer.level_hpa:g} hPa"
                origin = f"{path} ({layer.variable}{level * bool(layer.level_hpa)})"
                yield catalogue, Block(origin, layer.times[rows], catalogue["column"], values)


def read_fields(paths: Path | list[Path], region: Region, year: int | None = None) -> Fields:
    """The files' variables around a site, each value stamped with the time at which it is known."""
    outlines = {path: read_outline(path, region) for path in (paths if isinstance(paths, list) else [Path(paths)])}
    parts = [part for path, outline in outlines.items() for part in _blocks(path, outline, year)]
    if not parts:
        return Fields.empty()
    catalogue = merge_catalogues({block.origin: own for own, block in parts})
    return join([block for _, block in parts], catalogue, any(each.simulated for each in outlines.values()))
