"""The feature table: DuckDB joins the files, fills defaults, and drops what no model can use."""

import glob
import re
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from atmos_dagster.cloud import splits
from atmos_dagster.cloud.features import PREFIX
from atmos_dagster.cloud.matchups import REFLECTANCE_NAME
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.rows import pressure_histogram
from atmos_dagster.errors import InputError
from atmos_dagster.pipeline import Result
from atmos_dagster.sources.atrain import DISCRETE, IMAGER
from atmos_dagster.sources.profiles import COLUMNS_PATTERN
from atmos_dagster.tables import read_notes, row_hashes, write_hashes, write_table

MIN_SHARE_PRESENT = 0.7
MOST_CATEGORIES = 32
CONTEXT = (
    "observed_m",
    "optical_depth",
    "latitude",
    "sunz",
    "surface_hpa",
    "t11_matching_hpa",
    "operational_hpa",
    "operational_m",
)
# Over sea the land's values are missing, and the reverse.
STAND_INS = {
    "land_k": "surftemp", "sea_k": "surftemp", "tb11clfree_sea": "tb11clfree_land", "tb11clfree_land": "tb11clfree_sea",
    "tb12clfree_sea": "tb12clfree_land", "tb12clfree_land": "tb12clfree_sea",
}  # fmt: skip
CLASS_BY_PRESSURE = (
    "CASE WHEN observed_hpa >= 680 THEN 0 WHEN observed_hpa >= 440 THEN 1 WHEN observed_hpa > 0 THEN 2 END"
)


def _paper_predictors(connection: duckdb.DuckDBPyConnection, present: list[str]) -> dict[str, str]:
    names = [name for name in present if (name in IMAGER and name not in DISCRETE) or re.match(COLUMNS_PATTERN, name)]
    chosen = {name: name for name in names if not name.startswith(("warmest", "coldest"))}
    if "t12" in present:
        chosen["t11_minus_t12"] = "t11 - t12"
    for name in (name for name in DISCRETE if name in present):
        commonest = (
            f"SELECT {name}::INTEGER FROM rows WHERE {name} NOT NULL AND NOT is_test GROUP BY 1 ORDER BY count(*) "
            "DESC, 1"
        )
        for (value,) in sorted(connection.sql(commonest).fetchall()[:MOST_CATEGORIES]):
            chosen[f"{name}_is_{value}".replace("-", "minus")] = f"({name} = {value})::FLOAT"
    return {PREFIX + name: expression for name, expression in chosen.items()}


def _with_default(expression: str, present: list[str]) -> str:
    if re.search(REFLECTANCE_NAME, expression) or expression == "elevation":  # no sunlight; the sea's height
        return f"coalesce({expression}, 0)"
    return f"coalesce({expression}, {STAND_INS[expression]})" if STAND_INS.get(expression) in present else expression


def _screen(
    connection: duckdb.DuckDBPyConnection, given: dict[str, str], present: list[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The predictors worth keeping, judged on the cloudy training rows, and an account of the rest."""
    filled = {name: _with_default(expression, present) for name, expression in given.items()}
    summaries = [
        f"[count({given[name]}), count({each}), coalesce(max({each}) > min({each}), false)::BIGINT]"
        for name, each in filled.items()
    ]
    rows, *found = connection.sql(
        f"SELECT count(*), {', '.join(summaries)} FROM rows WHERE cloudy = 1 AND NOT is_test"
    ).fetchall()[0]
    counts = pd.DataFrame(found, [name.removeprefix(PREFIX) for name in filled], ["given", "filled", "varies"])
    sparse = counts["filled"] < MIN_SHARE_PRESENT * rows
    kept = counts[~sparse & (counts["varies"] == 1)]
    account = {
        "columns_mostly_missing": counts.index[sparse].tolist(),
        "columns_constant": counts.index[~sparse & (counts["varies"] == 0)].tolist(),
        "defaults_used": {name: int(count) for name, count in (kept["filled"] - kept["given"]).items() if count},
    }
    return {PREFIX + name: filled[PREFIX + name] for name in kept.index}, account


def _describe_sources(pipeline: CloudPipeline, notes: list[dict[str, Any]]) -> dict[str, Any]:
    if len({str(each["expressions"]) for each in notes}) > 1:
        raise InputError(
            f"{pipeline.where}: its files hold different kinds of matchups. Give each kind its own [cloud] table."
        )
    return {
        "files": len(notes),
        "expressions": notes[0]["expressions"],
        "instruments": sorted({name for each in notes for name in each["instruments"]}),
        "simulated": any(each["simulated"] for each in notes),
    }


def _split(connection: duckdb.DuckDBPyConnection, pipeline: CloudPipeline, file_rows: list[int]) -> str:
    """Make the view `rows`: the matchups with their number in the whole input and their side of the split."""
    group = '"group"' if "group" in connection.view("matchups").columns else "NULL::VARCHAR"
    index = connection.sql(f"SELECT part, row_in_file, {group} AS given FROM matchups").df()
    if index.empty:
        raise InputError(f"{pipeline.where}: there are no matchups. Check the files, `max_km` and `max_minutes`.")
    split, kind = splits.assign(index.pop("given"), pipeline.settings, pipeline.where)
    index["row"] = index["part"].map(pd.Series(np.cumsum([0, *file_rows[:-1]]), pipeline.parts)) + index["row_in_file"]
    connection.register("split", index.assign(split_group=split["group"], is_test=split["is_test"]))
    connection.execute("CREATE VIEW rows AS FROM matchups JOIN split USING (part, row_in_file)")
    return kind


def _complete_rows(
    connection: duckdb.DuckDBPyConnection, predictors: dict[str, str], clear_too: bool
) -> tuple[pa.Table, dict[str, int]]:
    """The table, and how many rows went where."""
    present = connection.view("rows").columns
    known = {name: name if name in present else "NULL" for name in (*CONTEXT, "cloud_class")}
    known["cloud_class"] = f"coalesce({known['cloud_class']}, {CLASS_BY_PRESSURE})"
    selected = ", ".join(f"({expression})::FLOAT AS {name}" for name, expression in (known | predictors).items())
    complete = " AND ".join(f"({expression}) NOT NULL" for expression in ("split_group", *predictors.values()))
    table = connection.sql(
        f"""SELECT "row", part, row_in_file, split_group AS "group", is_test, cloudy = 1 AS cloudy, observed_hpa,
        {selected} FROM rows WHERE cloudy >= {int(not clear_too)} AND {complete}"""
    ).to_arrow_table()
    outcomes = f"""SELECT CASE WHEN cloudy IS NULL THEN 'rows_without_truth'
        WHEN NOT ({complete}) THEN 'rows_incomplete'
        WHEN cloudy = 1 THEN 'rows_cloudy' ELSE 'rows_clear' END, count(*) FROM rows GROUP BY 1"""
    counts = dict.fromkeys(("rows_cloudy", "rows_clear", "rows_incomplete", "rows_without_truth"), 0)
    counts |= dict(connection.sql(outcomes).fetchall())
    return table.sort_by("row"), counts | {"rows_read": sum(counts.values())}


def build(pipeline: CloudPipeline) -> Result:
    files = [pipeline.part_path("matchups", part) for part in pipeline.parts]
    notes = [read_notes(file) for file in files]
    usable = {file: each for file, each in zip(files, notes, strict=True) if "error" not in each}
    if not usable:
        raise InputError(notes[0]["error"])
    described = _describe_sources(pipeline, list(usable.values()))
    with duckdb.connect() as connection:
        matchups = connection.read_parquet([glob.escape(str(file)) for file in usable], union_by_name=True)
        matchups.create_view("matchups")
        described["split"] = _split(connection, pipeline, [each["rows"] for each in notes])
        given = {name: name for name in matchups.columns if name.startswith(PREFIX)}
        if pipeline.is_paper and not described["expressions"]:
            given = _paper_predictors(connection, matchups.columns)
        kept, account = _screen(connection, given, matchups.columns)
        if not kept:
            raise InputError(
                f"{pipeline.where}: no predictor varies among the cloudy training rows. "
                "Check the files, `target` and `predictors`."
            )
        table, counts = _complete_rows(connection, kept, clear_too=not pipeline.is_paper)
    described |= account | counts | {"predictors": list(kept)}
    hashes = row_hashes(table.select(["observed_hpa", *kept]).to_pandas(split_blocks=True))[table["cloudy"].to_numpy()]
    return Result(
        f"{counts['rows_cloudy']:,} cloudy rows of {len(kept)} predictors",
        [write_table(pipeline.features_path, table, **described), write_hashes(pipeline.cases_path, hashes)],
        {"rows": len(table), "columns": len(kept), "split": described["split"], "simulated": described["simulated"]}
        | counts,
        pressure_histogram(table["observed_hpa"].drop_null().to_numpy(), "observed"),
    )
