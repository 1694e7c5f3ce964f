"""The one Dagster graph that the CLI, the UI and the tests run."""

import os
from pathlib import Path
from typing import Any

import dagster as dg

from atmos_dagster.assets import automation
from atmos_dagster.assets.forecasts import forecast_assets
from atmos_dagster.assets.runs import FORECAST_JOB, VERIFICATION_JOB, job_name
from atmos_dagster.assets.steps import asset_key, pipeline_assets
from atmos_dagster.config import Project, load_project
from atmos_dagster.resources import Archives, Warehouse


def _training_defs(project: Project, name: str) -> dg.Definitions:
    assets, checks = pipeline_assets(project, name)
    return dg.Definitions(
        assets=assets,
        asset_checks=checks,
        jobs=[dg.define_asset_job(job_name(name), assets, description=f"The data, models and report of {name}.")],
        schedules=[automation.weekly_models(project, name)],
        sensors=list(automation.site_sensors(project, name)),
    )


def _forecast_defs(project: Project, sites: list[str]) -> dg.Definitions:
    graphs = [forecast_assets(project, site) for site in sites]
    assets, scoreboards = [each for own, _ in graphs for each in own], [asset_key(site, "scoreboard") for site in sites]
    return dg.Definitions(
        assets=assets,
        asset_checks=[check for _, checks in graphs for check in checks],
        jobs=[
            dg.define_asset_job(FORECAST_JOB, assets, description="A day's forecasts. Backfill it to verify on GFS."),
            dg.define_asset_job(VERIFICATION_JOB, scoreboards, description="The scoreboards and the forecast page."),
        ],
        schedules=[automation.daily_forecast(project)],
        sensors=[automation.missed_forecasts(project)],
    )


def build_defs(project: Project, resources: dict[str, Any] | None = None) -> dg.Definitions:
    """Assets, checks, jobs, schedules and sensors. `resources` replaces `archives` or `warehouse`."""
    usual = {"archives": Archives(**project.services.model_dump()), "warehouse": Warehouse(folder=str(project.folder))}
    sites = automation.forecast_sites(project)
    return dg.Definitions.merge(
        # A process for each step would import JAX and scikit-learn anew, and they use every core as it is.
        dg.Definitions(resources=usual | (resources or {}), executor=dg.in_process_executor),
        *(_training_defs(project, name) for name in project.names),
        _forecast_defs(project, sites) if sites else dg.Definitions(),
    )


@dg.definitions
def defs() -> dg.Definitions:
    """The project named by ATMOS_PROJECT, else the demo."""
    if folder := os.environ.get("ATMOS_PROJECT"):
        return build_defs(load_project(folder))
    from atmos_dagster.simulate.demo import create_demo

    return build_defs(create_demo(Path("demo")))
