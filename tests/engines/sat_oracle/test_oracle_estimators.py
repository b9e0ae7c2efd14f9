"""The estimators that call a SAT solver, against brute force."""

import math

import numpy as np
import pytest
from support.estimators import make_sampled_formula
from support.oracles import count_formula_by_brute_force, run_steps
from support.statistics import MAX_Z_SCORE, compute_z_score

from montecount.engines.sat_oracle.hashing import HashEstimator
from montecount.engines.sat_oracle.oracle_beam import OracleEstimator


@pytest.mark.parametrize("kind", ["plain", "weighted", "projected"])
def test_oracle_beam_is_unbiased(kind):
    component = make_sampled_formula(kind)
    estimator = OracleEstimator(component, component.support.tolist(), 4, 9.0)
    assert abs(compute_z_score(estimator, count_formula_by_brute_force(component), 500)) < MAX_Z_SCORE


def test_resampling_without_reweighting_is_detected(monkeypatch):
    def drop_states(self, states, rng):
        return [states[index] for index in rng.permutation(len(states))[: self.width]]

    monkeypatch.setattr(OracleEstimator, "_resample_states", drop_states)
    component = make_sampled_formula("weighted")
    estimator = OracleEstimator(component, component.support.tolist(), 4, 9.0)
    assert abs(compute_z_score(estimator, count_formula_by_brute_force(component), 200)) > MAX_Z_SCORE


def test_cell_count_respects_its_variance_bound():
    component, rng = make_sampled_formula("plain"), np.random.default_rng(1)
    estimator = HashEstimator(component, 6, 9.0)
    variance = np.exp([run_steps(estimator.run_replicate(rng)) for _ in range(600)]).var()
    assert (
        0.5
        < variance / count_formula_by_brute_force(component) / math.exp(estimator.log_variance_to_mean_bound)
        < 1.2
    )
