"""Simulated inputs at a share of the papers' sizes. They are kept under build/bench; delete that to renew them."""

import json
import multiprocessing
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from atmos_dagster.config import Region
from atmos_dagster.simulate import cloud_files, psl_files, sky
from atmos_dagster.simulate.atmosphere import Atmosphere
from atmos_dagster.sources import atrain, psl

DATA = Path(os.environ.get("ATMOS_REAL_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
FOLDER = Path("build/bench").resolve()
CLOSED = "http://127.0.0.1:9"
HANOVER = Region(latitude=43.7, longitude=-72.29)
ORBIT_START = pd.Timestamp("2009-06-01 12:00")
CLOUD_ROWS, CLOUD_COLUMNS = 287_414, 276


def new_project(name: str, tables: dict[str, dict[str, Any]], url: str = CLOSED) -> Path:
    services = dict.fromkeys(("psl_url", "ghcn_url", "modis_caliop_url"), url)
    lines = []
    for table, settings in ({"services": services | {"gfs_url": "simulated", "pause_seconds": 0}} | tables).items():
        lines += [f"[{table}]", *(f"{key} = {json.dumps(value, default=str)}" for key, value in settings.items())]
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    (FOLDER / name).mkdir(parents=True)
    (FOLDER / name / "atmos.toml").write_text("\n".join(lines) + "\n")
    return FOLDER / name


def _kept(name: str, write: Callable[..., None], *arguments: Any) -> Path:
    """Written by another process, since a child's peak memory starts from its parent's."""
    folder, staging = FOLDER / "inputs" / name, FOLDER / "inputs" / f"{name}.part"
    if not folder.exists():
        staging.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, staging, *arguments).result()
        staging.rename(folder)
    return folder


def _write_reanalysis(folder: Path, region: Region, years: range) -> None:
    psl_files.write_archive(folder / "psl", region, years)
    psl_files.write_gauge(folder / "gauge.csv", region, years)


def reanalysis_site(share: float, box: tuple[int, int] = HANOVER.box) -> dict[str, Any]:
    """The settings of a site with a netCDF file for each variable and year, and a gauge."""
    region, years = HANOVER.model_copy(update={"box": box}), range(2026 - round(23 * share), 2026)
    folder = _kept(f"reanalysis-{len(years)}-{box[0]}x{box[1]}", _write_reanalysis, region, years)
    return region.pick("latitude", "longitude", "box") | {"predictors": folder / "psl", "truth": folder / "gauge.csv"}


def matchups(share: float) -> Path:
    return _kept(f"matchups-{share:g}", cloud_files.write_matchups, round(118 * share), 7000)


def _write_orbit(folder: Path, lines: int) -> None:
    cloud_files.write_level1c(folder / "orbit.nc", sky.observe(ORBIT_START, lines, 409, seed=999))
    cloud_files.write_nwp(folder / "nwp.nc", [ORBIT_START], step_degrees=0.5)


def orbit(share: float) -> Path:
    return _kept(f"orbit-{share:g}", _write_orbit, round(13_000 * share))


def _standardised(X: np.ndarray) -> np.ndarray:
    return ((X - X.mean(0, dtype=float)) / X.std(0, dtype=float)).astype(np.float32, order="C")


def rain_arrays(share: float) -> tuple[np.ndarray, np.ndarray]:
    """Standardised fields, and whether each of the next four windows is wet."""
    times = pd.date_range("2003-01-01", periods=round(29_220 * share) + 3, freq="6h")
    box = Atmosphere(times[:-3], *psl.box_around(HANOVER, psl.PREDICTOR_FILES[0]))
    layers = [(name, level) for name in ("uwnd", "vwnd", "rhum", "shum", "hgt") for level in psl.LEVELS_HPA]
    layers += [(name, 995) for name in ("uwnd", "vwnd", "rhum", "slp")]
    X = np.concatenate([box.field(*layer).reshape(len(box.times), -1) for layer in layers], axis=1)
    wet = Atmosphere(times, *psl.box_around(HANOVER, psl.RAIN_FILE)).field("prate").ravel() * 21_600 >= 2.5
    return _standardised(X), np.lib.stride_tricks.sliding_window_view(wet, 4) * 1.0


def cloud_arrays(share: float, rows: int = CLOUD_ROWS) -> list[tuple[np.ndarray, np.ndarray]]:
    """Inputs and cloud top pressure for training, and a quarter as many each for validation and the test."""
    counts = np.cumsum([round(rows * share * each) for each in (1, 0.25, 0.25)])
    table = pd.concat(atrain.read_matchups(file)[0].query("cloudy == 1") for file in sorted(matchups(1).glob("*.h5")))
    table = table.iloc[np.random.default_rng(0).permutation(len(table))[: counts[-1]]]
    wanted = [name for name in table if name in atrain.IMAGER or "_level_" in name]
    X = table[wanted].dropna(axis=1).loc[:, lambda each: each.std() > 0].to_numpy()
    # The simulator has fewer fields than the paper, so noisy copies make up the width.
    random = np.random.default_rng(1)
    copies = _standardised(X[:, : CLOUD_COLUMNS - X.shape[1]])
    X = _standardised(np.column_stack([X, copies + random.standard_normal(copies.shape, np.float32)]))
    return list(zip(np.split(X, counts[:-1]), np.split(table["observed_hpa"].to_numpy(), counts[:-1]), strict=True))
