"""Mini-bucket bounds and estimates, against brute force."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.components import generate_components
from support.estimators import make_sampled_formula
from support.oracles import count_formula_by_brute_force, run_steps
from support.statistics import MAX_Z_SCORE, compute_z_score

from montecount.core.method import ExactCount, PilotContext
from montecount.engines.elimination.mini_bucket import WeightedMiniBuckets


@pytest.mark.parametrize("resamples", [False, True])
@pytest.mark.parametrize("kind", ["plain", "weighted", "hub"])
def test_mini_buckets_are_unbiased_and_bound_the_count(kind, resamples, monkeypatch):
    monkeypatch.setattr("montecount.engines.elimination.mini_bucket.MAX_UNSPLIT_CLAUSE_LENGTH", 4)
    component = make_sampled_formula(kind)
    pilot = run_steps(WeightedMiniBuckets(component).run_pilot(PilotContext(1e-9), np.random.default_rng(0)))
    assert pilot.log_upper_bound > math.log(count_formula_by_brute_force(component)) + 0.1
    estimator = replace(pilot.estimator, particle_count=8, use_resampling=resamples)
    assert abs(compute_z_score(estimator, count_formula_by_brute_force(component), 3000)) < MAX_Z_SCORE


@pytest.mark.parametrize("resamples", [False, True])
def test_distorted_factors_are_detected(resamples, monkeypatch):
    monkeypatch.setattr("montecount.engines.elimination.mini_bucket.MAX_UNSPLIT_CLAUSE_LENGTH", 4)
    component = make_sampled_formula("weighted")
    estimator = run_steps(
        WeightedMiniBuckets(component).run_pilot(PilotContext(1e-9), np.random.default_rng(0))
    ).estimator
    conditionals = estimator.conditionals._replace(entries=0.95 * estimator.conditionals.entries)
    estimator = replace(estimator, conditionals=conditionals, particle_count=8, use_resampling=resamples)
    assert abs(compute_z_score(estimator, count_formula_by_brute_force(component), 3000)) > MAX_Z_SCORE


def test_mini_buckets_bound_projected_counts(monkeypatch):
    monkeypatch.setattr("montecount.engines.elimination.mini_bucket.MAX_UNSPLIT_CLAUSE_LENGTH", 3)
    for component in generate_components(range(1, 100, 2)):
        pilot = run_steps(
            WeightedMiniBuckets(component).run_pilot(PilotContext(1e-9), np.random.default_rng(0))
        )
        assert (
            0 if isinstance(pilot, ExactCount) else math.exp(pilot.log_upper_bound)
        ) >= count_formula_by_brute_force(component)
