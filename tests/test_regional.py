"""The regional model, on a simulated network of stations."""

import numpy as np
import pandas as pd
import xarray as xr
from projects import edit_gauge, metrics, predictions, write_settings

from atmos_dagster.config import load_project
from atmos_dagster.precip.model import predict
from atmos_dagster.sources.netcdf import read_fields

TIMES = pd.date_range("2019-01-01", "2019-12-31", freq="6h")


def write_network(folder, from_test_period=lambda rain_mm: rain_mm):
    """Rain moves one station east in six hours, and the gauge is the last but one."""
    west_mm = (6 * np.maximum(np.random.default_rng(0).standard_normal(len(TIMES) + 10) - 0.3, 0)).round(1)
    rain_mm = np.lib.stride_tricks.sliding_window_view(west_mm, 10)[: len(TIMES), ::-1].copy()
    rain_mm[TIMES >= "2019-10-01"] = from_test_period(rain_mm[TIMES >= "2019-10-01"])
    places = {"time": TIMES, "lat": ("station", np.full(10, 45.0)), "lon": ("station", np.arange(10) - 3.0)}
    xr.Dataset({"precip": (("time", "station"), rain_mm, {"units": "mm"})}, places).to_netcdf(folder / "fields.nc")
    pd.DataFrame({"time": TIMES, "precip_mm": rain_mm[:, 8]}).to_csv(folder / "gauge.csv", index=False)
    edit_gauge(folder, lambda gauge: gauge.assign(precip_mm=gauge["precip_mm"] * (1 + gauge.index % 3)))
    write_settings(folder, models=["knn", "regional"], lead_hours=6, test_from="2019-10-01", forecast_from="none")


def test_it_learns_from_the_neighbours_rain_but_not_from_that_of_the_test_period(atmos, tmp_path):
    write_network(tmp_path)
    assert atmos(tmp_path, "run").code == 0
    assert {row["model"]: row["brier_skill"] for row in metrics(tmp_path)["scores"]}["regional"] > 0.3
    fields = read_fields(tmp_path / "fields.nc", load_project(tmp_path).precip["town"])
    stored = predictions(tmp_path).query("champion").set_index("issued")["probability"]
    np.testing.assert_allclose(
        predict(tmp_path, "town", fields).set_index("issued")["probability"][stored.index], stored, atol=2e-3
    )
    path = tmp_path / ".atmos/precip/town/models/regional/learner_0.safetensors"
    weights = path.read_bytes()
    write_network(tmp_path, lambda rain_mm: rain_mm[::-1])
    assert "regional" in atmos(tmp_path, "run").text and path.read_bytes() == weights
