"""Atomic writes and fingerprints."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any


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


def write_text(path: Path, text: str) -> Path:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return path


def write_json(path: Path, value: Any) -> Path:
    return write_text(path, json.dumps(value, indent=1, default=str, allow_nan=False))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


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


@cache
def code_version(*folders: str) -> str:
    """A hash of the source in the named subpackages, so that an upgrade redoes what it affects."""
    package = Path(__file__).parent
    sources = [path for folder in folders for path in sorted((package / folder).rglob("*.*"))]
    return fingerprint([content_hash(path) for path in sources if path.suffix in (".py", ".html", ".css")])
