"""The generic beam search on each graph family's sequential models."""

import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from support.estimators import make_narrow_beam
from support.family_methods import generate_estimation_cases, list_methods
from support.oracles import run_steps
from support.statistics import compute_z_score

import montecount as mc
from montecount.core.method import PilotContext
from montecount.engines.beam.method import BeamSearch


@pytest.mark.parametrize("case_index", range(6))
def test_beam_is_exact_when_wide_and_unbiased_when_narrow(case_index):
    problem, expected_count = next(itertools.islice(generate_estimation_cases(), case_index, None))
    for method in list_methods(problem)[0]:
        if isinstance(method, BeamSearch):
            assert float(
                run_steps(method.run_pilot(PilotContext(5), np.random.default_rng(0))).count.value
            ) == pytest.approx(expected_count)
            assert abs(compute_z_score(make_narrow_beam(method, 2), expected_count, 700)) < 4, method.name


def test_trained_twist_reduces_variance_without_bias():
    method = list_methods(mc.Paths(nx.grid_2d_graph(9, 9), (0, 0), (8, 8)))[0][-1]
    rng = np.random.default_rng(0)
    pilot = run_steps(method.run_pilot(PilotContext(0.002), rng))
    trained = replace(
        run_steps(method.run_pilot(PilotContext(0.004, pilot.warm_start_state), rng)).estimator, width=30
    )
    variances = [
        np.var([run_steps(estimator.run_replicate(rng)) for _ in range(150)])
        for estimator in (trained, make_narrow_beam(method, 30))
    ]
    assert variances[0] < 0.7 * variances[1]
    assert abs(compute_z_score(trained, 3266598486981642, 300)) < 4  # OEIS A007764.
