"""Simulated scenes in the real formats: atrain_match, CALIOP layers, PPS level 1c, and NWP in ERA5's layout."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from atmos_dagster.cloud.features import neighbourhood
from atmos_dagster.files import atomic
from atmos_dagster.simulate.sky import Air, Scene, observe
from atmos_dagster.sources.netcdf import SIMULATED_SOURCE

NWP_LEVELS_HPA = (1000, 950, 925, 900, 850, 800, 700, 600, 500, 400, 300, 250, 200, 150, 100, 70, 50)
SUBTYPES = np.array([6, 5, 2])  # of the high, middle and low layer
FIRST_ORBIT = pd.Timestamp("2009-03-01")


def _lidar(scene: Scene) -> tuple[dict[str, np.ndarray], Air]:
    """What CALIOP reports under the swath's middle, by its own names, and the air there."""
    middle = scene.latitude.shape[1] // 2
    air = Air(scene.latitude[:, middle], scene.longitude[:, middle], scene.times[0])
    tops_hpa, depths = scene.tops_hpa[:, :, middle], scene.depths[:, :, middle]
    seen = (depths > 0) & (np.cumsum(depths, axis=0) - depths < 3)  # the beam dies in thick cloud
    order = np.argsort(~seen, axis=0, kind="stable")

    def layers(values: np.ndarray, fill: float = -9999) -> np.ndarray:
        found = np.take_along_axis(np.where(seen, values, fill), order, axis=0).T
        return np.pad(found, ((0, 0), (0, 7)), constant_values=fill)

    return {
        "Number_Layers_Found": seen.sum(axis=0)[:, None].astype(np.int8),
        "Layer_Top_Pressure": layers(tops_hpa).astype(np.float32),
        "Layer_Top_Altitude": layers(air.height_m(tops_hpa) / 1000).astype(np.float32),
        "Feature_Classification_Flags": layers(2 + (SUBTYPES[:, None] << 9), 1).astype(np.uint16),
        "Feature_Optical_Depth_532": layers(np.minimum(depths, 5)).astype(np.float32),
        "Latitude": scene.latitude[:, middle, None].astype(np.float32),
        "Longitude": scene.longitude[:, middle, None].astype(np.float32),
    }, air


def _imager_group(scene: Scene, air: Air, cloud_hpa: np.ndarray) -> dict[str, np.ndarray]:
    lines, middle = np.arange(len(scene.times)), scene.latitude.shape[1] // 2
    images = {name: image.astype(np.float32) for name, image in scene.images.items()}
    own, pixels = {name: image[:, middle] for name, image in images.items()}, np.full(len(lines), middle)
    # Sixty levels that follow the ground below and are the same everywhere near the top, as a model's do.
    sigma = np.linspace(0.996, 0.004, 60)[:, None] ** 1.3
    levels_hpa = 1013 * sigma + (air.surface_hpa - 1013) * np.interp(sigma, [0.15, 1], [0, 1])
    colder_k, is_land = scene.skin_k[:, middle] - own["t11"], air.surface_m > 0
    guess_hpa = np.where(
        cloud_hpa > 0, air.surface_hpa * (own["t11"] / air.surface_k).clip(0.7, 0.99) ** (1 / air.exponent), np.nan
    )
    return {
        "latitude": scene.latitude[:, middle], "longitude": scene.longitude[:, middle],
        **{f"bt{name[1:]}micron": own[name] for name in ("t11", "t12", "t37")},
        **{f"{name}micron": own[name] for name in ("r06", "r09")}, "satz": own["satz"], "sunz": own["sunz"],
        **neighbourhood(images["t11"], images["t12"], lines, pixels),
        "text_t37": images["t37"].std(axis=1), "text_r06": images["r06"].std(axis=1),
        "thr_t11ts": -2 - 0.1 * air.water_vapour_mm, "thr_t11t12": 0.5 + 0.05 * air.water_vapour_mm,
        "emis1": np.where(is_land, 0.9, 0.97), "fractionofland": is_land * 1.0, "elevation": air.surface_m,
        "surftemp": scene.skin_k[:, middle], "ciwv": air.water_vapour_mm,
        **{f"t{level}": air.temperature_k(np.minimum(level, air.surface_hpa)) for level in (500, 700, 850, 950)},
        "ttro": air.temperature_k(air.tropopause_hpa), "ptro": 100 * air.tropopause_hpa, "psur": 100 * air.surface_hpa,
        "cloudtype": np.digitize(colder_k, [5, 15, 30, 50]) + 4.0,
        "cloudtype_conditions": (own["sunz"] > 88) + 2.0 * is_land,
        "cloudtype_quality": 8.0 + 8 * (colder_k < 7), "cloudtype_status": 1.0 * (air.inversion_k > 2),
        "ctth_pressure": 100 * guess_hpa, "ctth_height": air.height_m(guess_hpa) - air.surface_m,
        "segment_nwp_pressure": levels_hpa.T, "segment_nwp_temp": air.temperature_k(levels_hpa).T,
        "segment_nwp_geoheight": air.height_m(levels_hpa).T,
        "segment_nwp_surfacePressure": air.surface_hpa, "segment_nwp_surfaceGeoHeight": air.surface_m,
        "segment_nwp_surfaceLandTemp": np.where(is_land, scene.skin_k[:, middle], np.nan),
    }  # fmt: skip


def write_atrain(path: Path, scene: Scene) -> None:
    lidar, air = _lidar(scene)
    depths = lidar["Feature_Optical_Depth_532"]
    with atomic(path) as temporary, h5py.File(temporary, "w") as file:
        file.attrs["source"] = SIMULATED_SOURCE
        for name, values in lidar.items():
            file[f"calipso/{name.lower()}"] = values.squeeze()
        file["calipso/total_optical_depth_5km"] = np.where(depths[:, 0] > 0, depths.clip(0).sum(axis=1), -9)
        for name, values in _imager_group(scene, air, lidar["Layer_Top_Pressure"][:, 0]).items():
            file[f"pps/{name}"] = np.nan_to_num(values, nan=-9).astype(np.float32)


def write_matchups(folder: Path, orbits: int, rows_each: int) -> None:
    """About seven rows in ten are cloudy, so 118 orbits of 7,000 rows come to the paper's size."""
    for orbit in range(orbits):
        start = FIRST_ORBIT + pd.Timedelta(hours=31 * orbit)
        name = f"5km_noaa18_{start:%Y%m%d_%H%M}_{orbit:05}_caliop_avhrr_match.h5"
        write_atrain(folder / name, observe(start, rows_each, 5, seed=orbit))


def write_caliop(path: Path, scene: Scene, later: pd.Timedelta) -> None:
    """A cloud layer file of a pass that comes `later` than the imager's."""
    from pyhdf.SD import SD, SDC  # an extra

    times = scene.times + later
    stamps = times.strftime("%y%m%d").astype(int) + (times - times.normalize()) / pd.Timedelta(days=1)
    types = {"int8": SDC.INT8, "uint16": SDC.UINT16, "float32": SDC.FLOAT32, "float64": SDC.FLOAT64}
    with atomic(path) as temporary:
        file = SD(str(temporary), SDC.WRITE | SDC.CREATE)
        file.source = SIMULATED_SOURCE
        for name, values in (_lidar(scene)[0] | {"Profile_UTC_Time": stamps.to_numpy()[:, None]}).items():
            dataset = file.create(name, types[values.dtype.name], values.shape)
            dataset[:] = values
            dataset.endaccess()
        file.end()


def write_level1c(path: Path, scene: Scene) -> None:
    tags = {
        "t11": "ch_tb11",
        "t12": "ch_tb12",
        "t37": "ch_tb37",
        "r06": "ch_r06",
        "satz": "satzenith",
        "sunz": "sunzenith",
    }
    dataset = xr.Dataset(attrs={"source": SIMULATED_SOURCE, "platform": "NOAA-18", "instrument": "avhrr"})
    for at, (name, tag) in enumerate(tags.items()):
        packing = {
            "dtype": "int16",
            "scale_factor": np.float32(0.01),
            "add_offset": np.float32(273.15 * name.startswith("t")),
            "_FillValue": -32767,
        }
        dataset[f"image{at}" if tag.startswith("ch_") else tag] = xr.Variable(
            ("time", "y", "x"), scene.images[name][None], {"id_tag": tag}, packing
        )
    for name, values in (("lat", scene.latitude), ("lon", scene.longitude)):
        dataset[name] = xr.Variable(("y", "x"), values.astype(np.float32), encoding={"_FillValue": -999})
    dataset["scanline_timestamps"] = ("y", scene.times.as_unit("ms").asi8, {"units": "milliseconds since 1970-01-01"})
    dataset["qual_flags"] = (
        ("y", "flags"),
        np.pad(np.arange(len(scene.times), dtype=np.int32)[:, None], ((0, 0), (0, 6))),
    )
    with atomic(path) as temporary:
        dataset.to_netcdf(temporary, engine="netcdf4")


def write_nwp(path: Path, times: list[pd.Timestamp], step_degrees: float = 1.5) -> None:
    """The whole globe on pressure levels, with the surface pressure."""
    latitude, longitude = np.arange(90, -90.1, -step_degrees), np.arange(0, 360, step_degrees)
    airs = [Air(latitude[:, None], longitude[None], time) for time in times]
    levels, surface = np.array(NWP_LEVELS_HPA, float)[:, None, None], ("valid_time", "latitude", "longitude")
    aloft = (surface[0], "pressure_level", *surface[1:])
    fields = {
        "t": (aloft, [air.temperature_k(levels) for air in airs], {"units": "K"}),
        "z": (aloft, [9.80665 * air.height_m(levels) for air in airs], {"units": "m**2 s**-2"}),
        "q": (aloft, [air.humidity(np.minimum(levels, air.surface_hpa)) for air in airs], {"units": "kg kg**-1"}),
        "sp": (surface, [100 * air.surface_hpa for air in airs], {"units": "Pa"}),
    }
    axes = {
        "valid_time": times,
        "pressure_level": ("pressure_level", levels.ravel(), {"units": "hPa"}),
        "latitude": latitude,
        "longitude": longitude,
    }
    with atomic(path) as temporary:
        xr.Dataset(fields, axes, {"source": SIMULATED_SOURCE}).astype(np.float32).to_netcdf(temporary, engine="netcdf4")


def write_demo_inputs(folder: Path) -> None:
    start = pd.Timestamp("2009-06-01 12:00")
    write_matchups(folder / "matchups", orbits=16, rows_each=800)
    write_level1c(
        folder / "S_NWC_avhrr_noaa18_20790_20090601T1200000Z_20090601T1205000Z.nc", observe(start, 600, 409, 99, 25)
    )
    write_nwp(folder / "nwp.nc", [start])  # last, so that it marks the inputs as complete
