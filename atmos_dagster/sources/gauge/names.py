"""Which column of a gauge table is which, going by its name and its first rows."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from atmos_dagster.errors import OpenSettingError
from atmos_dagster.sources.cells import Table


def words(name: str) -> str:
    return re.sub(r"[_\s]+", " ", name.lower()).strip()


def matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.search(pattern, words(name))]


def mostly(cells: pd.Series, pattern: str) -> bool:
    sample = cells.iloc[:: max(1, len(cells) // 5000)]
    filled = sample[sample != ""]
    filled = filled.iloc[:: max(1, len(filled) // 200)]
    return sum(bool(re.search(pattern, cell)) for cell in filled) > len(filled) / 2


def without_point_zero(cells: pd.Series) -> pd.Series:
    """pandas saves whole numbers as 2019.0 if their column has a gap."""
    return cells.str.replace(r"^(\d+)\.0+$", r"\1", regex=True) if mostly(cells, r"^\d+\.0+$") else cells


def called(names: Sequence[str], given: str) -> list[str]:
    """The columns of that name or, failing any, those in which a unit follows it."""
    exact = [name for name in names if words(name) == words(given)]
    return exact or [name for name in names if name.lower().startswith(f"{given.strip().lower()} ")]


def choose(table: Table, candidates: list[str], given: str | None, setting: str) -> str:
    if given is not None:
        candidates = called(table.names, given)
    if len(candidates) != 1:
        what = setting.removesuffix("_column")
        choices = ", ".join(repr(name) for name in (candidates or table.names))
        cause = f"it has no column {given!r}" if given else f"{len(candidates) or 'no'} columns look like the {what}"
        raise OpenSettingError(
            f"{table.path}: {cause}. Set `{setting}` to one of {choices}.",
            setting,
            f"Which column holds the {what} ({choices})?",
        )
    return candidates[0]
