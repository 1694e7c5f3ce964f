"""A precipitation site as a pipeline: its inputs, and where its files lie.

This module loads with every command and with Dagster's definitions, so it imports no scientific library.
"""

import pkgutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from atmos_dagster.config import GaugeSettings, Project, Region
from atmos_dagster.errors import DamagedError
from atmos_dagster.files import (
    change_mark,
    code_version,
    content_hash,
    fingerprint,
    is_intact,
    matching_files,
    read_json,
    write_json,
)
from atmos_dagster.pipeline import Pipeline
from atmos_dagster.precip.steps import data_steps, model_steps, operational_steps
from atmos_dagster.registry import Version

GFS_ARCHIVE_START = datetime(2021, 3, 23)
SAMPLE_FILE = "sample.parquet"


@dataclass(frozen=True)
class Coverage:
    """What the predictors hold. Forecasts need no more, so they go on while the gauge cannot be read."""

    file_years: dict[str, list[int]]  # the first and last year in each predictor file
    columns: int
    step_hours: int
    first_analysis: str
    last_analysis: str
    cell_degrees: list[float] | None  # of the predictors' own grid, north-south and east-west; None for stations


@dataclass(frozen=True)
class Survey(Coverage):
    """What the settings leave to the data."""

    years: list[int]
    last_truth_year: int
    is_guided: bool
    window_hours: int
    lead_hours: list[int]
    timezone: str | None

    @property
    def previous_hours(self) -> int:
        """How far back the models look for a change: six hours, or the next analysis before that."""
        return -(-6 // self.step_hours) * self.step_hours

    @property
    def trained_leads(self) -> dict[int, int]:
        """For each lead, the one whose model serves it. A guided model needs the lead only to choose GFS's steps."""
        return {
            lead: min(each for each in self.lead_hours if not (lead - each) % self.step_hours)
            if self.is_guided
            else lead
            for lead in self.lead_hours
        }

    @property
    def distinct_trained_leads(self) -> list[int]:
        return sorted(set(self.trained_leads.values()))

    @property
    def offset_hours(self) -> list[int]:
        """The times, from the issue time, whose fields the models see. Guided ones reach past both ends of a window."""
        step, leads = self.previous_hours, self.trained_leads.values()
        if not self.is_guided:
            return [-step, 0]
        return list(range((min(leads) - self.window_hours - 1) // step * step, max(leads) + step + 1, step))


def daily_values_of(version: Version) -> str:
    """A version that does not say took unmarked daily values at their stamps."""
    return version.about.get("daily_values", "instantaneous")


class SitePipeline(Pipeline):
    product, part_noun, case_noun = "precip", "years", "days"

    def __init__(self, project: Project, name: str) -> None:
        self.site = project.precip[name]
        blend = ("blend",) if len(self.site.models) > 1 and self.site.recipe == "default" else ()
        # A guided model serves several leads at once, which the last window before the issue time cannot.
        self.references = ("climatology",) if self.site.is_guided else ("climatology", "persistence")
        self.model_names = (*blend, *self.site.models, *self.references)
        super().__init__(
            project, name, [*data_steps(self), *model_steps(self), *operational_steps(self, project.operations)]
        )
        self.features_path = self.folder / "labels.parquet"
        self.inputs_path, self.operational_folder = self.folder / "inputs.parquet", self.folder / "operational"

    @cached_property
    def predictor_files(self) -> list[Path]:
        return [] if self.site.downloads_fields else self.find_files("predictors", self.site.predictors)

    @property
    def station_path(self) -> Path:
        return self.cache / "ghcn" / f"{self.site.station}.{fingerprint(self.project.services.ghcn_url)}.csv"

    @cached_property
    def gauge_paths(self) -> list[Path]:
        """A pattern that matches nothing stands for itself, so that only reading it fails, and forecasts go on."""
        if self.site.station:
            return [self.station_path]
        folder, patterns = self.project.folder, self.site.truths if self.site.has_gauge else ()
        return sorted({path for each in patterns for path in matching_files(folder, each) or [folder / each]})

    @property
    def gauge_mark(self) -> str:
        """Differs after any write to the gauge's files."""
        return fingerprint([path.exists() and change_mark(path) for path in self.gauge_paths])

    @property
    def truth_name(self) -> str:
        """For messages."""
        is_file = self.site.has_gauge and not self.site.station
        return ", ".join(str(self.project.folder / each) if is_file else each for each in self.site.truths)

    @property
    def input_files(self) -> list[Path]:
        return [*self.predictor_files, *self.gauge_paths, *self._analyses_files]

    def cases_to_retrain(self, trained_on: int) -> int:
        return self.project.operations.retrain_after_days

    @property
    def awaits_download(self) -> bool:
        return bool(self.site.station) and not is_intact(self.station_path)

    def download(self, refresh: bool = False) -> None:
        """Download the site's GHCN station, if it has one. Its record decides the years and the leads."""
        if self.site.station and (refresh or self.awaits_download):
            from atmos_dagster.sources.stations import fetch_station

            fetch_station(self.site.station, self.station_path, self.project.services, self.cache)

    @cached_property
    def truth_settings(self) -> list[Any]:
        if not self.site.has_gauge:
            return [self.site.pick("latitude", "longitude"), self.project.services.psl_url]
        contents = [path.is_file() and content_hash(path) for path in self.gauge_paths]
        return [self.site.pick("longitude", *GaugeSettings.model_fields), contents]

    @cached_property
    def _file_marks(self) -> dict[str, list[int]]:
        return {str(file): change_mark(file) for file in self.predictor_files}

    @property
    def analyses_key(self) -> str:
        """Names the stored GFS analyses that fit this site's fields."""
        fields = self.site.pick("predictors", "latitude", "longitude", "box", "variables", "levels_hpa")
        return f"{self.folder_name}.{fingerprint(fields)[:8]}"

    @cached_property
    def _analyses_files(self) -> list[Path]:
        """They extend the record, unless `years` bounds it or the truth is the reanalysis's rain, which has ended."""
        files = (self.cache / "gfs-analyses" / self.analyses_key).glob("????-??.parquet")
        return sorted(files) if self.site.has_gauge and not self.site.years else []

    def analyses_of(self, year: int) -> list[Path]:
        is_late = self.survey.years[-1] <= year <= self.survey.last_truth_year
        return [file for file in self._analyses_files if is_late and file.name.startswith(str(year))]

    def fields_settings(self, year: int) -> list[Any]:
        shared = [self.site.pick(*Region.model_fields), [change_mark(file) for file in self.analyses_of(year)]]
        if self.site.downloads_fields:
            return [shared, self.project.services.psl_url, year in self.survey.years]
        return [shared, self.survey.step_hours, [self._file_marks[str(file)] for file in self.files_of(year)]]

    @property
    def own_fields_until(self) -> datetime:
        """The last analysis that is not GFS's."""
        found = [stamp.metadata for year in self.years if (stamp := self.stamp("fields", year))]
        return datetime.fromisoformat(max(each["own_until"] for each in found if "own_until" in each))

    def files_of(self, year: int) -> list[Path]:
        return [Path(file) for file, (first, last) in self.coverage.file_years.items() if first <= year <= last]

    def _kept(self, name: str, finder: str, *depends_on: Any) -> dict[str, Any]:
        """What a function in `survey` finds, kept on disk, as it opens every input file."""
        path = self.folder / f"{name}.json"
        key = fingerprint(
            self.site.pick(*Region.model_fields), self._file_marks, code_version("sources", "precip"), *depends_on
        )
        with suppress(FileNotFoundError, DamagedError):
            if (kept := read_json(path)).pop("key") == key:
                return kept
        found = asdict(pkgutil.resolve_name(f"atmos_dagster.precip.survey:{finder}")(self))
        write_json(path, found | {"key": key})
        return found

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(**self._kept(f"coverage.{self.site.daily_values}", "find_coverage"))

    @cached_property
    def survey(self) -> Survey:
        settings = self.site.pick("years", "window_hours", "lead_hours", "method")
        return Survey(**self._kept("survey", "take_survey", settings, self.truth_settings))

    @property
    def years(self) -> list[int]:
        with_analyses = {int(file.name[:4]) for file in self._analyses_files}
        return sorted({*self.survey.years, *(year for year in with_analyses if self.analyses_of(year))})

    parts = years
