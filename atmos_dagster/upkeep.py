"""What a sensor should set going. It is decided from the files alone, so a lost cursor loses nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.files import change_mark, code_version, fingerprint
from atmos_dagster.forecast.logbook import Logbook
from atmos_dagster.pipeline import Pipeline
from atmos_dagster.registry import CASES_FILE


class NothingToDoError(Exception):
    """Says why."""


@dataclass(frozen=True)
class Work:
    kind: Literal["ingest", "train", "retrieve", "verify"]
    steps: list[str]
    key: str  # the same for as long as the work is


def _settled_marks(pipeline: Pipeline, files: Sequence[Path]) -> list[list[int]]:
    """A copy may keep its source's modification time, so the time of the last change to the inode counts too."""
    marks = {file: change_mark(file) for file in files if file.exists()}
    for file, (_, *times_ns) in marks.items():
        if any(0 <= time.time() - each / 1e9 < pipeline.project.operations.settle_seconds for each in times_ns):
            raise NothingToDoError(f"{file.name} may still be being copied.")
    return list(marks.values())


def everything_stale(pipeline: Pipeline) -> Work:
    marks = _settled_marks(pipeline, pipeline.input_files)
    steps = list(pipeline.steps if pipeline.awaits_download else pipeline.stale())
    if not steps:
        raise NothingToDoError("Everything is up to date.")
    settings = getattr(pipeline.project, pipeline.product)[pipeline.name]
    return Work("train", steps, fingerprint(marks, settings.model_dump(), code_version(".")))


def training(pipeline: Pipeline) -> Work:
    """New files are first read into the feature table, which tells how much of them is new."""
    work, versions = everything_stale(pipeline), pipeline.registry.versions()
    if not versions:
        return work
    if "features" in work.steps:
        steps = [name for name in work.steps if name in {"features", *pipeline.ancestors("features")}]
        return Work("ingest", steps, work.key)
    trained_on = np.load(versions[-1].folder / CASES_FILE)
    arrived = int((~np.isin(np.load(pipeline.cases_path), trained_on)).sum())
    if arrived < (enough := pipeline.cases_to_retrain(len(trained_on))):
        raise NothingToDoError(
            f"{arrived:,} of the {enough:,} new or revised {pipeline.case_noun} for a retrain are here."
        )
    return work


def retrieval(pipeline: CloudPipeline) -> Work:
    """By the champion, whether or not a retrain is pending."""
    marks, champion = _settled_marks(pipeline, pipeline.files_to_retrieve), pipeline.registry.champion()
    if champion is None or pipeline.is_current("retrievals"):
        raise NothingToDoError("No swath awaits retrieval." if champion else "There is no model yet.")
    return Work("retrieve", ["retrievals"], fingerprint(marks, champion.content))


def verification(logbook: Logbook) -> Work:
    _settled_marks(logbook.pipeline, logbook.pipeline.gauge_paths)
    if not (logbook.champion and logbook.needs_verifying):
        raise NothingToDoError("The scoreboard is up to date.")
    return Work("verify", ["scoreboard"], logbook.truth_mark)
