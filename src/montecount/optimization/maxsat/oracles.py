"""Searches that call a SAT solver. They run in a subprocess, and so must not import Numba."""

import numpy as np
from pysat.examples.rc2 import RC2, RC2Stratified
from pysat.formula import WCNF
from pysat.solvers import Solver

from montecount.optimization.maxsat.weighted import WeightedFormula
from montecount.optimization.problem import Candidate
from montecount.optimization.subprocess_search import SearchCoroutine

_CONFLICTS_PER_CALL = 1000
_CALLS_PER_YIELD = 200  # A yield also receives the best point of the other searches.
_STRICT_MOVE_PROBABILITY = 0.15
_MAX_DROPPED_ASSUMPTIONS = 30  # Per move.
_ASSUMPTIONS_PER_CALL = 3000  # This many assumptions count as one extra solver call.
_INITIAL_CONFLICTS_PER_CALL = 10 * _CONFLICTS_PER_CALL  # Until there is a feasible point.
_MEAN_EXTRA_DROP_BUDGET = 2  # Weight that a move may drop beyond its target's, relative to the target's.
_MAX_WEIGHT_NOISE = 3  # Largest random factor on a weight when choosing the assumption to drop.
_RELATIVE_TEMPERATURE = 0.2  # Of the acceptance test, relative to the weight of the target.


def _model_to_point(model: list[int], variable_count: int) -> np.ndarray:
    literals = np.array(model, int)
    point = np.zeros(variable_count, bool)
    point[literals[(literals > 0) & (literals <= variable_count)] - 1] = True
    return point


def solve_hard_clauses(weighted: WeightedFormula) -> SearchCoroutine:
    """Yield a model of the hard clauses, or a proof that there is none."""
    solver = Solver(
        name="cadical195", bootstrap_with=weighted.formula.select_clauses(weighted.hard).list_clauses()
    )
    point = _model_to_point(solver.get_model(), weighted.formula.variable_count) if solver.solve() else None
    yield Candidate(point, "cadical", proven=point is None)


def prove_optimum(weighted: WeightedFormula) -> SearchCoroutine:
    """Yield the optimum by RC2 (Ignatiev, Morgado and Marques-Silva), a core-guided MaxSAT algorithm."""
    simplified = weighted.simplify_clauses()
    wcnf = WCNF()
    wcnf.nv = simplified.formula.variable_count
    wcnf.wght = simplified.weights[~simplified.hard].tolist()
    wcnf.hard, wcnf.soft = (
        simplified.formula.select_clauses(mask).list_clauses() for mask in (simplified.hard, ~simplified.hard)
    )
    wcnf.topw = 1 + sum(wcnf.wght)
    solver_class = RC2Stratified if len(set(wcnf.wght)) > 1 else RC2
    rc2 = solver_class(wcnf, solver="glucose4", adapt=True, exhaust=True, minz=True)
    point = (
        None
        if (model := rc2.compute()) is None
        else _model_to_point(model, simplified.formula.variable_count)
    )
    yield Candidate(point, "rc2", proven=point is None or simplified.compute_cost(point) == rc2.cost)


def run_repair_search(weighted: WeightedFormula, seed: int) -> SearchCoroutine:
    """Run a local search whose moves a SAT solver completes, so that they satisfy every hard clause.

    A move assumes one violated soft clause, with the current values as phases. A strict move also assumes
    the satisfied soft clauses, and while that is unsatisfiable drops a low-weight clause of the core.
    """
    rng = np.random.default_rng(seed)
    simplified = weighted.simplify_clauses()
    variable_count = weighted.formula.variable_count
    soft = WeightedFormula(
        simplified.formula.select_clauses(~simplified.hard),
        simplified.hard[~simplified.hard],
        simplified.weights[~simplified.hard],
    )
    solver = Solver(
        name="glucose4", bootstrap_with=simplified.formula.select_clauses(simplified.hard).list_clauses()
    )
    selectors = np.zeros(len(soft.weights), int)
    selector_weights: dict[int, float] = {}
    for index, clause in enumerate(soft.formula.list_clauses()):
        selectors[index] = selector = clause[0] if len(clause) == 1 else variable_count + 1 + index
        solver.add_clause([-selector, *clause])
        selector_weights[selector] = selector_weights.get(selector, 0) + float(soft.weights[index])
    variables = np.arange(1, variable_count + 1)
    point = None
    solver.set_phases(selectors.tolist())
    while point is None:
        solver.conf_budget(_INITIAL_CONFLICTS_PER_CALL)
        if (satisfiable := solver.solve_limited()) is False:
            yield Candidate(None, "glucose", proven=True)
        point = _model_to_point(solver.get_model(), variable_count) if satisfiable else None
        received_point = yield None if point is None else Candidate(point, "repair")
        point = point if received_point is None else received_point
    violated = soft.find_violated_clauses(point)
    call_count = 0
    cost = best_cost = soft.weights[violated].sum(dtype=float)
    while violated.any():
        proposal_weights = np.sqrt(soft.weights * violated)
        target = int(rng.choice(selectors, p=proposal_weights / proposal_weights.sum()))
        preserved = (
            rng.permutation(selectors[~violated]).tolist() if rng.random() < _STRICT_MOVE_PROBABILITY else []
        )
        assumptions = dict.fromkeys([target, *preserved])
        solver.set_phases([*np.where(point, variables, -variables).tolist(), *selectors[violated].tolist()])
        drop_budget = selector_weights[target] * (1 + rng.exponential(_MEAN_EXTRA_DROP_BUDGET))
        for _ in range(_MAX_DROPPED_ASSUMPTIONS):
            call_count += 1 + len(assumptions) // _ASSUMPTIONS_PER_CALL
            solver.conf_budget(_CONFLICTS_PER_CALL)
            if (satisfiable := solver.solve_limited(list(assumptions))) is not False:
                break
            core = [selector for selector in solver.get_core() or () if selector != target]
            if not core or drop_budget <= 0:
                break
            noise = rng.uniform(1, _MAX_WEIGHT_NOISE, len(core))
            dropped = core[np.argmin([selector_weights[selector] for selector in core] * noise)]
            drop_budget -= selector_weights[dropped]
            del assumptions[dropped]
        if satisfiable:
            new_point = _model_to_point(solver.get_model(), variable_count)
            new_violated = soft.find_violated_clauses(new_point)
            new_cost = soft.weights[new_violated].sum(dtype=float)
            if new_cost <= cost + _RELATIVE_TEMPERATURE * selector_weights[target] * rng.exponential():
                point, violated, cost = new_point, new_violated, new_cost
        if cost < best_cost or call_count >= _CALLS_PER_YIELD:
            received_point = yield Candidate(point, "repair") if cost < best_cost else None
            best_cost = min(best_cost, cost)
            call_count = 0
            if (
                received_point is not None
                and (new_cost := soft.weights[soft.find_violated_clauses(received_point)].sum(dtype=float))
                < best_cost
            ):
                point, violated = received_point, soft.find_violated_clauses(received_point)
                cost = best_cost = new_cost
