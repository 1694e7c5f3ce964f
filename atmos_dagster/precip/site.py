"""A precipitation site as a pipeline: its inputs, and where its files lie.

This module loads with every command and with Dagster's definitions, so it imports no scientific library.
"""

import glob
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from atmos_dagster.config import FILE_NAME, R1, GaugeSettings, Project, Region
from atmos_dagster.errors import InputError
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
    def __init__(self, project: Project, name: str) -> None:
        self.site = project.precip[name]
        blend = ("blend",) if len(self.site.models) > 1 and self.site.recipe == "default" else ()
        self.model_names = (*blend, *self.site.models, *REFERENCES)
        super().__init__(project, name, project.state_folder / "precip" / name, [*data_steps(self), *model_steps(self)])
        self.where = f"{project.folder / FILE_NAME} [precip.{name}]"
        self.features_path, self.inputs_path = (self.folder / "features.parquet", self.folder / "inputs.parquet")
        self.models_folder = self.folder / "models"

    def yearly_path(self, step: str, year: int) -> Path:
        return self.folder / step / f"{year}.parquet"

    @cached_property
    def predictor_files(self) -> list[Path]:
        files: set[Path] = set()
        for pattern in () if self.site.downloads_fields else self.site.predictors:
            path = self.project.folder / Path(pattern).expanduser()
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=self.project.folder, recursive=True)  # noqa: PTH207
            found = (
                list(path.rglob("*.nc"))
                if path.is_dir()
                else [path]
                if path.is_file()
                else [self.project.folder / each for each in matches]
            )
            if not any(each.is_file() for each in found):
                raise InputError(
                    f"{self.where}: no file matches {pattern!r}. Set `predictors` to netCDF files, "
                    f'relative to {FILE_NAME}, or to "{R1}".'
                )
            files.update(each for each in found if each.is_file())
        return sorted(files)

    @property
    def gauge_path(self) -> Path | None:
        if self.site.station:
            return self.cache / "ghcn" / f"{self.site.station}.{fingerprint(self.project.services.ghcn_url)}.csv"
        return None if self.site.truth == R1 else self.project.folder / Path(self.site.truth).expanduser()

    def fetch_station(self, refresh: bool = False) -> None:
        """Download the site's GHCN station, if it has one. Its record decides the years and the leads."""
        if self.site.station and self.gauge_path and (refresh or not self.gauge_path.exists()):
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
