"""The commands' use of Dagster, in this process and on the project's instance."""

import dagster as dg

from atmos_dagster.assets import forecasts, runs
from atmos_dagster.assets.steps import assets_of
from atmos_dagster.config import Project
from atmos_dagster.definitions import build_defs
from atmos_dagster.errors import InputError
from atmos_dagster.forecast.issue import Issuer
from atmos_dagster.instance import dagster_home
from atmos_dagster.pipeline import Part, Pipeline

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(project: Project) -> dg.DagsterInstance:
    # Dagster reads the path of its settings file as a glob, and misses the file if the path has brackets.
    return dg.DagsterInstance.local_temp(str(dagster_home(project)), {"telemetry": {"enabled": False}})


def close_dead_runs(project: Project) -> None:
    with open_instance(project) as instance:
        runs.close_dead_launches(instance)


def record_forecasts(issuer: Issuer) -> None:
    """Show in the UI what `atmos forecast` did. A run would take longer to start than the forecast takes."""
    with open_instance(issuer.logbook.pipeline.project) as instance:
        for event in forecasts.events_of(issuer):
            instance.report_runless_asset_event(event)


def materialize(pipeline: Pipeline, stale: dict[str, list[Part]]) -> None:
    project, tags = pipeline.project, {runs.SITE_TAG: pipeline.name}
    assets = assets_of(pipeline, stale)
    if any(pipeline.steps[key.path[-1]].partitioned for key in assets):
        # One run over a range costs far less than a run for each part, and the assets skip those that are done.
        wanted = {part for each in stale.values() for part in each}
        parts = [part for part in pipeline.parts if part in wanted or not wanted]
        tags |= {
            "dagster/asset_partition_range_start": str(parts[0]),
            "dagster/asset_partition_range_end": str(parts[-1]),
        }
    settings = getattr(project, pipeline.product)[pipeline.name]
    alone = project.model_copy(update={"precip": {}, "cloud": {}} | {pipeline.product: {pipeline.name: settings}})
    job = build_defs(alone).resolve_job_def(runs.job_name(pipeline.name))
    with runs.command_lock(pipeline), open_instance(project) as instance:
        runs.close_dead_commands(instance, pipeline.name)
        try:
            job.execute_in_process(QUIET, instance, asset_selection=assets, tags=tags)
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except dg.DagsterError:
            # Dagster stops at the first check that blocks, but users want to hear of every fault at once.
            still_stale = pipeline.stale()
            for name in still_stale:
                if (step := pipeline.steps[name]).blocking and step.checks not in still_stale:
                    pipeline.run(name)
            if errors := pipeline.problems()[0]:
                raise InputError("\n".join(errors)) from None
            raise
