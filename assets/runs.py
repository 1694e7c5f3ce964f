"""The names of jobs, and which of their runs are really under way."""

from contextlib import AbstractContextManager, suppress

import dagster as dg

from atmos_dagster.config import identifier
from atmos_dagster.files import locked
from atmos_dagster.pipeline import Pipeline

FORECAST_JOB, VERIFICATION_JOB = "forecasts", "verification"
SITE_TAG, LANE_TAG = "atmos/command_line_site", "atmos/lane"
STARTED = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
UNFINISHED = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.QUEUED, *STARTED]


def job_name(site: str) -> str:
    return f"{identifier(site)}_job"


def command_lock(pipeline: Pipeline, wait: bool = True) -> AbstractContextManager[None]:
    """Held while `atmos run` works on a site."""
    return locked(pipeline.folder / "command.lock", wait=wait)


def close_dead_commands(instance: dg.DagsterInstance, site: str) -> None:
    """A killed command leaves its run open for ever. The caller holds the site's command lock, so none is alive."""
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, tags={SITE_TAG: site})):
        instance.report_run_failed(run, "The command that ran this was killed.")


def close_dead_launches(instance: dg.DagsterInstance) -> None:
    """Runs of an earlier daemon would hold their lane for ever. The caller knows that no daemon is running."""
    for run in instance.get_runs(dg.RunsFilter(statuses=STARTED)):
        if SITE_TAG not in run.tags:
            instance.report_run_failed(run, "The daemon that launched this was stopped.")


def is_busy(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    with suppress(BlockingIOError), command_lock(pipeline, wait=False):
        close_dead_commands(instance, pipeline.name)
    return bool(instance.get_runs(dg.RunsFilter(job_name=job_name(pipeline.name), statuses=UNFINISHED), limit=1))
