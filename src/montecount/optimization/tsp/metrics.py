"""Distance functions: unrounded ones, and the rounded ones of TSPLIB."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

EARTH_RADIUS_KM = 6371.0088
_TSPLIB_RADIUS_KM = 6378.388

DistanceFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Metric:
    """A distance, defined by `distance_function`.

    The other fields let kernels compute it on demand, approximately, as `floor(scale * norm + offset)`,
    where `norm` is that of the difference of two embedded points.
    """

    distance_function: DistanceFunction
    dimensions: tuple[int, ...]
    offset: float | None = 0.5  # None if distances are not rounded.
    norm_order: float | None = 2  # None if no norm gives the distance.
    scale: float = 1.0
    to_radians: Callable[[np.ndarray], np.ndarray] | None = None  # Set for latitudes and longitudes.

    def embed_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points` in three dimensions: padded with zeros, or on the unit sphere."""
        if self.to_radians is None:
            return np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
        latitude, longitude = self.to_radians(points).T
        return np.column_stack(
            [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        )


def _round_half_up(values: np.ndarray) -> np.ndarray:
    """Round halves up, unlike NumPy, which rounds them to even."""
    return np.floor(values + 0.5)


def _compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(sum((a[..., axis] - b[..., axis]) ** 2 for axis in range(a.shape[-1])))


def _to_tsplib_radians(points: np.ndarray) -> np.ndarray:
    """Convert DDD.MM (38.24 is 38° 24′) to radians. The published optima depend on this value of π."""
    degrees = np.trunc(points)
    return 3.141592 * (degrees + 5.0 * (points - degrees) / 3.0) / 180.0


def _compute_geo_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = _to_tsplib_radians(a), _to_tsplib_radians(b)
    q1, q2, q3 = np.cos(a[..., 1] - b[..., 1]), np.cos(a[..., 0] - b[..., 0]), np.cos(a[..., 0] + b[..., 0])
    cosine = np.clip(0.5 * ((1.0 + q1) * q2 - (1.0 - q1) * q3), -1, 1)
    return np.floor(_TSPLIB_RADIUS_KM * np.arccos(cosine) + 1.0)


def _compute_great_circle_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = np.radians(a), np.radians(b)
    half_angle_terms = np.sin((a - b) / 2) ** 2
    haversine = half_angle_terms[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * half_angle_terms[..., 1]
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.clip(haversine, 0, 1)))


def _create_xray_metric(*speeds: float) -> Metric:
    """Return the travel time of the slowest of three motors with `speeds`. The first axis is circular."""

    def compute_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rotations = np.abs(a - b)
        rotations[..., 0] = np.minimum(rotations[..., 0], np.abs(rotations[..., 0] - 360))
        return _round_half_up(100 * (rotations / speeds).max(axis=-1))

    return Metric(compute_distances, (3,), norm_order=None)


_CEILING_OFFSET = 1 - 1e-9  # floor(x + offset) then equals ceil(x).

METRICS = {
    **{
        f"EUC_{dimension}D": Metric(
            lambda a, b: _round_half_up(np.sqrt(_compute_squared_distances(a, b))), (dimension,)
        )
        for dimension in (2, 3)
    },
    **{
        f"MAN_{dimension}D": Metric(
            lambda a, b: _round_half_up(np.abs(a - b).sum(axis=-1)), (dimension,), norm_order=1
        )
        for dimension in (2, 3)
    },
    **{
        f"MAX_{dimension}D": Metric(
            lambda a, b: _round_half_up(np.abs(a - b).max(axis=-1)), (dimension,), norm_order=np.inf
        )
        for dimension in (2, 3)
    },
    "CEIL_2D": Metric(lambda a, b: np.ceil(np.sqrt(_compute_squared_distances(a, b))), (2,), _CEILING_OFFSET),
    "ATT": Metric(
        lambda a, b: np.ceil(np.sqrt(_compute_squared_distances(a, b) / 10.0)),
        (2,),
        _CEILING_OFFSET,
        scale=0.1**0.5,
    ),
    "GEO": Metric(_compute_geo_distances, (2,), 1.0, scale=_TSPLIB_RADIUS_KM, to_radians=_to_tsplib_radians),
    "XRAY1": _create_xray_metric(1, 1, 1),
    "XRAY2": _create_xray_metric(1.25, 1.5, 1.15),
    "EUCLIDEAN": Metric(lambda a, b: np.sqrt(_compute_squared_distances(a, b)), (2, 3), None),
    "GREAT-CIRCLE": Metric(
        _compute_great_circle_distances, (2,), None, scale=EARTH_RADIUS_KM, to_radians=np.radians
    ),
}
