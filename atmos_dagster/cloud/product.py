"""The retrieval's output: CF netCDF in the layout of NWC SAF's CTTH product, and a quick-look picture."""

import re
from enum import IntFlag
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from atmos_dagster.files import atomic
from atmos_dagster.report.figures import new_figure
from atmos_dagster.sources.swath import Swath

LARGEST_PICTURE = 1500


class Flag(IntFlag):
    BAD_INPUT = 1
    CLEAR = 2
    OUTSIDE_TRAINING_RANGE = 4
    OTHER_INSTRUMENT = 8
    LIMITED_BY_SURFACE = 16
    ASSUMED_CLOUDY = 32


VARIABLES: dict[str, dict[str, Any]] = {
    "ctth_pres": {"units": "Pa", "standard_name": "air_pressure_at_cloud_top", "long_name": "cloud top pressure"},
    "ctth_pres_p05": {"units": "Pa", "long_name": "lower end of the 90% interval of cloud top pressure"},
    "ctth_pres_p95": {"units": "Pa", "long_name": "upper end of the 90% interval of cloud top pressure"},
    "ctth_alti": {"units": "m", "long_name": "cloud top height above the ground"},
    "cloud_top_altitude": {
        "units": "m",
        "standard_name": "cloud_top_altitude",
        "long_name": "cloud top height above sea level",
    },
    "ctth_tempe": {"units": "K", "standard_name": "air_temperature_at_cloud_top", "long_name": "cloud top temperature"},
    "cloud_probability": {"units": "1", "long_name": "probability of cloud, or the given cloud mask"},
    "quality_flag": {
        "long_name": "quality flag; 0 is a good retrieval",
        "flag_masks": np.array(list(Flag), np.uint8),
        "flag_meanings": " ".join(name.lower() for name in Flag.__members__),
    },
}
PLACES = {
    "lat": {"units": "degrees_north", "standard_name": "latitude"},
    "lon": {"units": "degrees_east", "standard_name": "longitude"},
}


def empty(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {name: np.full(shape, np.nan, np.float32) for name in VARIABLES} | {
        "quality_flag": np.zeros(shape, np.uint8)
    }


def _period(image: Swath) -> list[str]:
    return [f"{time:%Y%m%dT%H%M%S}{time.microsecond // 100_000}Z" for time in (image.times.min(), image.times.max())]


def file_name(source: Path, image: Swath | None) -> str:
    if image is None:
        return f"{source.name}.ctth.nc"
    platform = re.sub(r"[^a-z0-9]", "", image.platform.lower()) or "unknown"
    return f"S_NWC_CTTH_{platform}_{image.orbit:05}_{'_'.join(_period(image))}.nc"


def _quick_look(path: Path, found: dict[str, np.ndarray], simulated: bool) -> Path:
    stride = -(-max(found["ctth_pres"].shape) // LARGEST_PICTURE)
    hpa, flags = found["ctth_pres"][::stride, ::stride] / 100, found["quality_flag"][::stride, ::stride]
    figure, (axes,) = new_figure(height=4, width=10)
    if hpa.shape[1] == 1:
        axes.plot(np.arange(len(hpa)) * stride, hpa[:, 0], ".", markersize=3)
        axes.set(xlabel="Row", ylabel="hPa", ylim=(1050, 50))
    else:
        lines, pixels = found["ctth_pres"].shape
        shown = {"aspect": "auto", "interpolation": "nearest", "extent": (0, lines, pixels, 0)}
        axes.imshow((flags == Flag.BAD_INPUT).T, cmap="Greys", vmin=0, vmax=2.5, **shown)
        figure.colorbar(
            axes.imshow(hpa.T, cmap="viridis_r", vmin=100, vmax=1000, **shown), label="hPa"
        ).ax.invert_yaxis()
        axes.set(xlabel="Scan line (white: clear; grey: bad input)", ylabel="Pixel")
        axes.grid(False)
    axes.set_title("Cloud top pressure" + " (simulated model or input)" * simulated)
    with atomic(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
    return path


def write(path: Path, found: dict[str, np.ndarray], image: Swath | None, about: dict[str, Any]) -> list[Path]:
    attrs = {
        "Conventions": "CF-1.8",
        "title": "Cloud top pressure and height",
        "source": "atmos-dagster",
        "input_file": about["input"],
        "model": f"{about['champion']} {about['version']}",
        "model_instrument": " ".join(about["instruments"]) or "unknown",
        "model_training_data": "simulated" if about["simulated"] else "matchups",
    }
    if about["any_simulated"]:
        attrs["comment"] = "The model or its input is simulated, so these values are not measurements."
    if image:
        attrs |= dict(zip(("time_coverage_start", "time_coverage_end"), _period(image), strict=True))
        attrs |= {"platform": image.platform, "instrument": image.instrument or "unknown"}
    data, places = (
        {name: (("ny", "nx"), found[name], each) for name, each in names.items() if name in found}
        for names in (VARIABLES, PLACES)
    )
    dataset = xr.Dataset(data, places, attrs)
    with atomic(path) as temporary:
        dataset.to_netcdf(
            temporary, engine="netcdf4", encoding={name: {"zlib": True, "complevel": 1} for name in dataset.variables}
        )
    return [path, _quick_look(path.with_suffix(".png"), found, about["any_simulated"])]
