"""Predictor fields as one wide float32 table, with a catalogue that says what each column is."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from atmos_dagster.errors import InputError
from atmos_dagster.tables import notes_of, open_table, write_table

EARTH_RADIUS_KM = 6371.0
MAX_COLUMNS, MAX_VALUES = 32_000, 1_500_000_000
CATALOGUE_KEYS = ["column", "field", "units", "level_hpa", "place", "latitude", "longitude"]


def east_of(longitude: np.ndarray, origin: float) -> np.ndarray:
    """Degrees east of `origin`, from -180 up to 180."""
    return (longitude - origin + 180) % 360 - 180


def distance_km(latitude: np.ndarray, longitude: np.ndarray, to_latitude: float, to_longitude: float) -> np.ndarray:
    lat, to_lat, dlon = np.radians(latitude), np.radians(to_latitude), np.radians(longitude - to_longitude)
    cosine = np.sin(lat) * np.sin(to_lat) + np.cos(lat) * np.cos(to_lat) * np.cos(dlon)
    return EARTH_RADIUS_KM * np.arccos(np.clip(cosine, -1, 1))


def plain_name(text: str) -> str:
    """Text from a user's file as a name that SQL needs no quotes for: letters of any script, digits and _."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_") or "x"


def unit_spelling(units: str) -> str:
    """`m s**-1` and `M s-1` are both `ms-1`."""
    return re.sub(r"[\s*^°_]", "", units.lower())


def place_name(latitude: float, longitude: float) -> str:
    """42.5, -72.5 is `42p5n_72p5w`."""
    north, east = round(latitude, 3), round(longitude, 3)
    return f"{abs(north):g}{'ns'[north < 0]}_{abs(east):g}{'ew'[east < 0]}".replace(".", "p")


@dataclass(frozen=True)
class Fields:
    """`values` has a row for each time (UTC) and a column for each row of `catalogue`."""

    values: pd.DataFrame
    catalogue: pd.DataFrame
    simulated: bool = False

    def save(self, path: Path) -> Path:
        columns = np.ascontiguousarray(self.values.to_numpy(np.float32).T)
        arrays = [pa.array(self.values.index), *(pa.array(each, from_pandas=True) for each in columns)]
        table = pa.Table.from_arrays(arrays, ["time", *self.values.columns])
        return write_table(path, table, catalogue=self.catalogue.to_dict("list"), simulated=self.simulated)

    @classmethod
    def load(cls, path: Path) -> Self:
        """By way of one matrix, which is several times quicker than a pandas column for each."""
        with open_table(path) as file:
            table = file.read()
        notes, wide = notes_of(table.schema), table.drop_columns("time")
        values = np.empty((wide.num_columns, len(table)), np.float32)
        for own, column in zip(values, wide.columns, strict=True):
            own[:] = column.to_numpy()
        times = pd.DatetimeIndex(table["time"].to_numpy(), name="time")
        frame = pd.DataFrame(values.T, times, wide.column_names, copy=False)
        return cls(frame, pd.DataFrame(notes["catalogue"]), notes["simulated"])

    @classmethod
    def empty(cls) -> Self:
        return cls(pd.DataFrame(index=pd.DatetimeIndex([], name="time")), pd.DataFrame(columns=CATALOGUE_KEYS))


def merge_catalogues(catalogues: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Every column once. The keys name where each catalogue came from, for messages."""
    every = pd.concat([each.assign(origin=origin) for origin, each in catalogues.items() if len(each)])
    variants = every.drop_duplicates(["field", "units"])
    variants = variants.assign(spelling=variants["units"].map(unit_spelling)).drop_duplicates(["field", "spelling"])
    for field, rows in variants[variants.duplicated("field", keep=False)].groupby("field"):
        first, second = rows.iloc[0], rows.iloc[1]
        raise InputError(
            f"{field} is in {first['units']!r} in {first['origin']} but in {second['units']!r} in "
            f"{second['origin']}. Convert the files to one unit."
        )
    return every.drop_duplicates("column")[CATALOGUE_KEYS].reset_index(drop=True)


def require_small_enough(columns: int, times: int, where: str) -> None:
    if columns > MAX_COLUMNS or columns * times > MAX_VALUES:
        raise InputError(
            f"{where}: the predictors make {columns:,} columns at {times:,} times, above the limit of {MAX_COLUMNS:,} "
            f"columns or {MAX_VALUES:,} values. Choose fewer with `variables`, `levels_hpa`, `box` or `years`."
        )


def merge(parts: dict[str, Fields]) -> Fields:
    """Join parts by time stamp and column. Where two overlap they must agree."""
    parts = {origin: part for origin, part in parts.items() if part.values.size}
    if not parts:
        return Fields.empty()
    catalogue = merge_catalogues({origin: part.catalogue for origin, part in parts.items()})
    columns = pd.Index(catalogue["column"].to_list())
    times = pd.DatetimeIndex(np.unique(np.concatenate([part.values.index for part in parts.values()])), name="time")
    values = np.full((len(times), len(columns)), np.nan, np.float32, order="F")
    for origin, part in parts.items():
        rows, own = times.get_indexer(part.values.index), columns.get_indexer(part.values.columns)
        cells = (slice(None), own) if times.equals(part.values.index) else np.ix_(rows, own)
        earlier, new = values[cells], part.values.to_numpy()
        if not np.isnan(earlier).all():
            # Two packings of the same data differ a little.
            slack = 0.02 * part.values.std(ddof=0).to_numpy() + 1e-4 * np.abs(new)
            for row, column in np.argwhere(np.abs(earlier - new) > slack)[:1]:
                raise InputError(
                    f"{origin} and another predictor file give different values of "
                    f"{part.values.columns[column]} at {part.values.index[row]}. Leave one of them out of "
                    "`predictors`, or rename the variable in one."
                )
            new = np.where(np.isnan(earlier), new, earlier)
        values[cells] = new
    simulated = any(part.simulated for part in parts.values())
    return Fields(pd.DataFrame(values, times, columns, copy=False), catalogue, simulated)
