"""Issue forecasts, each once, and bring the scoreboard and the page up to date. The CLI and Dagster both call this."""

import logging
from collections.abc import Callable
from datetime import date, datetime, time
from functools import cached_property
from typing import TYPE_CHECKING

from atmos_dagster import clock
from atmos_dagster.config import R1
from atmos_dagster.errors import InputError
from atmos_dagster.files import write_json
from atmos_dagster.forecast.logbook import Forecast, ForecastError, Logbook
from atmos_dagster.precip.site import GFS_ARCHIVE_START, SitePipeline
from atmos_dagster.report.forecast import write_forecast_page

if TYPE_CHECKING:
    from atmos_dagster.forecast.forecaster import Forecaster

log = logging.getLogger(__name__)


class Issuer:
    def __init__(self, pipeline: SitePipeline) -> None:
        self.logbook = Logbook(pipeline)
        self.timetable, self.about = self.logbook.timetable, self.logbook.version.about
        self.new: list[Forecast] = []

    @cached_property
    def _forecaster(self) -> "Forecaster":
        """Imported late, so that showing a forecast that is already issued needs no scientific library."""
        from atmos_dagster.forecast.forecaster import Forecaster

        return Forecaster(self.logbook)

    def _issue(self, issued: datetime) -> None:
        if not self.logbook.path(issued).exists():
            write_json(self.logbook.path(issued), self._forecaster.forecast(issued))
            self.new += self.logbook.read([issued])
            if self._forecaster.uses_gfs(issued) and self.about["truth"] != R1:
                try:
                    self._forecaster.gfs.store_analyses(issued)
                except InputError as error:
                    log.warning(
                        "%s: the day's analyses are not stored for training: %s", self.logbook.pipeline.name, error
                    )

    def _attempt(self, day: date, find_times: Callable[[], list[datetime]]) -> list[Forecast]:
        with self.logbook.attempt(day):
            times = find_times()
            for issued in times:
                self._issue(issued)
            return self.logbook.read(times)

    def _uses_gfs(self, day: date) -> bool:
        return self.about["source"] == "gfs" and (day >= GFS_ARCHIVE_START.date() or self.about["method"] == "guided")

    def on_day(self, day: date) -> list[Forecast]:
        """The day's scheduled forecast: from the site's cycle, or the day's newest complete time in its files."""
        now = clock.now()

        def find_times() -> list[datetime]:
            if self._uses_gfs(day):
                planned = self.timetable.daily(day)
                if times := [each for each in planned if self.timetable.due_at(each) <= now]:
                    return times
                due = self.timetable.due_at(min(planned, default=now))
                raise ForecastError(f"GFS's cycle for {day} is not published yet; it is due at {due} UTC.", "waiting")
            span = datetime.combine(day, time.min), min(now, datetime.combine(day, time.max))
            if times := self.timetable.cover(self._forecaster.files.complete_times(*span)):
                return times
            raise ForecastError(
                f"{', '.join(self.logbook.pipeline.site.predictors)}: no time on {day} holds all the model's fields.",
                "waiting" if day >= now.date() - clock.DAY else "missing",
            )

        return self._attempt(day, find_times)

    def newest(self, until: datetime | None = None) -> list[Forecast]:
        """The forecast from the last analysis, up to `until`, that the leads were trained for."""
        until = until or clock.now()
        if self._uses_gfs(until.date()):
            times = self.timetable.newest(until, clock.now())
        else:
            times = self._forecaster.files.newest(until)
        return self._attempt(times[-1].date(), lambda: times)

    def publish(self) -> None:
        """Call this after a failure too: the page must then say that its forecast is old."""
        if self.logbook.needs_verifying:
            from atmos_dagster.forecast.verification import verify

            verify(self.logbook)
        write_forecast_page(self.logbook.pipeline.project)
