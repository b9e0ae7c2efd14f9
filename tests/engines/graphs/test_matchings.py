"""The estimators of perfect matchings and permanents."""

import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from support.family_methods import count_exactly, generate_estimation_cases, list_methods, tune_estimator
from support.family_oracles import (
    compute_permanent,
)
from support.oracles import run_steps
from support.statistics import compute_z_score

import montecount as mc
from montecount.engines.graphs.matching_sis import MatchingSIS, MatchingSISEstimator


@pytest.mark.parametrize("case_index", [3, 4])
def test_matching_sis_is_unbiased_and_wrong_weights_are_detected(case_index):
    problem, expected_count = next(itertools.islice(generate_estimation_cases(), case_index, None))
    model = next(
        method for method in list_methods(problem)[0] if isinstance(method, MatchingSIS)
    ).build_model()
    for static_step_count in (0, 2, model.step_count):
        estimator = MatchingSISEstimator.from_model(model, static_step_count, "")
        assert abs(compute_z_score(estimator, expected_count, 300)) < 4
    static_edges = estimator.static_edges._replace(log_weights=estimator.static_edges.log_weights + 0.01)
    assert compute_z_score(replace(estimator, static_edges=static_edges), expected_count, 300) > 4


def test_belief_propagation_reduces_variance_without_bias():
    def create_estimator(problem, static_step_count):
        method = next(method for method in list_methods(problem)[0] if isinstance(method, MatchingSIS))
        return MatchingSISEstimator.from_model(method.build_model(), static_step_count, "")

    def compute_log_deviation(estimator):
        return np.std(
            [run_steps(estimator.run_replicate(np.random.default_rng(seed))) for seed in range(100)]
        )

    small, large = (mc.PerfectMatchings(nx.random_regular_graph(3, n, seed=1)) for n in (60, 300))
    for static_step_count in (0, 5):
        assert abs(compute_z_score(create_estimator(small, static_step_count), count_exactly(small), 300)) < 4
    estimator = create_estimator(large, 0)
    assert compute_log_deviation(estimator) < 0.7 * compute_log_deviation(
        replace(estimator, reverse_edges=estimator.reverse_edges[:0])
    )


def test_permanent_by_splitting_is_unbiased():
    matrix = np.random.default_rng(1).random((7, 7))
    method = list_methods(mc.Permanent(matrix), "splitting")[0][-1]
    assert abs(compute_z_score(tune_estimator(method, 0.001), compute_permanent(matrix), 200)) < 4
