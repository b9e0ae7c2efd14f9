"""A mock of pyganak's interface, for Python versions without a build. It enumerates the models."""

import math

from pysat.solvers import Solver


class Counter:
    def __init__(self):
        self._solver = Solver()
        self._weights = {}

    def new_vars(self, variable_count):
        self._solver.add_clause([variable_count, -variable_count])

    def add_clauses(self, clauses):
        self._solver.append_formula(clauses)

    def count(self):
        models = self._solver.enum_models()
        return sum(math.prod(self._weights.get(literal, 1) for literal in model) for model in models)


class WeightedCounter(Counter):
    def set_lit_weight(self, literal, weight):
        self._weights[literal] = weight
