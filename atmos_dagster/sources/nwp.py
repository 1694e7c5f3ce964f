"""Gridded weather on pressure levels (Reanalysis 1 or ERA5), as a profile for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.errors import InputError
from atmos_dagster.files import kept_while_unchanged
from atmos_dagster.sources import layout
from atmos_dagster.sources.fields import east_of, plain_name
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE
from atmos_dagster.sources.profiles import level_columns
from atmos_dagster.sources.quantities import Quantity, recognise

MAX_AGE = pd.Timedelta(hours=6)
TOP_HPA, LOWEST_TOP_HPA = 30, 300
GRAVITY = 9.80665
NEEDED = {
    "temperature": "temperature on pressure levels (t or air)",
    "height": "geopotential on pressure levels (z or hgt)",
    "specific_humidity": "specific humidity on pressure levels (q or shum)",
    "surface_pressure": "surface pressure (sp or pres)",
}


@dataclass(frozen=True)
class _Variable:
    path: Path
    name: str
    quantity: Quantity
    dims: tuple[str, ...]  # time, latitude, longitude, then any level
    times: pd.DatetimeIndex
    latitude: np.ndarray
    longitude: np.ndarray
    levels_hpa: np.ndarray

    def cells(self, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """The nearest cell's flat index, or -1 off the grid."""
        middle = float(self.longitude[len(self.longitude) // 2])
        found = []
        for grid, wanted, is_ring in (
            (self.latitude, latitude, False),
            (east_of(self.longitude, middle), east_of(longitude, middle), True),
        ):
            order = np.argsort(grid)
            ascending = grid[order]
            step = np.median(np.diff(ascending)) if len(grid) > 1 else 1
            if is_ring and ascending[-1] - ascending[0] + step > 359.9:
                ascending, order = (
                    np.r_[ascending[-1] - 360, ascending, ascending[0] + 360],
                    np.r_[order[-1], order, order[0]],
                )
            nearest = np.searchsorted((ascending[1:] + ascending[:-1]) / 2, wanted)
            found.append(np.where(np.abs(ascending[nearest] - wanted) <= step, order[nearest], -1))
        return np.where((found[0] < 0) | (found[1] < 0), -1, found[0] * len(self.longitude) + found[1])

    def read(self, at: int, cells: np.ndarray) -> np.ndarray:
        """(cell, level), lowest level first."""
        rows, columns = np.divmod(cells, len(self.longitude))
        with layout.open_netcdf(self.path) as dataset:
            band = (
                dataset[self.name]
                .variable.isel({self.dims[0]: at, self.dims[1]: slice(rows.min(), rows.max() + 1)})
                .load()
            )
        values = band.max(list(set(band.dims) - set(self.dims))).transpose(*self.dims[1:]).to_numpy()
        picked = values[rows - rows.min(), columns].reshape(len(cells), -1)
        return self.quantity.standard(picked[:, self.kept_levels].astype(np.float32))

    @property
    def kept_levels(self) -> np.ndarray:
        return np.argsort(-self.levels_hpa)[: max(1, (self.levels_hpa >= TOP_HPA).sum())]


@kept_while_unchanged(10_000)  # one set of files serves many swaths
def _variables(path: Path) -> tuple[list[_Variable], bool]:
    found = []
    with layout.open_netcdf(path) as dataset:
        (latitude, longitude), axis = layout.place_axes(dataset, path), layout.time_axis(dataset, path)
        dims = tuple(str(dim) for each in (axis, latitude, longitude) for dim in each.dims)
        if len(set(dims)) != 3:
            raise InputError(f"{path} is not a latitude-longitude grid over time. Give R1 or ERA5 files.")
        times = layout.decode_times(axis.to_numpy(), axis, path)
        for name, variable in dataset.data_vars.items():
            quantity = recognise(plain_name(str(name)), str(variable.attrs.get("units", "")))
            if not quantity or quantity.name not in NEEDED or not set(dims) <= set(variable.dims):
                continue
            vertical = {
                str(dim): levels
                for dim in set(variable.dims) - set(dims)
                if (levels := layout.levels_hpa(variable[dim])) is not None
            }
            if bool(vertical) != (quantity.name == "surface_pressure"):
                levels = next(iter(vertical.values()), np.zeros(1))
                found.append(
                    _Variable(
                        path,
                        str(name),
                        quantity,
                        (*dims, *vertical),
                        times,
                        latitude.to_numpy(),
                        longitude.to_numpy(),
                        levels,
                    )
                )
        return found, dataset.attrs.get("source") == SIMULATED_SOURCE


def _water_vapour_mm(levels_hpa: np.ndarray, humidity: np.ndarray, surface_hpa: np.ndarray) -> np.ndarray:
    bounds_hpa = np.column_stack([surface_hpa, np.minimum(levels_hpa, surface_hpa[:, None])])
    return np.trapezoid(np.column_stack([humidity[:, 0], humidity]), -100 * bounds_hpa) / GRAVITY


class Nwp:
    """Each pixel takes the nearest grid cell at the nearest time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        files = [_variables(path) for path in paths]
        self.simulated = any(simulated for _, simulated in files)
        self._name = str(paths[0]) + " and the other NWP files" * (len(paths) > 1)
        self._steps: dict[str, pd.Series] = {}
        for quantity, what in NEEDED.items():
            variables = [each for found, _ in files for each in found if each.quantity.name == quantity]
            if not variables:
                raise InputError(f"{self._name}: there is no {what}. Add a file that has it.")
            for each in variables:
                if quantity != "surface_pressure" and (
                    len(each.levels_hpa) < 4 or each.levels_hpa.min() > LOWEST_TOP_HPA
                ):
                    raise InputError(
                        f"{each.path}: {each.name} needs four or more levels, up to {LOWEST_TOP_HPA} hPa or higher."
                    )
            steps = pd.Series(
                {time: (each, at) for each in variables for at, time in enumerate(each.times) if pd.notna(time)}
            )
            self._steps[quantity] = steps.sort_index()

    def _step(self, quantity: str, time: pd.Timestamp) -> tuple[_Variable, int]:
        steps = self._steps[quantity]
        (nearest,) = steps.index.get_indexer([time], "nearest")
        if abs(steps.index[nearest] - time) > MAX_AGE:
            raise InputError(
                f"{self._name}: there is no {NEEDED[quantity]} within 6 hours of {time:%Y-%m-%d %H:%M}; the nearest is "
                f"for {steps.index[nearest]:%Y-%m-%d %H:%M}. Give NWP files for the time of the swath."
            )
        return steps.iloc[nearest]

    def _at_time(
        self, time: pd.Timestamp, latitude: np.ndarray, longitude: np.ndarray
    ) -> tuple[pd.DataFrame, np.ndarray]:
        steps = {quantity: self._step(quantity, time) for quantity in NEEDED}
        grids = {(each.latitude.tobytes(), each.longitude.tobytes()): each for each, _ in steps.values()}
        cells = {grid: each.cells(latitude, longitude) for grid, each in grids.items()}
        index = np.zeros(len(latitude), np.int64)
        for each in cells.values():  # pixels that share a cell in every grid share a row
            index = pd.factorize(index * (each.max() + 2) + each + 1)[0]
        first = np.unique(index, return_index=True)[1]
        on_grid = np.all([each[first] >= 0 for each in cells.values()], axis=0)
        if not on_grid.any():
            return pd.DataFrame(), np.full(len(index), -1)
        values = {
            quantity: each.read(at, cells[each.latitude.tobytes(), each.longitude.tobytes()][first[on_grid]])
            for quantity, (each, at) in steps.items()
        }
        levels = {
            quantity: each.levels_hpa[each.kept_levels].astype(np.float32) for quantity, (each, _) in steps.items()
        }
        if not np.array_equal(levels["temperature"], levels["height"]):
            raise InputError(
                f"{self._name}: temperature and geopotential are on different levels. Give both on the same."
            )
        surface_hpa = values["surface_pressure"][:, 0]
        columns = level_columns(
            np.broadcast_to(levels["height"], values["height"].shape), values["temperature"], values["height"]
        )
        columns |= {
            "surface_hpa": surface_hpa,
            "water_vapour_mm": _water_vapour_mm(levels["specific_humidity"], values["specific_humidity"], surface_hpa),
        }
        return pd.DataFrame(columns, dtype=np.float32), np.where(on_grid, np.cumsum(on_grid) - 1, -1)[index]

    def columns(
        self, times: pd.DatetimeIndex, latitude: np.ndarray, longitude: np.ndarray
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """The matchup table's NWP columns for each cell in use, and each pixel's row in them, or -1 if it has none."""
        minute, minutes = pd.factorize(times.floor("min"))
        analyses = self._steps["temperature"].index
        nearest = analyses.get_indexer(minutes, "nearest")
        tables: list[pd.DataFrame] = []
        rows = np.full(len(times), -1)
        for analysis in np.unique(nearest):
            self._step(
                "temperature", max(minutes[nearest == analysis], key=lambda time: abs(time - analyses[analysis]))
            )
            pixels = (nearest == analysis)[minute]
            table, index = self._at_time(analyses[analysis], latitude[pixels], longitude[pixels])
            rows[pixels] = np.where(index < 0, -1, index + sum(map(len, tables)))
            tables.append(table)
        return pd.concat(tables, ignore_index=True), rows
