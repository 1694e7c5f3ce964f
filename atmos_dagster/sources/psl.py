"""NCEP/NCAR Reanalysis 1 from NOAA PSL's subset service, one request for each variable and year."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from atmos_dagster.config import Region, Services
from atmos_dagster.errors import InputError
from atmos_dagster.files import fingerprint, is_intact, locked, seal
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
FIELDS = sum(len(LEVELS_HPA) if file.startswith("pressure") else 1 for file in PREDICTOR_FILES)
RAIN_FILE = "surface_gauss/prate.sfc.gauss"
# The archive masks the time of a few records; a reply that lacks more was cut short.
MIN_SHARE_OF_VALUES = 0.98
MOST_SHARED_POINTS = 600  # a reply of about 60 MB
Box = tuple[np.ndarray, np.ndarray]  # latitudes, south first, and longitudes, west first


def variable_of(file: str) -> str:
    return file.partition("/")[2].partition(".")[0]


def stamps_of(year: int) -> pd.DatetimeIndex:
    return pd.date_range(f"{year}-01-01", min(pd.Timestamp(f"{year}-12-31 18:00"), LAST_STAMP), freq=STEP)


def grid_of(file: str) -> tuple[np.ndarray, np.ndarray]:
    return (GAUSSIAN_LATITUDES, GAUSSIAN_LONGITUDES) if file == RAIN_FILE else (LATITUDES, LONGITUDES)


def box_around(region: Region, file: str) -> Box:
    (latitudes, longitudes), (columns, rows) = grid_of(file), (1, 1) if file == RAIN_FILE else region.box
    return (
        latitudes[box_positions(latitudes - region.latitude, rows)],
        longitudes[box_positions(east_of(longitudes, region.longitude), columns)],
    )


def _is_on(catalogue: pd.DataFrame, box: Box) -> np.ndarray:
    north, east = (catalogue[name].to_numpy(float)[:, None] for name in ("latitude", "longitude"))
    return (np.abs(north - box[0]) < 0.01).any(axis=1) & (np.abs(east_of(east - box[1], 0)) < 0.01).any(axis=1)


def _validate(fields: Fields, file: str, year: int, box: Box) -> Fields:
    wanted = len(box[0]) * len(box[1]) * (len(LEVELS_HPA) if file.startswith("pressure") else 1)
    if (found := _is_on(fields.catalogue, box).sum()) != wanted:
        raise InputError(f"the reply holds {found} of the {wanted} points and levels asked for")
    stamps = stamps_of(year) + (STEP if file == RAIN_FILE else pd.Timedelta(0))
    values = fields.values.reindex(stamps)
    share = values.notna().to_numpy().mean()
    if share < MIN_SHARE_OF_VALUES:
        raise InputError(f"the reply holds {share:.0%} of the year's six-hourly values")
    return replace(fields, values=values.dropna(how="all").rename_axis("time"))


def _spanning(regions: Sequence[Region], file: str) -> Box:
    """The smallest box that holds those of all the regions, and that the service can cut."""
    boxes, origin = [box_around(each, file) for each in regions], regions[0].longitude
    latitudes, longitudes = grid_of(file)
    north, east = np.concatenate([box[0] for box in boxes]), east_of(np.concatenate([box[1] for box in boxes]), origin)
    longitudes = longitudes[np.argsort(east_of(longitudes, origin))]
    within = (east_of(longitudes, origin) >= east.min()) & (east_of(longitudes, origin) <= east.max())
    if file == RAIN_FILE and north.min() == north.max():  # a box of one Gaussian row is answered with a 500
        north = latitudes[np.argsort(np.abs(latitudes - north[0]))[:2]]
    return latitudes[(latitudes >= north.min()) & (latitudes <= north.max())][::-1], longitudes[within]


def _sharing(region: Region, others: Sequence[Region]) -> list[Region]:
    """The region, and those others whose boxes overlap enough for one request to be smaller than two."""

    def points(*regions: Region) -> int:
        return math.prod(map(len, _spanning(regions, PREDICTOR_FILES[0])))

    group = [region]
    for other in others:
        if points(*group, other) <= min(points(*group) + points(other), max(MOST_SHARED_POINTS, points(*group))):
            group.append(other)
    return group


def _download(url: str, file: str, year: int, box: Box, services: Services, cache: Path) -> Fields:
    (latitudes, longitudes), stamps = box, stamps_of(year)
    # Across longitude 0 the reply's labels count from `west`, so the edges must be exactly the grid's.
    west, east = longitudes[0], longitudes[-1]
    query = {
        "var": variable_of(file),
        "north": f"{latitudes[-1]:.3f}",
        "south": f"{latitudes[0]:.3f}",
        "west": f"{west - 360 if west > east else west:.3f}",
        "east": f"{east:.3f}",
        "horizStride": "1",
        "time_start": f"{stamps[0]:%Y-%m-%dT%H:%M:%SZ}",
        "time_end": f"{stamps[-1]:%Y-%m-%dT%H:%M:%SZ}",
        "accept": "netcdf4",
    }
    wanted = Region.model_construct(
        latitude=latitudes[len(latitudes) // 2], longitude=longitudes[len(longitudes) // 2],
        box=(len(longitudes), len(latitudes)), variables=(variable_of(file),), levels_hpa=LEVELS_HPA,
    )  # fmt: skip
    log.info("downloading %s.%d.nc", file, year)
    return fetch(url, query, lambda path: _validate(netcdf.read_fields(path, wanted), file, year, box), services, cache)


def _holds(cached: Path, box: Box) -> bool:
    """A cached file's name ends in its southern and northern latitude, its western longitude and its width."""
    south, north, west, width = map(float, cached.stem.split("_")[-4:])
    return south <= box[0][0] + 0.01 and box[0][-1] - 0.01 <= north and bool(((box[1] - west) % 360 <= width).all())


def _subset(file: str, year: int, regions: Sequence[Region], services: Services, cache: Path) -> Fields:
    """The first region's part of any cached reply that holds it, else of a new one for all the regions."""
    url, own, folder = f"{services.psl_url.rstrip('/')}/{file}.{year}.nc", box_around(regions[0], file), cache / "psl"
    prefix = f"{file.partition('/')[2]}.{year}.{fingerprint(url)[:8]}"
    with locked(cache / "psl.lock"):
        if cached := next((each for each in folder.glob(f"{prefix}_*") if _holds(each, own) and is_intact(each)), None):
            fields = Fields.load(cached)
        else:
            north, east = box = _spanning(regions, file)
            fields = _download(url, file, year, box, services, cache)
            edges = f"{north[0]:.3f}_{north[-1]:.3f}_{east[0]:.3f}_{(east[-1] - east[0]) % 360:.3f}"
            seal(fields.save(folder / f"{prefix}_{edges}.parquet"))
    catalogue = fields.catalogue[_is_on(fields.catalogue, own)].reset_index(drop=True)
    return Fields(fields.values[catalogue["column"]], catalogue, fields.simulated)


def fetch_fields(year: int, region: Region, services: Services, cache: Path, others: Sequence[Region] = ()) -> Fields:
    """The paper's 19 fields on the box around a site. `others` may share the download."""
    regions = _sharing(region, others)
    return merge({file: _subset(file, year, regions, services, cache) for file in PREDICTOR_FILES})


def fetch_rain(
    year: int, region: Region, services: Services, cache: Path, others: Sequence[Region] = ()
) -> tuple[pd.DataFrame, bool]:
    """Six-hour totals of `prate` at the nearest Gaussian point, and whether they are simulated."""
    fields = _subset(RAIN_FILE, year, _sharing(region, others), services, cache)
    amount_mm = fields.values.iloc[:, 0].to_numpy(float) * STEP.total_seconds()
    amount_mm[(amount_mm < 0) & (amount_mm > -0.01)] = 0  # packing leaves zero a hair below itself
    ends = fields.values.index
    return pd.DataFrame({"start": ends - STEP, "end": ends, "amount_mm": amount_mm}), fields.simulated
