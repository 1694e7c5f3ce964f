"""GFS as a site's models need it: on their grid, in their units, checked, and corrected towards the reanalysis."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from atmos_dagster import clock
from atmos_dagster.clock import DAY, HOUR
from atmos_dagster.config import R1, Region, Services
from atmos_dagster.config.base import FEWEST_CORRECTION_SAMPLES, SIMULATED_GFS
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint, is_intact, seal
from atmos_dagster.forecast.logbook import ForecastError, Logbook
from atmos_dagster.forecast.timetable import CYCLE_HOURS, DUE_AFTER, MISSING_AFTER, cycle_of
from atmos_dagster.precip import limits
from atmos_dagster.precip.site import SAMPLE_FILE
from atmos_dagster.sources import grib, psl
from atmos_dagster.sources.download import NotFoundError
from atmos_dagster.sources.fields import Fields
from atmos_dagster.sources.gfs import BUCKET_HOURS, Gfs
from atmos_dagster.sources.gfs_names import RAIN, equivalents

log = logging.getLogger(__name__)

LARGEST_SPREAD_RATIO = 2
STAND_IN_CYCLES = 4
MOST_UNREADABLE_SHARE = 1 / 3
WAIT_FOR_RAIN = DUE_AFTER + HOUR


def _reachable(services: Services) -> Services:
    if services.gfs_url != SIMULATED_GFS:
        return services
    from atmos_dagster.simulate.gfs import demo_url

    return services.model_copy(update={"gfs_url": demo_url()})


def correct(values: pd.DataFrame, gfs: pd.DataFrame, reanalysis: pd.DataFrame) -> pd.DataFrame:
    """Give each column the mean and spread that the reanalysis has at the same times as the GFS sample."""
    gfs, reanalysis = gfs.where(reanalysis.notna()), reanalysis.where(gfs.notna())
    ratio = (reanalysis.std() / gfs.std()).fillna(1).clip(1 / LARGEST_SPREAD_RATIO, LARGEST_SPREAD_RATIO)
    return ((values - gfs.mean().fillna(0)) * ratio + reanalysis.mean().fillna(0)).astype(np.float32)


class GfsInput:
    def __init__(self, logbook: Logbook) -> None:
        self.pipeline, self.about = logbook.pipeline, logbook.version.about
        self.gfs = Gfs(_reachable(self.pipeline.project.services), self.pipeline.cache)
        self.sample = Fields.load(logbook.version.folder / SAMPLE_FILE)
        self.catalogue = self.sample.catalogue
        self._lacking: set[datetime] = set()
        self._unreadable: list[datetime] = []

    def _read(self, moment: datetime, cycle: datetime) -> Fields:
        """The fields that a cycle gives for a time, uncorrected."""
        known = {field: each for field, each in equivalents(self.catalogue).items() if each}
        grids = self.gfs.read(cycle, round((moment - cycle) / HOUR), [each.record for each in known.values()])
        row, places = np.full(len(self.catalogue), np.nan, np.float32), self.catalogue.groupby("field").indices
        latitude, longitude = (self.catalogue[name].to_numpy() for name in ("latitude", "longitude"))
        for (field, equivalent), grid in zip(known.items(), grids, strict=True):
            at = places[field]
            row[at] = grib.average(grid, latitude[at], longitude[at], self.about["cell_degrees"] or (0, 0))
            row[at] = row[at] * equivalent.factor + equivalent.offset
            if np.isnan(row[at]).all():
                raise ForecastError(
                    f"GFS's {field} of {cycle} is empty around the site. Check `gfs_url`.", "implausible"
                )
        values = pd.DataFrame(row[None], pd.DatetimeIndex([moment], name="time"), self.catalogue["column"].to_list())
        fields = Fields(values, self.catalogue, any(grid.simulated for grid in grids))
        if fault := limits.fault(fields, self.about["limits"]):
            raise ForecastError(
                f"GFS's {fault}. No forecast is made from it. Check `gfs_url`, and the units of the predictor files.",
                "implausible",
            )
        return fields

    def _joined(self, parts: Sequence[Fields]) -> Fields:
        return Fields(pd.concat([each.values for each in parts]), self.catalogue, any(each.simulated for each in parts))

    def _pairs(self, issued: datetime) -> pd.DataFrame:
        """GFS at the sampled times before `issued`. Each is downloaded once."""
        key = fingerprint(
            self.sample.catalogue_lists, self.about["cell_degrees"], self.pipeline.project.services.gfs_url
        )
        path, times = self.pipeline.cache / "gfs-samples" / f"{key}.parquet", self.sample.values.index
        parts = [Fields.load(path) if is_intact(path) else replace(self.sample, values=self.sample.values[:0])]
        wanted = times[times < issued]
        if len(absent := wanted.difference(parts[0].values.index).difference(list(self._lacking))):
            log.info("%s: comparing GFS with the reanalysis at %d past times", self.pipeline.name, len(absent))
        try:
            for moment in absent:
                self._lacking.add(moment)
                try:
                    parts.append(self._read(moment, cycle_of(moment)))
                except NotFoundError:
                    continue
                except InputError as error:
                    self._unreadable.append(moment)
                    if len(self._unreadable) > MOST_UNREADABLE_SHARE * len(times):  # an outage, which may pass
                        raise
                    log.warning("%s: GFS of %s is left out of the correction: %s", self.pipeline.name, moment, error)
        finally:
            if len(parts) > 1:
                seal(self._joined(parts).save(path))
        values = self._joined(parts).values
        return values[values.index.isin(wanted)]

    def corrected(self, fields: Fields, issued: datetime) -> tuple[Fields, int]:
        """With the number of times that the correction rests on; none is made from too few."""
        pairs = self._pairs(issued)
        if len(pairs) < FEWEST_CORRECTION_SAMPLES:
            return fields, 0
        return replace(fields, values=correct(fields.values, pairs, self.sample.values.loc[pairs.index])), len(pairs)

    def _earlier(self, moment: datetime, notes: list[str]) -> Fields:
        """An analysis or, if GFS lacks it, the last forecast of it: one lost cycle should not cost a second day."""
        for back in range(STAND_IN_CYCLES):
            with suppress(NotFoundError):
                found = self._read(moment, cycle_of(moment) - back * CYCLE_HOURS * HOUR)
                if back:
                    notes.append(f"The analysis of {moment:%Y-%m-%d %H:%M} is missing; a forecast of it stood in.")
                return found
        raise ForecastError(f"GFS has no analysis of {moment:%Y-%m-%d %H:%M}, nor a recent forecast of it.", "missing")

    def fields(self, issued: datetime, offset_hours: Sequence[int]) -> tuple[Fields, list[str]]:
        """The corrected fields at each offset from the issue time, and notes for the forecast."""
        cycle, times = cycle_of(issued), [issued + hours * HOUR for hours in offset_hours]
        notes: list[str] = []
        try:
            later = [self._read(moment, cycle) for moment in reversed(times) if moment >= cycle]
        except NotFoundError as error:
            if clock.now() < cycle + MISSING_AFTER:
                raise ForecastError(f"GFS's cycle of {cycle} is not published yet ({error}).", "waiting") from None
            raise ForecastError(
                f"GFS's cycle of {cycle} is missing: {error}. If every cycle is, check `gfs_url` and `gfs_keys`.",
                "missing",
            ) from None
        earlier = [self._earlier(moment, notes) for moment in times if moment < cycle]
        fields, pairs = self.corrected(self._joined([*earlier, *reversed(later)]), issued)
        if self._unreadable:
            skipped = ", ".join(f"{moment:%Y-%m-%d %H:%M}" for moment in self._unreadable)
            notes.append(f"The correction leaves out GFS of {skipped}, which cannot be read.")
        if not pairs:
            notes.append("GFS is not corrected towards the reanalysis, as too few earlier times are in both.")
        return fields, notes

    def bucket_mm(self, cycle: datetime, step_hours: int) -> float:
        """GFS's rain in the six hours before a step: at the gauge or, with no gauge, over the reanalysis's cell."""
        point, cell_degrees = (np.array([self.about["latitude"]]), np.array([self.about["longitude"]])), 0.0
        if self.about["truth"] == R1:
            point = psl.box_around(Region(latitude=point[0][0], longitude=point[1][0]), psl.RAIN_FILE)
            cell_degrees = psl.GAUSSIAN_CELL_DEGREES
        (grid,) = self.gfs.read(cycle, step_hours, [RAIN])
        return float(np.maximum(grib.average(grid, *point, (cell_degrees, cell_degrees))[0], 0))

    def rain_mm(self, issued: datetime, start: datetime, end: datetime) -> float | None:
        """GFS's own amount for a window. A bucket that the window cuts counts in proportion."""
        cycle, bucket, total_mm = cycle_of(issued), BUCKET_HOURS * HOUR, 0.0
        try:
            for begins in pd.date_range(cycle_of(start), end, freq=bucket, inclusive="left"):
                share, source = (min(end, begins + bucket) - max(start, begins)) / bucket, min(cycle, begins)
                total_mm += share * self.bucket_mm(source, round((begins + bucket - source) / HOUR))
        except InputError as error:
            if isinstance(error, NotFoundError) and clock.now() < cycle + WAIT_FOR_RAIN:
                raise ForecastError(f"GFS's cycle of {cycle} is not all published yet ({error}).", "waiting") from None
            log.warning("%s: GFS's own amount is left out: %s", self.pipeline.name, error)
            return None
        return None if np.isnan(total_mm) else total_mm

    def store_analyses(self, issued: datetime) -> None:
        """Keep the last day's analyses that training would use, if they come after the site's own fields."""
        trained_hours = [self.about["issue_hours"][str(lead)] for lead in self.about["trained_leads"].values()]
        hours = {
            (hour + offset) % 24 for each in trained_hours for hour in each for offset in self.about["offset_hours"]
        }
        times = pd.date_range(end=issued, periods=DAY // HOUR, freq="h")
        times = times[times.hour.isin(hours) & (times > self.about["own_fields_until"])]
        for month, wanted in times.groupby(times.strftime("%Y-%m")).items():
            path = self.pipeline.cache / "gfs-analyses" / self.about["analyses_key"] / f"{month}.parquet"
            kept, new = [Fields.load(path)] if path.exists() else [], []
            for moment in wanted.difference(kept[0].values.index) if kept else wanted:
                with suppress(NotFoundError):
                    new.append(self._read(moment, cycle_of(moment)))
            if new:
                joined = self._joined([*kept, self.corrected(self._joined(new), issued)[0]])
                replace(joined, values=joined.values.reindex(columns=self.catalogue["column"]).sort_index()).save(path)
