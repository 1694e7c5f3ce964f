"""The default predictors. Matchups, collocation and retrieval all get them here.

They need only the 11 and 12 µm channels, which work alike by day and night on every AVHRR/2-class imager, and
weather on fixed pressure levels, which any NWP file has.
"""

import functools

import numpy as np
import pandas as pd

from atmos_dagster.sources.profiles import Profiles

PREFIX = "x_"
REACH = 2  # pixels to each side
LEVELS_HPA = (950, 850, 700, 500, 250)


def _shifted(values: np.ndarray, axis: int) -> list[np.ndarray]:
    """Each position's neighbours along an axis that is padded by `REACH`."""
    return list(np.moveaxis(np.lib.stride_tricks.sliding_window_view(values, 2 * REACH + 1, axis), -1, 0))


def _over_window(combine: np.ufunc, padded: np.ndarray) -> np.ndarray:
    return functools.reduce(combine, _shifted(functools.reduce(combine, _shifted(padded, 0)), 1))


def neighbourhood(t11: np.ndarray, t12: np.ndarray, lines: np.ndarray, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """Texture and extremes of the 5 x 5 window around the given pixels, ignoring bad ones and the swath's edge."""
    first, last = max(0, lines.min() - REACH), lines.max() + REACH + 1
    a, b = (np.pad(each[first:last].astype(np.float32), REACH, constant_values=np.nan) for each in (t11, t12))
    good, own = ~np.isnan(a - b), (lines - first) * t11.shape[1] + pixels
    is_known = good[REACH:-REACH, REACH:-REACH].ravel()[own]
    count = np.where(is_known, _over_window(np.add, good.view(np.uint8)).ravel()[own], np.nan)
    found = {}
    for name, image in (("text_t11", a), ("text_t11t12", a - b)):
        values = np.where(good, image, 0).astype(float)
        mean, square = (_over_window(np.add, each).ravel()[own] / count for each in (values, values * values))
        found[name] = np.sqrt(np.maximum(square - mean * mean, 0)).astype(np.float32)
    # Positive floats sort as their bits do, so the extreme of both channels' bits is one pixel's pair.
    pairs = np.stack([b, a], axis=-1).view(np.uint64)[..., 0]
    for end, combine, neutral in (("warmest", np.maximum, 0), ("coldest", np.minimum, 2**64 - 1)):
        extreme = _over_window(combine, np.where(good, pairs, np.uint64(neutral))).ravel()[own]
        for name, values in zip(("t11", "t12"), extreme.view(np.float32).reshape(-1, 2).T[::-1], strict=True):
            found[f"{end}_{name}"] = np.where(is_known, values, np.float32("nan"))
    return found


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
