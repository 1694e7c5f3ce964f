"""A cloud top retrieval as a pipeline: its input files. It imports no scientific library."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from atmos_dagster.cloud.steps import FAMILIES, PAPER_FAMILIES, all_steps
from atmos_dagster.config import Project
from atmos_dagster.config.cloud import MODIS_CALIOP
from atmos_dagster.files import change_mark, fingerprint, is_intact, read_json, seal, write_json
from atmos_dagster.pipeline import Part, Pipeline


def file_key(file: Path) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", file.stem)[:100]


class CloudPipeline(Pipeline):
    product, part_noun, case_noun = "cloud", "files", "cloudy rows"

    def __init__(self, project: Project, name: str) -> None:
        self.settings = project.cloud[name]
        self.is_paper = self.settings.recipe == "paper"
        self.model_steps = tuple(PAPER_FAMILIES) if self.is_paper else (*FAMILIES, "blend")
        super().__init__(project, name, all_steps(self))
        self._periods = cache(self._find_periods)
        self.retrievals_folder = project.folder / "retrievals" / self.folder_name

    @cached_property
    def downloads(self) -> dict[str, Path]:
        """Where each address among the matchups is kept. An address may end in #sha256=HASH."""
        public = self.project.services.modis_caliop_url
        given = [public if each == MODIS_CALIOP else each for each in self.settings.matchups or ()]
        names = {
            url: re.sub(r"[^\w.-]", "_", Path(urlsplit(url).path).name).strip(".")
            for url in given
            if re.match("https?://", url)
        }
        return {url: self.cache / "matchups" / fingerprint(url) / (name or "table.csv") for url, name in names.items()}

    @property
    def awaits_download(self) -> bool:
        return not all(map(is_intact, self.downloads.values()))

    def download(self, refresh: bool = False) -> None:
        for url, path in self.downloads.items():
            if refresh or not is_intact(path):
                from atmos_dagster.cloud.matchups import download

                download(self, url, path)

    @cached_property
    def lidar_files(self) -> list[Path]:
        return self.find_files("caliop", self.settings.caliop or ())

    @cached_property
    def sources(self) -> dict[Part, Path]:
        """The matchup and lidar files, in order, by their partition keys."""
        local = [each for each in self.settings.matchups or () if each != MODIS_CALIOP and each not in self.downloads]
        files = [*self.find_files("matchups", local), *self.downloads.values(), *self.lidar_files]
        keys = [file_key(file) for file in files]
        repeats = {key for key, count in Counter(key.lower() for key in keys).items() if count > 1}
        return {
            f"{key}_{fingerprint(file)[:6]}" if key.lower() in repeats else key: file
            for key, file in zip(keys, files, strict=True)
        }

    @property
    def parts(self) -> list[Part]:
        return list(self.sources)

    def _find_periods(self, kind: str) -> tuple[dict[Path, list[datetime]], list[str]]:
        """The first and last time in each readable file of a setting, and why the others have none.

        They are kept on disk, so that each file is opened once.
        """
        path = self.folder / f"periods.{kind}.json"
        kept = read_json(path) if is_intact(path) else {}
        keys = {file: fingerprint(file, change_mark(file)) for file in self._files(kind)}
        if not set(keys.values()) <= set(kept):
            from atmos_dagster.cloud.collocation import period_of

            kept = {key: kept.get(key) or period_of(kind, file) for file, key in keys.items()}
            seal(write_json(path, kept))
        found = {file: kept[key] for file, key in keys.items()}
        periods = {
            file: list(map(datetime.fromisoformat, each)) for file, each in found.items() if isinstance(each, list)
        }
        return periods, [each for each in found.values() if isinstance(each, str)]

    @property
    def unreadable_swaths(self) -> list[str]:
        return self._periods("swaths")[1]

    def near_in_time(self, kind: str, period: Sequence[datetime]) -> list[Path]:
        """The swaths or NWP files that may serve a period."""
        margin = timedelta(minutes=self.settings.max_minutes, hours=6 * (kind == "nwp"))
        periods = self._periods(kind)[0].items()
        return [file for file, (start, end) in periods if start <= period[1] + margin and end >= period[0] - margin]

    def to_collocate(self, lidar_file: Path) -> tuple[list[Path], list[Path]]:
        period = self._periods("caliop")[0].get(lidar_file)
        return (self.near_in_time("swaths", period), self.near_in_time("nwp", period)) if period else ([], [])

    def source_settings(self, part: Part) -> list[Any]:
        file = self.sources[part]
        mark = [file.name, file.exists() and change_mark(file)]
        if file not in self.lidar_files:
            return [mark, self.settings.pick("sheet", "target", "predictors", "group")]
        others = [change_mark(each) for files in self.to_collocate(file) for each in files]
        return [mark, others, self.settings.pick("max_km", "max_minutes")]

    def _files(self, *settings: str) -> list[Path]:
        return [file for name in settings for file in self.find_files(name, getattr(self.settings, name) or ())]

    @property
    def input_files(self) -> list[Path]:
        return [*self.sources.values(), *(self._files("swaths", "nwp") if self.lidar_files else ())]

    def cases_to_retrain(self, trained_on: int) -> int:
        return math.ceil(self.project.operations.retrain_after_share * trained_on)

    @property
    def files_to_retrieve(self) -> list[Path]:
        """With the NWP files that they may need."""
        return self._files("retrieve", "nwp")

    def retrieval_settings(self) -> list[Any]:
        champion = self.registry.champion()
        marks = [(file, change_mark(file)) for file in self.files_to_retrieve]
        return [champion and champion.content, marks, self.settings.sheet]
