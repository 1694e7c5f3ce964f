"""atrain_match's HDF5 matchup files, in all their spellings, as one table."""

import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from atmos_dagster.errors import InputError
from atmos_dagster.sources.caliop import top_layer
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE
from atmos_dagster.sources.profiles import level_columns

IMAGER_GROUPS = ("pps", "cci", "patmosx", "avhrr")
FILLS = (-9, -9999)
KELVIN, HPA, PERCENT, ANY = (120, 400), (20, 1100), (-2, 200), (-1e4, 1e5)
DISCRETE = ("cloudtype", "cloudtype_conditions", "cloudtype_quality", "cloudtype_status")
_THRESHOLDS = [f"thr_{pair}{end}" for pair in ("t11ts", "t11t37", "t37t12", "t11t12") for end in ("", "_inv")]


def _nwp(*names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names for prefix in ("segment_nwp_", "nwp_", "segment_"))


# Only what is listed here can become a predictor. column: (spellings, physical range)
IMAGER: dict[str, tuple[tuple[str, ...], tuple[float, float]]] = {
    **{f"t{band}": ((f"bt{band}micron",), KELVIN) for band in (11, 12, 37)},
    **{f"r{band}": ((f"r{band}micron", f"r{band}micron_sza_correction_done"), PERCENT) for band in ("06", "09")},
    **{name: ((name,), (-180, 360)) for name in ("satz", "sunz", "azidiff", "latitude", "longitude")},
    **{f"text_{of}": ((f"text_{of}",), (0, 200)) for of in ("t11", "t37", "t37t12", "t11t12", "r06")},
    **{f"{end}_{band}": ((f"{end}_{band}",), KELVIN) for end in ("warmest", "coldest") for band in ("t11", "t12")},
    **{name: ((name,), ANY) for name in (*_THRESHOLDS, "thr_r06", "thr_r09", "elevation", *DISCRETE)},
    **{name: ((name,), (0, 1.01)) for name in ("emis1", "emis8", "emis9")},
    **{f"t{level}": ((f"t{level}", *_nwp(f"t{level}")), KELVIN) for level in (250, 500, 700, 850, 950)},
    **{f"tb{band}clfree_{on}": (_nwp(f"tb{band}clfree_{on}"), KELVIN) for band in (11, 12) for on in ("sea", "land")},
    "fractionofland": (("fractionofland", *_nwp("fractionOfLand")), (0, 255)),
    "surftemp": (("surftemp", *_nwp("tsur")), KELVIN),
    "t2m": (_nwp("t2m"), KELVIN),
    "land_k": (_nwp("surfaceLandTemp"), KELVIN),
    "sea_k": (_nwp("surfaceSeaTemp"), KELVIN),
    "tropopause_k": (("ttro", *_nwp("ttro")), KELVIN),
    "tropopause_hpa": (("ptro", *_nwp("ptro")), HPA),
    "surface_hpa": ((*_nwp("surfacePressure", "psur"), "psur"), (250, 1100)),
    "surface_m": (_nwp("surfaceGeoHeight", "surface_h"), (-500, 9000)),
    "mean_elevation_m": (_nwp("meanElevation"), (-500, 9000)),
    "water_vapour_mm": (("ciwv",), (0, 120)),
}
PROFILES = (
    (_nwp("pressure"), (1e-3, 1100)),
    (_nwp("temp", "temperature"), KELVIN),
    (_nwp("geoheight", "height"), (-1000, 1e5)),
)


def _read(group: h5py.Group, spellings: tuple[str, ...], limits: tuple[float, float]) -> np.ndarray | None:
    """Fills and impossible values are NaN. A pressure may be in Pa or hPa, which no real value confuses."""
    name = next((name for name in spellings if name in group), None)
    if name is None:
        return None
    values = group[name][()].astype(np.float32)
    if limits[1] == 1100 and (values > 2000).mean() > 0.5 * (values > 0).mean():
        values /= np.where(values > 0, 100, 1)
    return np.where(np.isin(values, FILLS) | (values < limits[0]) | (values > limits[1]), np.float32("nan"), values)


def _truth(lidar: h5py.Group, path: Path) -> dict[str, np.ndarray]:
    transposed = "cloud_top_profile_pressure" in lidar  # the oldest files are (layer, row)

    def top(*spellings: str) -> np.ndarray | None:
        values = _read(lidar, spellings, (-1, 1e5))
        if values is None or values.ndim == 1:
            return values
        return values[0] if transposed and values.shape[1] > 1 else values[:, 0]

    pressure_hpa = top("layer_top_pressure", "cloud_top_profile_pressure")
    if pressure_hpa is None:
        raise InputError(f"{path} has no /calipso/layer_top_pressure. Make the matchups again with CALIOP's layers.")
    unknown = np.full(len(pressure_hpa), np.nan)
    found = top("number_layers_found", "number_of_layers_found")
    others = (
        top("layer_top_altitude", "cloud_top_profile"),
        top("feature_classification_flags"),
        top("total_optical_depth_5km"),
    )
    return top_layer(
        pressure_hpa > 0 if found is None else found,
        pressure_hpa,
        *(unknown if each is None else each for each in others),
    )


def _imager(group: h5py.Group) -> dict[str, np.ndarray]:
    columns = {
        name: values.ravel()
        for name, (spellings, limits) in IMAGER.items()
        if (values := _read(group, spellings, limits)) is not None
    }
    profiles = [values for spellings, limits in PROFILES if (values := _read(group, spellings, limits)) is not None]
    if len(profiles) == len(PROFILES):
        columns |= level_columns(*profiles)
    for name, spelling, limits in (
        ("operational_hpa", "ctth_pressure", HPA),
        ("operational_above_ground_m", "ctth_height", (0, 30_000)),
    ):
        if (values := _read(group, (spelling,), limits)) is not None:
            columns[name] = values.ravel()
    return columns


def read_matchups(path: Path) -> tuple[pd.DataFrame, str | None, bool]:
    """A row for each lidar profile; the imager that the file's name states; and whether it is simulated."""
    try:
        with h5py.File(path, "r") as file:
            imager = next((file[name] for name in IMAGER_GROUPS if name in file), None)
            if imager is None or "calipso" not in file:
                raise InputError(f"{path} lacks /calipso or the imager's group, such as /pps. Give atrain_match files.")
            columns = _truth(file["calipso"], path) | _imager(imager)
            simulated = file.attrs.get("source") == SIMULATED_SOURCE
    except OSError as error:
        raise InputError(f"{path} cannot be read as HDF5 ({error}). It may be cut off: copy it again.") from None
    if "t11" not in columns or len({len(each) for each in columns.values()}) > 1:
        raise InputError(f"{path} has no bt11micron, or its datasets differ in length. Make the matchups again.")
    named = re.search(r"_([a-z0-9]+)_match", path.name.lower())
    return pd.DataFrame(columns, dtype=np.float32), named[1] if named else None, simulated
