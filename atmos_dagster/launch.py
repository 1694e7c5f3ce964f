"""The commands' use of Dagster, on the project's instance."""

import logging
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
import yaml
from sqlalchemy.exc import DBAPIError

from atmos_dagster.assets import forecasts, runs
from atmos_dagster.assets.steps import assets_of
from atmos_dagster.config import Project
from atmos_dagster.definitions import training_job
from atmos_dagster.errors import InputError
from atmos_dagster.files import locked, remove_abandoned
from atmos_dagster.forecast.issue import Issuer
from atmos_dagster.instance import dagster_home
from atmos_dagster.pipeline import Part, Pipeline

log = logging.getLogger(__name__)

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    """Dagster makes its databases table by table, and cannot open one that a kill or a race left half made."""
    if project.cluster:
        from atmos_dagster.assets.cluster import require_database

        require_database(project.cluster)
    home = dagster_home(project)
    # Dagster reads the path of its settings file as a glob, and misses the file if the path has brackets.
    settings = yaml.safe_load((home / "dagster.yaml").read_text())
    try:
        with locked(home / "setup.lock"):
            if (unfinished := home / "setting-up").exists() or not (home / "history").exists():
                unfinished.touch()
                for folder in ("history", "schedules"):
                    shutil.rmtree(home / folder, ignore_errors=True)
            instance = dg.DagsterInstance.local_temp(str(home), settings)
            unfinished.unlink(missing_ok=True)
        with instance:
            yield instance
    except (sqlite3.Error, DBAPIError) as error:
        remedy = "`database` in [cluster]" if project.cluster else f"the free disk space, or else delete {home}"
        cause = str(getattr(error, "orig", error)).strip()
        raise InputError(f"Dagster's history cannot be used ({cause}). Check {remedy}.") from None


def close_dead_runs(project: Project) -> None:
    with open_instance(project) as instance:
        runs.close_dead_launches(instance)


def record_forecasts(issuer: Issuer) -> None:
    """Show in the UI what `atmos forecast` did. A run would take longer to start than the forecast takes."""
    with open_instance(issuer.logbook.pipeline.project) as instance:
        for event in forecasts.events_of(issuer):
            instance.report_runless_asset_event(event)


def _execute(pipeline: Pipeline, instance: dg.DagsterInstance, assets: list[dg.AssetKey], tags: dict[str, str]) -> None:
    project, name = pipeline.project, pipeline.name
    if project.cluster is None:
        training_job(str(project.folder), name).execute_in_process(QUIET, instance, asset_selection=assets, tags=tags)
    else:
        from atmos_dagster.assets.cluster import require_workers

        require_workers(project.cluster)
        log.info("%s: %d assets go to the workers; `atmos ui` shows their progress", name, len(assets))
        arguments = {"folder": str(project.folder), "name": name}
        rebuilt = dg.build_reconstructable_job(training_job.__module__, training_job.__name__, None, arguments)
        dg.execute_job(rebuilt, instance, QUIET, tags, raise_on_error=False, asset_selection=assets)


def _tags(pipeline: Pipeline, assets: list[dg.AssetKey], stale: dict[str, list[Part]]) -> dict[str, str]:
    tags = {runs.SITE_TAG: pipeline.name}
    if any(pipeline.steps[key.path[-1]].partitioned for key in assets):
        # One run over a range costs far less than a run for each part, and the assets skip those that are done.
        wanted = {part for each in stale.values() for part in each}
        parts = [part for part in pipeline.parts if part in wanted or not wanted]
        tags |= {
            "dagster/asset_partition_range_start": str(parts[0]),
            "dagster/asset_partition_range_end": str(parts[-1]),
        }
    return tags


def _raise_recorded_faults(pipeline: Pipeline) -> None:
    # Dagster stops at the first check that blocks, but users want to hear of every fault at once.
    stale = pipeline.stale()
    for name in stale:
        if (step := pipeline.steps[name]).blocking and step.checks not in stale:
            pipeline.run(name)
    if errors := pipeline.problems()[0]:
        raise InputError("\n".join(errors)) from None


def materialize(pipeline: Pipeline, stale: dict[str, list[Part]]) -> None:
    assets = assets_of(pipeline, stale)
    with runs.command_lock(pipeline), open_instance(pipeline.project) as instance:
        runs.close_dead_commands(instance, pipeline.name)
        for folder in (pipeline.folder, pipeline.report_folder):
            remove_abandoned(folder)
        try:
            _execute(pipeline, instance, assets, _tags(pipeline, assets, stale))
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except Exception:
            _raise_recorded_faults(pipeline)
            raise
    if pipeline.project.cluster and pipeline.stale():
        _raise_recorded_faults(pipeline)
        raise InputError("A worker lost its step, perhaps for lack of memory; `atmos ui` has the run's log. Run again.")
