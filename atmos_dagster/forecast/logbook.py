"""A site's issued forecasts, which are never rewritten, and the days on which issuing failed.

It imports no scientific library, as sensors and `atmos status` read it.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from atmos_dagster import clock
from atmos_dagster.clock import DAY, HOUR
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint, locked, read_json, write_json
from atmos_dagster.forecast.timetable import DUE_AFTER, Timetable, cycle_of
from atmos_dagster.precip.site import SitePipeline, daily_values_of
from atmos_dagster.registry import Version

FORMAT_VERSION = 1
SHORTEST_WAIT, LONGEST_WAIT = timedelta(minutes=10), 12 * HOUR
STATION_KEPT_FOR = 20 * HOUR
Forecast = dict[str, Any]
Setback = Literal["waiting", "missing", "implausible", "failed"]


class ForecastError(InputError):
    """A forecast cannot be issued, for a reason that decides when to try again."""

    def __init__(self, message: str, setback: Setback) -> None:
        super().__init__(message)
        self.setback = setback


def read_forecast(path: Path) -> Forecast:
    forecast = read_json(path)
    if forecast["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer atmos-dagster. Upgrade to read it.")
    return forecast


class Logbook:
    def __init__(self, pipeline: SitePipeline) -> None:
        self.pipeline, self.folder = pipeline, pipeline.project.folder / "forecasts" / pipeline.folder_name
        self.scoreboard_path, self._state_path = pipeline.folder / "scoreboard.json", pipeline.folder / "issuing.json"

    @cached_property
    def champion(self) -> Version | None:
        return None if self.pipeline.site.forecast_from == "none" else self.pipeline.registry.champion()

    @property
    def version(self) -> Version:
        if self.pipeline.site.forecast_from == "none":
            raise InputError(f'{self.pipeline.where}: forecast_from is "none". Remove it, and run `atmos run`.')
        if self.champion is None:
            raise InputError(f"{self.pipeline.where}: it has no model yet. Run {self.pipeline.run_command}.")
        return self.champion

    @property
    def timetable(self) -> Timetable:
        return Timetable(self.version.about)

    @cached_property
    def as_trained(self) -> SitePipeline:
        """The site, reading its predictor files as it did for the champion."""
        project, site, daily_values = self.pipeline.project, self.pipeline.site, daily_values_of(self.version)
        if site.daily_values == daily_values:
            return self.pipeline
        sites = project.precip | {self.pipeline.name: site.model_copy(update={"daily_values": daily_values})}
        return SitePipeline(project.model_copy(update={"precip": sites}), self.pipeline.name)

    def lock(self) -> AbstractContextManager[None]:
        """Apart from the steps' lock, so that forecasts go on during a retrain."""
        return locked(self.pipeline.folder / "forecast.lock")

    def path(self, issued: datetime) -> Path:
        """A retrained model issues no time again, but one for other leads or another threshold does."""
        return self.folder / f"{issued:%Y-%m-%dT%H}Z.{self.version.about['purpose'][:6]}.json"

    def issue_times(self) -> list[datetime]:
        files = self.folder.glob(f"*Z.{self.version.about['purpose'][:6]}.json")
        return sorted(datetime.fromisoformat(file.name.partition("Z")[0]) for file in files)

    def read(self, times: list[datetime]) -> list[Forecast]:
        return [read_forecast(self.path(issued)) for issued in times]

    def latest(self) -> list[Forecast]:
        """The newest forecast of each lead."""
        return self.read(self.timetable.cover(self.issue_times()[:-30:-1]))

    def age_fault(self, issued: datetime) -> str | None:
        """Why a forecast must not be taken for today's."""
        if clock.now() <= self.timetable.overdue_at(issued):
            return None
        return f"the newest input is from {issued:%Y-%m-%d %H:%M} UTC, {clock.span(clock.now() - issued)} ago"

    def overdue(self) -> str | None:
        return self.age_fault(times[-1]) if (times := self.issue_times()) else None

    @property
    def _state(self) -> dict[str, Any]:
        return read_json(self._state_path) if self._state_path.exists() else {"live_since": None, "setbacks": {}}

    @property
    def is_live(self) -> bool:
        """Whether a forecast for the present has ever been asked for. Until then none is owed."""
        return bool(self._state["live_since"])

    @property
    def setbacks(self) -> dict[str, dict[str, Any]]:
        """By day, of those that are still tried."""
        first = str(clock.now().date() - (self.pipeline.project.operations.catch_up_days + 2) * DAY)
        return {day: each for day, each in sorted(self._state["setbacks"].items()) if day >= first}

    @property
    def refusal(self) -> str | None:
        """Why the newest input was refused, unless a later forecast has been issued."""
        refused = [
            each for day, each in self.setbacks.items() if each["setback"] == "implausible" and day >= self._last_day
        ]
        return refused[-1]["message"] if refused else None

    @property
    def _last_day(self) -> str:
        return str(max(self.issue_times(), default=datetime.min).date())

    def _note(self, day: date, setback: Setback | None, message: str = "", tries: int = 0) -> None:
        setbacks, is_present = self.setbacks, day >= clock.now().date() - DAY
        setbacks.pop(str(day), None)
        if setback:
            setbacks[str(day)] = {"setback": setback, "message": message, "at": clock.now(), "tries": tries}
        since = self._state["live_since"] or (day if is_present else None)
        write_json(self._state_path, {"live_since": since, "setbacks": setbacks})

    @contextmanager
    def attempt(self, day: date) -> Iterator[None]:
        """Hold the lock, and record how the attempt ends. Even one that is killed is not retried at once."""
        with self.lock():
            tries = self.setbacks.get(str(day), {}).get("tries", 0)
            self._note(day, "waiting", "An attempt is under way, or was killed.", tries)
            try:
                yield
            except Exception as error:
                setback: Setback = getattr(error, "setback", "failed")
                self._note(day, setback, str(error) or repr(error), tries + (setback != "waiting"))
                raise
            self._note(day, None)

    def _days_owed(self, now: datetime) -> list[date]:
        """The days missed since the site went live or, before that, the last whose forecast is due."""
        timetable, issued, today = self.timetable, set(self.issue_times()), now.date()
        days = [today - back * DAY for back in range(self.pipeline.project.operations.catch_up_days + 2)]
        if timetable.about["source"] == "gfs":
            due = {day: [each for each in timetable.daily(day) if timetable.due_at(each) <= now] for day in days}
            done = {day for day in days if issued >= set(due[day])}
        else:
            until = min(now, datetime.fromisoformat(self.as_trained.coverage.last_analysis))
            due = {day: [each for each in timetable.times_on(day) if each <= until] for day in days}
            done = {each.date() for each in issued}
        days = [day for day in days if due[day]][: self.pipeline.project.operations.catch_up_days + 1]
        since = self._state["live_since"]
        return [day for day in (days if since else days[:1]) if str(day) >= (since or "") and day not in done]

    def days_to_try(self, delay: timedelta = 0 * HOUR) -> list[date]:
        """The days owed for at least `delay`, newest first. The wait doubles after each failure, but not lateness."""
        now, setbacks = clock.now(), self.setbacks

        def is_rested(setback: dict[str, Any]) -> bool:
            doublings = 0 if setback["setback"] == "waiting" else min(setback["tries"] - 1, 10)
            return now - datetime.fromisoformat(setback["at"]) >= min(SHORTEST_WAIT * 2**doublings, LONGEST_WAIT)

        return [
            day for day in self._days_owed(now - delay) if str(day) not in setbacks or is_rested(setbacks[str(day)])
        ]

    @property
    def truth_mark(self) -> str:
        """Differs whenever the scoreboard would."""
        truth = self.pipeline.gauge_mark if self.pipeline.site.has_gauge else cycle_of(clock.now() - DUE_AFTER)
        return fingerprint(
            truth, self.pipeline.site.model_dump(), self.version.about["question"], len(self.issue_times())
        )

    @property
    def station_is_old(self) -> bool:
        path = self.pipeline.station_path
        is_kept = path.exists() and time.time() - path.stat().st_mtime < STATION_KEPT_FOR.total_seconds()
        return bool(self.pipeline.site.station) and not is_kept

    @property
    def needs_verifying(self) -> bool:
        return bool(self.issue_times()) and self.truth_mark != self.scoreboard()["truth_mark"]

    def scoreboard(self) -> dict[str, Any]:
        empty: dict[str, Any] = {"rows": [], "truth_mark": None, "error": None, "alarm": None, "warnings": []}
        return read_json(self.scoreboard_path) if self.scoreboard_path.exists() else empty

    def problems(self) -> tuple[list[str], list[str]]:
        """What needs attention, and what is only worth knowing."""
        if not (self.champion and self.is_live):
            return [], []
        errors: list[str] = []
        warnings: list[str] = []
        for day, each in self.setbacks.items():
            is_urgent = day >= self._last_day and each["setback"] != "waiting"
            (errors if is_urgent else warnings).append(f"No forecast for {day}: {each['message']}")
        if overdue := self.overdue():
            errors.append(f"Out of date: {overdue}. Keep `atmos ui` running, or run `atmos forecast`.")
        board = self.scoreboard()
        return [*errors, *filter(None, [board["error"], board["alarm"]])], [*warnings, *board["warnings"]]
