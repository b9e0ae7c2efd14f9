"""Evaluation of a compiled formula."""

import montecount as mc


def test_count_beyond_float_precision_is_exact():
    variable_count = 200
    clauses = [[variable, variable + 1] for variable in range(1, variable_count)]
    previous_count, expected_count = 1, 2  # Fibonacci numbers count the vertex covers of a path.
    for _ in clauses:
        previous_count, expected_count = expected_count, previous_count + expected_count
    assert int(mc.prepare(mc.CNF(clauses)).count()) == expected_count
