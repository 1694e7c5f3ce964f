"""Fields that a forecaster would derive: humidity, geostrophic wind, vorticity and the transport of moisture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from atmos_dagster.sources.fields import east_of
from atmos_dagster.sources.quantities import Quantity

FEWEST_POINTS_FOR_SLOPES = 6


@dataclass(frozen=True, eq=False)
class Mesh:
    """Points, gridded or scattered, with matrices that act on rows of values at them."""

    latitude: np.ndarray
    longitude: np.ndarray

    @cached_property
    def _offsets(self) -> np.ndarray:
        """East and north from each point to each other, in units of the usual spacing: (from, to, 2)."""
        east = east_of(self.longitude[None] - self.longitude[:, None], 0) * np.cos(np.radians(self.latitude))[:, None]
        offsets = np.stack([east, self.latitude[None] - self.latitude[:, None]], axis=-1)
        nearest = np.sort(np.linalg.norm(offsets, axis=-1), axis=1)[:, :4].max(axis=1)
        return offsets / np.maximum(nearest, 1e-3)[:, None, None]

    @cached_property
    def nearness(self) -> np.ndarray:
        """Inverse-distance weights of the other points: (from, to)."""
        weights = 1 / (0.05 + (self._offsets**2).sum(axis=-1)) ** 2
        np.fill_diagonal(weights, 0)
        return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)).astype(np.float32)

    @cached_property
    def _slopes(self) -> np.ndarray:
        """From a plane fitted around each point: (east or north, to, from)."""
        design = np.concatenate([self._offsets, np.ones((*self._offsets.shape[:2], 1))], axis=-1)
        weighted = (design * np.exp(-(self._offsets**2).sum(axis=-1, keepdims=True))).swapaxes(1, 2)
        planes = np.linalg.solve(weighted @ design + np.diag([1e-3, 1e-3, 0]), weighted)
        return planes[:, :2].transpose(1, 2, 0).astype(np.float32)

    def slopes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values @ self._slopes[0], values @ self._slopes[1]

    def divergence(self, east: np.ndarray, north: np.ndarray) -> np.ndarray:
        return east @ self._slopes[0] + north @ self._slopes[1]


def relative_humidity(specific: np.ndarray, kelvin: np.ndarray, level_hpa: float) -> np.ndarray:
    """In percent, over water, by Bolton's formula for the saturation pressure."""
    saturation_hpa = 6.112 * np.exp(17.67 * (kelvin - 273.15) / (kelvin - 29.65))
    return 100 * specific * level_hpa / (0.622 + 0.378 * specific) / saturation_hpa


def _derive_at_level(known: dict[str, np.ndarray], level_hpa: int, mesh: Mesh) -> dict[str, np.ndarray]:
    derived = {}
    if level_hpa and {"specific_humidity", "temperature"} <= set(known) and "relative_humidity" not in known:
        derived["relative_humidity"] = relative_humidity(known["specific_humidity"], known["temperature"], level_hpa)
    if len(mesh.latitude) < FEWEST_POINTS_FOR_SLOPES:
        return derived
    # Constant factors and the hemisphere's sign are left out: every column is standardised afterwards.
    east, north = known.get("eastward_wind"), known.get("northward_wind")
    mass = known.get("height", known.get("pressure"))
    if east is not None and north is not None:
        derived |= {"divergence": mesh.divergence(east, north), "speed": np.hypot(east, north)}
    if mass is not None:
        rise_east, rise_north = mesh.slopes(mass)
        derived |= {"geostrophic_east": -rise_north, "geostrophic_north": rise_east}
        derived["vorticity"] = mesh.divergence(rise_east, rise_north)
        if east is None or north is None:
            east, north = -rise_north, rise_east
    if east is None or north is None:
        return derived
    moisture = known.get("specific_humidity", known.get("relative_humidity"))
    if moisture is not None:
        derived |= {"moisture_flux_east": east * moisture, "moisture_flux_north": north * moisture}
        derived["moisture_divergence"] = mesh.divergence(east * moisture, north * moisture)
    if "temperature" in known:
        warmer_east, warmer_north = mesh.slopes(known["temperature"])
        derived["warm_advection"] = -east * warmer_east - north * warmer_north
    return derived


def derive(fields: list[tuple[Quantity, np.ndarray]], mesh: Mesh) -> list[np.ndarray]:
    """What follows from recognised fields, each (time, point), on one mesh."""
    levels: dict[int, dict[str, np.ndarray]] = {}
    for quantity, values in fields:
        levels.setdefault(quantity.level_hpa, {})[quantity.name] = quantity.standard(values)
    return [each for level, known in sorted(levels.items()) for each in _derive_at_level(known, level, mesh).values()]
