"""The rows of one station: those that `where` keeps, and the refusal of a table that still holds several."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError, OpenSettingError
from atmos_dagster.sources.cells import UNKNOWN_WORDS
from atmos_dagster.sources.gauge.names import called, matching
from atmos_dagster.sources.gauge.readings import Account

PLACE = "(station|stn|site|gauge|estaci[oó]n|poste)s?"
# In order of trust: names are respelled over the years, and a plain id may number the rows.
STATION_NAMES = (
    rf"(^|\b){PLACE} ?(id|no|nr|num|number|code)$|^(numer sta|num poste|staid|climate id)$",
    f"^{PLACE}$",
    f"^{PLACE} ?name$",
    "^id$",
)
MOST_SHOWN = 8


class NoRowsError(InputError):
    """`where` leaves nothing of a file, as it may for some of several."""


def conditions(names: Sequence[str], settings: GaugeSettings, path: Path) -> dict[str, list[str]]:
    """The values that `where` allows in each column that it names."""
    allowed: dict[str, list[str]] = {}
    for given, _, value in (each.partition("=") for each in settings.where):
        if len(found := called(names, given)) != 1:
            raise InputError(f"{path} has no column {given!r}. In `where`, name one of {', '.join(map(repr, names))}.")
        allowed.setdefault(found[0], []).append(value.strip())
    return allowed


def _comparable(values: pd.Series) -> pd.Series:
    """A spreadsheet drops a number's leading zeros, and pandas may add a decimal one."""
    return values.str.lower().str.replace(r"^0*(\d+)(\.0)?$", r"\1", regex=True)


def _listed(values: Sequence[str]) -> str:
    return ", ".join(map(repr, values[:MOST_SHOWN])) + ", ..." * (len(values) > MOST_SHOWN)


def select(cells: pd.DataFrame, allowed: dict[str, list[str]], path: Path, account: Account) -> pd.DataFrame:
    for name, values in allowed.items():
        is_kept = _comparable(cells[name]).isin(_comparable(pd.Series(values)))
        if len(cells) and not is_kept.any():
            raise NoRowsError(
                f"{path}: no row has {name} = {_listed(values)}. In `where`, choose from "
                f"{_listed(list(cells[name].unique()))}."
            )
        account.count((~is_kept).sum(), "left out: not chosen by `where`")
        cells = cells[is_kept]
    return cells


def station_column(sample: pd.DataFrame) -> str | None:
    names = [name for pattern in STATION_NAMES for name in matching(sample, pattern)]
    return next((name for name in names if not sample[name].is_unique or matching([name], PLACE)), None)


def stations_in(cells: pd.DataFrame, name: str | None, allowed: dict[str, list[str]]) -> dict[str, list[str]]:
    """Nothing if the user has chosen the stations, as to join one that was renumbered."""
    if name is None or name in allowed:
        return {}
    values = pd.Series(cells[name].unique(), dtype=str)
    return {name: list(values[~values.str.lower().isin(UNKNOWN_WORDS) & ~_comparable(values).duplicated()])}


def require_one_station(files: Sequence[dict[str, list[str]]], where: str) -> None:
    for name in {name for file in files for name in file}:
        values = pd.Series([value for file in files for value in file.get(name, ())], dtype=str)
        if len(found := list(values[~_comparable(values).duplicated()])) > 1:
            raise OpenSettingError(
                f"{where} holds {len(found)} stations: {name} is {_listed(found)}. Set `where` to one, as in "
                f'"{name}={found[0]}", or list several if they are one gauge.',
                "where",
                f"Which station ({name}={found[0]}, or another of {_listed(found)})?",
            )
