"""Paced, retried downloads that are checked before anything keeps them."""

import hashlib
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar
from urllib.parse import urldefrag, urlsplit

import requests
import tenacity
from urllib3.exceptions import ReadTimeoutError
from urllib3.util import Retry

from atmos_dagster.config import Services
from atmos_dagster.errors import InputError
from atmos_dagster.files import atomic, fingerprint, locked, seal
from atmos_dagster.sources import silence

log = logging.getLogger(__name__)
Parsed = TypeVar("Parsed")

MAX_REPLY_BYTES = 4_000_000_000
TOO_LARGE = "{url} is above the limit of 4 GB for a download. Check the address, or fetch the file yourself."
MAX_WAIT_SECONDS = 600
# PSL has been seen to throttle until it has had a minute's silence: 13 pauses at the default pace.
PAUSES_AFTER_429 = 13


class BadReplyError(Exception):
    """A reply that a later request may better."""

    def __init__(self, cause: str, wait_seconds: float = 0) -> None:
        super().__init__(cause)
        self.wait_seconds = wait_seconds


class NotFoundError(InputError):
    """The server has no such file."""


def _save_reply(
    url: str, query: dict[str, str], path: Path, part: range | None, pause_seconds: float, timeout_seconds: float
) -> None:
    """`part` is a range of bytes, which may reach past the file's end."""
    headers = {"Range": f"bytes={part.start}-{part[-1]}"} if part else {}
    with requests.get(url, query, headers=headers, timeout=timeout_seconds, stream=True) as reply:
        if reply.status_code == 429 or reply.status_code >= 500:
            asked = Retry(respect_retry_after_header=True).get_retry_after(reply.raw)
            unasked = PAUSES_AFTER_429 * pause_seconds if reply.status_code == 429 else 0
            raise BadReplyError(f"HTTP {reply.status_code}", unasked if asked is None else asked)
        if not reply.ok:
            raise (NotFoundError if reply.status_code == 404 else InputError)(
                f"{url} answered HTTP {reply.status_code}: {reply.text[:200].strip()!r}. "
                "Check the station id or address, "
                "the years and the addresses under [services] in atmos.toml."
            )
        if not part and int(reply.headers.get("Content-Length", 0)) > MAX_REPLY_BYTES:
            raise InputError(TOO_LARGE.format(url=url))
        # A server may answer a request for a part with the whole file.
        wanted, seen = part if part and reply.status_code == 200 else range(2 * MAX_REPLY_BYTES), 0
        with path.open("wb") as file:
            for chunk in reply.iter_content(1 << 16):
                file.write(chunk[max(0, wanted.start - seen) : wanted.stop - seen])
                if (seen := seen + len(chunk)) >= wanted.stop:
                    break
                if seen > MAX_REPLY_BYTES:
                    raise InputError(TOO_LARGE.format(url=url))


def _is_timeout(error: requests.RequestException) -> bool:
    """In the middle of a body, `requests` reports one as a broken connection."""
    return isinstance(error, requests.Timeout) or isinstance(error.__context__, ReadTimeoutError)


def fetch_unpaced(
    url: str, query: dict[str, str], parse: Callable[[Path], Parsed], services: Services, part: range | None = None,
    turn: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Parsed:  # fmt: skip
    """Download and parse a file, trying again while the reply is throttled, cut off or refused by `parse`."""
    backoff, timeouts = tenacity.wait_exponential(multiplier=services.pause_seconds), list(silence.WAITS_SECONDS)
    suffix = re.sub(r"[^\w.]", "_", Path(urlsplit(url).path).suffix)  # readers go by it

    def wait_seconds(state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        seconds = min(MAX_WAIT_SECONDS, max(backoff(state), getattr(error, "wait_seconds", 0)))
        if state.attempt_number < services.attempts:
            log.warning("%s: %s; trying again in %.0f s", url.rpartition("/")[2], error, seconds)
        return seconds

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(BadReplyError),
        wait=wait_seconds,
        stop=tenacity.stop_after_attempt(services.attempts),
        reraise=True,
    )
    def attempt() -> Parsed:
        with tempfile.TemporaryDirectory() as folder:
            reply = Path(folder) / f"reply{suffix}"
            silence.require_not_given_up(url)
            try:
                with turn(), silence.watching(url, reply):
                    _save_reply(url, query, reply, part, services.pause_seconds, timeouts[0])
            except requests.RequestException as error:
                if _is_timeout(error):
                    del timeouts[0]
                    if not timeouts:
                        raise silence.give_up(url) from None
                raise BadReplyError(f"no complete reply ({type(error).__name__})") from error
            try:
                return parse(reply)
            except InputError as error:
                raise BadReplyError(str(error).replace(str(reply), "the reply").split(". ")[0]) from error

    try:
        return attempt()
    except BadReplyError as error:
        raise InputError(
            f"{url}: {error}, after {services.attempts} attempts. Check the connection and run again later: "
            "finished downloads are kept."
        ) from None


def fetch(url: str, query: dict[str, str], parse: Callable[[Path], Parsed], services: Services, cache: Path) -> Parsed:
    """As `fetch_unpaced`, with a pause between requests to one host."""
    cache.mkdir(parents=True, exist_ok=True)
    last_request = cache / f"{fingerprint(urlsplit(url).netloc)}.last-request"

    @contextmanager
    def turn() -> Iterator[None]:
        if last_request.exists():
            since = time.time() - last_request.stat().st_mtime
            time.sleep(min(services.pause_seconds, max(0, services.pause_seconds - since)))
        try:
            yield
        finally:
            last_request.touch()

    # The lock makes the pace, and the silence after a 429, hold for all of a project's processes.
    with locked(last_request.with_suffix(".lock")):
        return fetch_unpaced(url, query, parse, services, turn=turn)


def fetch_file(url: str, path: Path, services: Services, cache: Path, read: Callable[[Path], object]) -> None:
    """Keep a file as it is served, once its reader has accepted it. The address may end in #sha256=HASH."""
    address, fragment = urldefrag(url)

    def keep(reply: Path) -> None:
        with reply.open("rb") as file:
            wanted = fragment.removeprefix("sha256=").lower()
            if wanted and (found := hashlib.file_digest(file, "sha256").hexdigest()) != wanted:
                raise InputError(f"the reply's SHA-256 is {found}, not {wanted}")
        read(reply)
        with atomic(path) as temporary:
            shutil.copyfile(reply, temporary)
        seal(path)

    log.info("downloading %s", address)
    fetch(address, {}, keep, services, cache)
