"""Schedules and sensors. None keeps a cursor: each compares the project's files with the instance's runs."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from typing import Any

import dagster as dg

from atmos_dagster import clock, upkeep
from atmos_dagster.assets.runs import FORECAST_JOB, LANE_TAG, UNFINISHED, VERIFICATION_JOB, is_busy, job_name
from atmos_dagster.assets.steps import asset_key, assets_of
from atmos_dagster.clock import HOUR
from atmos_dagster.config import Project, identifier, load_project
from atmos_dagster.errors import InputError
from atmos_dagster.forecast.logbook import LONGEST_WAIT, SHORTEST_WAIT, Logbook
from atmos_dagster.forecast.timetable import CYCLE_HOURS, DUE_AFTER
from atmos_dagster.pipeline import Pipeline
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.products import pipeline_of

WORK_TAG, KIND_TAG = "atmos/work", "atmos/kind"
SCHEDULE_FIRST = timedelta(minutes=5)  # the sensor leaves a forecast that has just fallen due to the schedule
_ONE_AT_A_TIME = threading.Lock()  # Dagster evaluates sensors in threads, and netCDF is not thread-safe


def _request(instance: dg.DagsterInstance, pipeline: Pipeline, job: str, work: upkeep.Work) -> dg.RunRequest:
    """Work that was tried and is still to do gets a new run key, after a wait that doubles."""
    key = f"{pipeline.name}-{work.kind}-{work.key}"
    tried = instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: key}))
    if tried:
        wait = min(SHORTEST_WAIT * 2 ** min(len(tried) - 1, 10), LONGEST_WAIT)
        if not tried[0].dagster_run.is_finished or time.time() < (tried[0].end_time or 0) + wait.total_seconds():
            raise upkeep.NothingToDoError(
                f"Run {tried[0].dagster_run.run_id[:8]} has taken this on; see `atmos status`."
            )
    lane = "training" if work.kind in ("ingest", "train") else work.kind
    tags = {WORK_TAG: key, KIND_TAG: work.kind, LANE_TAG: lane}
    return dg.RunRequest(
        f"{key}-{len(tried)}", tags=tags, job_name=job, asset_selection=assets_of(pipeline, work.steps)
    )


def _options(project: Project, status: Any) -> dict[str, Any]:
    return {"default_status": status.RUNNING if project.operations.automatic else status.STOPPED}


def _sensor(
    project: Project, site: str, name: str, description: str, job: str, decide: Callable[[Any], upkeep.Work]
) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{identifier(site)}_{name}", description=description, job_name=job,
        minimum_interval_seconds=project.operations.sensor_seconds, **_options(project, dg.DefaultSensorStatus),
    )  # fmt: skip
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            with _ONE_AT_A_TIME:
                pipeline = pipeline_of(load_project(project.folder), site)
                if is_busy(context.instance, pipeline):
                    return dg.SkipReason("A run is under way.")
                return _request(context.instance, pipeline, job, decide(pipeline))
        except (upkeep.NothingToDoError, InputError) as reason:  # a half-copied file is unreadable until it is whole
            return dg.SkipReason(str(reason))

    return sensor


def site_sensors(project: Project, site: str) -> Iterator[dg.SensorDefinition]:
    steps = pipeline_of(project, site).steps
    if "registry" in steps:
        text = "Reads new or changed training files, and retrains once enough has arrived."
        yield _sensor(project, site, "new_data", text, job_name(site), upkeep.training)
    if "retrievals" in steps:
        yield _sensor(project, site, "new_swaths", "Retrieves new swaths.", job_name(site), upkeep.retrieval)
    if "operational" in steps:
        text = "Scores past forecasts again when the truth changes."
        yield _sensor(
            project, site, "new_truth", text, VERIFICATION_JOB, lambda each: upkeep.verification(Logbook(each))
        )


def _forecast_requests(project: Project, context: Any, delay: timedelta) -> list[dg.RunRequest] | dg.SkipReason:
    """A run for each day that is owed, for all the sites that owe it."""
    runs = context.instance.get_runs(dg.RunsFilter(job_name=FORECAST_JOB, statuses=UNFINISHED))
    under_way = {(run.tags.get("dagster/partition"), key) for run in runs for key in run.asset_selection or ()}
    owed: dict[date, list[str]] = defaultdict(list)
    with _ONE_AT_A_TIME:
        current = load_project(project.folder)
        for site in (site for site in forecast_sites(project) if site in current.precip):
            logbook = Logbook(SitePipeline(current, site))
            try:
                for day in logbook.days_to_try(delay) if logbook.champion else ():
                    if (str(day), asset_key(site, "forecast")) not in under_way:
                        owed[day].append(site)
            except InputError as error:
                context.log.warning(f"{site}: {error}")
    return [
        dg.RunRequest(
            f"{day} at {clock.now()}",  # the logbook, not the key, keeps a day from being issued twice
            partition_key=str(day),
            asset_selection=[asset_key(site, name) for site in sites for name in ("forecast", "scoreboard")],
            tags={LANE_TAG: "forecast", "dagster/priority": str(day.toordinal())},  # today's before any catch-up
        )
        for day, sites in sorted(owed.items(), reverse=True)
    ] or dg.SkipReason("No forecast is owed.")


def forecast_sites(project: Project) -> list[str]:
    return [name for name, site in project.precip.items() if site.forecast_from != "none"]


def daily_forecast(project: Project) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule=f"{DUE_AFTER % HOUR // timedelta(minutes=1)} {DUE_AFTER // HOUR}-23/{CYCLE_HOURS} * * *",
        job_name=FORECAST_JOB, execution_timezone="UTC", **_options(project, dg.DefaultScheduleStatus),
    )  # fmt: skip
    def daily_forecast(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Issues each site's forecast once a day. It looks after every GFS cycle, as sites use different ones."""
        return _forecast_requests(project, context, 0 * HOUR)

    return daily_forecast


def missed_forecasts(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        job_name=FORECAST_JOB,
        minimum_interval_seconds=project.operations.sensor_seconds,
        **_options(project, dg.DefaultSensorStatus),
    )
    def missed_forecasts(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Waits for late cycles and predictor files, retries failed days, and catches up after downtime."""
        return _forecast_requests(project, context, SCHEDULE_FIRST)

    return missed_forecasts


def weekly_models(project: Project, site: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{identifier(site)}_weekly", cron_schedule="0 1 * * 0", job_name=job_name(site),
        execution_timezone="UTC", **_options(project, dg.DefaultScheduleStatus),
    )  # fmt: skip
    def weekly(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Materializes the models and reports whose inputs, settings or code have changed."""
        try:
            with _ONE_AT_A_TIME:
                pipeline = pipeline_of(load_project(project.folder), site)
                return _request(context.instance, pipeline, job_name(site), upkeep.everything_stale(pipeline))
        except (upkeep.NothingToDoError, InputError) as reason:
            return dg.SkipReason(str(reason))

    return weekly
