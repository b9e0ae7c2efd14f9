"""Counts of self-avoiding walks, against brute force."""

from dataclasses import replace

import pytest
from support.family_methods import count_exactly, list_methods, tune_estimator
from support.family_oracles import count_walks
from support.statistics import compute_z_score

import montecount as mc
from montecount.engines.walks import dimerization, lattice


@pytest.mark.parametrize(("step_count", "dim"), [(0, 2), (5, 1), (8, 2), (5, 3), (3, 6)])
def test_short_walks_are_exact(step_count, dim):
    assert count_exactly(mc.Walks(step_count, dim)) == count_walks(step_count, dim)


def test_mean_squared_distance_is_exact_for_short_walks():
    assert mc.count(mc.Walks(2)).details["mean_squared_distance"] == pytest.approx((4 * 4 + 8 * 2) / 12)


@pytest.mark.parametrize(("step_count", "dim"), [(9, 2), (6, 3), (5, 4)])
def test_walk_estimators_are_unbiased(step_count, dim, monkeypatch):
    expected_count = count_walks(step_count, dim)
    for name in ("look-ahead", "splitting"):
        estimator = tune_estimator(list_methods(mc.Walks(step_count, dim), name)[0][-1])
        assert abs(compute_z_score(replace(estimator, sample_count=5), expected_count, 600)) < 4
    monkeypatch.setattr(
        dimerization, "enumerate_short_walks", lambda dim: lattice.enumerate_short_walks(dim)[:3]
    )
    for size in (2, 150):
        assert (
            abs(
                compute_z_score(
                    dimerization.DimerizationEstimator(step_count, dim, size), expected_count, 1000
                )
            )
            < 4
        )
