"""The feature table: DuckDB joins each analysis to the windows that it forecasts."""

import glob
from pathlib import Path

import duckdb
import pandas as pd

from atmos_dagster.errors import InputError
from atmos_dagster.pipeline import Result
from atmos_dagster.precip import timing
from atmos_dagster.precip.ingest import period, read_truth
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.sources.fields import Fields, merge_catalogues
from atmos_dagster.tables import read_notes, read_table, write_table

# The analysis before each issue time is kept too, without targets, as the models look at the change since then.
JOIN = """
WITH by_issue AS (SELECT issued, {pivot} FROM targets GROUP BY issued),
needed AS (SELECT issued FROM by_issue UNION SELECT issued - to_hours($previous_hours) FROM by_issue),
labels AS (
    SELECT needed.issued, by_issue.* EXCLUDE (issued),
        CASE WHEN needed.issued - windows."end" < to_hours($recent_hours) THEN windows.amount_mm END AS previous_mm
    FROM needed
    LEFT JOIN by_issue USING (issued)
    ASOF LEFT JOIN windows ON needed.issued >= windows."end"
)
SELECT labels.*, fields.* EXCLUDE ("time")
FROM read_parquet($files, union_by_name = true) AS fields
JOIN labels ON labels.issued = fields."time"
"""
PIVOT = """
any_value(amount_mm) FILTER (lead_hours = {lead}) AS observed_mm_{lead}h,
any_value("end") FILTER (lead_hours = {lead}) AS window_end_{lead}h"""


def build(pipeline: SitePipeline) -> Result:
    survey = pipeline.survey
    windows = timing.sum_to_windows(read_truth(pipeline), survey.window_hours, pipeline.site)
    analyses = timing.Analyses(survey.step_hours, pd.Timestamp(survey.first_analysis))
    targets = pd.concat(
        windows.assign(lead_hours=lead, issued=analyses.issue_times(windows["end"], lead, survey.window_hours))
        for lead in survey.lead_hours
    ).dropna()
    files = [pipeline.part_path("fields", year) for year in pipeline.years]
    notes = [read_notes(file) for file in files]
    origins = [f"{', '.join(pipeline.site.predictors)} ({year})" for year in pipeline.years]
    catalogue = merge_catalogues(
        {origin: pd.DataFrame(each["catalogue"]) for origin, each in zip(origins, notes, strict=True)}
    )
    with duckdb.connect() as connection:
        connection.register("windows", windows)
        connection.register("targets", targets)
        table = (
            connection.sql(
                JOIN.format(pivot=",".join(PIVOT.format(lead=lead) for lead in survey.lead_hours)),
                params={
                    "files": [glob.escape(str(file)) for file in files],
                    "previous_hours": survey.previous_hours,
                    "recent_hours": survey.window_hours + 3,
                },
            )
            .to_arrow_table()
            .sort_by("issued")
        )
    labelled = (
        table.select(["issued", *(f"observed_mm_{lead}h" for lead in survey.lead_hours)])
        .to_pandas()
        .set_index("issued")
        .dropna(how="all")
    )
    if labelled.empty:
        raise InputError(
            f"{pipeline.where}: no analysis has a known amount at any lead. Give inputs that overlap in time."
        )
    notes += [read_notes(pipeline.part_path("truth", year)) for year in pipeline.years]
    simulated = any(each["simulated"] for each in notes)
    written = [
        write_table(pipeline.features_path, table, simulated=simulated),
        write_table(pipeline.folder / "columns.parquet", catalogue),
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
    values = read_table(pipeline.features_path, ["issued", *catalogue["column"]]).set_index("issued")
    return Fields(values, catalogue, read_notes(pipeline.features_path)["simulated"])


def read_labels(pipeline: SitePipeline, path: Path) -> pd.DataFrame:
    per_lead = [f"{name}_{lead}h" for lead in pipeline.survey.lead_hours for name in ("observed_mm", "window_end")]
    return read_table(path, ["issued", "previous_mm", *per_lead]).set_index("issued")
