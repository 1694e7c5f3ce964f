"""Work on files beside the scripts that a user would write. Both sides have imported their libraries already."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import dask
import keras
import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

import atmos_dagster.precip.features
import atmos_dagster.precip.survey  # noqa: F401
from atmos_dagster.cloud.model import Retriever, Scaler
from atmos_dagster.cloud.pipeline import CloudPipeline
from atmos_dagster.cloud.retrieve import retrieve_file
from atmos_dagster.config import load_project
from atmos_dagster.learn.intervals import Intervals
from atmos_dagster.learn.mlp import MLP
from atmos_dagster.precip.site import SitePipeline
from atmos_dagster.sources.psl import PREDICTOR_FILES
from benchmarks import inputs
from benchmarks.contest import Outcome, report, timed


def feature_table(share: float) -> None:
    """Our side also surveys the files, checks every value's range and fingerprints its output."""
    site = inputs.reanalysis_site(share)
    folder = inputs.new_project("features", {"precip.site": site})

    def ours() -> float:
        pipeline = SitePipeline(load_project(folder), "site")
        for step in (name for name in pipeline.steps if name in {"features", *pipeline.ancestors("features")}):
            pipeline.run(step)
        return 0

    def peer() -> float:
        options = {"combine": "nested", "concat_dim": "time", "coords": "minimal", "compat": "override"}
        by_variable = (xr.open_mfdataset(f"{site['predictors']}/{file}.*.nc", **options) for file in PREDICTOR_FILES)
        boxes = dask.compute(*(each.sel(lat=slice(60, 30), lon=slice(270, 305)) for each in by_variable))
        stacked = [each.stack(column=each.dims[1:]) for box in boxes for each in box.data_vars.values()]
        names = ["_".join(map(str, (each.name, *place))) for each in stacked for place in each.indexes["column"]]
        table = pd.DataFrame(np.concatenate(stacked, axis=1), boxes[0].indexes["time"], names)
        gauge = pd.read_csv(site["truth"], comment="#", parse_dates=["time"], index_col="time").tz_localize(None)
        labels = {f"mm_{lead}": gauge["precip_mm"].shift(-lead, freq="h") for lead in (6, 12, 18, 24)}
        table.join(pd.DataFrame(labels)).to_parquet(folder / "peer.parquet")
        return 0

    found, theirs = timed(ours), timed(peer)
    report(
        f"{len(list(site['predictors'].rglob('*.nc')))} netCDF files to the feature table", found, {"xarray": theirs}
    )


def _as_keras(folder: Path) -> keras.Model:
    """The stored scaler and the folds' networks, so that both sides retrieve the same."""
    scaler, learner = Scaler.load(folder / "scaler").arrays_, MLP.load(folder / "learner")
    first, bias, *later = (learner.arrays_[f"weights_{at}"] for at in range(len(learner.arrays_) - 2))
    identity = np.eye(len(scaler["lowest"]), dtype=np.float32)
    widen = np.column_stack([identity, identity[:, scaler["pairs"][:, 0]] - identity[:, scaler["pairs"][:, 1]]])
    given, members = keras.Input((len(identity),)), []
    standard = keras.ops.clip((keras.ops.matmul(given, widen) - scaler["mean"]) / scaler["scale"], -6, 6)
    for fold in range(len(bias)):
        hidden, layers = standard, [(first[:, fold], bias[fold, 0])]
        layers += [
            (matrix[0, fold], offset[0, fold, 0]) for matrix, offset in zip(later[::2], later[1::2], strict=True)
        ]
        for at, weights in enumerate(layers):
            dense = keras.layers.Dense(len(weights[1]))
            hidden = dense(keras.ops.gelu(hidden) if at else hidden)
            dense.set_weights(weights)
        members.append(keras.ops.sigmoid(hidden) if learner.notes_["is_occurrence"][0] else hidden)
    return keras.Model(given, keras.layers.Average()(members) * learner.arrays_["scale"] + learner.arrays_["centre"])


def _scripted_retrieval(models: Path, names: list[str], folder: Path, output: Path) -> None:
    with xr.open_dataset(folder / "orbit.nc") as swath:
        t11, t12, satz, sunz = (swath[name][0].to_numpy() for name in ("image0", "image1", "satzenith", "sunzenith"))
        lat, lon = swath["lat"].to_numpy(), swath["lon"].to_numpy()
    x = {"t11": t11, "satz": satz, "sunz": sunz, "t11_minus_t12": t11 - t12}
    for name, image in (("text_t11", t11.astype(float)), ("text_t11t12", (t11 - t12).astype(float))):
        x[name] = np.sqrt(np.maximum(ndimage.uniform_filter(image**2, 5) - ndimage.uniform_filter(image, 5) ** 2, 0))
    both = np.round(100 * t11.astype(float)) * 1e5 + np.round(100 * t12.astype(float))
    for end, extreme in (("warmest", ndimage.maximum_filter), ("coldest", ndimage.minimum_filter)):
        own_t11, own_t12 = np.divmod(extreme(both, 5), 1e5)
        x |= {f"{end}_t11_minus_t11": own_t11 / 100 - t11, f"{end}_t11_minus_t12": (own_t11 - own_t12) / 100}
    nwp = xr.load_dataset(folder / "nwp.nc").isel(valid_time=0)
    cell = (np.round(2 * (90 - lat)).astype(int) * 720 + np.round(2 * lon).astype(int) % 720).ravel()
    levels_hpa, surface_hpa = nwp["pressure_level"].to_numpy(), nwp["sp"].to_numpy().ravel() / 100
    t, q, height = (each.to_numpy().reshape(len(levels_hpa), -1) for each in (nwp["t"], nwp["q"], nwp["z"] / 9.80665))

    def at_pressure(values: np.ndarray, cells: np.ndarray, hpa: np.ndarray) -> np.ndarray:
        upper = np.searchsorted(-levels_hpa, -hpa).clip(1, len(levels_hpa) - 1)
        share = np.log(levels_hpa[upper - 1] / hpa) / np.log(levels_hpa[upper - 1] / levels_hpa[upper])
        return values[upper - 1, cells] * (1 - share) + values[upper, cells] * share

    every, bounds = np.arange(t.shape[1]), np.vstack([surface_hpa, np.minimum(levels_hpa[:, None], surface_hpa)])
    weather = {f"t{hpa}": at_pressure(t, every, np.minimum(hpa, surface_hpa)) for hpa in (950, 850, 700, 500, 250)}
    weather |= {"t_ground": at_pressure(t, every, surface_hpa), "surface_hpa": surface_hpa}
    weather["water_vapour_mm"] = np.trapezoid(np.vstack([q[0], q]), -100 * bounds, axis=0) / 9.80665
    x = {name: each.ravel() for name, each in x.items()} | {
        name: np.float32(each)[cell] for name, each in weather.items()
    }
    x |= {f"t11_minus_{name}": x["t11"] - x[name] for name in ("t_ground", "t850", "t500")}
    X = np.stack([x[name.removeprefix("x_")] for name in names], axis=1, dtype=np.float32)
    probability = _as_keras(models / "cloud_mask").predict(X, batch_size=16_384, verbose=0)[:, 0]
    cloudy = probability >= 0.5
    raw = _as_keras(models / "mlp").predict(X[cloudy], batch_size=16_384, verbose=0)
    low, hpa, high = Intervals.load(models / "mlp/intervals").predict(raw).clip(50, x["surface_hpa"][cloudy, None]).T
    altitude = at_pressure(height, cell[cloudy], hpa)
    found = {"ctth_pres": 100 * hpa, "p05": 100 * low, "p95": 100 * high, "altitude": altitude}
    found["ctth_alti"] = altitude - at_pressure(height, every, surface_hpa)[cell[cloudy]]
    found["ctth_tempe"] = at_pressure(t, cell[cloudy], hpa)
    images = {"lat": lat, "lon": lon, "cloud_probability": probability.reshape(lat.shape)}
    for name, values in found.items():
        images[name] = np.full(lat.shape, np.nan, np.float32)
        images[name].ravel()[cloudy] = values
    xr.Dataset({name: (("ny", "nx"), each) for name, each in images.items()}).to_netcdf(
        output, encoding={name: {"zlib": True, "complevel": 1} for name in images}
    )


def orbit(share: float) -> None:
    """Both sides use the same trained networks. The error is the mean pressure, in hPa, which should agree."""
    folder, files = inputs.FOLDER / "tops", inputs.orbit(share)
    if not folder.exists():
        inputs.new_project("tops", {"cloud.avhrr": {"matchups": inputs.matchups(0.1)}})
    subprocess.run([sys.executable, "-m", "atmos_dagster", "run"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    pipeline = CloudPipeline(load_project(folder), "avhrr")
    models, about = pipeline.registry.versions()[-1].folder, Retriever.of(pipeline).about

    def measured(work: Callable[[Path], object]) -> Outcome:
        seconds = timed(lambda: bool(work(folder / "out.nc"))).seconds
        return Outcome(seconds, float(xr.load_dataset(folder / "out.nc")["ctth_pres"].mean()) / 100)

    ours = measured(lambda out: retrieve_file(Retriever(models), files / "orbit.nc", out, [files / "nwp.nc"]))
    peer = measured(lambda out: _scripted_retrieval(models, about["predictors"], files, out))
    report(f"Retrieving a 409 x {round(13_000 * share):,} orbit", ours, {"SciPy and Keras": peer})
