"""Weather systems that grow, travel east and decay, and the rain that they bring.

The flow is a sum of waves whose amplitudes drift at random, so any time and place can be computed alone and
neighbouring requests agree. Air rises where the flow is turning cyclonic, rising and poleward-moving air is
moist, and it rains where moist air rises. Showers too small for the grid add rain that no field reveals.
"""

from functools import cache

import numpy as np
import pandas as pd

WAVES = 60
MEMORY_DAYS = 2.5
EPOCH = pd.Timestamp("1900-01-01")
MEAN_HEIGHT_M = {1000: 110, 925: 780, 850: 1480, 700: 3050, 600: 4250, 500: 5650, 400: 7250, 300: 9250}
UNITS = {"uwnd": "m/s", "vwnd": "m/s", "hgt": "m", "rhum": "%", "shum": "kg/kg", "slp": "Pascals", "prate": "Kg/m^2/s"}
FLOW, MOISTURE, SHOWERS = range(3)
SURFACE_HPA = 995


@cache
def _waves(system: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Zonal and meridional wavenumbers, and frequencies in radians a day."""
    random = np.random.default_rng(system)
    zonal = random.integers(4, 15, WAVES) * (5 if system == SHOWERS else 1)
    return zonal, random.uniform(-14, 14, WAVES), zonal * np.radians(random.normal(11, 3, WAVES))


def _amplitudes(system: int, days: np.ndarray) -> np.ndarray:
    """Complex amplitudes by time and wave, eased between seeded random values."""
    position = days / (0.25 if system == SHOWERS else MEMORY_DAYS)
    knots = np.floor(position).astype(int)
    needed, where = np.unique(np.concatenate([knots, knots + 1]), return_inverse=True)
    drawn = np.array([np.random.default_rng([system, knot]).standard_normal(2 * WAVES) for knot in needed]).view(
        complex
    )
    before, after = np.split(drawn[where], 2)
    angle = (position - knots)[:, None] * np.pi / 2
    return (before * np.cos(angle) + after * np.sin(angle)) * np.exp(-1j * np.outer(days, _waves(system)[2]))


class Atmosphere:
    """The state at `times` on a grid. Every field has the shape (time, latitude, longitude)."""

    def __init__(self, times: pd.DatetimeIndex, latitudes: np.ndarray, longitudes: np.ndarray) -> None:
        self.times, self.latitudes, self.longitudes = times, latitudes, longitudes
        days = ((times - EPOCH) / pd.Timedelta(days=1)).to_numpy()
        self._amplitudes = {system: _amplitudes(system, days) for system in (FLOW, MOISTURE)}
        self._days = days
        self._sine = np.sin(np.radians(latitudes))[:, None]
        self._summer = -np.cos(2 * np.pi * (times.day_of_year.to_numpy() - 20) / 365.25)[:, None, None] * self._sine

    def _pattern(self, system: int, gain: np.ndarray | complex = 1, level_hpa: float = 700) -> np.ndarray:
        """A sum of waves with about unit variance. Troughs lean west with height."""
        zonal, meridional, _ = _waves(system)
        along, across = (
            np.exp(1j * np.outer(number, np.radians(degrees)))
            for number, degrees in ((zonal, self.longitudes), (meridional, self.latitudes))
        )
        amplitudes = self._amplitudes[system] * gain * np.exp(1j * (700 - level_hpa) / 600)
        if len(amplitudes) == 1:  # one global field: far cheaper without each wave's whole map
            return ((across.T * amplitudes) @ along).real[None] / np.sqrt(WAVES)
        return np.tensordot(amplitudes, across[:, :, None] * along[:, None], 1).real / np.sqrt(WAVES)

    def _ascent(self) -> np.ndarray:
        zonal, meridional, _ = _waves(FLOW)
        return self._pattern(FLOW, (zonal**2 + meridional**2) / 170 * (0.8j - 0.6))

    def field(self, name: str, level_hpa: float = SURFACE_HPA) -> np.ndarray:
        zonal, meridional, _ = _waves(FLOW)
        strength = (1 + (1000 - level_hpa) / 600) * (1 - 0.25 * self._summer)
        match name:
            case "slp":
                return 101_300 + 750 * strength * self._pattern(FLOW, 1, level_hpa)
            case "hgt":
                mean_m = MEAN_HEIGHT_M.get(int(level_hpa), 9250 + 6400 * np.log(300 / level_hpa))
                warmth = 1 + 0.025 * self._summer - 0.09 * (self._sine**2 - 0.4)
                return mean_m * warmth + 60 * strength * self._pattern(FLOW, 1, level_hpa)
            case "uwnd":
                return (1000 - level_hpa) / 35 + 5 * strength * self._pattern(FLOW, -1j * meridional / 8, level_hpa)
            case "vwnd":
                return 5 * strength * self._pattern(FLOW, 1j * zonal / 9, level_hpa)
            case "rhum":
                moistness = level_hpa / 500 - 1.1 + 0.7 * self._ascent() + 0.7 * self._pattern(MOISTURE, 1, level_hpa)
                return 100 / (1 + np.exp(-moistness))
            case "shum":
                saturation = 0.022 * (level_hpa / 1000) ** 3 * np.exp(0.7 * self._summer - 1.9 * self._sine**2)
                return self.field("rhum", level_hpa) / 100 * saturation
            case "air":
                return 220 + level_hpa / 14 + 10 * self._summer - 25 * self._sine**2 + self.field("vwnd", level_hpa) / 2
            case "prate":
                return self.rain_mm() / 21_600
        raise KeyError(name)

    def rain_mm(self, showers: bool = True) -> np.ndarray:
        """The total of the six hours that start at each time. A weather model does not see the showers."""
        midway = Atmosphere(self.times + pd.Timedelta(hours=3), self.latitudes, self.longitudes)
        midway._amplitudes[SHOWERS] = _amplitudes(SHOWERS, midway._days)
        forcing = 0.6 * midway._ascent() + (midway.field("rhum", 700) - 55) / 45
        forcing += 0.75 * midway._pattern(SHOWERS) if showers else 0.3
        return 4 * np.maximum(forcing - 0.65, 0) ** 1.5 * (1 + 0.3 * self._summer)
