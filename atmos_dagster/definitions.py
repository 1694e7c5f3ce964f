"""The one Dagster graph that the CLI, the UI and the tests run."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from atmos_dagster.assets import automation
from atmos_dagster.assets.forecasts import forecast_assets
from atmos_dagster.assets.runs import FORECAST_JOB, VERIFICATION_JOB, job_name
from atmos_dagster.assets.steps import asset_key, pipeline_assets
from atmos_dagster.config import Project, load_project
from atmos_dagster.resources import Archives, Warehouse


def _executor(project: Project) -> dg.ExecutorDefinition:
    """On one machine, a process for each step would import JAX and scikit-learn anew, and gain no idle core."""
    if project.cluster is None:
        return dg.in_process_executor
    from atmos_dagster.assets import cluster

    return cluster.executor(project.cluster)


def _resources(project: Project) -> dict[str, Any]:
    return {"archives": Archives(**project.services.model_dump()), "warehouse": Warehouse(folder=str(project.folder))}


def _training_defs(project: Project, name: str) -> dg.Definitions:
    (assets, checks), text = pipeline_assets(project, name), f"The data, models and report of {name}."
    job = dg.define_asset_job(job_name(name), assets, description=text, executor_def=_executor(project))
    return dg.Definitions(assets=assets, asset_checks=checks, jobs=[job])


def training_job(folder: str, name: str) -> dg.JobDefinition:
    """One site's job alone, as `atmos run` and the workers build it."""
    project = load_project(folder)
    definitions = dg.Definitions.merge(_training_defs(project, name), dg.Definitions(resources=_resources(project)))
    return definitions.resolve_job_def(job_name(name))


def _forecast_defs(project: Project, sites: list[str]) -> dg.Definitions:
    graphs = [forecast_assets(project, site) for site in sites]
    assets, scoreboards = [each for own, _ in graphs for each in own], [asset_key(site, "scoreboard") for site in sites]
    local_job = partial(dg.define_asset_job, executor_def=dg.in_process_executor)  # never queued behind a training
    return dg.Definitions(
        assets=assets,
        asset_checks=[check for _, checks in graphs for check in checks],
        jobs=[
            local_job(FORECAST_JOB, assets, description="A day's forecasts. Backfill it to verify on GFS."),
            local_job(VERIFICATION_JOB, scoreboards, description="The scoreboards and the forecast page."),
        ],
        schedules=[automation.daily_forecast(project)],
        sensors=[automation.missed_forecasts(project)],
    )


def build_defs(project: Project, resources: dict[str, Any] | None = None) -> dg.Definitions:
    """Assets, checks, jobs, schedules and sensors. `resources` replaces `archives` or `warehouse`."""
    sites = automation.forecast_sites(project)
    return dg.Definitions.merge(
        dg.Definitions(
            resources=_resources(project) | (resources or {}),
            schedules=[automation.weekly_models(project, name) for name in project.names],
            sensors=[sensor for name in project.names for sensor in automation.site_sensors(project, name)],
        ),
        *(_training_defs(project, name) for name in project.names),
        _forecast_defs(project, sites) if sites else dg.Definitions(),
    )


@dg.definitions
def defs() -> dg.Definitions:
    """The project named by ATMOS_PROJECT, else the demo."""
    from atmos_dagster.simulate.demo import create_demo

    project = load_project(folder) if (folder := os.environ.get("ATMOS_PROJECT")) else create_demo(Path("demo"))
    return dg.Definitions.merge(build_defs(project), dg.Definitions(executor=_executor(project)))
