"""Rare-event problems with closed forms, and a check of their intervals."""

import math

import numpy as np

import montecount as mc

WEIGHTS = np.random.default_rng(1).integers(1, 10, 70)


def compute_weighted_tail(weights, probability, level):
    masses = np.ones(1)
    for weight in weights:
        masses = np.convolve(masses, [1 - probability, *[0] * (weight - 1), probability])
    return masses[level:].sum()


def sum_coordinates(points):
    return points.sum(axis=1)


def assert_interval_covers(problem, expected, **options):
    result = mc.count(problem, epsilon=0.25, delta=0.001, seed=1, time=200, **options)
    assert result.converged
    assert result.log10_low <= math.log10(expected) <= result.log10_high
    return result


BINARY_CASE = (
    mc.LevelSet(lambda x: x @ WEIGHTS[:12], 12, 45, 0.4),
    compute_weighted_tail(WEIGHTS[:12], 0.4, 45),
)
