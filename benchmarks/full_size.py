"""Time the commands, with their peak memory, on simulated inputs of the papers' sizes.

Usage: python benchmarks/full_size.py [precip] [cloud]. It needs about 5 GB of disk under build/, and a Unix.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

CLOSED = "http://127.0.0.1:9"


def measure(what: str, folder: Path, *arguments: str) -> None:
    started = time.perf_counter()
    _, status, usage = os.wait4(
        subprocess.Popen([sys.executable, "-m", "atmos_dagster", *arguments], cwd=folder).pid, 0
    )
    if status:
        sys.exit(f"{what} failed")
    peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"| {what} | {time.perf_counter() - started:.1f} s | {peak_gb:.1f} GB |", flush=True)


def new_project(name: str, url: str, table: str) -> Path:
    folder = Path("build") / f"full-{name}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    services = "".join(f'{each}_url = "{url}"\n' for each in ("psl", "ghcn", "modis_caliop"))
    (folder / "atmos.toml").write_text(f"[services]\n{services}pause_seconds = 0\n\n{table}")
    return folder


def precip() -> None:
    from atmos_dagster.simulate.server import loopback_archive

    with loopback_archive({number: ("429", "cut-off")[number % 2] for number in range(2, 300, 9)}) as url:
        folder = new_project("precip", url, "[precip.hanover]\nlatitude = 43.7\nlongitude = -72.29\n")
        measure("Precipitation, 33,604 x 2,470, downloads included", folder, "run")
    measure("The same, with nothing to do", folder, "run")


def simulate_clouds(folder: Path) -> None:
    import pandas as pd

    from atmos_dagster.simulate import cloud_files, sky

    start = pd.Timestamp("2009-06-01 12:00")
    cloud_files.write_matchups(folder / "matchups", orbits=118, rows_each=7000)
    cloud_files.write_level1c(folder / "orbit.nc", sky.observe(start, 13_000, 409, seed=999))
    cloud_files.write_nwp(folder / "nwp.nc", [start], step_degrees=0.5)


def cloud() -> None:
    folder = new_project("cloud", CLOSED, '[cloud.avhrr]\nmatchups = "matchups/*.h5"\nnwp = "nwp.nc"\n')
    # In a process of its own, since a child's peak memory starts from its parent's.
    simulation = multiprocessing.get_context("spawn").Process(target=simulate_clouds, args=(folder,))
    simulation.start()
    simulation.join()
    measure("Cloud top, 826,000 matchups in 118 files", folder, "run")
    measure("Retrieving a 409 x 13,000 orbit", folder, "retrieve", "avhrr", "orbit.nc", "-o", "out")


if __name__ == "__main__":
    products: dict[str, Callable[[], None]] = {"precip": precip, "cloud": cloud}
    for name in sys.argv[1:] or products:
        products[name]()
