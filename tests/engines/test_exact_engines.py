"""The exact engines against brute force and closed forms."""

import numpy as np
import pytest
from support.components import generate_components
from support.estimators import extract_largest_component
from support.oracles import count_formula_by_brute_force, run_steps

from montecount.core.method import PilotContext
from montecount.engines.beam.cnf.orders import create_beam_methods
from montecount.engines.elimination.method import BucketElimination
from montecount.engines.sat_oracle.enumeration import ModelEnumerator


@pytest.mark.parametrize(
    "create_methods",
    [
        create_beam_methods,
        lambda formula: [BucketElimination(formula)],
        lambda formula: [ModelEnumerator(formula)],
    ],
)
def test_exact_engines_equal_brute_force(create_methods):
    for component in generate_components(range(160)):
        expected_count = count_formula_by_brute_force(component)
        for method in create_methods(component):
            exact = run_steps(method.run_pilot(PilotContext(0.02), np.random.default_rng(0))).count
            assert float(exact.value) == pytest.approx(float(expected_count), rel=1e-11), method.name
            assert exact.is_integer or component.weights


def test_exact_counts_keep_digits_beyond_a_machine_word():
    fibonacci = [1, 2]
    for _ in range(599):
        fibonacci.append(sum(fibonacci[-2:]))
    path = extract_largest_component([[-v, -v - 1] for v in range(1, 600)], 600)
    for method in (next(create_beam_methods(path)), BucketElimination(path)):
        assert (
            run_steps(method.run_pilot(PilotContext(0.1), np.random.default_rng(0))).count.value
            == fibonacci[600]
        )
