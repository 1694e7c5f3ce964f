"""CALIOP level 2 files (HDF4), and the meaning of their feature flags."""

from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.errors import InputError
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE

CLOUD = 2
CLASSES = ("low", "medium", "high")
CLASS_OF_SUBTYPE = np.array([0, 0, 0, 0, 1, 1, 2, 2], np.float32)


def cloud_subtype(flags: np.ndarray) -> np.ndarray:
    """0 to 7 for a cloud and -1 for anything else, whose subtype bits would pass for a low cloud's."""
    flags = np.nan_to_num(flags).astype(np.int64)
    return np.where((flags > 0) & (flags & 7 == CLOUD), (flags >> 9) & 7, -1)


def cloud_class(flags: np.ndarray) -> np.ndarray:
    """An index into CLASSES, or NaN."""
    subtype = cloud_subtype(flags)
    return np.where(subtype < 0, np.float32("nan"), CLASS_OF_SUBTYPE[subtype])


def decode_utc(stamps: np.ndarray) -> pd.DatetimeIndex:
    """From yymmdd.fraction-of-day. `Profile_Time` counts leap seconds, so it is some seconds off."""
    days = pd.to_datetime((20_000_000 + stamps.astype(int)).astype(str), format="%Y%m%d")
    return (days + pd.to_timedelta(stamps % 1, unit="D")).round("ms")


def read_datasets(path: Path, names: tuple[str, ...]) -> tuple[dict[str, np.ndarray], bool]:
    """Those of `names` that the file has, and whether it is simulated."""
    try:
        from pyhdf.error import HDF4Error
        from pyhdf.SD import SD
    except ImportError:
        raise InputError(
            f'{path} is HDF4, which needs pyhdf. Install it with the extra: pip install "atmos-dagster[caliop]".'
        ) from None
    try:
        file = SD(str(path))
        try:
            found = {name: file.select(name).get() for name in names if name in file.datasets()}
            return found, file.attributes().get("source") == SIMULATED_SOURCE
        finally:
            file.end()
    except (HDF4Error, ValueError) as error:
        raise InputError(f"{path} cannot be read as HDF4 ({error}). Download it again.") from None


def top_layer(
    layers_found: np.ndarray,
    pressure_hpa: np.ndarray,
    altitude_km: np.ndarray,
    flags: np.ndarray,
    optical_depth: np.ndarray,
) -> dict[str, np.ndarray]:
    """The truth columns of a matchup. A layer that is no cloud, or has no usable top, is neither cloudy nor clear."""
    kind = cloud_class(flags)
    cloudy = (layers_found > 0) & (pressure_hpa > 0) & (pressure_hpa <= 1100) & (np.isfinite(kind) | np.isnan(flags))
    return {
        "cloudy": np.where(cloudy, 1, np.where(layers_found == 0, 0, np.nan)),
        "observed_hpa": np.where(cloudy, pressure_hpa, np.nan),
        "observed_m": np.where(cloudy & (altitude_km > -1) & (altitude_km < 35), 1000 * altitude_km, np.nan),
        "cloud_class": np.where(cloudy, kind, np.nan),
        "optical_depth": np.where(cloudy & (optical_depth >= 0), optical_depth, np.nan),
    }


def read_layers(path: Path) -> tuple[pd.DataFrame, bool]:
    """A row for each profile of a 1 km or 5 km cloud layer file, and whether it is simulated."""
    needed = (
        "Latitude",
        "Longitude",
        "Profile_UTC_Time",
        "Number_Layers_Found",
        "Layer_Top_Pressure",
        "Layer_Top_Altitude",
        "Feature_Classification_Flags",
    )
    data, simulated = read_datasets(path, (*needed, "Feature_Optical_Depth_532"))
    for name in [name for name in needed if name not in data][:1]:
        raise InputError(f"{path} has no {name}. Use CALIOP's cloud layer product, 01kmCLay or 05kmCLay.")
    latitude, longitude, stamps = (data[name][:, data[name].shape[1] // 2] for name in needed[:3])
    depths = data.get("Feature_Optical_Depth_532", np.full((len(stamps), 1), -1.0))
    total_depth = np.where((depths >= 0).any(axis=1), depths.clip(0).sum(axis=1), np.nan)
    layers_found, pressure_hpa, altitude_km, flags = (data[name][:, 0].astype(float) for name in needed[3:])
    truth = top_layer(layers_found, pressure_hpa, altitude_km, flags, total_depth)
    table = pd.DataFrame({"latitude": latitude, "longitude": longitude, **truth})
    located = (np.abs(latitude) <= 90) & (stamps > 0)
    return table[located].assign(time=decode_utc(stamps[located])), simulated
