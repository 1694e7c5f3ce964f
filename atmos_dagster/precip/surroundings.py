"""The weather as seen from a place: each field there and on rings around it, so that one model fits every station."""

import numpy as np

from atmos_dagster.precip.physics import Mesh
from atmos_dagster.sources.fields import EARTH_RADIUS_KM, east_of

# Each ring's radius, number of directions and blur, in units of the network's size. The first is the place itself.
RINGS = ((0, 1, 0.01), (0, 1, 0.43), (0.49, 6, 0.43), (1.14, 6, 0.71))
LARGEST_SIZE_KM = 350  # beyond about this, weather does not arrive within a day


def offsets_km(mesh: Mesh, latitude: float, longitude: float) -> np.ndarray:
    """East and north from a place to each point."""
    east = east_of(mesh.longitude, longitude) * np.cos(np.radians(latitude))
    return np.radians(np.column_stack([east, mesh.latitude - latitude])) * EARTH_RADIUS_KM


def size_km(mesh: Mesh) -> float:
    offsets = offsets_km(mesh, mesh.latitude[0], mesh.longitude[0])
    return float(np.clip(np.sqrt(offsets.var(axis=0).sum()), 1, LARGEST_SIZE_KM))


def kernels(mesh: Mesh, latitude: float, longitude: float) -> np.ndarray:
    """Weights (point, kernel) that sum to one. Long tails let a ring beyond the network take its edge."""
    offsets, weights = offsets_km(mesh, latitude, longitude) / size_km(mesh), []
    for radius, directions, blur in RINGS:
        for angle in 2 * np.pi * np.arange(directions) / directions:
            squared = ((offsets - radius * np.array([np.cos(angle), np.sin(angle)])) ** 2).sum(axis=1)
            weights.append((1 + squared / blur**2) ** -3)
    return (np.array(weights) / np.sum(weights, axis=1, keepdims=True)).T.astype(np.float32)


def seen_from(layers: list[tuple[np.ndarray, Mesh]], latitude: float, longitude: float) -> np.ndarray:
    """Layers of (time, point) as (time, layer and kernel)."""
    weights = {mesh: kernels(mesh, latitude, longitude) for mesh in {mesh for _, mesh in layers}}
    return np.concatenate([values @ weights[mesh] for values, mesh in layers], axis=1)
