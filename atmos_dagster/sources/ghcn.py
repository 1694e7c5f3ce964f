"""GHCN-Daily: `.dly` files, by-station CSV with or without its header, and downloads by station id."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings, Services
from atmos_dagster.errors import InputError
from atmos_dagster.files import atomic
from atmos_dagster.sources.cells import read_gauge_text
from atmos_dagster.sources.download import fetch
from atmos_dagster.sources.readings import Readings

COLUMNS = ["id", "date", "element", "value", "m_flag", "q_flag", "s_flag", "obs_time"]
ELEMENTS = ("PRCP", "MDPR", "DAPR")
MISSING = -9999
DLY_LINE = re.compile(r"^[A-Z0-9_-]{11}\d{6}[A-Z0-9]{4}[ \d-]{4}\d", re.MULTILINE)
CSV_LINE = re.compile(r'^"?[A-Z0-9_-]{11}"?([,;\t]) ?"?[\d./-]{8,10}"?\1 ?"?[A-Z][A-Z0-9]{3}"?\1', re.MULTILINE)


def is_ghcn(text: str) -> bool:
    return bool(DLY_LINE.search(text[:5000]) or CSV_LINE.search(text[:5000]))


def _dly_rows(text: str, path: Path) -> pd.DataFrame:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if line[17:21] not in ELEMENTS:
            continue
        if len(line.rstrip()) < 266:
            raise InputError(f"{path}, line {number}: it is too short for a .dly line. Download the file again.")
        for day in range(31):
            cell = line[21 + 8 * day : 29 + 8 * day].ljust(8)
            if cell[:5] != str(MISSING):
                rows.append((number, line[:11], f"{line[11:17]}{day + 1:02}", line[17:21], cell[:5], *cell[5:], ""))
    return pd.DataFrame(rows, columns=["line", *COLUMNS], dtype=str).set_index("line")


def _csv_rows(text: str, separator: str, path: Path) -> pd.DataFrame:
    try:
        rows = pd.read_csv(
            io.StringIO(text), sep=separator, header=None, names=COLUMNS, usecols=range(len(COLUMNS)), dtype=str,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True, index_col=False,
        )  # fmt: skip
    except ValueError:
        raise InputError(f"{path} lacks some of GHCN's eight columns. Download the file again.") from None
    rows.index += 1
    return rows[rows["element"].isin(ELEMENTS)].fillna("")


def _rows(text: str, path: Path) -> pd.DataFrame:
    csv_line = CSV_LINE.search(text[:5000])
    rows = _csv_rows(text, csv_line[1], path) if csv_line else _dly_rows(text, path)
    rows = rows.apply(lambda column: column.str.strip())
    if not rows["element"].eq("PRCP").any():
        raise InputError(f"{path} holds no PRCP values. Choose a station that measures precipitation.")
    if rows["id"].nunique() > 1:
        raise InputError(f"{path} holds {rows['id'].nunique()} stations. Keep the rows of one.")
    rows = rows.assign(
        date=pd.to_datetime(rows["date"], format="ISO8601", errors="coerce"),
        value=pd.to_numeric(rows["value"], errors="coerce").astype(float),
    )
    for line in rows.index[rows["date"].isna() | (rows["value"] % 1 != 0)][:1]:
        raise InputError(
            f"{path}, line {line}: GHCN has a date like 20240131 and a whole number there. Download the file again."
        )
    return rows[rows["value"] != MISSING]


def _days_inside_totals(rows: pd.DataFrame) -> np.ndarray:
    """A multi-day total says that rain fell, but not on which of its days."""
    spans = rows[rows["element"] == "DAPR"].groupby("date")["value"].max()
    totals = rows[(rows["element"] == "MDPR") & (rows["value"] != 0)]
    days = [
        date - pd.Timedelta(days=back) for date in totals["date"] for back in range(int(min(spans.get(date, 1), 366)))
    ]
    return np.array(days, "datetime64[us]")


def read_readings(text: str, settings: GaugeSettings, path: Path) -> Readings:
    rows = _rows(text, path)
    days = rows[rows["element"] == "PRCP"]
    unknown = (days["q_flag"] != "") | days["date"].isin(_days_inside_totals(rows))
    presumed = days["m_flag"] == "P"
    if settings.presumed_zero == "dry":
        # Early observers wrote down only the wet days, so a blank is dry in a month that has any entry.
        presumed &= presumed.groupby(days["date"].dt.to_period("M")).transform("all")
    hhmm = pd.to_numeric(days["obs_time"], errors="coerce").where(lambda each: each.between(0, 2400))
    read_at = pd.to_timedelta(hhmm.replace(0, 2400).pipe(lambda each: each // 100 * 60 + each % 100), unit="min")
    return Readings(
        days["date"], days["value"].mask(unknown | presumed) / 10, read_at=read_at if read_at.notna().any() else None
    )


def fetch_station(station: str, path: Path, services: Services, cache: Path) -> None:
    def keep_if_valid(reply: Path) -> None:
        text = read_gauge_text(reply)
        if not is_ghcn(text) or not text.endswith("\n"):
            raise InputError("the reply is not a whole GHCN table")
        with atomic(path) as temporary:
            temporary.write_bytes(reply.read_bytes())

    fetch(f"{services.ghcn_url.rstrip('/')}/{station}.csv", {}, keep_if_valid, services, cache)
