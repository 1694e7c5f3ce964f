"""Every table of a project as a DuckDB view. The database is in memory, so no process waits for another."""

import glob
from pathlib import Path

import duckdb

from atmos_dagster.config import Project, identifier
from atmos_dagster.products import pipeline_of

ACROSS_SITES = ("predictions", "scores", "forecasts", "scoreboard")
FEATURES = """CREATE OR REPLACE VIEW {site}_features AS
SELECT * EXCLUDE (fields_hash, "time") FROM {site}_labels JOIN {site}_fields ON issued = "time" """


def _tables(project: Project) -> dict[str, list[Path]]:
    return {
        f"{identifier(name)}_{kind}": files
        for name in project.names
        for kind, files in pipeline_of(project, name).tables().items()
    }


def connect(project: Project, query: str = "") -> duckdb.DuckDBPyConnection:
    """Views are `SITE_TABLE`, and each of `ACROSS_SITES` for all sites.

    Binding a wide table takes time, so if `query` names some views, only those are made.
    """
    tables, text = _tables(project), query.lower()
    sites = [site for site in map(identifier, project.precip) if {f"{site}_labels", f"{site}_fields"} <= set(tables)]
    text += "".join(f" {site}_labels {site}_fields" for site in sites if f"{site}_features" in text)
    named = {
        view for view in tables if view in text or any(kind in text and view.endswith(kind) for kind in ACROSS_SITES)
    }
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'")
    for view in named or tables:
        connection.read_parquet([glob.escape(str(file)) for file in tables[view]], union_by_name=True).create_view(view)
    for site in (site for site in sites if not named or f"{site}_features" in text):
        connection.execute(FEATURES.format(site=site))
    for kind in ACROSS_SITES:
        views = {name: view for name in project.names if (view := f"{identifier(name)}_{kind}") in (named or tables)}
        if views:
            parts = (f"SELECT {duckdb.ConstantExpression(name)} AS site, * FROM {view}" for name, view in views.items())
            connection.execute(f"CREATE VIEW {kind} AS {' UNION ALL BY NAME '.join(parts)}")
    return connection
