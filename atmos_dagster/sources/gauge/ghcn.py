"""GHCN-Daily: `.dly` files and NCEI's CSV layouts."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.sources.cells import find_table
from atmos_dagster.sources.gauge import selection
from atmos_dagster.sources.gauge.amounts import MM_PER_UNIT, resolve_unit
from atmos_dagster.sources.gauge.names import words
from atmos_dagster.sources.gauge.readings import Account, Readings

COLUMNS = ["id", "date", "element", "data_value", "m_flag", "q_flag", "s_flag", "obs_time"]
ELEMENTS = ("PRCP", "MDPR", "DAPR")
MISSING = -9999
PADDED = re.compile(r'[,;\t]"? {2,4}\d{1,3}"?[,;\t]')
HEAD_CHARACTERS = 5000
NAMES = re.compile(r"\b(data[_ ]value|prcp_attributes)\b", re.IGNORECASE)
DLY_LINE = re.compile(r"^[A-Z0-9_-]{11}\d{6}[A-Z0-9]{4}[ \d-]{4}\d", re.MULTILINE)
CSV_LINE = re.compile(r'^"?[A-Z0-9_-]{11}"?([,;\t]) ?"?[\d./-]{8,10}"?\1 ?"?[A-Z][A-Z0-9]{3}"?\1', re.MULTILINE)


class NoRainError(InputError):
    """A station measures only other things."""


def is_ghcn(content: bytes) -> bool:
    head = content[:HEAD_CHARACTERS].decode(errors="ignore")
    is_summary_of_day = "FRSHTT" in head.upper()  # it has a PRCP_ATTRIBUTES too, of another kind
    return any(pattern.search(head) for pattern in (DLY_LINE, CSV_LINE, NAMES)) and not is_summary_of_day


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
        cells = find_table(text.encode(), path).cells()
        return cells.set_axis(cells.index - 1)
    return find_table(text.encode(), path).cells().rename(columns=lambda name: name.lower().replace(" ", "_"))


def _wide_unit(cells: pd.DataFrame, text: str, settings: GaugeSettings, path: Path) -> str:
    """NCEI's archive pads whole tenths with spaces. An order from its search holds millimetres or inches."""
    amounts = cells["prcp"][cells["prcp"] != ""]
    if not (PADDED.search(text[: 20 * HEAD_CHARACTERS]) and amounts.str.fullmatch(r"-?\d+").all()):
        return resolve_unit("PRCP", "", settings, path)
    return resolve_unit("PRCP (tenths of mm)", "", settings, path)


def _rows_of_wide_table(cells: pd.DataFrame, unit: str) -> pd.DataFrame:
    """NCEI's other layout has a column for each element and one for its flags."""
    tenths_per_unit = 10 * MM_PER_UNIT[unit]
    parts = []
    for element in (each for each in ELEMENTS if each.lower() in cells):
        flags = cells.get(f"{element.lower()}_attributes", pd.Series("", cells.index)).str.split(",", expand=True)
        part = flags.reindex(columns=range(4)).astype(str).fillna("").set_axis(COLUMNS[4:], axis=1)
        part = part.assign(id=cells.get("id", ""), date=cells.get("date", ""), element=element)
        scale = 1 if element == "DAPR" else tenths_per_unit
        parts.append(part.assign(data_value=cells[element.lower()], scale=scale))
    return pd.concat(parts)


def _rows(text: str, settings: GaugeSettings, path: Path, account: Account) -> pd.DataFrame:
    rows = _dly_rows(text, path) if DLY_LINE.search(text[:HEAD_CHARACTERS]) else _named_cells(text, path)
    rows = rows.rename(columns={"station": "id"})
    allowed = selection.conditions([*rows, "station"], settings, path)
    allowed = {"id" if name == "station" else name: values for name, values in allowed.items()}
    rows, unit = selection.select(rows, allowed, path, account), "0.1mm"
    if {"prcp", "prcp_attributes"} <= set(rows):
        rows = _rows_of_wide_table(rows, unit := _wide_unit(rows, text, settings, path))
    account.state("Amount", "GHCN-Daily's PRCP")
    account.state("Unit", unit)
    for name in [name for name in COLUMNS if name not in rows][:1]:
        raise InputError(f"{path} lacks GHCN's column {name.upper()}. Download the file again.")
    rows = rows.assign(element=rows["element"].str.upper())
    rows = rows[rows["element"].isin(ELEMENTS) & ~rows["data_value"].isin(["", str(MISSING)])]
    if not rows["element"].eq("PRCP").any():
        raise NoRainError(f"{path} holds no PRCP values. Choose a station that measures precipitation.")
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


def read_readings(content: bytes, settings: GaugeSettings, path: Path, account: Account) -> Readings:
    rows = _rows(content.decode(), settings, path, account)
    days = rows[rows["element"] == "PRCP"].sort_values("date", kind="stable")
    has_failed, is_in_total = days["q_flag"] != "", days["date"].isin(_days_inside_totals(rows))
    presumed = days["m_flag"] == "P"
    if settings.presumed_zero == "dry":
        # Early observers wrote down only the wet days, so a blank is dry in a month that has any entry.
        presumed &= presumed.groupby(days["date"].dt.to_period("M")).transform("all")
    hhmm = pd.to_numeric(days["obs_time"], errors="coerce").where(lambda each: each.between(0, 2400))
    read_at = pd.to_timedelta(hhmm.replace(0, 2400).pipe(lambda each: each // 100 * 60 + each % 100), unit="min")
    account.count(has_failed.sum(), "unknown: failed one of NCEI's checks")
    account.count(is_in_total.sum(), "unknown: within a total over several days")
    account.count(presumed.sum(), "unknown: missing, and only presumed zero")
    is_chosen = any(words(each.partition("=")[0]) in ("id", "station") for each in settings.where)
    return Readings(
        days["date"].dt.as_unit("us"),
        days["value"].mask(has_failed | is_in_total | presumed) / 10,
        read_at=read_at if read_at.notna().any() else None,
        stations={} if is_chosen else {"station": list(rows["id"].unique())},
    )
