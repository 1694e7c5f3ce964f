"""Finding files, atomic writes, locks and fingerprints."""

import fcntl
import glob
import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from atmos_dagster.errors import DamagedError

ABANDONED_AFTER_SECONDS = 3600
UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp")
Reader = TypeVar("Reader", bound=Callable[..., Any])


def matching_files(folder: Path, pattern: str) -> list[Path]:
    """The files that a name, a folder or a glob stands for."""
    expanded = Path(pattern).expanduser()
    path = folder / expanded
    if path.exists():
        found = [*path.rglob("[!.]*.*"), path]
    else:
        found = [folder / each for each in glob.glob(str(expanded), root_dir=folder, recursive=True)]  # noqa: PTH207
    finished = [each for each in found if each == path or each.suffix.lower() not in UNFINISHED_SUFFIXES]
    return sorted(each for each in finished if each.is_file())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """The temporary files of writers that were killed."""
    for path in folder.rglob(".*.part"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                path.unlink()


@contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """A lock that readers can share, freed if the process dies. Without `wait`, a taken one is a `BlockingIOError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield


def write_text(path: Path, text: str) -> Path:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return path


def write_json(path: Path, value: Any) -> Path:
    return write_text(path, json.dumps(value, indent=1, default=str, allow_nan=False))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise DamagedError(path) from None


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def joint_hash(paths: Iterable[Path]) -> str:
    return fingerprint([content_hash(path) for path in sorted(paths)])


def change_mark(path: Path) -> list[int]:
    """Differs after any write, without reading a file that may hold gigabytes."""
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def kept_while_unchanged(most: int) -> Callable[[Reader], Reader]:
    """Remember what a function of a path, and of any other hashable arguments, returned for the file as it is."""

    def decorate(read: Any) -> Any:
        remembered = lru_cache(most)(lambda _mark, *arguments: read(*arguments))
        return wraps(read)(lambda path, *others: remembered(path.exists() and (*change_mark(path),), path, *others))

    return decorate


def _seal_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.seal")


def seal(path: Path) -> None:
    """Record a download's content, for `is_intact`."""
    write_json(_seal_path(path), [change_mark(path), content_hash(path)])


def is_intact(path: Path) -> bool:
    """Whether a file is there as it was sealed. It is read only if it has been touched since."""
    with suppress(FileNotFoundError, DamagedError):
        mark, content = read_json(_seal_path(path))
        return mark == change_mark(path) or content == content_hash(path)
    return False


@cache
def code_version(*folders: str) -> str:
    """A hash of the source in the named subpackages, so that an upgrade redoes what it affects."""
    package = Path(__file__).parent
    sources = [path for folder in folders for path in sorted((package / folder).rglob("*.*"))]
    return fingerprint([content_hash(path) for path in sources if path.suffix in (".py", ".html", ".css")])
