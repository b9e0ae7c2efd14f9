"""Small inputs and narrow beams for which the estimators have nonzero variance."""

import random
from fractions import Fraction

from montecount.engines.beam.method import BeamEstimator
from montecount.engines.beam.twist import TwistModel
from montecount.engines.preprocessing.simplify import simplify_formula
from support.oracles import build_formula, generate_k_sat, run_steps


def make_narrow_beam(method, width):
    model = method.build_model()
    return BeamEstimator(
        model, "", width, TwistModel.from_coefficients(model.step_count, model.initial_coefficients)
    )


def extract_largest_component(clauses, variable_count, **keywords):
    return max(
        run_steps(simplify_formula(build_formula(clauses, variable_count, **keywords)))[1],
        key=lambda component: component.literal_count,
    )


def make_sampled_formula(kind):
    rng = random.Random(kind)
    weights = {
        sign * variable: Fraction(rng.randint(1, 9), 4) for variable in range(1, 9) for sign in (1, -1)
    }
    hub_clauses = [[1, *clause] for clause in generate_k_sat(rng, 17, 90, 4) if 1 not in map(abs, clause)]
    clauses = generate_k_sat(rng, 17, 36) + generate_k_sat(rng, 17, 3, 2) + generate_k_sat(rng, 17, 4, 6)
    if kind == "hub":
        clauses += hub_clauses
    keywords = {"weighted": {"weights": weights}, "projected": {"show": range(1, 13)}}.get(kind, {})
    return extract_largest_component(clauses, 17, **keywords)
