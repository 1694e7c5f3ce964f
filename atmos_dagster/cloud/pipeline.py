"""A cloud top retrieval as a pipeline: its input files and its steps. It imports no scientific library."""

import re
from collections import Counter
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag, urlsplit

from atmos_dagster.config import Project
from atmos_dagster.config.cloud import MODIS_CALIOP
from atmos_dagster.files import change_mark, fingerprint, read_json, write_json
from atmos_dagster.pipeline import Part, Pipeline, Step

SCIENCE = ("learn", "cloud")
FAMILIES = {
    "mlp": ("A quantile network: the median and a 90% interval.", "jax"),
    "forest": ("A random forest.", "scikitlearn"),
    "boosting": ("Gradient-boosted trees for the median.", "scikitlearn"),
}
PAPER_FAMILIES = {
    "forest": ("The paper's forests: a grid search, then each way of sampling.", "scikitlearn"),
    "mlp": ("The paper's networks: a grid search, then each sampling and response.", "jax"),
}
BLENDED = ("mlp", "boosting")


def file_key(file: Path) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", file.stem)[:100]


class CloudPipeline(Pipeline):
    product, part_noun = "cloud", "files"

    def __init__(self, project: Project, name: str) -> None:
        self.settings = project.cloud[name]
        self.is_paper = self.settings.recipe == "paper"
        self.model_steps = tuple(PAPER_FAMILIES) if self.is_paper else (*FAMILIES, "blend")
        super().__init__(project, name, self._steps())
        self.retrievals_folder = project.folder / "retrievals" / name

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
        return not all(path.exists() for path in self.downloads.values())

    def download(self, refresh: bool = False) -> None:
        for url, path in self.downloads.items():
            if refresh or not path.exists():
                from atmos_dagster.sources.download import fetch_file

                address, fragment = urldefrag(url)
                fetch_file(address, fragment.removeprefix("sha256=") or None, path, self.project.services, self.cache)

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

    @cached_property
    def _periods(self) -> dict[str, dict[Path, list[str]]]:
        """The first and last time in each file to collocate, kept on disk so that each is opened once."""
        path = self.folder / "periods.json"
        kept, periods = read_json(path) if path.exists() else {}, {}
        known = len(kept)
        for kind in ("caliop", "swaths", "nwp"):
            files = {
                file: fingerprint(kind, file, change_mark(file))
                for file in self.find_files(kind, getattr(self.settings, kind))
            }
            for file, key in files.items():
                if key not in kept:
                    from atmos_dagster.cloud.collocation import period_of

                    kept[key] = period_of(kind, file)
            periods[kind] = {file: kept[key] for file, key in files.items()}
        if len(kept) > known:
            write_json(path, kept)
        return periods

    def near_in_time(self, kind: str, lidar_file: Path) -> list[Path]:
        """The swaths or NWP files that may match a lidar file."""
        first, last = map(datetime.fromisoformat, self._periods["caliop"][lidar_file])
        margin = timedelta(minutes=self.settings.max_minutes, hours=6 * (kind == "nwp"))
        periods = {file: list(map(datetime.fromisoformat, each)) for file, each in self._periods[kind].items()}
        return [file for file, (start, end) in periods.items() if start <= last + margin and end >= first - margin]

    def _source_settings(self, part: Part) -> list[Any]:
        file = self.sources[part]
        mark = [file.name, file.exists() and change_mark(file)]
        if file not in self.lidar_files:
            return [mark, self.settings.pick("target", "predictors", "group")]
        others = [change_mark(each) for kind in ("swaths", "nwp") for each in self.near_in_time(kind, file)]
        return [mark, others, self.settings.pick("max_km", "max_minutes")]

    def _retrieval_settings(self) -> list[Any]:
        files = [
            *self.find_files("retrieve", self.settings.retrieve or ()),
            *self.find_files("nwp", self.settings.nwp or ()),
        ]
        return [(file, change_mark(file)) for file in files]

    def _steps(self) -> list[Step]:
        steps = [
            Step(
                "matchups",
                "Imager pixels with the lidar's cloud top, a table for each input file.",
                "cloud.matchups:read",
                ("sources", "cloud"),
                settings=self._source_settings,
                kinds=("parquet",),
                partitioned=True,
            )
        ]

        def add(name: str, description: str, task: str, kind: str, needs: tuple[str, ...], *keys: str) -> None:
            code = (*SCIENCE, "report") if name == "report" else SCIENCE
            steps.append(
                Step(name, description, task, code, needs, lambda: self.settings.pick("recipe", *keys), (kind,))
            )

        description = "Predictors and truth of the complete rows, split into training and test."
        add("features", description, "cloud.table:build", "duckdb", ("matchups",), "test_groups", "seed")
        for name, description, blocking in (
            ("usable_truth", "The truth is a pressure in hPa, and both sides of the split have enough of it.", True),
            ("independent_predictors", "No predictor looks like the output of another cloud retrieval.", False),
        ):
            steps.append(
                Step(
                    name,
                    description,
                    f"cloud.checks:{name}",
                    SCIENCE,
                    ("features",),
                    checks="features",
                    blocking=blocking,
                )
            )
        ready, keys = ("features", "usable_truth"), ("seed", "paper") if self.is_paper else ("seed",)
        add(
            "elimination",
            "Recursive feature elimination with random forests.",
            "cloud.selection:run",
            "scikitlearn",
            ready,
            *keys,
        )
        if self.is_paper:
            for name, (description, kind) in PAPER_FAMILIES.items():
                add(name, description, f"cloud.paper:{name}", kind, (*ready, "elimination"), *keys)
        else:
            for name, (description, kind) in FAMILIES.items():
                add(name, description, f"cloud.training:{name}", kind, ready, *keys)
            add("blend", "The mean of the network and the boosted trees.", "cloud.training:blend", "numpy", BLENDED)
            add(
                "cloud_mask",
                "Cloudy or clear, learned from the matchups.",
                "cloud.training:cloud_mask",
                "jax",
                ready,
                *keys,
            )
        scored = ("matchups", *self.model_steps, *(() if self.is_paper else ("cloud_mask",)))
        description = "The champion, chosen on validation data, and every model's scores on the test rows."
        add("evaluation", description, "cloud.evaluation:evaluate", "pandas", scored, "instrument")
        needs = ("evaluation", "elimination", "independent_predictors")
        add("report", "The verification report: one self-contained page.", "report.cloud:write", "html", needs)
        if self.settings.retrieve:
            description = "Cloud top pressure and height for the files named by `retrieve`."
            code = (*SCIENCE, "sources")
            steps.append(
                Step(
                    "retrievals",
                    description,
                    "cloud.retrieve:step",
                    code,
                    ("evaluation",),
                    self._retrieval_settings,
                    ("netcdf",),
                )
            )
        return steps
