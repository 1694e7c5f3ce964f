"""A site's own predictor files as the input of a forecast."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache

import pandas as pd

from atmos_dagster.clock import DAY, HOUR
from atmos_dagster.errors import InputError
from atmos_dagster.forecast.logbook import ForecastError, Logbook
from atmos_dagster.precip import ingest, limits
from atmos_dagster.sources.fields import Fields, merge

USUAL_OVER = 10 * DAY
MIN_SHARE_OF_USUAL_POINTS = 0.75


class FileInput:
    def __init__(self, logbook: Logbook) -> None:
        self.pipeline, self.about, self.timetable = logbook.as_trained, logbook.version.about, logbook.timetable
        self._year = cache(self._read_year)

    def _read_year(self, year: int) -> Fields:
        """The stored table if it is up to date, as that is far quicker than the files."""
        with suppress(InputError):  # whether it is up to date cannot be told while the gauge is unreadable
            if self.pipeline.is_current("fields", year) and not self.pipeline.analyses_of(year):
                return Fields.load(self.pipeline.part_path("fields", year))
        if self.pipeline.site.downloads_fields and year not in self.pipeline.survey.years:
            return Fields.empty()
        return ingest.own_fields(self.pipeline, year)

    def _between(self, first: datetime, last: datetime) -> Fields:
        years = {str(year): self._year(year) for year in range(first.year, last.year + 1)}
        return merge({year: replace(each, values=each.values.loc[first:last]) for year, each in years.items()})

    def complete_times(self, first: datetime, last: datetime) -> list[datetime]:
        """Newest first: the times at which every field has most of the points that it has lately had."""
        fields = self._between(first - USUAL_OVER, last)
        if fields.values.empty:
            return []
        points = fields.values.notna().T.groupby(fields.catalogue["field"].to_numpy()).sum().T
        points = points.reindex(columns=list(self.about["limits"]), fill_value=0)
        usual = points.rolling(USUAL_OVER).max().clip(lower=1)
        is_complete = (points >= MIN_SHARE_OF_USUAL_POINTS * usual).all(axis=1) & (points.index >= first)
        return list(points.index[is_complete].to_pydatetime()[::-1])

    def newest(self, until: datetime) -> list[datetime]:
        """For each lead, the newest complete time up to `until`."""
        last = min(until, datetime.fromisoformat(self.pipeline.coverage.last_analysis))
        while last >= datetime.fromisoformat(self.pipeline.coverage.first_analysis):
            times = [each for each in self.complete_times(last - 60 * DAY, last) if self.timetable.leads_at(each)]
            if times:
                return self.timetable.cover(self.complete_times(times[0] - DAY, times[0]))
            last -= 60 * DAY
        raise ForecastError(
            f"{self.pipeline.where}: at no time up to {until} do the predictors hold all the model's fields "
            f"({', '.join(self.about['limits'])}). Add to the files, or retrain with `atmos run`.",
            "missing",
        )

    def fields(self, issued: datetime, offset_hours: Sequence[int]) -> tuple[Fields, list[str]]:
        times = pd.DatetimeIndex([issued + hours * HOUR for hours in offset_hours])
        fields = self._between(times[0], issued)
        fields = replace(fields, values=fields.values[fields.values.index.isin(times)])
        if fault := limits.fault(fields, self.about["limits"]):
            raise ForecastError(
                f"{', '.join(self.pipeline.site.predictors)}: {fault}. No forecast is made from it. Correct the "
                "values or their unit.",
                "implausible",
            )
        lacking = times.difference(fields.values.index)
        return fields, [f"The files lack {each}, so the model sees no change since then." for each in lacking]
