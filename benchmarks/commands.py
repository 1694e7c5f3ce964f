"""Whole commands on simulated inputs, with their peak memory. `atmos run` prints each asset's time. Needs a Unix."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from atmos_dagster.simulate.gfs import SimulatedGfs
from atmos_dagster.simulate.server import loopback_archive
from benchmarks import inputs

ATMOS = (sys.executable, "-m", "atmos_dagster")
DAY = "2025-12-20"


def run_measured(command: tuple[str | Path, ...], folder: Path, quiet: bool = True) -> tuple[float, float]:
    """The seconds taken, and the peak memory in GB."""
    started, output = time.perf_counter(), subprocess.DEVNULL if quiet else None
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=output).pid, 0)
    if status:
        sys.exit(f"{command} failed in {folder}")
    return time.perf_counter() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def _measure(what: str, folder: Path, *arguments: str | Path) -> None:
    seconds, peak_gb = run_measured((*ATMOS, *arguments), folder, quiet=arguments[0] != "run")
    print(f"| {what} (simulated) | atmos {arguments[0]} | {seconds:.1f} s | {peak_gb:.1f} GB |", flush=True)


def _rain_folder(share: float) -> Path:
    return inputs.FOLDER / f"rain-{share:g}"


def rain_project(share: float) -> None:
    folder = inputs.new_project(_rain_folder(share).name, {"precip.hanover": inputs.reanalysis_site(share)})
    what = f"Precipitation, {share:g} of the paper's size"
    _measure(what, folder, "run")
    _measure(f"{what}, the first, with its GFS sample", folder, "forecast", "--at", DAY)
    for command in (["status"], ["versions"], ["sql", "SELECT count(*) FROM hanover_features"]):
        _measure(what, folder, *command)


@contextmanager
def _steady_gfs(folder: Path) -> Iterator[None]:
    """One server for several commands, as the cache is kept by address."""
    text = (folder / "atmos.toml").read_text()
    with SimulatedGfs() as server:
        (folder / "atmos.toml").write_text(text.replace('"simulated"', f'"{server.url}"'))
        yield
    (folder / "atmos.toml").write_text(text)


def latency(share: float) -> None:
    """The best of five. The forecast is deleted each time, so that it is issued anew from the cached GFS records."""
    if not (folder := _rain_folder(share)).exists():
        rain_project(share)
    run_measured((*ATMOS, "run"), folder)

    def best(*command: str) -> float:
        times = []
        for _ in range(5):
            for issued in folder.glob("forecasts/hanover/*.json"):
                issued.unlink()
            times.append(run_measured(command, folder)[0])
        return min(times)

    usual = best(sys.executable, "-c", "import dagster")
    for arguments in (["--help"], ["run"], ["forecast", "--at", DAY]):
        with _steady_gfs(folder):
            seconds = best(*ATMOS, *arguments)
        print(
            f"| atmos {arguments[0]}, {share:g} of the paper's size (simulated) | {seconds:.2f} s | "
            f"import dagster {usual:.2f} s | {seconds / usual:.1f}x as long |",
            flush=True,
        )


def cloud_project(share: float) -> None:
    folder = inputs.new_project(f"cloud-{share:g}", {"cloud.avhrr": {"matchups": inputs.matchups(share)}})
    what, files = f"Cloud top, {share:g} of the paper's size", inputs.orbit(share)
    _measure(what, folder, "run")
    _measure(what, folder, "retrieve", "avhrr", files / "orbit.nc", "--nwp", files / "nwp.nc", "-o", "out")


def ten_times() -> None:
    """1,296 grid points in place of 130, and each matchup file ten times. It needs 20 GB of disk."""
    folder = inputs.new_project("rain-10", {"precip.hanover": inputs.reanalysis_site(1, box=(36, 36))})
    _measure("Precipitation, 10 times the grid points", folder, "run")
    folder = inputs.new_project("cloud-10", {"cloud.avhrr": {"matchups": "*.h5"}})
    for copy, file in itertools.product(range(10), inputs.matchups(1).glob("*.h5")):
        (folder / f"{copy}_{file.name}").symlink_to(file)
    _measure("Cloud top, 10 times the matchups", folder, "run")


def twenty_sites() -> None:
    """Sites a degree apart, with a year of Reanalysis 1 each."""
    places = [{"latitude": 41.2 + at // 5, "longitude": -76.3 + at % 5} for at in range(20)]
    settings = {"years": [2020, 2020], "models": ["logistic"], "forecast_from": "none"}
    with loopback_archive({}) as url:
        tables = {f"precip.site{at}": place | settings for at, place in enumerate(places)}
        folder = inputs.new_project("twenty", tables, url)
        _measure("Twenty sites", folder, "run")
    os.environ["ATMOS_PROJECT"] = str(folder)
    loading = run_measured(
        (sys.executable, "-c", "from atmos_dagster.definitions import defs; defs().get_repository_def()"), folder
    )
    downloads = len(list(folder.glob(".atmos/cache/psl/*.parquet")))
    print(
        f"| Twenty sites | {downloads} downloads, where 200 serve them apart | definitions load in {loading[0]:.1f} s |"
    )
