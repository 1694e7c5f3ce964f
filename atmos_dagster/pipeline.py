"""The planner: which steps are out of date, and how to run one. The CLI and Dagster both go through it.

A finished step leaves a stamp with a fingerprint of its settings, its code and the versions of what it read. Its
own version is a hash of what it wrote, so a step that is redone to the same result leaves later steps alone.
"""

import logging
import pkgutil
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from atmos_dagster.config import FILE_NAME, Project, folder_name
from atmos_dagster.errors import DamagedError, InputError, explain
from atmos_dagster.files import code_version, content_hash, fingerprint, locked, matching_files, read_json, write_json
from atmos_dagster.registry import CASES_FILE, Decision, Registry

log = logging.getLogger(__name__)

Part = int | str  # a year, or a key for a file


@dataclass(frozen=True)
class Step:
    name: str
    description: str
    task: str  # "module:function" in this package, imported only to run; takes the pipeline, and any part
    code: tuple[str, ...]  # the subpackages whose changes outdate the result
    needs: tuple[str, ...] = ()
    settings: Callable[..., Any] = dict  # all else that the result depends on; takes any part
    kinds: tuple[str, ...] = ()
    partitioned: bool = False
    overlaps: bool = False  # whether one part may be read while another is written
    checks: str | None = None  # the step whose result this one checks
    blocking: bool = False
    after: tuple[str, ...] = ()  # steps that come first in a run, but that may be out of date


@dataclass(frozen=True)
class Result:
    summary: str
    files: list[Path] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    chart: dict[str, Any] | None = None  # the arguments of `report.figures.line_chart`
    passed: bool = True


@dataclass(frozen=True)
class Stamp:
    fingerprint: str
    version: str
    file_bytes: dict[str, int]
    summary: str
    metadata: dict[str, Any]
    chart: dict[str, Any] | None
    passed: bool


class Pipeline:
    """The steps of one named site or retrieval, each after those that it needs."""

    product: ClassVar[str]
    part_noun: ClassVar[str]
    case_noun: ClassVar[str]

    def __init__(self, project: Project, name: str, steps: list[Step]) -> None:
        self.project, self.name, self.folder_name = project, name, folder_name(name)
        self.folder = project.state_folder / self.product / self.folder_name
        self.where = f"{project.folder / FILE_NAME} [{self.product}.{name}]"
        self.run_command = f"`atmos run {shlex.quote(name)}`"
        self.features_path, self.models_folder = self.folder / "features.parquet", self.folder / "models"
        self.steps = {step.name: step for step in steps}
        self.report_folder = project.folder / "reports" / self.folder_name
        self.cache, self.cases_path = project.state_folder / "cache", self.folder / CASES_FILE
        self.registry = Registry(project.state_folder / "registry" / self.product / self.folder_name)

    @property
    def parts(self) -> Sequence[Part]:
        raise NotImplementedError

    @property
    def input_files(self) -> list[Path]:
        """The files that the training data come from."""
        raise NotImplementedError

    def cases_to_retrain(self, trained_on: int) -> int:
        """How many new or changed cases are worth a retrain."""
        raise NotImplementedError

    def download(self, refresh: bool = False) -> None:
        """Fetch what must be at hand before the steps can be planned."""

    @property
    def awaits_download(self) -> bool:
        return False

    def part_path(self, step: str, part: Part) -> Path:
        return self.folder / step / f"{part}.parquet"

    def find_files(self, setting: str, patterns: Sequence[str]) -> list[Path]:
        """The files that a setting names, directly, by folder or by glob."""
        files: set[Path] = set()
        for pattern in patterns:
            if not (found := matching_files(self.project.folder, pattern)):
                raise InputError(
                    f"{self.where}: no file matches {pattern!r}. Set `{setting}` to files, relative to {FILE_NAME}."
                )
            files.update(found)
        return sorted(files)

    def tables(self) -> dict[str, list[Path]]:
        """The Parquet files written so far, by the name of their table."""
        tables = {
            path.stem: [path] for folder in (self.folder, self.report_folder) for path in folder.glob("*.parquet")
        }
        with suppress(InputError):  # the parts are unknown while an input is unreadable
            for name in (name for name, step in self.steps.items() if step.partitioned):
                tables[name] = [path for part in self.parts if (path := self.part_path(name, part)).exists()]
        return {name: files for name, files in tables.items() if files}

    @contextmanager
    def lock(self, name: str, shared: bool = False) -> Iterator[None]:
        """Keep others from writing what a step reads, or from using what it writes. Unrelated steps go on.

        Locks are taken in the steps' order, so no two holders wait for each other.
        """
        with ExitStack() as held:
            for each in filter({name, *self.ancestors(name)}.__contains__, self.steps):
                held.enter_context(locked(self.folder / "locks" / each, shared or each != name))
            yield

    def register(
        self, files: Mapping[str, Path], about: dict[str, Any], decision: Decision, scores: dict[str, float]
    ) -> Result:
        settings = getattr(self.project, self.product)[self.name].model_dump(mode="json")
        keep = self.project.operations.keep_versions
        version = self.registry.add(files, about, decision, settings=settings, scores=scores, keep=keep)
        versions, champion, (measure, *_) = self.registry.versions(), self.registry.champion(), scores
        metadata: dict[str, Any] = {
            "version": version.number,
            "champion": champion and champion.number,
            "decision": str(version),
        }
        chart = {"x_label": "Version", "y_label": measure.replace("_", " "), "x": [each.number for each in versions]}
        chart["lines"] = {measure: [each.scores[measure] for each in versions]}  # type: ignore[assignment]
        metadata |= {**scores, "simulated": about["simulated"]}
        return Result(str(version), [version.folder / "version.json"], metadata, chart)

    def _parts(self, name: str) -> list[Part | None]:
        return list(self.parts) if self.steps[name].partitioned else [None]

    def _stamp_path(self, name: str, part: Part | None) -> Path:
        return self.folder / "stamps" / (f"{name}.json" if part is None else f"{name}.{part}.json")

    def stamp(self, name: str, part: Part | None = None) -> Stamp | None:
        """The step's last result, out of date or not, if its files are still there."""
        with suppress(FileNotFoundError, DamagedError):
            stamp = Stamp(**read_json(self._stamp_path(name, part)))
            if all((self.project.folder / file).stat().st_size == size for file, size in stamp.file_bytes.items()):
                return stamp
        return None

    def _fingerprint(self, step: Step, part: Part | None, upstream: list[Stamp]) -> str:
        settings = step.settings() if part is None else step.settings(part)
        return fingerprint(settings, code_version(*step.code), [stamp.version for stamp in upstream])

    def _current(self) -> dict[str, dict[Part | None, Stamp | None]]:
        """Each step's stamps, with None for those that are out of date or follow a check that blocks."""
        current: dict[str, dict[Part | None, Stamp | None]] = {}
        for name, step in self.steps.items():
            needed = [(need, stamp) for need in step.needs for stamp in current[need].values()]
            upstream = [stamp for need, stamp in needed if stamp and (stamp.passed or not self.steps[need].blocking)]
            current[name] = {}
            for part in self._parts(name):
                stamp = self.stamp(name, part) if len(upstream) == len(needed) else None
                is_current = stamp and stamp.fingerprint == self._fingerprint(step, part, upstream)
                current[name][part] = stamp if is_current else None
        return current

    def stale(self) -> dict[str, list[Part]]:
        """The steps that a run must visit, each with its stale parts if it is partitioned."""
        stale: dict[str, list[Part]] = {}
        for name, stamps in self._current().items():
            step = self.steps[name]
            is_done = all(stamp and (stamp.passed or not step.blocking) for stamp in stamps.values())
            if not is_done or set(step.after) & set(stale):
                stale[name] = [part for part, stamp in stamps.items() if part and not stamp]
        return stale

    def is_current(self, name: str, part: Part | None = None) -> bool:
        """Of a step that needs no other."""
        stamp = self.stamp(name, part)
        return bool(stamp and stamp.fingerprint == self._fingerprint(self.steps[name], part, []))

    def _upstream(self, step: Step) -> list[Stamp]:
        current = self._current() if step.needs else {}
        for name in current:  # the earliest cause makes the most useful message
            stamp = current[name].get(None)
            if self.steps[name].blocking and stamp and not stamp.passed and name in self.ancestors(step.name):
                raise InputError(stamp.summary)
        for need in step.needs:
            if not all(current[need].values()):
                raise InputError(
                    f"{self.name}/{step.name} needs {need}, which is missing or out of date. Materialize that first, "
                    f"or run {self.run_command}."
                )
        return [stamp for need in step.needs for stamp in current[need].values() if stamp]

    def ancestors(self, name: str) -> set[str]:
        found = {name}
        for step in reversed(self.steps.values()):
            found.update(step.needs if step.name in found else ())
        return found - {name}

    def _compute(self, step: Step, part: Part | None, wanted: str) -> Stamp:
        self._stamp_path(step.name, part).unlink(missing_ok=True)  # a step that dies halfway must not look finished
        task = pkgutil.resolve_name(f"atmos_dagster.{step.task}")
        result: Result = task(self) if part is None else task(self, part)
        stamp = Stamp(
            wanted,
            fingerprint([content_hash(file) for file in result.files], result.summary),
            {file.relative_to(self.project.folder).as_posix(): file.stat().st_size for file in result.files},
            result.summary, result.metadata, result.chart, result.passed,
        )  # fmt: skip
        write_json(self._stamp_path(step.name, part), asdict(stamp))
        return stamp

    def run(self, name: str, parts: list[Part] | None = None) -> list[Stamp]:
        """Bring one step up to date, for the given parts or all, and return its stamps."""
        step, started, failure = self.steps[name], time.monotonic(), self.folder / "failures" / f"{name}.json"
        log.info("%s: %s started", self.name, name, extra={"under_way": True})
        with self.lock(name), ThreadPoolExecutor(2) as threads:
            upstream = self._upstream(step)
            wanted = {part: self._fingerprint(step, part, upstream) for part in parts or self._parts(name)}
            kept = {
                part: stamp
                for part in wanted
                if (stamp := self.stamp(name, part)) and stamp.fingerprint == wanted[part]
            }
            redone = [part for part in wanted if part not in kept]
            for_each: Callable[..., Iterator[Stamp]] = threads.map if step.overlaps else map
            try:
                kept |= zip(redone, for_each(lambda part: self._compute(step, part, wanted[part]), redone), strict=True)
            except Exception as error:
                write_json(failure, {"message": explain(error)})
                raise
            failure.unlink(missing_ok=True)
        stamps = [kept[part] for part in wanted]
        if step.checks and not stamps[0].passed and not step.blocking:
            log.warning("%s: %s", self.name, stamps[0].summary)
        elif redone and not step.checks:
            summary = f"{len(redone)} of {len(self.parts)} {self.part_noun}" if step.partitioned else stamps[0].summary
            log.info("%s: %-12s %s (%.1f s)", self.name, name, summary, time.monotonic() - started)
        return stamps

    def problems(self) -> tuple[list[str], list[str]]:
        """What stops the site from finishing, and what its other checks report."""
        current, stale = self._current(), self.stale()
        failures = [self.folder / "failures" / f"{name}.json" for name in stale]
        errors = [f"{path.stem} failed: {read_json(path)['message']}" for path in failures if path.exists()]
        failed = [
            (self.steps[name], stamp) for name in current if (stamp := current[name].get(None)) and not stamp.passed
        ]
        errors += [stamp.summary for step, stamp in failed if step.blocking]
        return errors, [stamp.summary for step, stamp in failed if not step.blocking]
