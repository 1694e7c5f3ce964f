"""GHCN-Daily: `.dly` files, NCEI's CSV layouts, and downloads by station id."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings, Services
from atmos_dagster.errors import InputError
from atmos_dagster.sources.cells import read_cells, read_table_text
from atmos_dagster.sources.download import fetch_file
from atmos_dagster.sources.gauge_table import MM_PER_UNIT, resolve_unit
from atmos_dagster.sources.readings import Readings

COLUMNS = ["id", "date", "element", "data_value", "m_flag", "q_flag", "s_flag", "obs_time"]
ELEMENTS = ("PRCP", "MDPR", "DAPR")
MISSING = -9999
HEAD_CHARACTERS = 5000
NAMES = re.compile(r"\b(data[_ ]value|prcp_attributes)\b", re.IGNORECASE)
DLY_LINE = re.compile(r"^[A-Z0-9_-]{11}\d{6}[A-Z0-9]{4}[ \d-]{4}\d", re.MULTILINE)
CSV_LINE = re.compile(r'^"?[A-Z0-9_-]{11}"?([,;\t]) ?"?[\d./-]{8,10}"?\1 ?"?[A-Z][A-Z0-9]{3}"?\1', re.MULTILINE)


def is_ghcn(text: str) -> bool:
    return any(pattern.search(text[:HEAD_CHARACTERS]) for pattern in (DLY_LINE, CSV_LINE, NAMES))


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
                rows.append(
                    (
                        number,
                        line[:11],
                        f"{line[11:17]}{day + 1:02}",
                        line[17:21],
                        cell[:5].strip(),
                        *map(str.strip, cell[5:]),
                        "",
                    )
                )
    return pd.DataFrame(rows, columns=["line", *COLUMNS], dtype=str).set_index("line")


def _named_cells(text: str, path: Path) -> pd.DataFrame:
    if not NAMES.search(text[:HEAD_CHARACTERS]):
        line = CSV_LINE.search(text[:HEAD_CHARACTERS])
        text = f"{(line[1] if line else ',').join(COLUMNS)}\n{text}"
        cells = read_cells(text, path)
        return cells.set_axis(cells.index - 1)
    return read_cells(text, path).rename(columns=lambda name: name.lower().replace(" ", "_"))


def _rows_of_wide_table(cells: pd.DataFrame, settings: GaugeSettings, path: Path) -> pd.DataFrame:
    """NCEI's other layout has a column for each element and one for its flags. Its unit depends on the order."""
    tenths_per_unit = 10 * MM_PER_UNIT[resolve_unit("PRCP", settings, path)]
    parts = []
    for element in (each for each in ELEMENTS if each.lower() in cells):
        flags = cells.get(f"{element.lower()}_attributes", pd.Series("", cells.index)).str.split(",", expand=True)
        part = flags.reindex(columns=range(4)).astype(str).fillna("").set_axis(COLUMNS[4:], axis=1)
        part = part.assign(id=cells.get("station", ""), date=cells.get("date", ""), element=element)
        scale = 1 if element == "DAPR" else tenths_per_unit
        parts.append(part.assign(data_value=cells[element.lower()], scale=scale))
    return pd.concat(parts)


def _rows(text: str, settings: GaugeSettings, path: Path) -> pd.DataFrame:
    rows = _dly_rows(text, path) if DLY_LINE.search(text[:HEAD_CHARACTERS]) else _named_cells(text, path)
    if {"prcp", "prcp_attributes"} <= set(rows):
        rows = _rows_of_wide_table(rows, settings, path)
    for name in [name for name in COLUMNS if name not in rows][:1]:
        raise InputError(f"{path} lacks GHCN's column {name.upper()}. Download the file again.")
    rows = rows.assign(element=rows["element"].str.upper())
    rows = rows[rows["element"].isin(ELEMENTS) & ~rows["data_value"].isin(["", str(MISSING)])]
    if not rows["element"].eq("PRCP").any():
        raise InputError(f"{path} holds no PRCP values. Choose a station that measures precipitation.")
    if rows["id"].nunique() > 1:
        raise InputError(f"{path} holds {rows['id'].nunique()} stations. Keep the rows of one.")
    value = pd.to_numeric(rows["data_value"], errors="coerce").astype(float)
    rows = rows.assign(
        date=pd.to_datetime(rows["date"], format="ISO8601", errors="coerce"), value=value * rows.get("scale", 1)
    )
    # By-station files hold whole tenths of a millimetre, so a fraction means that someone has converted them.
    for line in rows.index[rows["date"].isna() | ~np.isfinite(value) | ((value % 1 != 0) & ("scale" not in rows))][:1]:
        raise InputError(f"{path}, line {line}: its date or value is not as GHCN writes it. Download the file again.")
    return rows


def _days_inside_totals(rows: pd.DataFrame) -> np.ndarray:
    """A multi-day total says that rain fell, but not on which of its days."""
    spans = rows[rows["element"] == "DAPR"].groupby("date")["value"].max()
    totals = rows[(rows["element"] == "MDPR") & (rows["value"] != 0)]
    days = [
        date - pd.Timedelta(days=back) for date in totals["date"] for back in range(int(min(spans.get(date, 1), 366)))
    ]
    return np.array(days, "datetime64[us]")


def read_readings(text: str, settings: GaugeSettings, path: Path) -> Readings:
    rows = _rows(text, settings, path)
    days = rows[rows["element"] == "PRCP"].sort_values("date", kind="stable")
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
    def require_whole(reply: Path) -> None:
        text = read_table_text(reply)
        if not is_ghcn(text) or not text.endswith("\n"):
            raise InputError("the reply is not a whole GHCN table")

    fetch_file(f"{services.ghcn_url.rstrip('/')}/{station}.csv", path, services, cache, require_whole)
