"""When a site's forecasts are due, and the windows that they cover. It imports no scientific library."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from atmos_dagster.clock import DAY, HOUR

CYCLE_HOURS = 6
DUE_AFTER = timedelta(hours=4, minutes=15)  # a cycle's first files arrive after 3.5 to 4 h
MISSING_AFTER = 10 * HOUR  # by then the next cycle is out
OVERDUE_AFTER = 2 * HOUR
SLACK = 3 * HOUR
MORNING_HOUR = 7


def cycle_of(moment: datetime) -> datetime:
    """The last GFS cycle at or before it."""
    return datetime.combine(moment, time(moment.hour // CYCLE_HOURS * CYCLE_HOURS))


@dataclass(frozen=True)
class Timetable:
    about: dict[str, Any]  # a registered version's

    def window(self, issued: datetime, lead_hours: int) -> tuple[datetime, datetime]:
        """Its start and end. They follow the gauge's clock, so summer time moves them off the lead by an hour."""
        zone, hours = ZoneInfo(self.about["window_clock"]["zone"]), self.about["window_hours"]
        nominal = (issued + lead_hours * HOUR).replace(tzinfo=UTC).astimezone(zone)
        spacing, first = min(hours, 24) * HOUR, timedelta(minutes=self.about["window_clock"]["minutes"])
        end = nominal - ((nominal - nominal.replace(hour=0, minute=0) - first + spacing / 2) % spacing - spacing / 2)
        start, end = (each.astimezone(UTC).replace(tzinfo=None) for each in (end - hours * HOUR, end))
        return start, end

    def leads_at(self, issued: datetime) -> list[int]:
        """The leads that were trained for this hour, and that line up with a window on this date."""
        return [
            lead
            for text, hours in self.about["issue_hours"].items()
            for lead in [int(text)]
            if issued.hour in hours and abs(self.window(issued, lead)[1] - issued - lead * HOUR) <= SLACK
        ]

    def times_on(self, day: date) -> list[datetime]:
        times = (datetime.combine(day, time(hour)) for hour in range(24))
        return [each for each in times if self.leads_at(each)]

    def due_at(self, issued: datetime) -> datetime:
        return cycle_of(issued) + DUE_AFTER if self.about["source"] == "gfs" else issued

    def cover(self, times: list[datetime]) -> list[datetime]:
        """The first of `times` for each lead. Usually one serves them all."""
        first: dict[int, datetime] = {}
        for each in times:
            first = dict.fromkeys(self.leads_at(each), each) | first
        return sorted(set(first.values()))

    def daily(self, day: date) -> list[datetime]:
        """The day's scheduled issue times. Given a choice, the cycle that is the newest at 07:00 by the sun."""

        def wait_until_morning(issued: datetime) -> tuple[timedelta, timedelta]:
            morning = datetime.combine(day, time(MORNING_HOUR)) - self.about["longitude"] / 15 * HOUR
            return issued - cycle_of(issued), (morning - self.due_at(issued)) % DAY

        return self.cover(sorted(self.times_on(day), key=wait_until_morning))

    def newest(self, until: datetime, now: datetime) -> list[datetime]:
        """For each lead, the last issue time up to `until` that is due by `now`."""
        times = [each for back in range(3) for each in self.times_on(until.date() - back * DAY)]
        return self.cover(sorted((each for each in times if each <= until and self.due_at(each) <= now), reverse=True))

    def overdue_at(self, issued: datetime) -> datetime:
        """When the lack of a later forecast becomes a fault. Predictor files come when they come, so they get a day."""
        return self.due_at(issued) + DAY + (OVERDUE_AFTER if self.about["source"] == "gfs" else DAY)
