"""A custom problem: count the assignments of 40 tasks to 5 machines in which no load exceeds 39 hours.

A `ScoredProblem` is the probability of `score(X) >= level`, multiplied by the number of points.
"""

import math

import numpy as np

import montecount as mc


class UniformIntegers(mc.Distribution):
    """`size` independent coordinates, each uniform on 0 … value_count - 1."""

    def __init__(self, size, value_count):
        self.size, self.value_count = size, value_count

    def draw(self, count, rng):
        return rng.integers(0, self.value_count, (count, self.size))

    def log_density(self, points):
        return np.full(len(points), -self.size * math.log(self.value_count))


class Schedules(mc.ScoredProblem):
    def __init__(self, durations, machine_count, max_load):
        self.durations, self.machine_count, self.max_load = np.array(durations), machine_count, max_load
        self.distribution = UniformIntegers(len(durations), machine_count)
        self.log_scale = len(durations) * math.log(machine_count)
        self.level = 0

    def score(self, points):
        """Return minus the total overload. A graded score lets the methods set intermediate levels."""
        loads = np.array([(points == machine) @ self.durations for machine in range(self.machine_count)])
        return -np.maximum(loads - self.max_load, 0).sum(axis=0)


if __name__ == "__main__":
    problem = Schedules([1 + task % 9 for task in range(40)], machine_count=5, max_load=39)
    print(mc.count(problem, seed=1))
