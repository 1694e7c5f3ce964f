"""NCEP/NCAR Reanalysis 1 from NOAA PSL's subset service, one request for each variable and year."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import Region, Services
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint
from atmos_dagster.sources import netcdf
from atmos_dagster.sources.download import fetch
from atmos_dagster.sources.fields import Fields, east_of, merge
from atmos_dagster.sources.layout import box_positions

log = logging.getLogger(__name__)

FIRST_YEAR = 1948
LAST_STAMP = pd.Timestamp("2026-03-17 18:00")
STEP = pd.Timedelta(hours=6)
LEVELS_HPA = (500, 700, 850)
CELL_DEGREES, GAUSSIAN_CELL_DEGREES = 2.5, 1.875
LATITUDES = np.linspace(90, -90, 73)
LONGITUDES = np.arange(144) * CELL_DEGREES
GAUSSIAN_LATITUDES = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(94)[0]))[::-1]
GAUSSIAN_LONGITUDES = np.arange(192) * GAUSSIAN_CELL_DEGREES

# The 10 m and 2 m fields are valid six hours after their stamps, so the surface is sigma level 0.995.
PREDICTOR_FILES = (
    *(f"pressure/{name}" for name in ("uwnd", "vwnd", "rhum", "shum", "hgt")),
    *(f"surface/{name}" for name in ("uwnd.sig995", "vwnd.sig995", "rhum.sig995", "slp")),
)
RAIN_FILE = "surface_gauss/prate.sfc.gauss"
# The archive masks the time of a few records; a reply that lacks more was cut short.
MIN_SHARE_OF_VALUES = 0.98


def variable_of(file: str) -> str:
    return file.partition("/")[2].partition(".")[0]


def stamps_of(year: int) -> pd.DatetimeIndex:
    return pd.date_range(f"{year}-01-01", min(pd.Timestamp(f"{year}-12-31 18:00"), LAST_STAMP), freq=STEP)


def box_around(region: Region, file: str) -> tuple[np.ndarray, np.ndarray]:
    """The grid's latitudes, south first, and longitudes, west first."""
    if file == RAIN_FILE:
        latitudes, longitudes, (columns, rows) = GAUSSIAN_LATITUDES, GAUSSIAN_LONGITUDES, (1, 1)
    else:
        latitudes, longitudes, (columns, rows) = LATITUDES, LONGITUDES, region.box
    return (
        latitudes[box_positions(latitudes - region.latitude, rows)],
        longitudes[box_positions(east_of(longitudes, region.longitude), columns)],
    )


def _validate(fields: Fields, file: str, year: int, latitudes: np.ndarray, longitudes: np.ndarray) -> Fields:
    catalogue = fields.catalogue
    wanted_columns = len(latitudes) * len(longitudes) * (len(LEVELS_HPA) if file.startswith("pressure") else 1)
    on_box = np.abs(catalogue["latitude"].to_numpy(float)[:, None] - latitudes).min(axis=1, initial=90) < 0.01
    on_box &= np.abs(east_of(catalogue["longitude"].to_numpy(float)[:, None] - longitudes, 0)).min(axis=1) < 0.01
    if on_box.sum() != wanted_columns:
        raise InputError(f"the reply holds {on_box.sum()} of the {wanted_columns} points and levels asked for")
    stamps = stamps_of(year) + (STEP if file == RAIN_FILE else pd.Timedelta(0))
    values = fields.values.reindex(stamps)
    share = values.notna().to_numpy().mean()
    if share < MIN_SHARE_OF_VALUES:
        raise InputError(f"the reply holds {share:.0%} of the year's six-hourly values")
    return replace(fields, values=values.dropna(how="all").rename_axis("time"))


def _subset(file: str, year: int, region: Region, services: Services, cache: Path) -> Fields:
    latitudes, longitudes = box_around(region, file)
    west, east = longitudes[0] - 0.1, longitudes[-1] + 0.1  # the margin keeps edge points from rounding away
    stamps = stamps_of(year)
    query = {
        "var": variable_of(file),
        "north": f"{min(90, latitudes[-1] + 0.1):.3f}",
        "south": f"{max(-90, latitudes[0] - 0.1):.3f}",
        "west": f"{west - 360 if west > east else west:.3f}",
        "east": f"{east:.3f}",
        "horizStride": "1",
        "time_start": f"{stamps[0]:%Y-%m-%dT%H:%M:%SZ}",
        "time_end": f"{stamps[-1]:%Y-%m-%dT%H:%M:%SZ}",
        "accept": "netcdf4",
    }
    url = f"{services.psl_url.rstrip('/')}/{file}.{year}.nc"
    cached = cache / "psl" / f"{file.partition('/')[2]}.{year}.{fingerprint(url, query)}.parquet"
    if cached.exists():
        return Fields.load(cached)
    wanted = Region(
        latitude=region.latitude,
        longitude=region.longitude,
        box=(len(longitudes), len(latitudes)),
        variables=(variable_of(file),),
        levels_hpa=LEVELS_HPA,
    )
    log.info("downloading %s.%d.nc", file, year)
    fields = fetch(
        url,
        query,
        lambda path: _validate(netcdf.read_fields(path, wanted), file, year, latitudes, longitudes),
        services,
        cache,
    )
    fields.save(cached)
    return fields


def fetch_fields(year: int, region: Region, services: Services, cache: Path) -> Fields:
    """The paper's 19 fields on the box around a site."""
    return merge({file: _subset(file, year, region, services, cache) for file in PREDICTOR_FILES})


def fetch_rain(year: int, region: Region, services: Services, cache: Path) -> tuple[pd.DataFrame, bool]:
    """Six-hour totals of `prate` at the nearest Gaussian point, and whether they are simulated."""
    fields = _subset(RAIN_FILE, year, region, services, cache)
    amount_mm = fields.values.iloc[:, 0].to_numpy(float) * STEP.total_seconds()
    amount_mm[(amount_mm < 0) & (amount_mm > -0.01)] = 0  # packing leaves zero a hair below itself
    ends = fields.values.index
    return pd.DataFrame({"start": ends - STEP, "end": ends, "amount_mm": amount_mm}), fields.simulated
