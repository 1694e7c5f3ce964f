"""Small projects with a known answer."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import load_project
from atmos_dagster.errors import InputError
from atmos_dagster.launch import open_instance
from atmos_dagster.products import pipeline_of


def services_table(url):
    return "[services]\npause_seconds = 0\n" + "".join(
        f'{name}_url = "{url}"\n' for name in ("psl", "ghcn", "modis_caliop", "gfs")
    )


CLOSED = services_table("http://127.0.0.1:9")
TIMES = pd.date_range("2018-01-01", "2020-06-30 18:00", freq="6h")
SITE = {
    "latitude": 45.0,
    "longitude": 5.0,
    "predictors": "fields.nc",
    "truth": "gauge.csv",
    "threshold_mm": 1.0,
    "lead_hours": [6, 12],
    "models": ["logistic"],
    "folds": 3,
}
EVERY_FAMILY = {
    "models": ["mlp", "rbf", "forest", "knn", "logistic"],
    "mlp.structures": [[4], [16]],
    "mlp.epochs": 15,
    "mlp.batch_size": 64,
    "rbf.sizes": [20, 60],
    "forest.trees": 10,
}


def grid(values, times, latitudes=(42.5, 45.0, 47.5), longitudes=(2.5, 5.0, 7.5), name="slp", units="Pa"):
    coordinates = {"time": times, "lat": list(latitudes), "lon": list(longitudes)}
    values = np.broadcast_to(values, [len(each) for each in coordinates.values()]).astype(np.float32)
    return xr.Dataset({name: (list(coordinates), values, {"units": units})}, coordinates)


def as_toml(settings):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value is not None)


def write_settings(folder, name="town", services=CLOSED, **changes):
    (folder / "atmos.toml").write_text(f"{services}\n[precip.{name}]\n{as_toml(SITE | changes)}")


def write_cloud_settings(folder, services=CLOSED, **settings):
    (folder / "atmos.toml").write_text(f"{services}\n[cloud.tops]\n{as_toml(settings)}")


def write_project(folder, **changes):
    """Pressure is white noise in time, and alone decides the rain of the next six hours.

    So a model is near perfect at 6 h and useless at 12 h, and a label one step off would show at once.
    """
    random = np.random.default_rng(1)
    low = random.standard_normal(len(TIMES))
    noise = 0.1 * random.standard_normal((len(TIMES), 3, 3))
    grid(101_000 - 800 * (low[:, None, None] + noise), TIMES).to_netcdf(folder / "fields.nc")
    amount_mm = (6 * np.maximum(low - 0.5, 0)).round(1)
    gauge = pd.DataFrame({"time": TIMES + pd.Timedelta(hours=6), "precip_mm": amount_mm})
    write_gauge(folder, gauge)
    write_settings(folder, **changes)
    return folder


def write_gauge(folder, gauge):
    gauge.to_csv(folder / "gauge.csv", index=False, date_format="%Y-%m-%d %H:%MZ")


def read_gauge_table(folder):
    gauge = pd.read_csv(folder / "gauge.csv", parse_dates=["time"])
    return gauge.assign(time=gauge["time"].dt.tz_localize(None))


def edit_gauge(folder, change):
    write_gauge(folder, change(read_gauge_table(folder)))


def metrics(folder, name="town"):
    return json.loads((folder / "reports" / name / "metrics.json").read_text())


def predictions(folder, name="town"):
    return pd.read_parquet(folder / "reports" / name / "predictions.parquet")


def champion_skill(folder, name="town"):
    return {row["lead_hours"]: row["brier_skill"] for row in metrics(folder, name)["scores"] if row["champion"]}


def redone(outcome):
    """The steps that a run reported as computed."""
    return {line.split()[1] for line in outcome.text.splitlines() if line.endswith(" s)")}


def instance(folder):
    return open_instance(load_project(folder))


def first_block(folder, name="town", until="enough_cases"):
    """The message of the first check or error that stops a site before its models, or nothing."""
    pipeline = pipeline_of(load_project(folder), name)
    try:
        for step in (each for each in pipeline.steps if each in {until, *pipeline.ancestors(until)}):
            if not (stamp := pipeline.run(step)[0]).passed:
                return stamp.summary
    except InputError as error:
        return str(error)
    return ""
