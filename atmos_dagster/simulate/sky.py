"""Clouds over a simple atmosphere, and what an AVHRR would see of them.

Up to three cloud layers emit by Planck's law and let through some of the radiance from below, less at 12 µm
than at 11 µm. Water vapour dims the surface, low clouds sit under inversions, and the sensor adds noise.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

DRY_GAS_OVER_GRAVITY = 29.27  # metres of thickness for each kelvin and e-fold of pressure
# NOAA-18: central wavenumber (1/cm), and the offset (K) and slope of the effective temperature
CHANNELS = {
    "t37": (2660.6468, 1.717348, 0.9971449),
    "t11": (928.73452, 0.546166, 0.998544),
    "t12": (834.08306, 0.398916, 0.998829),
}
C1, C2 = 1.1910427e-5, 1.4387752
CLOUD_ABSORPTION = {"t37": 0.35, "t11": 0.5, "t12": 0.6}  # for each unit of visible optical depth
VAPOUR_ABSORPTION = {"t37": 0.003, "t11": 0.008, "t12": 0.012}  # for each mm
NOISE_K = 0.12


def radiance(channel: str, kelvin: np.ndarray) -> np.ndarray:
    wavenumber, offset, slope = CHANNELS[channel]
    return C1 * wavenumber**3 / np.expm1(C2 * wavenumber / (offset + slope * kelvin))


def brightness_k(channel: str, seen: np.ndarray) -> np.ndarray:
    wavenumber, offset, slope = CHANNELS[channel]
    return (C2 * wavenumber / np.log1p(C1 * wavenumber**3 / seen) - offset) / slope


class Air:
    """The weather at some places: a smooth function of position and time, so that all files agree on it."""

    def __init__(self, latitude: np.ndarray, longitude: np.ndarray, time: pd.Timestamp) -> None:
        lat, lon, days = np.radians(latitude), np.radians(longitude), time.to_julian_date() % 1000

        def wave(zonal: int, meridional: int, speed: float) -> np.ndarray:
            return np.sin(zonal * lon - speed * days) * np.cos(meridional * lat + zonal) * np.cos(lat)

        self.surface_m = 5000 * np.maximum(wave(3, 4, 0) - 0.25, 0)
        sea_level_k = 301 - 48 * np.sin(lat) ** 2 + 6 * wave(5, 3, 0.9)
        self.surface_k = sea_level_k - 0.0055 * self.surface_m
        self.surface_hpa = (1013 + 12 * wave(6, 5, 1.1)) * np.exp(
            -self.surface_m / (DRY_GAS_OVER_GRAVITY * self.surface_k)
        )
        self.tropopause_hpa = 105 + 190 * np.sin(lat) ** 2 + 20 * wave(5, 3, 0.9)
        self.exponent = 0.185 - 0.035 * np.sin(lat) ** 2 + 0.012 * wave(4, 6, 0.7)  # of T against p: the lapse rate
        self.inversion_k = 14 * np.maximum(wave(4, 7, 0.5), 0)
        self.water_vapour_mm = 42 * np.exp(0.06 * (self.surface_k - 300)) * (1 + 0.35 * wave(7, 4, 1.3))

    def temperature_k(self, pressure_hpa: np.ndarray) -> np.ndarray:
        """Any leading axes of `pressure_hpa` are levels."""
        share = np.maximum(pressure_hpa, self.tropopause_hpa) / self.surface_hpa
        inversion = self.inversion_k * np.interp(share, [0.6, 0.85, 0.89], [0, 1, 0])
        return (
            self.surface_k * share**self.exponent
            + inversion
            + 6 * np.log(np.maximum(self.tropopause_hpa / pressure_hpa, 1))
        )

    def height_m(self, pressure_hpa: np.ndarray) -> np.ndarray:
        """Above sea level, by the hypsometric equation."""
        depth = np.log(self.surface_hpa / pressure_hpa)
        mean_k = (
            sum(self.temperature_k(self.surface_hpa * np.exp(-depth * (step + 0.5) / 12)) for step in range(12)) / 12
        )
        return self.surface_m + DRY_GAS_OVER_GRAVITY * mean_k * depth

    def humidity(self, pressure_hpa: np.ndarray) -> np.ndarray:
        """In kg/kg, falling with the cube of pressure so that the column holds `water_vapour_mm`."""
        return 4 * 9.80665 * self.water_vapour_mm / (100 * self.surface_hpa) * (pressure_hpa / self.surface_hpa) ** 3


@dataclass(frozen=True)
class Scene:
    """Images of (line, pixel). `tops_hpa` and `depths` have a leading axis for the high, middle and low layer."""

    latitude: np.ndarray
    longitude: np.ndarray
    times: pd.DatetimeIndex
    tops_hpa: np.ndarray
    depths: np.ndarray
    skin_k: np.ndarray
    images: dict[str, np.ndarray]


def observe(start: pd.Timestamp, lines: int, pixels: int, seed: int, latitude: float | None = None) -> Scene:
    """A stretch of a polar orbit with 4 km pixels, from `latitude` or a random one, at a random longitude."""
    random = np.random.default_rng(seed)

    def noise(scale: float) -> np.ndarray:
        margin = int(3 * scale)
        smooth = gaussian_filter(
            random.standard_normal((lines + 2 * margin, pixels + 2 * margin), np.float32), scale, truncate=3
        )
        return smooth[margin:-margin, margin:-margin] * 2 * np.sqrt(np.pi) * scale

    angle = np.radians((random.uniform(-180, 180) if latitude is None else latitude) + 0.036 * np.arange(lines))[
        :, None
    ]
    lat = np.broadcast_to(np.degrees(np.arcsin(0.98 * np.sin(angle))), (lines, pixels))
    across = np.arange(pixels) - pixels // 2
    lon = (
        random.uniform(-180, 180) - 0.008 * np.arange(lines)[:, None] + 0.036 * across / np.cos(np.radians(lat)) + 180
    ) % 360 - 180
    air, times = Air(lat, lon, start), start + pd.to_timedelta(np.arange(lines) / 2, unit="s")
    # A narrow strip stands for the lidar's track, which wanders across the imager's swath.
    satz = np.abs(0.3 * across + (pixels < 50) * 62 * np.sin(np.arange(lines)[:, None] / 300 + seed))
    sunz = np.degrees(np.arccos(np.cos(np.radians(lat)) * np.cos(np.radians(lon + 15 * start.hour - 180))))
    sun = np.maximum(np.cos(np.radians(sunz)), 0)
    capped = air.inversion_k > 2
    tops_hpa = np.array([
        air.tropopause_hpa + (430 - air.tropopause_hpa) * (0.45 + 0.22 * noise(9)).clip(0, 1),
        air.surface_hpa * (0.56 + 0.05 * noise(7)).clip(0.45, 0.67),
        air.surface_hpa * np.where(capped, 0.89 + 0.008 * noise(4), 0.82 + 0.05 * noise(4)).clip(0.69, 0.97),
    ])  # fmt: skip
    depths = np.array([
        thick * np.maximum(noise(size) + rough * noise(1) - rare, 0) ** 1.5
        for thick, size, rough, rare in ((3, 10, 0.08, 0.45), (9, 7, 0.15, 0.8), (12, 6, 0.4, 0.1))
    ])  # fmt: skip
    depths[depths < 0.05] = 0
    skin_k = air.surface_k + (air.surface_m > 0) * (9 * sun - 3) + noise(3)
    path, images = 1 / np.cos(np.radians(satz.clip(0, 70))), {"satz": satz, "sunz": sunz}
    for channel in CHANNELS:
        clear = np.exp(-VAPOUR_ABSORPTION[channel] * air.water_vapour_mm * path)
        seen = clear * 0.99 * radiance(channel, skin_k) + (1 - clear) * radiance(channel, air.surface_k - 12)
        for top_hpa, depth in zip(tops_hpa[::-1], depths[::-1], strict=True):
            passed = np.exp(-CLOUD_ABSORPTION[channel] * depth * path)
            seen = passed * seen + (1 - passed) * radiance(
                channel, air.temperature_k(top_hpa + 15)
            )  # from within the cloud
        images[channel] = brightness_k(channel, seen) + random.normal(0, NOISE_K, seen.shape)
    albedo = 0.06 + 0.85 * depths.sum(axis=0) / (depths.sum(axis=0) + 7)
    images["t37"] += 25 * sun * albedo
    images |= {name: np.where(sunz < 88, gain * albedo, np.nan) for name, gain in (("r06", 100), ("r09", 94))}
    return Scene(lat, lon, times, tops_hpa, depths, skin_k, images)
