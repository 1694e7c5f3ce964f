"""The feature table: DuckDB joins each analysis to the windows that it forecasts.

Only the labels are stored, with a hash of each analysis. The fields stay in their yearly files.
"""

from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from atmos_dagster.errors import InputError
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import timing
from atmos_dagster.precip.ingest import period, read_truth
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.sources.fields import Fields, merge_catalogues
from atmos_dagster.sources.gfs_names import equivalents
from atmos_dagster.tables import read_notes, read_table, row_hashes, write_hashes, write_table

# The other analyses that a case needs, before its issue time or around its window, are kept too, without targets.
JOIN = """
WITH by_issue AS (SELECT issued, {pivot} FROM targets GROUP BY issued),
needed AS (SELECT issued FROM by_issue UNION SELECT issued + to_hours(unnest($offset_hours)) FROM by_issue),
labels AS (
    SELECT needed.issued, by_issue.* EXCLUDE (issued),
        CASE WHEN needed.issued - windows."end" < to_hours($recent_hours) THEN windows.amount_mm END AS previous_mm
    FROM needed
    LEFT JOIN by_issue USING (issued)
    ASOF LEFT JOIN windows ON needed.issued >= windows."end"
)
FROM labels JOIN analyses USING (issued) ORDER BY issued
"""
PIVOT = """
any_value(amount_mm) FILTER (lead_hours = {lead}) AS observed_mm_{lead}h,
any_value("end") FILTER (lead_hours = {lead}) AS window_end_{lead}h"""


def _catalogue(pipeline: SitePipeline, notes: list[dict[str, Any]]) -> pd.DataFrame:
    """The columns that the models may use."""
    catalogues = {
        f"{', '.join(pipeline.site.predictors)} ({year})": each["catalogue"]
        for year, each in zip(pipeline.years, notes, strict=True)
    }
    catalogue = merge_catalogues(catalogues)
    if pipeline.site.learns_gfs_fields_only:
        given, catalogue = (
            catalogue["field"].unique(),
            catalogue[catalogue["field"].map(equivalents(catalogue)).notna()],
        )
        if catalogue.empty:
            raise InputError(
                f"{pipeline.where}: GFS forecasts none of {', '.join(given)} by those names and units. Give winds, "
                "humidity, height, temperature or pressure, or remove `method` and `forecast_from`."
            )
    return catalogue.reset_index(drop=True)


def build(pipeline: SitePipeline) -> Result:
    survey = pipeline.survey
    windows = timing.sum_to_windows(read_truth(pipeline), survey.window_hours, pipeline.site)
    analyses = timing.Analyses(survey.step_hours, pd.Timestamp(survey.first_analysis))
    targets = pd.concat(
        windows.assign(lead_hours=lead, issued=analyses.issue_times(windows["end"], lead, survey.window_hours))
        for lead in survey.lead_hours
    ).dropna()
    digests = [pipeline.part_path("digests", year) for year in pipeline.years]
    notes = [read_notes(file) for file in digests]
    catalogue = _catalogue(pipeline, notes)
    with duckdb.connect() as connection:
        connection.register("windows", windows)
        connection.register("targets", targets)
        connection.register("analyses", pd.concat(map(read_table, digests)))
        table = connection.sql(
            JOIN.format(pivot=",".join(PIVOT.format(lead=lead) for lead in survey.lead_hours)),
            params={"offset_hours": survey.offset_hours, "recent_hours": survey.window_hours + 3},
        ).df()  # fmt: skip
    observed = [f"observed_mm_{lead}h" for lead in survey.lead_hours]
    cases = table[["issued", *observed, "fields_hash"]].dropna(subset=observed, how="all")
    labelled = cases.set_index("issued")
    if labelled.empty:
        raise InputError(
            f"{pipeline.where}: no analysis has a known amount at any lead. Give inputs that overlap in time."
        )
    notes += [read_notes(pipeline.part_path("truth", year)) for year in pipeline.years]
    simulated = any(each["simulated"] for each in notes)
    written = [
        write_table(pipeline.features_path, table, simulated=simulated),
        write_table(pipeline.folder / "columns.parquet", catalogue),
        # One for each day with cases, by which a sensor counts what is new or revised.
        write_hashes(pipeline.cases_path, row_hashes(cases).groupby(cases["issued"].dt.normalize()).sum()),
    ]
    monthly = labelled.iloc[:, 0].groupby(labelled.index.month).mean().dropna()
    return Result(
        f"{len(labelled):,} cases of {len(catalogue):,} columns",
        written,
        {
            "rows": len(labelled),
            "columns": len(catalogue),
            "leads_hours": str(survey.lead_hours),
            "simulated": simulated,
            **period(labelled.index),
        },
        {
            "x_label": "Month",
            "y_label": "Mean amount in a window, mm",
            "x": monthly.index.tolist(),
            "lines": {"observed": monthly.tolist()},
        },
    )


def read_fields(pipeline: SitePipeline) -> Fields:
    catalogue = read_table(pipeline.folder / "columns.parquet")
    issued = pd.DatetimeIndex(read_table(pipeline.features_path, ["issued"])["issued"])
    matrix = np.empty((len(issued), len(catalogue)), np.float32)
    for year in pipeline.years:
        own = Fields.load(pipeline.part_path("fields", year)).values.reindex(columns=catalogue["column"])
        rows = issued.get_indexer(own.index)
        matrix[rows[rows >= 0]] = own.to_numpy(np.float32)[rows >= 0]
    values = pd.DataFrame(matrix, issued, catalogue["column"].to_list(), copy=False)
    return Fields(values, catalogue, read_notes(pipeline.features_path)["simulated"])


def read_labels(pipeline: SitePipeline, path: Path) -> pd.DataFrame:
    per_lead = [
        f"{name}_{lead}h" for lead in pipeline.survey.distinct_trained_leads for name in ("observed_mm", "window_end")
    ]
    return read_table(path, ["issued", "previous_mm", *per_lead]).set_index("issued")
