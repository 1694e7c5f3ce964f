"""Atmospheric profiles, and the way from pressure to height."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

PREFIXES = ("pressure", "temperature", "height")
COLUMNS_PATTERN = rf"^({'|'.join(PREFIXES)})_level_\d+$"


def _along(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, index[:, None], axis=1)[:, 0]


def interpolate(levels_hpa: np.ndarray, values: np.ndarray, pressure_hpa: np.ndarray) -> np.ndarray:
    """Linear in log pressure, for (row, level) arrays that start at the ground. Beyond their ends, extrapolated."""
    upper = (levels_hpa >= pressure_hpa[:, None]).sum(axis=1).clip(1, levels_hpa.shape[1] - 1)
    below, above = _along(levels_hpa, upper - 1), _along(levels_hpa, upper)
    share = np.log(below / pressure_hpa) / np.maximum(np.log(below / above), 1e-6)
    return _along(values, upper - 1) + share * (_along(values, upper) - _along(values, upper - 1))


@dataclass(frozen=True)
class Profiles:
    """Arrays of (row, level) whose first level is the surface. Heights are above sea level."""

    pressure_hpa: np.ndarray
    temperature_k: np.ndarray
    height_m: np.ndarray

    @classmethod
    def above_surface(
        cls,
        pressure_hpa: np.ndarray,
        temperature_k: np.ndarray,
        height_m: np.ndarray,
        surface_hpa: np.ndarray,
        surface_m: np.ndarray,
    ) -> Self:
        """From levels that start lowest. Any under the ground collapse onto the surface; an unknown surface
        pressure is the lowest level's, and an unknown surface height follows from the levels."""
        surface_hpa = np.where(np.isnan(surface_hpa), pressure_hpa[:, 0], surface_hpa)
        surface_m = np.where(np.isnan(surface_m), interpolate(pressure_hpa, height_m, surface_hpa), surface_m)
        surface_k = interpolate(pressure_hpa, temperature_k, surface_hpa)
        buried = pressure_hpa >= surface_hpa[:, None]
        pairs = ((surface_hpa, pressure_hpa), (surface_k, temperature_k), (surface_m, height_m))
        return cls(
            *(
                np.column_stack([first, np.where(buried, first[:, None], rest)]).astype(np.float32)
                for first, rest in pairs
            )
        )

    @classmethod
    def of_matchups(cls, table: pd.DataFrame) -> Self | None:
        levels = [table.filter(regex=rf"^{prefix}_level_").to_numpy() for prefix in PREFIXES]
        if not levels[0].shape[1]:
            return None
        surface = table.reindex(columns=["surface_hpa", "surface_m"]).to_numpy().T
        return cls.above_surface(levels[0], levels[1], levels[2], *surface)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.pressure_hpa[rows], self.temperature_k[rows], self.height_m[rows])

    def _within(self, pressure_hpa: np.ndarray | float) -> np.ndarray:
        return np.clip(pressure_hpa, self.pressure_hpa[:, -1], self.pressure_hpa[:, 0])

    def height_at(self, pressure_hpa: np.ndarray) -> np.ndarray:
        """Never under the ground. Above the top level, the top layer's thickness carries on."""
        return interpolate(self.pressure_hpa, self.height_m, np.minimum(pressure_hpa, self.pressure_hpa[:, 0]))

    def temperature_at(self, pressure_hpa: np.ndarray | float) -> np.ndarray:
        return interpolate(self.pressure_hpa, self.temperature_k, self._within(pressure_hpa))

    def pressure_matching(self, temperature_k: np.ndarray) -> np.ndarray:
        """The classic retrieval: the lowest place as cold as the cloud, or else the tropopause."""
        troposphere = np.where(self.pressure_hpa >= 70, self.temperature_k, np.inf)
        cold_enough = troposphere <= temperature_k[:, None]
        upper = np.where(cold_enough.any(axis=1), cold_enough.argmax(axis=1), troposphere.argmin(axis=1))
        lower = np.maximum(upper - 1, 0)
        warm_k, cold_k = _along(self.temperature_k, lower), _along(self.temperature_k, upper)
        share = ((warm_k - temperature_k) / np.maximum(warm_k - cold_k, 1e-3)).clip(0, 1)
        below_hpa = _along(self.pressure_hpa, lower)
        return below_hpa * (_along(self.pressure_hpa, upper) / below_hpa) ** share


def level_columns(pressure_hpa: np.ndarray, temperature_k: np.ndarray, height_m: np.ndarray) -> dict[str, np.ndarray]:
    """Profiles as the columns of a matchup table, level 0 lowest."""
    profiles = zip(PREFIXES, (pressure_hpa, temperature_k, height_m), strict=True)
    return {f"{prefix}_level_{at:03}": level for prefix, values in profiles for at, level in enumerate(values.T)}
