"""Hosts that hang: say so soon, and stop asking them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from atmos_dagster.errors import InputError

log = logging.getLogger(__name__)

# A large subset can take a minute to cut, so the second wait is long. Both together stay under three minutes.
WAITS_SECONDS = (50, 100)
LOOK_EVERY_SECONDS = 12
LEFT_ALONE_SECONDS = 30
_given_up_at: dict[str, float] = {}


def _silent_error(url: str) -> InputError:
    return InputError(
        f"{url}: the host has not answered in {sum(WAITS_SECONDS):g} s. Check the connection and run again later: "
        "finished downloads are kept."
    )


def give_up(url: str) -> InputError:
    _given_up_at[urlsplit(url).netloc] = time.monotonic()
    return _silent_error(url)


def require_not_given_up(url: str) -> None:
    """The requests queued behind a hanging one would each wait as long again."""
    given_up_at = _given_up_at.get(urlsplit(url).netloc)
    if given_up_at is not None and time.monotonic() - given_up_at < LEFT_ALONE_SECONDS:
        raise _silent_error(url)


@contextmanager
def watching(url: str, reply: Path) -> Iterator[None]:
    """Warn once if the file `reply` stops growing."""
    done = threading.Event()

    def watch() -> None:
        seen_bytes = 0
        while not done.wait(LOOK_EVERY_SECONDS):
            if (now_bytes := reply.stat().st_size) == seen_bytes:
                log.warning("%s has not answered for %g s; still waiting", urlsplit(url).netloc, LOOK_EVERY_SECONDS)
                return
            seen_bytes = now_bytes

    reply.touch()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
