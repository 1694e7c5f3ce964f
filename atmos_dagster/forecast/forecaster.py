"""Make one site's forecast for one issue time, from its champion and live input."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd

from atmos_dagster import clock
from atmos_dagster.clock import HOUR
from atmos_dagster.errors import InputError
from atmos_dagster.forecast import recalibration, verification
from atmos_dagster.forecast.file_input import FileInput
from atmos_dagster.forecast.gfs_input import GfsInput
from atmos_dagster.forecast.logbook import FORMAT_VERSION, Forecast, Logbook
from atmos_dagster.forecast.timetable import cycle_of
from atmos_dagster.precip.model import Champions, Outlook
from atmos_dagster.precip.site import GFS_ARCHIVE_START


class Forecaster:
    def __init__(self, logbook: Logbook) -> None:
        self.logbook, self.about, self.site = logbook, logbook.version.about, logbook.pipeline.site
        folder = logbook.version.checked_folder()
        self._models = cache(lambda fit: Champions(folder / fit))
        self.files = FileInput(logbook)

    @cached_property
    def gfs(self) -> GfsInput:
        return GfsInput(self.logbook)

    def uses_gfs(self, issued: datetime) -> bool:
        return self.about["source"] == "gfs" and issued >= GFS_ARCHIVE_START

    def _fit_for(self, issued: datetime) -> str:
        """A forecast for the past must come from a model that knows nothing after its issue time."""
        if issued < datetime.fromisoformat(self.about["test_from"]):
            raise InputError(
                f"{self.logbook.pipeline.where}: its models learned from the weather of {issued:%Y-%m-%d}, so they "
                f"cannot forecast it. Choose a time from {self.about['test_from'][:10]} on, or an earlier `test_from`."
            )
        if self.about["method"] == "guided" and not self.uses_gfs(issued):
            raise InputError(
                f"{self.logbook.pipeline.where}: guided forecasts need GFS, whose archive starts on "
                f"{GFS_ARCHIVE_START:%Y-%m-%d}. Choose a later time."
            )
        return "operational" if issued >= datetime.fromisoformat(self.about["data_until"]) else "evaluated"

    def _window(self, issued: datetime, outlook: Outlook, usual: Outlook, record: pd.DataFrame) -> dict[str, Any]:
        (start, end), at = self.logbook.timetable.window(issued, outlook.lead_hours), outlook.issued.get_loc(issued)
        nominal_zone = f"Etc/GMT{-round(((self.about['longitude'] + 180) % 360 - 180) / 15):+d}"
        zone = ZoneInfo(self.site.local_timezone or self.about["timezone"] or nominal_zone)
        record, raw = record[record["lead_hours"] == outlook.lead_hours], outlook.distribution
        recalibrated = recalibration.has_enough(record, recalibration.RECALIBRATED_FROM_WINDOWS)
        if recalibrated:
            outlook = replace(outlook, distribution=recalibration.recalibrate(raw, record))
        forecast = outlook.table(self.about["heavy_mm"]).drop(columns="issued").to_dict("records")[at]
        uses_gfs = self.uses_gfs(issued)
        return {
            "window_start": start,
            "window_end": end,
            "local_start": start.replace(tzinfo=UTC).astimezone(zone).isoformat(),
            "local_end": end.replace(tzinfo=UTC).astimezone(zone).isoformat(),
            "under_way": start < clock.now(),
            **forecast,
            "gfs_mm": self.gfs.rain_mm(issued, start, end) if uses_gfs else None,
            "climatology_probability": float(usual.distribution.probability[at]),
            "climatology_mm": float(usual.distribution.mean_mm[at]),
            "raw_probability": float(raw.probability[at]),
            "raw_excess_mm": float(raw.excess_mm[at]),
            "recalibrated": recalibrated,
            "verified_on_gfs": recalibration.has_enough(record, recalibration.VERIFIED_FROM_WINDOWS)
            if uses_gfs
            else None,
        }

    def forecast(self, issued: datetime) -> Forecast:
        fit, leads, uses_gfs = self._fit_for(issued), self.logbook.timetable.leads_at(issued), self.uses_gfs(issued)
        shifts = {lead - self.about["trained_leads"][str(lead)] for lead in leads}
        offsets = sorted({shift + hours for shift in shifts for hours in self.about["offset_hours"]})
        fields, notes = (self.gfs if uses_gfs else self.files).fields(issued, offsets)
        models = self._models(fit)
        inputs = models.encoder.transform(fields)
        if issued not in inputs.index and self.about["method"] != "guided":
            raise InputError(f"The input of {issued} holds under half of the model's columns. Complete it, or retrain.")
        outlooks = models.outlooks(inputs, [(lead, models.families[lead]) for lead in leads])
        usual = models.outlooks(inputs, [(lead, "climatology") for lead in leads])
        record = verification.record_before(self.logbook, issued, "gfs" if uses_gfs else None)
        windows = [self._window(issued, *pair, record) for pair in zip(outlooks, usual, strict=True)]
        return {
            "format_version": FORMAT_VERSION,
            "site": self.logbook.pipeline.name,
            "issued": issued,
            "created": clock.now(),
            "input": "gfs" if uses_gfs else "files",
            "input_age_hours": round((clock.now() - (cycle_of(issued) if uses_gfs else issued)) / HOUR, 1),
            "model_version": self.logbook.version.number,
            "model_fit": fit,
            **{key: self.about[key] for key in ("question", "method", "threshold_mm", "window_hours")},
            "simulated": self.about["simulated"] or fields.simulated,
            "notes": [*notes, *filter(None, [self.about["source_note"]])],
            "windows": windows,
        }
