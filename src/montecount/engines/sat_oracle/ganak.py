"""Ganak (Soos and Meel, 2025), the optional exact counter that runs concurrently with the engines."""

from decimal import Decimal

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.engines.sat_oracle.counter_output import check_weights, convert_float_count
from montecount.structures.formula import Formula


def count_with_ganak(factor: ExactNumber, formula: Formula) -> Steps[ExactNumber]:
    """Return `factor` times the count of `formula`."""
    import pyganak

    yield 0.0
    check_weights(formula)
    counter = pyganak.WeightedCounter() if formula.weights else pyganak.Counter()
    counter.new_vars(formula.variable_count)
    counter.add_clauses(formula.list_clauses())
    if formula.is_projected:
        counter.set_sampling_set(np.flatnonzero(formula.variable_kinds).tolist())
    if not formula.weights:
        return factor * ExactNumber.from_rational(int(counter.count()))
    for literal, weight in formula.weights.items():
        counter.set_lit_weight(literal, float(weight))
    return factor * convert_float_count(Decimal(float(counter.count())), "double", formula.variable_count)
