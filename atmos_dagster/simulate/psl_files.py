"""The simulated atmosphere as netCDF in PSL's layout, and as a rain gauge's table."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.config import Region
from atmos_dagster.files import atomic, write_text
from atmos_dagster.simulate.atmosphere import UNITS, Atmosphere
from atmos_dagster.sources import psl
from atmos_dagster.sources.gauge import SIMULATED_TITLE
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE

MISSING_VALUE = np.float32(-9.96921e36)


def write_file(path: Path, file: str, atmosphere: Atmosphere, levels_hpa: tuple[int, ...] = psl.LEVELS_HPA) -> None:
    """Write one of PSL's files, named as in `psl.PREDICTOR_FILES`."""
    name = psl.variable_of(file)
    hours = (atmosphere.times - pd.Timestamp("1800-01-01")) / pd.Timedelta(hours=1)
    coordinates = {"time": ("time", hours.to_numpy(), {"units": "hours since 1800-01-01 00:00:0.0"})}
    if file.startswith("pressure"):
        coordinates["level"] = ("level", np.array(levels_hpa, np.float32), {"units": "millibar"})
        values = np.stack([atmosphere.field(name, level) for level in levels_hpa], axis=1)
    else:
        values = atmosphere.field(name)
    coordinates["lat"] = ("lat", atmosphere.latitudes.astype(np.float32), {"units": "degrees_north"})
    coordinates["lon"] = ("lon", atmosphere.longitudes.astype(np.float32), {"units": "degrees_east"})
    attrs = {"units": UNITS[name], "missing_value": MISSING_VALUE}
    dataset = xr.Dataset(
        {name: (list(coordinates), values.astype(np.float32), attrs)}, coordinates, {"source": SIMULATED_SOURCE}
    )
    with atomic(path) as temporary:
        dataset.to_netcdf(
            temporary, engine="netcdf4", encoding={each: {"_FillValue": None} for each in dataset.variables}
        )


def write_archive(folder: Path, region: Region, years: range) -> None:
    """The paper's 19 fields on the box around a site, a file for each variable and year."""
    latitudes, longitudes = psl.box_around(region, psl.PREDICTOR_FILES[0])
    for year in years:
        atmosphere = Atmosphere(psl.stamps_of(year), latitudes[::-1], longitudes)
        for file in psl.PREDICTOR_FILES:
            write_file(folder / f"{file}.{year}.nc", file, atmosphere)


def write_gauge(path: Path, region: Region, years: range) -> None:
    """Six-hour totals at a site, each stamped with its end."""
    starts = pd.DatetimeIndex(np.concatenate([psl.stamps_of(year) for year in years]))
    rate = Atmosphere(starts, np.array([region.latitude]), np.array([region.longitude])).field("prate").ravel()
    table = pd.DataFrame({"time": starts + psl.STEP, "precip_mm": (rate * psl.STEP.total_seconds()).round(1)})
    write_text(path, f"{SIMULATED_TITLE}\n{table.to_csv(index=False, date_format='%Y-%m-%dT%H:%MZ')}")
