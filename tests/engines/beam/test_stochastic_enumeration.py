"""The CNF beam: exact counts, unbiasedness, the search for missed modes, and cost limits."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.estimators import extract_largest_component, make_sampled_formula
from support.oracles import count_formula_by_brute_force, encode_permutations, run_steps
from support.paths import SHARED
from support.statistics import MAX_Z_SCORE, compute_z_score

from montecount import CNF
from montecount.core.method import PilotContext
from montecount.engines.beam.cnf.method import BranchingOrder
from montecount.engines.beam.cnf.orders import create_beam_methods

MULTIMODAL_FORMULA = SHARED / "data/cnf/competition/mc2022_track1_138.cnf.gz"


def test_every_order_counts_permutations():
    methods = list(create_beam_methods(extract_largest_component(encode_permutations(9), 81)))
    assert "smallest group" in [method.variant for method in methods]
    for method in methods:
        assert run_steps(
            method.run_pilot(PilotContext(3), np.random.default_rng(0))
        ).count.value == math.factorial(9)


@pytest.mark.parametrize("kind", ["plain", "weighted", "projected"])
def test_narrow_beams_are_unbiased(kind):
    component = make_sampled_formula(kind)
    for method in list(create_beam_methods(component))[::2]:
        estimator = run_steps(method.run_pilot(PilotContext(1e-9), np.random.default_rng(0))).estimator
        cubes = (
            [[]] if method.variant == "file" else [[4], [5, 9], [5, 8]]
        )  # As a mode search would split it.
        configs = [estimator.configs[0]._replace(cube=np.array(cube, np.int64), width=4) for cube in cubes]
        z_score = compute_z_score(
            replace(estimator, configs=configs), count_formula_by_brute_force(component), 1500
        )
        assert abs(z_score) < MAX_Z_SCORE, method.name


@pytest.mark.skipif(not MULTIMODAL_FORMULA.exists(), reason="needs the public formulas")
def test_mode_search_finds_modes_that_the_twist_missed():
    factor, formula = CNF.read(MULTIMODAL_FORMULA).compact_form
    count_ratios = {}
    for searches_modes in (False, True):
        method = next(method for method in create_beam_methods(formula) if method.variant == "greedy")
        rng = np.random.default_rng(1)
        warm_start = None
        for cost_budget in (0.001, 0.003, 0.008, 0.02, 0.05):
            pilot = run_steps(
                method.run_pilot(
                    PilotContext(cost_budget, warm_start, search_missed_modes=searches_modes), rng
                )
            )
            warm_start = pilot.warm_start_state
        log_counts = np.array([run_steps(pilot.estimator.run_replicate(rng)) for _ in range(8)])
        count_ratios[searches_modes] = np.exp(
            log_counts + factor.log - 22.040 * np.log(10)
        ).mean()  # The published count.
    assert count_ratios[False] < 0.45 < 0.6 < count_ratios[True] < 1.4


def test_long_chain_gets_tight_bounds_and_a_poor_order_is_aborted():
    variable_count, rng = 300_000, np.random.default_rng(1)
    formula = CNF([[-v, -v - 1] for v in range(1, variable_count)]).compact_form[1]
    methods = {method.variant: method for method in create_beam_methods(formula)}
    pilot = run_steps(methods["file"].run_pilot(PilotContext(0.01), rng))
    expected_log_count = (variable_count + 2) * math.log((1 + 5**0.5) / 2) - math.log(5) / 2
    assert (
        expected_log_count - 1e-3
        < pilot.log_lower_bound
        < expected_log_count
        < pilot.log_upper_bound
        < expected_log_count + 1e-3
    )
    methods["file"].compute_order = lambda: BranchingOrder(rng.permutation(variable_count))
    assert run_steps(methods["file"].run_pilot(PilotContext(0.01), rng)).note == "a pass takes too long"
