"""Match CALIOP's profiles with imager pixels and NWP, into the table that atrain_match would give."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from atmos_dagster.cloud.features import neighbourhood
from atmos_dagster.errors import InputError
from atmos_dagster.sources import caliop, layout, swath
from atmos_dagster.sources.fields import EARTH_RADIUS_KM
from atmos_dagster.sources.nwp import Nwp

LINES_PER_SEARCH = 200


def period_of(kind: str, path: Path) -> list[str] | str:
    """A file's first and last time, or why it has none. Bad NWP is an error: a neighbour would stand in unnoticed."""
    try:
        return _read_period(kind, path)
    except InputError as error:
        if kind == "nwp":
            raise
        return str(error)


def _read_period(kind: str, path: Path) -> list[str]:
    if kind == "swaths":
        return [str(time.floor("us")) for time in swath.read_period(path)]
    if kind == "caliop":
        times = caliop.read_layers(path)[0]["time"]
    else:
        with layout.open_netcdf(path) as dataset:
            axis = layout.time_axis(dataset, path)
            times = layout.decode_times(axis.to_numpy(), axis, path)
    if times.isna().all():
        raise InputError(f"{path} holds no times. Fetch it again, or leave it out of `{kind}`.")
    return [str(times.min()), str(times.max())]


def pixel_columns(image: swath.Swath, lines: np.ndarray, pixels: np.ndarray) -> pd.DataFrame:
    """The imager columns of a matchup table."""
    own = {name: values[lines, pixels] for name, values in image.images.items()}
    return pd.DataFrame(own | neighbourhood(image.images["t11"], image.images["t12"], lines, pixels))


def _points_km(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    lat, lon = np.radians(latitude, dtype=float), np.radians(longitude, dtype=float)
    return EARTH_RADIUS_KM * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _nearest_pixels(lidar: pd.DataFrame, image: swath.Swath, max_km: float, max_minutes: float) -> pd.DataFrame:
    """A stretch of lines at a time, so that where an orbit overlaps itself the pass of the right time is found."""
    found, limit = [pd.DataFrame(columns=["profile", "km", "line", "pixel"])], pd.Timedelta(minutes=max_minutes)
    track, (latitude, longitude) = (
        _points_km(lidar["latitude"].to_numpy(), lidar["longitude"].to_numpy()),
        (image.images[name] for name in ("latitude", "longitude")),
    )
    for start in range(0, len(image.times), LINES_PER_SEARCH):
        stretch = slice(start, start + LINES_PER_SEARCH)
        near = np.flatnonzero(
            lidar["time"].between(image.times[stretch].min() - limit, image.times[stretch].max() + limit)
        )
        lines, pixels = np.nonzero(np.isfinite(latitude[stretch] + longitude[stretch] + image.images["t11"][stretch]))
        if not (len(near) and len(lines)):
            continue
        tree = KDTree(
            _points_km(latitude[lines + start, pixels], longitude[lines + start, pixels]), balanced_tree=False
        )
        km, nearest = tree.query(track[near], distance_upper_bound=max_km)
        near, km, nearest = (each[np.isfinite(km)] for each in (near, km, nearest))
        in_time = abs(image.times[lines[nearest] + start] - pd.DatetimeIndex(lidar["time"].iloc[near])) <= limit
        found.append(
            pd.DataFrame({"profile": near, "km": km, "line": lines[nearest] + start, "pixel": pixels[nearest]})[in_time]
        )
    return (
        pd.concat(found)
        .astype({"profile": int, "km": float, "line": int, "pixel": int})
        .sort_values("km")
        .drop_duplicates("profile")
    )


def collocate(
    lidar_file: Path, swaths: Sequence[Path], nwp_files: Sequence[Path], max_km: float, max_minutes: float
) -> tuple[pd.DataFrame, list[str], bool]:
    """The matchups, indexed by the lidar's profile; the imagers that they come from; and whether any is simulated."""
    lidar, simulated = caliop.read_layers(lidar_file)
    matches, instruments = [], set()
    for path in swaths:
        image = swath.read_swath(path)
        nearest = _nearest_pixels(lidar, image, max_km, max_minutes)
        if len(nearest):
            lines, profiles = nearest["line"].to_numpy(), nearest["profile"].to_numpy()
            columns = pixel_columns(image, lines, nearest["pixel"].to_numpy()).set_axis(lidar.index[profiles])
            matches.append(columns.assign(km=nearest["km"].to_numpy(), time=image.times[lines]))
            simulated |= image.simulated
            instruments |= {image.instrument} if image.instrument else set()
    truth = lidar.drop(columns=["latitude", "longitude", "time"]).astype(np.float32)
    if not matches:
        return truth.iloc[:0], [], simulated
    table = pd.concat(matches).sort_values("km").loc[lambda each: ~each.index.duplicated()].sort_index()
    if not nwp_files:
        raise InputError(f"No NWP file is within 6 hours of {lidar_file}. Add one to `nwp`.")
    nwp = Nwp(nwp_files)
    cells, rows = nwp.columns(
        pd.DatetimeIndex(table["time"]), table["latitude"].to_numpy(), table["longitude"].to_numpy()
    )
    parts = [truth.loc[table.index], table.drop(columns="time"), cells.reindex(rows).set_axis(table.index)]
    return pd.concat(parts, axis=1), sorted(instruments), simulated or nwp.simulated
