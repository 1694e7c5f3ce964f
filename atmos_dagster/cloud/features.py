"""The default predictors. Matchups, collocation and retrieval all get them here.

They need only the 11 and 12 µm channels, which work alike by day and night on every AVHRR/2-class imager, and
weather on fixed pressure levels, which any NWP file has.
"""

import itertools

import numpy as np
import pandas as pd

from atmos_dagster.sources.profiles import Profiles

PREFIX = "x_"
REACH = 2  # pixels to each side
LEVELS_HPA = (950, 850, 700, 500, 250)


def neighbourhood(t11: np.ndarray, t12: np.ndarray, lines: np.ndarray, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """Texture and extremes of the 5 x 5 window around the given pixels, ignoring bad ones and the swath's edge."""
    first, last = max(0, lines.min() - REACH), lines.max() + REACH + 1
    padded = [np.pad(image[first:last], REACH, constant_values=np.nan) for image in (t11, t12)]
    width = padded[0].shape[1]
    centres = (lines - first + REACH) * width + pixels + REACH
    own = np.array([image.ravel()[centres] for image in padded])
    warmest, coldest = own.copy(), own.copy()
    count, total, squares = np.zeros(len(lines), np.float32), np.zeros_like(own), np.zeros_like(own)
    for down, right in itertools.product(range(-REACH, REACH + 1), repeat=2):
        other = np.array([image.ravel()[centres + down * width + right] for image in padded])
        rise = other - own  # about the centre, so that single precision is enough
        rise[1] = rise[0] - rise[1]
        good = ~np.isnan(rise[1])
        rise = np.where(good, rise, 0)
        count += good
        total += rise
        squares += rise * rise
        np.copyto(warmest, other, where=good & (other[0] > warmest[0]))
        np.copyto(coldest, other, where=good & (other[0] < coldest[0]))
    count[count == 0] = np.nan
    texture = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    names = ("text_t11", "text_t11t12", "warmest_t11", "warmest_t12", "coldest_t11", "coldest_t12")
    return dict(zip(names, (*texture, *warmest, *coldest), strict=True))


def weather(table: pd.DataFrame, profiles: Profiles | None) -> pd.DataFrame:
    """From the NWP columns of a matchup table. Without profiles, its temperatures at single levels stand in."""
    columns = table.reindex(
        columns=["surface_hpa", "water_vapour_mm", "t_ground", *(f"t{each}" for each in LEVELS_HPA)]
    )
    if profiles is None:
        return columns
    levels = {f"t{each}": profiles.temperature_at(each) for each in LEVELS_HPA}
    return columns.assign(surface_hpa=profiles.pressure_hpa[:, 0], t_ground=profiles.temperature_k[:, 0], **levels)


def predictors(pixels: pd.DataFrame, nwp: pd.DataFrame) -> pd.DataFrame:
    """From the imager columns of a matchup table and `weather`, row by row. What they lack is NaN."""
    names = [
        "t11",
        "t12",
        "satz",
        "sunz",
        "text_t11",
        "text_t11t12",
        "warmest_t11",
        "warmest_t12",
        "coldest_t11",
        "coldest_t12",
    ]
    seen = {name: values.to_numpy() for name, values in pixels.reindex(columns=names).items()}
    columns = {name: seen[name] for name in ("t11", "satz", "sunz", "text_t11", "text_t11t12")}
    columns["t11_minus_t12"] = seen["t11"] - seen["t12"]
    for end in ("warmest", "coldest"):
        columns[f"{end}_t11_minus_t11"] = seen[f"{end}_t11"] - seen["t11"]
        columns[f"{end}_t11_minus_t12"] = seen[f"{end}_t11"] - seen[f"{end}_t12"]
    columns |= {str(name): values.to_numpy() for name, values in nwp.items()}
    columns |= {f"t11_minus_{name}": seen["t11"] - columns[name] for name in ("t_ground", "t850", "t500")}
    return pd.DataFrame(columns, pixels.index, dtype=np.float32).add_prefix(PREFIX)
