"""The planner: which steps are out of date, and how to run one. The CLI and Dagster both go through it.

A finished step leaves a stamp with a fingerprint of its settings, its code and the versions of what it read. Its
own version is a hash of what it wrote, so a step that is redone to the same result leaves later steps alone.
"""

import logging
import pkgutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from atmos_dagster.config import Project
from atmos_dagster.errors import InputError
from atmos_dagster.files import code_version, content_hash, fingerprint, read_json, write_json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    name: str
    description: str
    task: str  # "module:function" in this package, imported only to run; takes the pipeline, and a year if yearly
    code: tuple[str, ...]  # the subpackages whose changes outdate the result
    needs: tuple[str, ...] = ()
    settings: Callable[..., Any] = dict  # all else that the result depends on; takes a year if yearly
    kinds: tuple[str, ...] = ()
    yearly: bool = False
    checks: str | None = None  # the step whose result this one checks
    blocking: bool = False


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
    """The steps of one named site, each after those that it needs."""

    def __init__(self, project: Project, name: str, folder: Path, steps: list[Step]) -> None:
        self.project, self.name, self.folder = project, name, folder
        self.steps = {step.name: step for step in steps}
        self.report_folder = project.folder / "reports" / name
        self.cache = project.state_folder / "cache"

    @property
    def years(self) -> list[int]:
        raise NotImplementedError

    def lock(self) -> FileLock:
        """Held while a step runs. The system frees it if the process dies."""
        return FileLock(self.folder / "step.lock")

    def _parts(self, name: str) -> list[int | None]:
        return list(self.years) if self.steps[name].yearly else [None]

    def _stamp_path(self, name: str, year: int | None) -> Path:
        return self.folder / "stamps" / (f"{name}.json" if year is None else f"{name}.{year}.json")

    def stamp(self, name: str, year: int | None = None) -> Stamp | None:
        """The step's last result, out of date or not, if its files are still there."""
        path = self._stamp_path(name, year)
        if not path.exists():
            return None
        stamp = Stamp(**read_json(path))
        files = {self.project.folder / file: size for file, size in stamp.file_bytes.items()}
        return stamp if all(file.exists() and file.stat().st_size == size for file, size in files.items()) else None

    def _fingerprint(self, step: Step, year: int | None, upstream: list[Stamp]) -> str:
        settings = step.settings() if year is None else step.settings(year)
        return fingerprint(settings, code_version(*step.code), [stamp.version for stamp in upstream])

    def _current(self) -> dict[str, dict[int | None, Stamp | None]]:
        """Each step's stamps, with None for those that are out of date or follow a check that blocks."""
        current: dict[str, dict[int | None, Stamp | None]] = {}
        for name, step in self.steps.items():
            needed = [(need, stamp) for need in step.needs for stamp in current[need].values()]
            upstream = [stamp for need, stamp in needed if stamp and (stamp.passed or not self.steps[need].blocking)]
            current[name] = {}
            for year in self._parts(name):
                stamp = self.stamp(name, year) if len(upstream) == len(needed) else None
                is_current = stamp and stamp.fingerprint == self._fingerprint(step, year, upstream)
                current[name][year] = stamp if is_current else None
        return current

    def stale(self) -> dict[str, list[int]]:
        """The steps that a run must visit, each with its stale years if it is yearly."""
        return {
            name: [year for year, stamp in stamps.items() if year and not stamp]
            for name, stamps in self._current().items()
            if not all(stamp and (stamp.passed or not self.steps[name].blocking) for stamp in stamps.values())
        }

    def _upstream(self, step: Step) -> list[Stamp]:
        current = self._current() if step.needs else {}
        for name in current:  # the earliest cause makes the most useful message
            stamp = current[name].get(None)
            if self.steps[name].blocking and stamp and not stamp.passed and name in self._ancestors(step):
                raise InputError(stamp.summary)
        for need in step.needs:
            if not all(current[need].values()):
                raise InputError(
                    f"{self.name}/{step.name} needs {need}, which is missing or out of date. Materialize that first, "
                    f"or run `atmos run {self.name}`."
                )
        return [stamp for need in step.needs for stamp in current[need].values() if stamp]

    def _ancestors(self, step: Step) -> set[str]:
        return set(step.needs).union(*(self._ancestors(self.steps[need]) for need in step.needs))

    def _compute(self, step: Step, year: int | None, wanted: str) -> Stamp:
        self._stamp_path(step.name, year).unlink(missing_ok=True)  # a step that dies halfway must not look finished
        task = pkgutil.resolve_name(f"atmos_dagster.{step.task}")
        result: Result = task(self) if year is None else task(self, year)
        stamp = Stamp(
            wanted,
            fingerprint([content_hash(file) for file in result.files], result.summary),
            {file.relative_to(self.project.folder).as_posix(): file.stat().st_size for file in result.files},
            result.summary, result.metadata, result.chart, result.passed,
        )  # fmt: skip
        write_json(self._stamp_path(step.name, year), asdict(stamp))
        return stamp

    def run(self, name: str, years: list[int] | None = None) -> list[Stamp]:
        """Bring one step up to date, for the given years or all, and return its stamps."""
        step, started, failure = self.steps[name], time.monotonic(), self.folder / "failures" / f"{name}.json"
        log.info("%s: %s started", self.name, name, extra={"under_way": True})
        with self.lock():
            upstream = self._upstream(step)
            stamps, redone = [], 0
            for year in years or self._parts(name):
                wanted, stamp = self._fingerprint(step, year, upstream), self.stamp(name, year)
                if not stamp or stamp.fingerprint != wanted:
                    try:
                        stamp, redone = self._compute(step, year, wanted), redone + 1
                    except Exception as error:
                        write_json(failure, {"message": str(error) or repr(error)})
                        raise
                stamps.append(stamp)
            failure.unlink(missing_ok=True)
        if step.checks and not stamps[0].passed and not step.blocking:
            log.warning("%s: %s", self.name, stamps[0].summary)
        elif redone and not step.checks:
            summary = f"{redone} of {len(self.years)} years" if step.yearly else stamps[0].summary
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
