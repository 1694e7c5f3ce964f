"""Any gauge's files as records with a start and an end in UTC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources import text
from atmos_dagster.sources.cells import read_content
from atmos_dagster.sources.gauge import ghcn, records, selection, table, zones
from atmos_dagster.sources.gauge.readings import Account, Claims

SIMULATED_TITLE = "# Simulated by atmos-dagster"


@dataclass(frozen=True)
class Gauge:
    records: pd.DataFrame  # start, end, amount_mm; in order, never overlapping; NaN is unknown
    timezone: str | None  # the IANA zone that the clock was read in; None if the files state offsets
    simulated: bool
    account: Account


def name_of(paths: Sequence[Path]) -> str:
    """For messages."""
    return str(paths[0]) + f" (with {len(paths) - 1} more)" * (len(paths) > 1)


def _contents(paths: Sequence[Path], sheet: str | None) -> Iterator[tuple[Path, bytes]]:
    for path in paths:
        if path.suffix.lower() == ".zip":
            yield from text.read_zipped(path)
        else:
            yield path, read_content(path, sheet)


@dataclass(frozen=True)
class _File:
    path: Path
    rows: pd.DataFrame  # end in UTC, amount_mm, line and perhaps period
    claims: Claims
    stations: dict[str, list[str]]
    timezone: str | None
    simulated: bool


def _read_file(path: Path, content: bytes, settings: GaugeSettings, longitude: float | None, account: Account) -> _File:
    read = ghcn.read_readings if ghcn.is_ghcn(content) else table.read_readings
    readings = read(content, settings, path, account)
    ends, zone = zones.ends_in_utc(readings, settings, longitude, path, account)
    columns = {
        "end": ends,
        "amount_mm": readings.amount_mm,
        "line": ends.index.astype("int32"),
        "period": readings.period,
    }
    rows = pd.DataFrame({name: each.to_numpy() for name, each in columns.items() if each is not None}, copy=False)
    simulated = content.startswith(SIMULATED_TITLE.encode())
    return _File(path, rows.dropna(subset="end"), readings.claims, readings.stations, zone, simulated)


def _read_files(
    paths: Sequence[Path], settings: GaugeSettings, longitude: float | None, account: Account
) -> list[_File]:
    """`where` may leave nothing of some files, but not of all."""
    files, emptied = [], []
    for path, content in _contents(paths, settings.sheet):
        try:
            files.append(_read_file(path, content, settings, longitude, account))
        except selection.NoRowsError as error:
            emptied.append(error)
    if not files:
        raise emptied[0]
    account.count(len(emptied), "files left out: no row is chosen by `where`")
    return files


def _joined(files: Sequence[_File]) -> pd.DataFrame:
    for other in (each for each in files if each.claims.marks_start != files[0].claims.marks_start):
        raise InputError(
            f"Of {files[0].path} and {other.path}, one gives the starts of its periods and the other their ends. "
            "Give the ends in both."
        )
    rows = pd.concat([each.rows.assign(file=np.int32(at)) for at, each in enumerate(files)], ignore_index=True)
    return rows if rows["end"].is_monotonic_increasing else rows.sort_values("end", kind="stable", ignore_index=True)


def read_gauge(paths: Path | Sequence[Path], settings: GaugeSettings, longitude: float | None = None) -> Gauge:
    """Read the tables or GHCN files of one gauge. `longitude` gives the zone of GHCN's hours if `settings` has none."""
    paths, account = [paths] if isinstance(paths, Path) else paths, Account()
    files, where = _read_files(paths, settings, longitude, account), name_of(paths)
    selection.require_one_station([each.stations for each in files], where)
    pa.default_memory_pool().release_unused()  # Arrow would hold on to the memory of the cells
    first, simulated = files[0], any(each.simulated for each in files)
    claims = replace(first.claims, is_daily=all(each.claims.is_daily for each in files))
    found = records.to_records(_joined(files), claims, settings, [each.path for each in files], where, account)
    if found["amount_mm"].isna().all():
        raise InputError(f"{where} holds no known amount. Check the export, and `amount_column`.")
    return Gauge(found.reset_index(drop=True), first.timezone, simulated, account)
