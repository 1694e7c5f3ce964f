"""A precipitation site as a pipeline: its inputs, and where its files lie.

This module loads with every command and with Dagster's definitions, so it imports no scientific library.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from atmos_dagster.config import R1, GaugeSettings, Project, Region
from atmos_dagster.files import change_mark, code_version, content_hash, fingerprint, read_json, write_json
from atmos_dagster.pipeline import Pipeline
from atmos_dagster.precip.steps import REFERENCES, data_steps, model_steps


@dataclass(frozen=True)
class Survey:
    """What the settings leave to the data."""

    years: list[int]
    file_years: dict[str, list[int]]  # the first and last year in each predictor file
    step_hours: int
    first_analysis: str
    window_hours: int
    lead_hours: list[int]
    timezone: str | None

    @property
    def previous_hours(self) -> int:
        """How far back the models look for a change: six hours, or the next analysis before that."""
        return -(-6 // self.step_hours) * self.step_hours


class SitePipeline(Pipeline):
    product, part_noun = "precip", "years"

    def __init__(self, project: Project, name: str) -> None:
        self.site = project.precip[name]
        blend = ("blend",) if len(self.site.models) > 1 and self.site.recipe == "default" else ()
        self.model_names = (*blend, *self.site.models, *REFERENCES)
        super().__init__(project, name, [*data_steps(self), *model_steps(self)])
        self.inputs_path = self.folder / "inputs.parquet"

    @cached_property
    def predictor_files(self) -> list[Path]:
        return [] if self.site.downloads_fields else self.find_files("predictors", self.site.predictors)

    @property
    def gauge_path(self) -> Path | None:
        if self.site.station:
            return self.cache / "ghcn" / f"{self.site.station}.{fingerprint(self.project.services.ghcn_url)}.csv"
        return None if self.site.truth == R1 else self.project.folder / Path(self.site.truth).expanduser()

    @property
    def awaits_download(self) -> bool:
        return bool(self.site.station and self.gauge_path and not self.gauge_path.exists())

    def download(self, refresh: bool = False) -> None:
        """Download the site's GHCN station, if it has one. Its record decides the years and the leads."""
        if self.site.station and self.gauge_path and (refresh or self.awaits_download):
            from atmos_dagster.sources.ghcn import fetch_station

            fetch_station(self.site.station, self.gauge_path, self.project.services, self.cache)

    @cached_property
    def truth_settings(self) -> list[Any]:
        if self.gauge_path is None:
            return [self.site.pick("latitude", "longitude"), self.project.services.psl_url]
        content = self.gauge_path.is_file() and content_hash(self.gauge_path)
        return [self.site.pick("longitude", *GaugeSettings.model_fields), content]

    @cached_property
    def _file_marks(self) -> dict[str, list[int]]:
        return {str(file): change_mark(file) for file in self.predictor_files}

    def fields_settings(self, year: int) -> list[Any]:
        region = self.site.pick(*Region.model_fields)
        if self.site.downloads_fields:
            return [region, self.project.services.psl_url]
        return [region, self.survey.step_hours, [self._file_marks[str(file)] for file in self.files_of(year)]]

    def files_of(self, year: int) -> list[Path]:
        return [Path(file) for file, (first, last) in self.survey.file_years.items() if first <= year <= last]

    @cached_property
    def survey(self) -> Survey:
        """Kept on disk, as finding it opens every input file."""
        settings = self.site.pick("years", "window_hours", "lead_hours", *Region.model_fields)
        key = fingerprint(settings, self.truth_settings, self._file_marks, code_version("sources", "precip"))
        path = self.folder / "survey.json"
        if path.exists() and (kept := read_json(path)).pop("key") == key:
            return Survey(**kept)
        from atmos_dagster.precip.survey import take_survey

        survey = take_survey(self)
        write_json(path, asdict(survey) | {"key": key})
        return survey

    @property
    def years(self) -> list[int]:
        return self.survey.years

    parts = years
