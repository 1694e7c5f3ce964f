"""GRIB2 messages as grids, and their averages over coarser cells."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import eccodes
import numpy as np

from atmos_dagster.errors import InputError
from atmos_dagster.sources.fields import east_of

SIMULATED_CENTRE, SIMULATED_PROCESS = 65535, 253  # no centre, and a process number of our own
MIN_SHARE_OF_CELL = 0.5


@dataclass(frozen=True)
class Grid:
    values: np.ndarray  # (latitude, longitude)
    latitudes: np.ndarray
    longitudes: np.ndarray
    cycle: datetime
    step_hours: int
    parameter: tuple[int, int, int]  # WMO's discipline, category and number
    level: int
    simulated: bool


def whole_message(body: bytes) -> bytes:
    """The message that `body` starts with. ecCodes' own error for a cut-off one says something else."""
    length = int.from_bytes(body[8:16])
    if body[:4] != b"GRIB" or body[length - 4 : length] != b"7777":
        raise InputError("the reply is not a whole GRIB2 message")
    return body[:length]


def _grid(handle: int) -> Grid:
    def number(key: str) -> int:
        return eccodes.codes_get_long(handle, key)

    def axis(name: str, count: int) -> np.ndarray:
        first, last = (eccodes.codes_get(handle, f"{name}Of{end}GridPointInDegrees") for end in ("First", "Last"))
        return np.linspace(first, last + 360 * (name == "longitude" and last < first), count)

    if eccodes.codes_get(handle, "gridType") != "regular_ll" or number("scanningMode") not in (0, 64):
        raise InputError("the message is not on a latitude-longitude grid")
    eccodes.codes_set(handle, "stepUnits", "h")
    eccodes.codes_set(handle, "missingValue", 1e30)
    values = eccodes.codes_get_values(handle).reshape(number("Nj"), number("Ni"))
    return Grid(
        np.where(values < 1e30, values, np.nan),
        axis("latitude", number("Nj")),
        axis("longitude", number("Ni")),
        datetime(*(number(key) for key in ("year", "month", "day", "hour"))),  # type: ignore[arg-type]
        number("endStep"),
        (number("discipline"), number("parameterCategory"), number("parameterNumber")),
        number("level"),
        (number("centre"), number("generatingProcessIdentifier")) == (SIMULATED_CENTRE, SIMULATED_PROCESS),
    )


def read_grids(path: Path) -> list[Grid]:
    """The fields of a file. NCEP has put both wind components in one message, so there may be more than messages."""
    grids = []
    eccodes.codes_grib_multi_support_on()
    with path.open("rb") as file:
        try:
            while handle := eccodes.codes_grib_new_from_file(file):
                try:
                    grids.append(_grid(handle))
                finally:
                    eccodes.codes_release(handle)
        except eccodes.CodesInternalError as error:
            raise InputError(f"the message cannot be decoded ({error})") from None
        finally:
            eccodes.codes_grib_multi_support_reset_file(file)
            eccodes.codes_grib_multi_support_off()
    return grids


def _overlaps(offsets: np.ndarray, spacing: float, cell: float) -> np.ndarray:
    """The share of each cell, along one axis, that each grid box covers. Cells are never smaller than boxes."""
    cell = max(cell, spacing)
    return ((cell + spacing) / 2 - np.abs(offsets)).clip(0, spacing) / cell


def average(grid: Grid, latitude: np.ndarray, longitude: np.ndarray, cell_degrees: tuple[float, float]) -> np.ndarray:
    """The area-weighted mean over a cell (north-south, east-west) around each point; NaN if it is mostly unknown.

    With cells no larger than the grid's own, this is bilinear interpolation.
    """
    spacing = [abs(each[1] - each[0]) for each in (grid.latitudes, grid.longitudes)]
    rows = _overlaps(grid.latitudes - latitude[:, None], spacing[0], cell_degrees[0])
    columns = _overlaps(east_of(grid.longitudes - longitude[:, None], 0), spacing[1], cell_degrees[1])
    near_rows, near_columns = rows.any(axis=0), columns.any(axis=0)
    values, rows, columns = grid.values[np.ix_(near_rows, near_columns)], rows[:, near_rows], columns[:, near_columns]
    area = np.maximum(np.cos(np.radians(grid.latitudes[near_rows])), 1e-3)

    def total(weights: np.ndarray, of: np.ndarray) -> np.ndarray:
        return ((weights @ of) * columns).sum(axis=1)

    known = ~np.isnan(values)
    mean = total(rows * area, np.nan_to_num(values)) / np.maximum(total(rows * area, known), 1e-30)
    return np.where(total(rows, known) >= MIN_SHARE_OF_CELL - 1e-6, mean, np.nan)
