"""Run a site's stale assets through Dagster, in this process and on the project's instance."""

import dagster as dg
from filelock import FileLock

from atmos_dagster.assets.steps import asset_key
from atmos_dagster.config import Project
from atmos_dagster.definitions import build_defs, job_name
from atmos_dagster.errors import InputError
from atmos_dagster.instance import dagster_home
from atmos_dagster.pipeline import Part, Pipeline

SITE_TAG = "atmos/command_line_site"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(project: Project) -> dg.DagsterInstance:
    # Dagster reads the path of its settings file as a glob, and misses the file if the path has brackets.
    return dg.DagsterInstance.local_temp(str(dagster_home(project)), {"telemetry": {"enabled": False}})


def _close_dead_runs(instance: dg.DagsterInstance, site: str) -> None:
    """A killed command leaves its run open for ever. The caller holds the site's lock, so none is alive."""
    unfinished = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
    for run in instance.get_runs(dg.RunsFilter(statuses=unfinished, tags={SITE_TAG: site})):
        instance.report_run_failed(run, "The command that ran this was killed.")


def materialize(pipeline: Pipeline, stale: dict[str, list[Part]]) -> None:
    project, tags = pipeline.project, {SITE_TAG: pipeline.name}
    assets = {pipeline.steps[name].checks or name for name in stale}
    if any(pipeline.steps[name].partitioned for name in assets):
        # One run over a range costs far less than a run for each part, and the assets skip those that are done.
        wanted = {part for each in stale.values() for part in each}
        parts = [part for part in pipeline.parts if part in wanted or not wanted]
        tags |= {
            "dagster/asset_partition_range_start": str(parts[0]),
            "dagster/asset_partition_range_end": str(parts[-1]),
        }
    settings = getattr(project, pipeline.product)[pipeline.name]
    alone = project.model_copy(update={"precip": {}, "cloud": {}} | {pipeline.product: {pipeline.name: settings}})
    job = build_defs(alone).resolve_job_def(job_name(pipeline.name))
    with (
        FileLock(pipeline.folder / "command.lock"),
        open_instance(project) as instance,
    ):
        _close_dead_runs(instance, pipeline.name)
        try:
            job.execute_in_process(
                QUIET, instance, asset_selection=[asset_key(pipeline.name, name) for name in assets], tags=tags
            )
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
