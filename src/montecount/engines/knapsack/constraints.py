"""The constraints Ax ≤ b, in integers of any size."""

import math

import numpy as np

from montecount.numerics.arrays import Floats

_TOLERANCE_PER_ITEM = 1e-12  # In scaled units. A smaller slack may be rounding error.


class LinearConstraints:
    """Built from `rows` of Python integers: the weights of one constraint, then its capacity."""

    def __init__(self, rows: np.ndarray) -> None:
        self.weights = rows[:, :-1]
        self.capacities = rows[:, -1]
        self.item_count = rows.shape[1] - 1
        norms = np.array([math.isqrt(int(row @ row)) for row in self.weights], object)
        self.scaled_rows = (rows / norms[:, None]).astype(float)  # Each row's weights have norm about 1.

    def compute_excess(self, points: np.ndarray) -> Floats:
        """Return each point's total scaled violation, which is zero exactly if the point is feasible."""
        violations = points @ self.scaled_rows[:, :-1].T - self.scaled_rows[:, -1]
        for point, row in np.argwhere(np.abs(violations) < _TOLERANCE_PER_ITEM * self.item_count):
            is_violated = self.weights[row, points[point] != 0].sum() > self.capacities[row]  # Exact.
            violations[point, row] = _TOLERANCE_PER_ITEM if is_violated else 0.0
        return np.maximum(violations, 0).sum(axis=1)

    def normalize_row(self, row: int) -> tuple[list[int], int]:
        """Return coprime weights and the capacity of `row`, with items of negative weight complemented."""
        weights = self.weights[row].tolist()
        divisor = math.gcd(*weights)
        capacity = self.capacities[row] - sum(min(weight, 0) for weight in weights)
        return [abs(weight) // divisor for weight in weights], capacity // divisor
