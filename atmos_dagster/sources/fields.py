"""Predictor fields as one wide float32 table, with a catalogue that says what each column is."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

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


@lru_cache(maxsize=MAX_COLUMNS)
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

    @cached_property
    def catalogue_lists(self) -> dict[str, list]:
        """The catalogue as it is stored. `to_dict` takes ten times as long."""
        return {str(key): column.to_numpy().tolist() for key, column in self.catalogue.items()}

    def save(self, path: Path) -> Path:
        columns, rows = self.values.to_numpy(np.float32).T, len(self.values)
        flat = pa.array(columns.ravel(), from_pandas=True)
        arrays = [pa.array(self.values.index), *(flat.slice(at * rows, rows) for at in range(len(columns)))]
        # Columns that cannot hold a null are a quarter quicker to write.
        floats = [pa.field(name, pa.float32(), bool(flat.null_count)) for name in self.values.columns.tolist()]
        table = pa.Table.from_arrays(arrays, schema=pa.schema([("time", arrays[0].type), *floats]))
        return write_table(path, table, catalogue=self.catalogue_lists, simulated=self.simulated)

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


def merge_catalogues(catalogues: Mapping[str, Mapping[str, list]]) -> pd.DataFrame:
    """Every column once. The keys name where each catalogue came from, for messages."""
    first_seen: dict[str, tuple[str, str]] = {}
    rows: dict[str, tuple] = {}
    for origin, each in catalogues.items():
        for field, units in dict.fromkeys(zip(each["field"], each["units"], strict=True)):
            earlier_units, earlier_origin = first_seen.setdefault(field, (units, origin))
            if unit_spelling(units) != unit_spelling(earlier_units):
                raise InputError(
                    f"{field} is in {earlier_units!r} in {earlier_origin} but in {units!r} in {origin}. "
                    "Convert the files to one unit."
                )
        for row in zip(*(each[key] for key in CATALOGUE_KEYS), strict=True):
            rows.setdefault(row[0], row)
    return pd.DataFrame(list(rows.values()), columns=CATALOGUE_KEYS)


def require_small_enough(columns: int, times: int, where: str) -> None:
    if columns > MAX_COLUMNS or columns * times > MAX_VALUES:
        raise InputError(
            f"{where}: the predictors make {columns:,} columns at {times:,} times, above the limit of {MAX_COLUMNS:,} "
            f"columns or {MAX_VALUES:,} values. Choose fewer with `variables`, `levels_hpa`, `box` or `years`."
        )


class Block(NamedTuple):
    origin: str  # for messages
    times: pd.DatetimeIndex
    columns: list[str]
    values: np.ndarray


def join(blocks: Sequence[Block], catalogue: pd.DataFrame, simulated: bool) -> Fields:
    """Lay blocks into one table by time stamp and column. Where two overlap they must agree."""
    position = {name: at for at, name in enumerate(catalogue["column"].to_list())}
    times = pd.DatetimeIndex(np.unique(np.concatenate([block.times for block in blocks])), name="time")
    values = np.full((len(times), len(position)), np.nan, np.float32, order="F")
    is_begun = np.zeros(len(position), bool)
    for origin, own_times, names, new in blocks:
        own = np.array([position[name] for name in names])
        cells = (slice(None), own) if times.equals(own_times) else np.ix_(times.get_indexer(own_times), own)
        if is_begun[own].any() and not np.isnan(earlier := values[cells]).all():
            # Two packings of the same data differ a little.
            slack = 0.02 * pd.DataFrame(new).std(ddof=0).to_numpy() + 1e-4 * np.abs(new)
            for row, column in np.argwhere(np.abs(earlier - new) > slack)[:1]:
                raise InputError(
                    f"{origin} and another predictor file give different values of {names[column]} at "
                    f"{own_times[row]}. Leave one of them out of `predictors`, or rename the variable in one."
                )
            new = np.where(np.isnan(earlier), new, earlier)
        values[cells], is_begun[own] = new, True
    return Fields(pd.DataFrame(values, times, list(position), copy=False), catalogue, simulated)


def merge(parts: dict[str, Fields]) -> Fields:
    """`join` for whole tables. The keys name where each came from."""
    if not (parts := {origin: part for origin, part in parts.items() if part.values.size}):
        return Fields.empty()
    blocks = [
        Block(origin, each.values.index, each.values.columns.tolist(), each.values.to_numpy())
        for origin, each in parts.items()
    ]
    catalogue = merge_catalogues({origin: part.catalogue_lists for origin, part in parts.items()})
    return join(blocks, catalogue, any(part.simulated for part in parts.values()))
