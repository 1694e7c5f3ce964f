"""GFS from NOAA's public bucket: single records by byte range, each downloaded once for all of a project's sites."""

import bisect
import re
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import filterfalse
from pathlib import Path

from atmos_dagster.config import Services
from atmos_dagster.errors import InputError
from atmos_dagster.files import atomic, fingerprint, is_intact, locked, read_json, seal, write_json
from atmos_dagster.sources import grib
from atmos_dagster.sources.download import NotFoundError, fetch_unpaced
from atmos_dagster.sources.gfs_names import PARAMETERS, RAIN, Record

BUCKET_HOURS = 6
PARALLEL_REQUESTS = 6
LARGEST_RECORD_BYTES = 20_000_000
CACHE_BYTES, CACHE_SECONDS = 2_000_000_000, 2 * 86_400
PRUNE_EVERY_SECONDS = 10  # it lists the whole cache, which would take a backfill longer than its reading
INDEX_LINE = re.compile(r"\d+(?:\.(\d+))?:(\d+):d=(\d{10}):([^:]+:[^:]+:[^:]+):.*")


def time_text(record: Record, step_hours: int) -> str:
    """Rain is the bucket that restarts every six hours: differences of the run's totals can be negative."""
    if record == RAIN:
        return f"{step_hours - BUCKET_HOURS}-{step_hours} hour acc fcst"
    return f"{step_hours} hour fcst" if step_hours else "anl"


def parse_index(text: str, cycle: datetime) -> dict[str, tuple[int, int, int]]:
    """By `NAME:level:time`: the message's first byte, the byte after it, and the field's place in it."""
    lines = [INDEX_LINE.fullmatch(line) for line in text.strip().splitlines()]
    if not (matches := [line for line in lines if line]) or len(matches) < len(lines):
        raise InputError("the reply is not a whole GRIB2 index")
    if matches[0][3] != f"{cycle:%Y%m%d%H}":
        raise InputError(f"the index is that of the cycle {matches[0][3]}")
    starts = sorted({int(match[2]) for match in matches})
    starts.append(starts[-1] + LARGEST_RECORD_BYTES)
    return {
        match[4]: (int(match[2]), starts[bisect.bisect(starts, int(match[2]))], int(match[1] or 1) - 1)
        for match in reversed(matches)  # of two records with one text, the first is the bucket
    }


class Gfs:
    def __init__(self, services: Services, cache: Path) -> None:
        # The bucket does not throttle, and a forecast that fails is tried again later, so give up within seconds.
        brisk = {"pause_seconds": services.pause_seconds / 5, "attempts": min(services.attempts, 4)}
        self.services, self.folder = services.model_copy(update=brisk), cache / "gfs"
        self._prune_after = 0.0

    def _index(self, cycle: datetime, step_hours: int, folder: Path) -> tuple[str, dict[str, tuple[int, int, int]]]:
        if is_intact(folder / "index.json"):
            return read_json(folder / "index.json")
        names = {"date": f"{cycle:%Y%m%d}", "hour": f"{cycle:%H}", "step": f"{step_hours:03}"}
        urls = [f"{self.services.gfs_url.rstrip('/')}/{key.format(**names)}" for key in self.services.gfs_keys]
        for url in urls:
            with suppress(NotFoundError):
                index = fetch_unpaced(
                    f"{url}.idx", {}, lambda reply: parse_index(reply.read_text("latin-1"), cycle), self.services
                )
                seal(write_json(folder / "index.json", [url, index]))
                return url, index
        raise NotFoundError(f"there is no {urls[0]}.idx")

    def _download(self, url: str, part: range, path: Path) -> None:
        message = fetch_unpaced(url, {}, lambda reply: grib.whole_message(reply.read_bytes()), self.services, part)
        with atomic(path) as temporary:
            temporary.write_bytes(message)
        seal(path)

    def _read(self, cycle: datetime, step_hours: int, records: Sequence[Record], folder: Path) -> list[grib.Grid]:
        url, index = self._index(cycle, step_hours, folder)
        texts = [f"{record.name}:{record.level}:{time_text(record, step_hours)}" for record in records]
        for text in [text for text in texts if text not in index][:1]:
            raise NotFoundError(f"{url}.idx lists no {text}")
        parts = {folder / f"{index[text][0]}.grib2": range(*index[text][:2]) for text in texts}
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(lambda path: self._download(url, parts[path], path), filterfalse(is_intact, parts)))
        grids = []
        for record, text in zip(records, texts, strict=True):
            start, _, place = index[text]
            try:
                grids += grib.read_grids(folder / f"{start}.grib2")[place : place + 1]
                grid, (level, _, unit) = grids[-1], record.level.partition(" ")
                found = (grid.cycle, grid.step_hours, grid.parameter, grid.level if unit == "mb" else 0)
                if found != (cycle, step_hours, PARAMETERS[record.name], int(level) if unit == "mb" else 0):
                    raise InputError("the index points at another record")
            except (InputError, IndexError) as error:
                raise InputError(f"{url}, {text}: {error}. Try again later, or set another `gfs_url`.") from None
        return grids

    def read(self, cycle: datetime, step_hours: int, records: Sequence[Record]) -> list[grib.Grid]:
        """Raises `NotFoundError` if the server lacks the file, or its index one of the records."""
        source = fingerprint(self.services.gfs_url, self.services.gfs_keys)[:8]
        folder = self.folder / f"{cycle:%Y%m%d%H}.f{step_hours:03}.{source}"
        with locked(self.folder.with_suffix(".lock")):
            if not folder.exists() and time.monotonic() >= self._prune_after:
                self._prune()
                self._prune_after = time.monotonic() + PRUNE_EVERY_SECONDS
            try:
                return self._read(cycle, step_hours, records, folder)
            except InputError:
                shutil.rmtree(folder, ignore_errors=True)  # the index may have been read while it was being replaced
                raise

    def _prune(self) -> None:
        """Records are global and large, and are kept only for the other sites."""
        kept_bytes = 0
        for folder in sorted(self.folder.glob("*"), key=lambda each: -each.stat().st_mtime):
            kept_bytes += sum(file.stat().st_size for file in folder.iterdir())
            if kept_bytes > CACHE_BYTES or time.time() - folder.stat().st_mtime > CACHE_SECONDS:
                shutil.rmtree(folder)
