"""Small projects on the simulated atmosphere, which the loopback GFS continues."""

import json

import dagster as dg
import numpy as np
import pandas as pd
import xarray as xr
from projects import CLOSED, as_toml

from atmos_dagster.config import Region, load_project
from atmos_dagster.definitions import build_defs
from atmos_dagster.launch import open_instance
from atmos_dagster.simulate.atmosphere import UNITS, Atmosphere
from atmos_dagster.sources import psl
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE
from atmos_dagster.warehouse import connect

PLACE = {"latitude": 43.7, "longitude": -72.29, "box": [5, 4]}
SITE = PLACE | {"predictors": "r1/*.nc", "truth": "gauge.csv", "threshold_mm": 1.0, "models": ["logistic"], "folds": 3}
DAILY = {"day_ends": "07:00", "timezone": "America/New_York"}
OPERATIONS = {"settle_seconds": 0, "correction_samples": 12}


def reanalysis(year):
    """Three of Reanalysis 1's variables, by its names."""
    air = Atmosphere(psl.stamps_of(year), *psl.box_around(Region(**PLACE), "pressure/hgt"))
    layers = {
        name: (("time", "level", "lat", "lon"), air.field(name, 700)[:, None], {"units": UNITS[name]})
        for name in ("rhum", "hgt")
    }
    layers["slp"] = (("time", "lat", "lon"), air.field("slp"), {"units": "Pascals"})
    level = ("level", [700], {"units": "millibar"})
    coordinates = {"time": air.times, "level": level, "lat": air.latitudes, "lon": air.longitudes}
    return xr.Dataset(layers, coordinates, {"source": SIMULATED_SOURCE})


def write_reanalysis(folder, years, change=lambda dataset: dataset):
    (folder / "r1").mkdir(exist_ok=True)
    for year in years:
        change(reanalysis(year)).to_netcdf(folder / "r1" / f"{year}.nc")


def rain(first, last, daily=False):
    """By the end of each six hours in UTC, or by the date of a morning reading."""
    ends = pd.date_range(first, last, freq="6h")
    amount_mm = Atmosphere(ends - psl.STEP, np.array([PLACE["latitude"]]), np.array([PLACE["longitude"]])).rain_mm()
    series = pd.Series(amount_mm.ravel(), ends, name="precip_mm").rename_axis("time_utc")
    return (series.groupby((ends + pd.Timedelta(hours=6)).normalize().rename("date")).sum() if daily else series).round(
        1
    )


def write_live_settings(folder, gfs=None, operations=None, names=("town",), **changes):
    services = CLOSED.replace('gfs_url = "http://127.0.0.1:9"', f'gfs_url = "{gfs.url}"') if gfs else CLOSED
    sites = "".join(f"[precip.{name}]\n{as_toml(SITE | changes)}" for name in names)
    (folder / "atmos.toml").write_text(f"{services}[operations]\n{as_toml(OPERATIONS | (operations or {}))}{sites}")


def forecasts(folder, name="town"):
    return [json.loads(path.read_text()) for path in sorted((folder / "forecasts" / name).glob("*.json"))]


def table(folder, kind, name="town"):
    with connect(load_project(folder), f"{name}_{kind}") as connection:
        return connection.view(f"{name}_{kind}").df()


def page(folder):
    return (folder / "forecasts/index.html").read_text()


class Daemon:
    """Evaluates schedules and sensors and runs what they ask for, in this process and with no cursor."""

    def __init__(self, folder):
        self.definitions, self._opened = build_defs(load_project(folder)), open_instance(load_project(folder))
        self.instance = self._opened.__enter__()
        self.repository, self.skipped = self.definitions.get_repository_def(), None

    def tick(self, name):
        shared = {"instance": self.instance, "repository_def": self.repository}
        if self.repository.has_sensor_def(name):
            trigger, context = self.repository.get_sensor_def(name), dg.build_sensor_context(**shared)
        else:
            trigger, context = self.repository.get_schedule_def(name), dg.build_schedule_context(**shared)
        tick = trigger.evaluate_tick(context)
        self.skipped = tick.skip_message
        return [
            self.repository.get_job(trigger.job_name).execute_in_process(
                {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}, self.instance, each.partition_key,
                asset_selection=each.asset_selection, raise_on_error=False,
                tags={key: value for key, value in each.tags.items() if key.startswith("atmos/")},
            )
            for each in tick.run_requests
        ]  # fmt: skip

    def kinds(self, name):
        """Tick until there is nothing to do."""
        done = []
        while results := self.tick(name):
            assert all(each.success for each in results)
            done += [each.dagster_run.tags["atmos/kind"] for each in results]
        return done
