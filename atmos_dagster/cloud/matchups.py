"""The step for each input file: any kind of matchups as one kind of table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.cloud import features
from atmos_dagster.cloud.collocation import collocate
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.config import Retrieval
from atmos_dagster.errors import InputError
from atmos_dagster.pipeline import Result
from atmos_dagster.sources import atrain, columns
from atmos_dagster.sources.download import fetch_file
from atmos_dagster.sources.fields import plain_name
from atmos_dagster.sources.profiles import Profiles
from atmos_dagster.tables import write_table

LIDAR_NAME = (
    r"ctth_|cal_|calipso|caliop|lidar|layer_(top|base)|cloud_top|number_(of_)?layers|feature_(class|optical)|"
    r"total_optical|observed_|operational_"
)
REFLECTANCE_NAME = r"(^|_)(refl|r0[69]|r1[36])"
CONTEXT_NAMES = {
    "latitude": ("latitude", "lat"),
    "sunz": ("sunz", "solar_zenith_angle", "sunzenith", "sza"),
    "surface_hpa": ("surface_hpa", "surface_pressure", "psur", "sp"),
}


def predictor_name(expression: str) -> str:
    return features.PREFIX + plain_name(expression.replace(" - ", " minus "))


def table_predictors(table: pd.DataFrame, expressions: Sequence[str], path: Path) -> pd.DataFrame:
    """A table's named predictors, and the columns that say where each row is."""
    found = {predictor_name(each): columns.numbers(table, each, path) for each in expressions}
    found |= {
        name: values
        for name, names in CONTEXT_NAMES.items()
        if (values := columns.first_of(table, names, path)) is not None
    }
    if "surface_hpa" in found:
        hpa = np.where(found["surface_hpa"] > 2000, found["surface_hpa"] / 100, found["surface_hpa"])
        found["surface_hpa"] = np.where((hpa > 250) & (hpa < 1100), hpa, np.float32("nan"))
    return pd.DataFrame(found)


def _from_table(path: Path, settings: Retrieval, where: str) -> tuple[pd.DataFrame, list[str]]:
    table = columns.read_columns(path, settings.sheet)
    target, expressions = settings.target, list(settings.predictors or ())
    if path.suffix.lower() == ".npz":
        target, expressions = target or "y", expressions or [name for name in table if re.fullmatch(r"x\d+", name)]
    if not target or not expressions:
        raise InputError(
            f"{where}: {path} is a table, so set `target` and `predictors`, from: {', '.join(table.columns[:40])}."
        )
    for name in (plain_name(each) for expression in expressions for each in expression.split(" - ")):
        if name == plain_name(target) or re.match(LIDAR_NAME, name):
            raise InputError(
                f"{where}: {name} is the truth or another retrieval of it, and would leak. Take it out of `predictors`."
            )
    pressure_hpa = columns.numbers(table, target, path)
    rows = table_predictors(table, expressions, path).assign(
        cloudy=np.float32(pressure_hpa > 0), observed_hpa=np.where(pressure_hpa > 0, pressure_hpa, np.float32("nan"))
    )
    if settings.group:
        rows["group"] = columns.column(table, settings.group, path).astype(str).str.lower().replace("", None).to_numpy()
    return rows, expressions


def _with_predictors(table: pd.DataFrame) -> pd.DataFrame:
    """Add the default predictors, and the baselines."""
    profiles = Profiles.of_matchups(table)
    added = features.predictors(table, features.weather(table, profiles))
    if profiles is not None:
        added["t11_matching_hpa"] = np.where(
            added["x_t11"].notna(), profiles.pressure_matching(added["x_t11"].to_numpy()), np.nan
        )
        if "operational_above_ground_m" in table:
            added["operational_m"] = table["operational_above_ground_m"] + profiles.height_m[:, 0]
    return pd.concat([table, added], axis=1)


def read_source(pipeline: CloudPipeline, path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A file's rows, and notes on where they come from."""
    settings = pipeline.settings
    expressions, simulated = None, False
    instruments: list[str] = []
    if path in pipeline.lidar_files:
        swaths, nwp_files = pipeline.to_collocate(path)
        table, instruments, simulated = collocate(path, swaths, nwp_files, settings.max_km, settings.max_minutes)
    elif path.suffix.lower() in columns.SUFFIXES:
        table, expressions = _from_table(path, settings, pipeline.where)
    else:
        if settings.target or settings.predictors or settings.group:
            raise InputError(
                f"{pipeline.where}: `target`, `predictors` and `group` are for tables, and {path} is none. Remove them."
            )
        table, instrument, simulated = atrain.read_matchups(path)
        instruments = [instrument] if instrument else []
    return table, {"expressions": expressions, "instruments": instruments, "simulated": simulated}


def download(pipeline: CloudPipeline, url: str, path: Path) -> None:
    """A mistake in the settings is no reason to fetch a file again, so one known column is enough for a table."""
    settings = pipeline.settings

    def require_matchups(reply: Path) -> None:
        if path.suffix.lower() not in columns.SUFFIXES:
            atrain.read_matchups(reply)
            return
        found = columns.read_columns(reply, settings.sheet)
        named = {plain_name(name) for name in (settings.target, *(settings.predictors or ())) if name}
        if named and named.isdisjoint(found):
            raise InputError("the reply has none of the columns that `target` and `predictors` name")

    fetch_file(url, path, pipeline.project.services, pipeline.cache, require_matchups)


def read(pipeline: CloudPipeline, part: str) -> Result:
    path = pipeline.part_path("matchups", part)
    try:
        table, notes = read_source(pipeline, pipeline.sources[part])
    except InputError as error:  # one bad file must not stop the rest; the check `readable_files` reports it
        write_table(path, pd.DataFrame({"part": [part]})[:0], rows=0, error=str(error))
        return Result(str(error), [path], {"rows": 0, "unreadable": str(error)})
    if notes["expressions"] is None:
        table = _with_predictors(table).assign(group=part.lower())
    table = pd.concat([pd.DataFrame({"part": part, "row_in_file": table.index}, table.index), table], axis=1)
    rows = int(table.index.max()) + 1 if len(table) else 0
    written = write_table(path, table, rows=rows, **notes)
    cloudy = int((table["cloudy"] == 1).sum())
    chart = {
        "x_label": "File",
        "y_label": "Cloudy rows",
        "x": [pipeline.parts.index(part) + 1],
        "lines": {"cloudy": [cloudy]},
    }
    return Result(
        f"{len(table):,} rows, {cloudy:,} cloudy",
        [written],
        {"rows": len(table), "simulated": notes["simulated"]},
        chart,
    )
