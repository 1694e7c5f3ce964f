"""Read the part of a netCDF or GRIB file that a site needs: grids or stations, with or without levels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import Region
from atmos_dagster.errors import InputError
from atmos_dagster.files import kept_while_unchanged
from atmos_dagster.sources import containers, known_at, layout
from atmos_dagster.sources.fields import Block, Fields, join, merge_catalogues, plain_name

SIMULATED_SOURCE = "atmos-dagster simulation"
VALUES_PER_READ = 20_000_000
UNDECLARED_FILL_ABOVE = 1e19


@dataclass(frozen=True)
class Layer:
    """One variable at one level."""

    variable: str
    selection: dict[str, int]  # the level's position, and the only one along any further dimension
    field: str
    units: str
    level_hpa: float  # 0 where it is no pressure
    times: pd.DatetimeIndex  # when each value is known
    is_marked: bool  # whether the file tells that; if not, the step does


@dataclass(frozen=True)
class Outline:
    """What one dataset holds for a site, without its values."""

    path: Path
    number: int  # among the file's datasets
    layers: list[Layer]
    time_dims: list[str]
    places: layout.Places
    cell_degrees: list[float] | None  # the grid's own, north-south and east-west; None for stations
    simulated: bool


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


def _outline(dataset: xr.Dataset, number: int, region: Region, path: Path) -> Outline:
    axis, axes = layout.time_axis(dataset, path), layout.place_axes(dataset, path)
    places, time_dims = layout.choose_places(dataset, *axes, region, path), list(map(str, axis.dims))
    dims, layers = {*time_dims, *places.index}, []
    for variable in _variables(dataset, dims, region, path):
        stamps = known_at.stamps_of(axis, path)
        marked, units = known_at.by_marks(stamps, dataset, axis, variable, path), str(variable.attrs.get("units", ""))
        times = stamps if marked is None else marked
        name = plain_name(str(variable.name)) + ("_gauss" if known_at.is_psl_forecast(variable, path) else "")
        others = [str(dim) for dim in variable.dims if dim not in {*dims, "expver"}]
        for level, selection in _levels(variable, others, region, path).items():
            field = plain_name(f"{name}_{level:g}") if level else name
            layers.append(Layer(str(variable.name), selection, field, units, level, times, marked is not None))
    spacing = None if axes[0].dims == axes[1].dims else [layout.cell_degrees(each) for each in axes]
    return Outline(path, number, layers, time_dims, places, spacing, dataset.attrs.get("source") == SIMULATED_SOURCE)


@kept_while_unchanged(2048)  # the survey needs it, and then the reading of each year
def _file_outlines(path: Path, region: Region) -> list[Outline]:
    with containers.open_datasets(path) as datasets:
        return [_outline(dataset, number, region, path) for number, dataset in enumerate(datasets)]


def read_outlines(paths: Sequence[Path], region: Region) -> list[Outline]:
    """A field's step is taken over all the files, as each may hold a single day."""
    outlines, stamps = [each for path in paths for each in _file_outlines(path, region)], defaultdict(list)
    for layer in (layer for outline in outlines for layer in outline.layers if not layer.is_marked):
        stamps[layer.field].append(layer.times.to_numpy())
    steps = {field: pd.Series(np.unique(np.concatenate(each))).diff().median() for field, each in stamps.items()}

    def timed(layer: Layer) -> Layer:
        if layer.is_marked:
            return layer
        return replace(layer, times=known_at.by_step(layer.times, steps[layer.field], region))

    return [replace(outline, layers=list(map(timed, outline.layers))) for outline in outlines]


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


def _blocks(dataset: xr.Dataset, outline: Outline, year: int | None) -> Iterator[tuple[dict[str, list], Block]]:
    for layer in outline.layers:
        rows = np.flatnonzero(layer.times.notna() if year is None else layer.times.year == year)
        if len(rows):
            values = _read_points(dataset.variables[layer.variable].isel(layer.selection), rows, outline)
            catalogue, level = _catalogue(layer, outline.places), f" at {layer.level_hpa:g} hPa"
            origin = f"{outline.path} ({layer.variable}{level * bool(layer.level_hpa)})"
            yield catalogue, Block(origin, layer.times[rows], catalogue["column"], values)


def read_fields(paths: Path | list[Path], region: Region, year: int | None = None) -> Fields:
    """The files' variables around a site, each value stamped with the time at which it is known."""
    outlines, parts = read_outlines(paths if isinstance(paths, list) else [Path(paths)], region), []
    for path, of_file in groupby(outlines, lambda outline: outline.path):
        with containers.open_datasets(path) as datasets:
            parts += [part for outline in of_file for part in _blocks(datasets[outline.number], outline, year)]
    if not parts:
        return Fields.empty()
    catalogue = merge_catalogues({block.origin: own for own, block in parts})
    return join([block for _, block in parts], catalogue, any(each.simulated for each in outlines))
