"""GHCN-Daily at NCEI: a station's file, and the stations near a place."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import urljoin

import pandas as pd

from atmos_dagster import clock
from atmos_dagster.config import GaugeSettings, Services
from atmos_dagster.errors import InputError
from atmos_dagster.files import atomic, seal
from atmos_dagster.sources.download import NotFoundError, Parsed, fetch
from atmos_dagster.sources.fields import distance_km
from atmos_dagster.sources.gauge import ghcn
from atmos_dagster.sources.gauge.readings import Account
from atmos_dagster.sources.text import read_utf8

FEWEST_YEARS, FULL_YEARS = 10, 23
FURTHEST_KM, MOST_TRIED = 300, 5
CURRENT_DAYS = 60
EQUALLY_NEAR_KM = 10
INVENTORY = {"id": (0, 11), "latitude": (12, 20), "longitude": (21, 30), "first": (36, 40), "last": (41, 45)}


def _fetch_first(urls: list[str], parse: Callable[[Path], Parsed], services: Services, cache: Path) -> Parsed:
    """Mirrors lay the files out in other ways than NCEI."""
    absent = []
    for url in urls:
        try:
            return fetch(url, {}, parse, services, cache)
        except NotFoundError as error:
            absent.append(error)
    raise absent[0]


def _known_days(content: bytes, path: Path) -> pd.Series:
    if not ghcn.is_ghcn(content) or not content.endswith(b"\n"):
        raise InputError(f"{path} is not a whole GHCN table. Download it again.")
    readings = ghcn.read_readings(content, GaugeSettings(), path, Account())
    return readings.stamp[readings.amount_mm.notna().to_numpy()]


def _download(station: str, services: Services, cache: Path) -> tuple[bytes, pd.Series]:
    """A station's table, and the days on which it knows the rain."""

    def parse(reply: Path) -> tuple[bytes, pd.Series]:
        content = read_utf8(reply)
        try:
            return content, _known_days(content, reply)
        except ghcn.NoRainError:  # asking again would not help
            return content, pd.Series([], dtype="datetime64[us]")

    urls = [f"{services.ghcn_url.rstrip('/')}/{station}{suffix}" for suffix in (".csv.gz", ".csv")]
    return _fetch_first(urls, parse, services, cache)


def fetch_station(station: str, path: Path, services: Services, cache: Path) -> None:
    content, _ = _download(station, services, cache)
    with atomic(path) as temporary:
        temporary.write_bytes(content)
    seal(path)


def _read_inventory(reply: Path) -> pd.DataFrame:
    lines = pd.Series([line for line in reply.read_text("latin-1").splitlines() if line[31:35] == "PRCP"], dtype=str)
    table = pd.DataFrame({name: lines.str[start:stop] for name, (start, stop) in INVENTORY.items()})
    table = table.set_index("id").apply(pd.to_numeric, errors="coerce")
    if table.empty or table.isna().any(axis=None):
        raise InputError(f"{reply} is not GHCN's inventory")
    return table


def _read_names(reply: Path) -> dict[str, str]:
    lines = [
        line for line in reply.read_text("utf-8", "replace").splitlines() if line[11:12] == " " and "." in line[12:20]
    ]
    if not lines:
        raise InputError(f"{reply} is not GHCN's list of stations")
    return {line[:11]: "".join(filter(str.isprintable, line[41:71])).strip() for line in lines}


def _fetch_list(name: str, parse: Callable[[Path], Parsed], services: Services, cache: Path) -> Parsed:
    folder = f"{services.ghcn_url.rstrip('/')}/"
    urls = dict.fromkeys(urljoin(folder, above + name) for above in ("../", "", "../../"))
    return _fetch_first(list(urls), parse, services, cache)


def _record(station: str, services: Services, cache: Path) -> dict[str, object]:
    """The inventory gives only a first and a last year, and hides the gaps between."""
    try:
        days = _download(station, services, cache)[1]
    except NotFoundError:
        return {"years": 0.0, "last_report": pd.NaT}
    recent = days[days > clock.now() - pd.DateOffset(years=FULL_YEARS)]
    return {"years": len(recent) / 365.25, "last_report": days.max()}


def nearest(latitude: float, longitude: float, services: Services, cache: Path) -> pd.DataFrame:
    """The closest stations with a long and current rain record, by id, and the best first.

    Of the columns, `years` counts the days with a value in the last 23 years, and `is_fit` says if it will do.
    """
    table, year = _fetch_list("ghcnd-inventory.txt", _read_inventory, services, cache), clock.now().year
    table["km"] = distance_km(table["latitude"].to_numpy(), table["longitude"].to_numpy(), latitude, longitude)
    is_long, is_recent = table["last"] - table["first"] + 1 >= FEWEST_YEARS, table["last"] >= year - 1
    table, tried = table[is_long & is_recent & (table["km"] <= FURTHEST_KM)].sort_values("km"), []
    for first in range(0, min(len(table), 3 * MOST_TRIED), MOST_TRIED):
        some = table[first : first + MOST_TRIED]
        some = some.join(pd.DataFrame([_record(each, services, cache) for each in some.index], some.index))
        is_current = pd.to_datetime(some["last_report"]) >= clock.now() - CURRENT_DAYS * clock.DAY
        tried.append(some.assign(is_fit=is_current & (some["years"] >= 0.9 * FEWEST_YEARS)))
        if tried[-1]["is_fit"].any():
            break
    else:
        near = ", ".join(f"{each} ({km:.0f} km)" for each, km in table["km"].head(3).items())
        raise InputError(
            f"No GHCN station near {latitude}, {longitude} has {FEWEST_YEARS} years of rain and a report in the last "
            f"{CURRENT_DAYS} days (searched {FURTHEST_KM} km{f'; the nearest long ones are {near}' if near else ''}). "
            "Check that west and south are negative; or give --gauge ghcn:STATION, or a file of your own."
        )
    found = pd.concat(tried)
    found["name"] = found.index.map(_fetch_list("ghcnd-stations.txt", _read_names, services, cache)).fillna("")
    # A record twice as long is worth twice the distance.
    found["cost"] = (found["km"] + EQUALLY_NEAR_KM) / found["years"].clip(lower=1)
    return found.sort_values(["is_fit", "cost"], ascending=[False, True])
