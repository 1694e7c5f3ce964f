import os
import socket
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import absl.logging
import hypothesis
import pytest

from atmos_dagster import clock
from atmos_dagster.cli import main
from atmos_dagster.simulate.gfs import SimulatedGfs

REAL_DATA = Path(os.environ.get("ATMOS_REAL_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()

# Dagster resets logging, upon which the handler that optax brings would close pytest's captured stream.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
# Many tests train networks of one shape, and compiling takes longer than their training.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / "build" / "jax-cache")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest tests first, so that no core idles through one of them at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_commands", "test_faults", "test_unattended"))


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    """No test may even look up another host."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test reached for {host}"
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded)
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def blank_figures(monkeypatch):
    """Figures are built but not painted, which is a quarter of a small run. Commands in a subprocess paint them."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda *_: None)


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip(f"no real data in {REAL_DATA}; set ATMOS_REAL_DATA")
    return REAL_DATA


@dataclass
class Outcome:
    code: int
    text: str
    stdout: str


@pytest.fixture
def atmos(monkeypatch, capfd):
    """Run the command in a folder. Any exception but a clean exit fails the test."""

    def run(folder, *arguments):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["atmos", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        code, (out, err) = stopped.value.code, capfd.readouterr()
        return Outcome(1, err + out + code, out) if isinstance(code, str) else Outcome(code or 0, err + out, out)

    return run


@pytest.fixture
def gfs():
    with SimulatedGfs(degrees=2.5) as server:
        yield server


@pytest.fixture
def set_clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(str(moment)))
