"""Weighted partial MaxSAT, and SAT as its special case."""

import itertools
import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.engines.rare_event.model import RareEventModel
from montecount.formats.wcnf import MAX_VARIABLES, MAX_WEIGHT, read_wcnf
from montecount.numerics.arrays import enumerate_binary_points
from montecount.optimization.cross_entropy import ScoreFunctionModel, create_uniform_bernoulli
from montecount.optimization.maxsat.weighted import WeightedFormula
from montecount.optimization.problem import (
    Candidate,
    OptimizationProblem,
    PlanningSteps,
    SearchContext,
    SearchSteps,
    WeightedSearches,
)
from montecount.optimization.subprocess_search import run_in_subprocess
from montecount.problems.cnf.problem import CNF
from montecount.problems.variable_names import Literal, assign_variable_numbers, validate_literal_rows
from montecount.structures.formula import Formula, encode_xor
lazy from montecount.optimization.maxsat import oracles
lazy from montecount.optimization.maxsat.local_search import LocalSearch

Clauses = CNF | Iterable[Iterable[Literal]]

_MAX_ENUMERATION_COST = 1 << 22  # Assignments times literals.
_MAX_RESTART_LITERALS = 50_000  # Larger formulas get no short restarts.
_MAX_ENUMERATION_VARIABLES = 19
_MAX_INT64_WEIGHT_SUM = 2**62  # Larger total weights are summed as Python integers.
# Time slices in which only the complete solver runs. It solves most small formulas before Numba would load.
_INITIAL_SOLVER_SLICES = 3
_SMALL_FORMULA_LITERALS = 2000  # Smaller formulas get twice as many slices.
_MAX_INITIAL_SLICES_PER_SECOND = 2  # Of the timeout.


class MaxSAT(OptimizationProblem):
    """Minimize the total weight of the violated soft clauses, subject to the hard clauses.

    A solution has one signed literal per variable.

    Parameters
    ----------
    formula
        The soft clauses, as a `CNF` or lists of literals; or all clauses, as a python-sat `WCNF`.
    weights
        A positive integer for each soft clause; by default 1.
    hard
        The clauses that must be satisfied.

    Raises
    ------
    InputError
        If a clause or weight is invalid, or an XOR constraint is soft.
    """

    quantity = "cost"
    is_maximization = False

    def __init__(self, formula: Any, weights: Iterable[int] | None = None, hard: Clauses = ()) -> None:
        if hasattr(formula, "wght"):
            if getattr(formula, "atms", None) or weights is not None or hard != ():
                raise InputError(
                    "a WCNF formula cannot be combined with weights, hard or cardinality constraints"
                )
            formula, weights, hard = CNF(formula.soft, formula.nv), formula.wght, formula.hard
        soft, hard_formula = _unify_variables(formula, hard)
        if soft.xors:
            raise InputError("an XOR cannot be soft: pass XOR constraints in `hard`")
        soft_count = len(soft.raw_formula.clause_lengths)
        soft_weights = [1] * soft_count if weights is None else list(weights)
        if len(soft_weights) != soft_count or not all(
            isinstance(weight, Integral) and 0 < weight <= MAX_WEIGHT for weight in soft_weights
        ):
            raise InputError(
                f"weights must be {soft_count} integers from 1 to 2^63 - 1, one for each soft clause"
            )
        self._variable_count = max(soft.variables, hard_formula.variables)
        self.variable_names = soft.names | hard_formula.names
        variable_kinds = [0] * (_check_variable_count(self._variable_count) + 1)
        xor_encoding = [*encode_xor(xor, variable_kinds) for xor in hard_formula.xors]
        soft_body, hard_body = soft.raw_formula, hard_formula.raw_formula.append_clauses(xor_encoding)
        literals = np.append(soft_body.literals, hard_body.literals)
        clause_offsets = np.append(
            soft_body.clause_offsets, soft_body.literal_count + hard_body.clause_offsets[1:]
        )
        clause_weights = np.append(
            np.array(soft_weights, np.int64), np.zeros(len(hard_body.clause_lengths), np.int64)
        )
        self._initialize(
            len(variable_kinds) - 1, literals, clause_offsets, clause_weights == 0, clause_weights
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> MaxSAT:
        """Read a WCNF file of either format, or a CNF file, whose clauses are all soft.

        Parameters
        ----------
        path
            The file, which may be compressed; "-" is standard input.

        Raises
        ------
        InputError
            If the file is malformed.
        """
        problem = cls.__new__(cls)
        file = read_wcnf(path)
        problem._variable_count = file.variable_count
        problem.variable_names = {}
        problem._initialize(*file)
        return problem

    def _initialize(
        self,
        variable_count: int,
        literals: np.ndarray,
        clause_offsets: np.ndarray,
        hard: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Store the clauses. Variables that occur in no clause are omitted, and are false in a solution."""
        is_used = np.zeros(variable_count + 1, bool)
        is_used[np.abs(literals)] = True
        self._used_variables = np.flatnonzero(is_used)
        literals = np.cumsum(is_used, dtype=np.int32)[np.abs(literals)] * np.sign(literals)
        formula = Formula(
            literals, clause_offsets.astype(np.int64), np.zeros(len(self._used_variables) + 1, np.uint8), {}
        )
        self._formula = WeightedFormula(formula, hard, weights)
        self.trivial_bound = sum(weights[formula.clause_lengths == 0].tolist())

    def __repr__(self) -> str:
        hard = self._formula.hard
        return (
            f"<MaxSAT: {self._variable_count} variables, {hard.sum()} hard and {(~hard).sum()} soft clauses>"
        )

    def evaluate_point(self, point: np.ndarray) -> int | None:
        return self._formula.compute_cost(point)

    def decode_solution(self, point: np.ndarray) -> list[int]:
        literals = -np.arange(1, self._variable_count + 1)
        true_variables = self._used_variables[point != 0]
        literals[true_variables[true_variables <= self._variable_count] - 1] *= -1
        return literals.tolist()

    def plan_searches(self, context: SearchContext) -> PlanningSteps:
        weighted = self._formula
        used_count = len(self._used_variables)
        if (weighted.formula.clause_lengths[weighted.hard] == 0).any():
            yield Candidate(None, "trivial", proven=True)
        cost_per_assignment = weighted.formula.literal_count + len(weighted.hard)
        if (
            used_count <= _MAX_ENUMERATION_VARIABLES
            and cost_per_assignment << used_count <= _MAX_ENUMERATION_COST
        ):
            yield Candidate(self._enumerate_assignments(), "list", proven=True)
        yield from (Candidate(np.full(used_count, value), "trivial") for value in (False, True))
        return (yield from self._plan_large_searches(context))

    def _enumerate_assignments(self) -> np.ndarray | None:
        """Return an optimal assignment by exhaustive enumeration, or None if there is no feasible one."""
        weighted = self._formula
        points = enumerate_binary_points(len(self._used_variables)).astype(bool)
        violated = ~weighted.formula.evaluate_clauses(points)
        is_feasible = ~violated[:, weighted.hard].any(axis=1)
        fits_int64 = weighted.weights.sum(dtype=float) < _MAX_INT64_WEIGHT_SUM
        weights = weighted.weights if fits_int64 else weighted.weights.astype(object)
        return points[is_feasible][(violated[is_feasible] @ weights).argmin()] if is_feasible.any() else None

    def _plan_large_searches(self, context: SearchContext) -> PlanningSteps:
        weighted = self._formula
        worker_count = context.worker_count
        is_decision_problem = weighted.hard.all()
        complete_search = run_in_subprocess(
            context, oracles.solve_hard_clauses if is_decision_problem else oracles.prove_optimum, weighted
        )
        slice_count = _INITIAL_SOLVER_SLICES * (
            2 if weighted.formula.literal_count < _SMALL_FORMULA_LITERALS else 1
        )
        max_slice_count = _MAX_INITIAL_SLICES_PER_SECOND * context.settings.time
        yield from itertools.islice(complete_search, int(min(slice_count, max_slice_count)))

        def start_repair(rng: np.random.Generator) -> SearchSteps:
            return run_in_subprocess(context, oracles.run_repair_search, weighted, int(rng.integers(1 << 62)))

        local_search = LocalSearch(weighted, context)
        # The number beside each search is its relative weight in a worker's time.
        solvers: WeightedSearches = [(lambda _: complete_search, 3)]
        if is_decision_problem:
            local_searches: WeightedSearches = [
                (local_search.run_focused_walk, 0.7),
                (local_search.run_clause_weighting, 0.3),
            ]
        elif weighted.hard.any():
            solvers.append((start_repair, 2))
            local_searches = [(local_search.run_clause_weighting, 4), (local_search.run_annealing, 1)]
            if weighted.formula.literal_count < _MAX_RESTART_LITERALS:
                local_searches.append((local_search.run_short_restarts, 2))
        else:
            is_binary = weighted.formula.clause_lengths.max() <= 2
            annealing = local_search.run_cut_search if is_binary else local_search.run_annealing
            local_searches = [(annealing, 10), (local_search.run_clause_weighting, 1)]
        if worker_count == 1:
            return [solvers + local_searches]
        return [solvers] + [local_searches] * (worker_count - 1)

    def build_score_model(self) -> RareEventModel:
        weighted = self._formula
        penalties = np.where(weighted.hard, 1 + weighted.weights.sum(dtype=float), weighted.weights)
        distribution = create_uniform_bernoulli(len(self._used_variables))
        return ScoreFunctionModel(
            lambda points: -(~weighted.formula.evaluate_clauses(points) @ penalties),
            distribution,
            weighted.formula.literal_count,
        )


class SAT(MaxSAT):
    """The decision problem: every clause is hard, so any solution is optimal."""

    quantity = ""
    method_names = ("auto",)

    def __init__(self, formula: CNF) -> None:
        super().__init__([], hard=formula)


def _unify_variables(*clause_sets: Clauses) -> list[CNF]:
    """Return `clause_sets` as formulas in which each name has the same variable number."""
    for clause_set in clause_sets:
        if not isinstance(clause_set, CNF | Iterable) or isinstance(clause_set, str):
            raise InputError(
                f"expected a CNF or a list of clauses, not {clause_set!r}; for a file, use MaxSAT.read"
            )
    parsed_sets = [
        clause_set if isinstance(clause_set, CNF) else validate_literal_rows(clause_set, "a clause")
        for clause_set in clause_sets
    ]
    named_formulas = [
        clause_set for clause_set in parsed_sets if isinstance(clause_set, CNF) and clause_set.names
    ]
    if named_formulas and named_formulas[0].names != named_formulas[-1].names:
        raise InputError("the soft and hard formulas must list the same names in `variables`")
    names = assign_variable_numbers(
        [*clause_set for clause_set in parsed_sets if isinstance(clause_set, list)], None
    ).names
    reader = (
        named_formulas[0].literal_parser if named_formulas else CNF([], list(names.values())).literal_parser
    )

    def resolve_names(row: list[Literal]) -> list[Literal]:
        return [
            reader.parse_literal(literal, "a clause") if isinstance(literal, str) else literal
            for literal in row
        ]

    declared_names = list(names.values()) if names and not named_formulas else None
    return [
        clause_set if isinstance(clause_set, CNF) else CNF(map(resolve_names, clause_set), declared_names)
        for clause_set in parsed_sets
    ]


def _check_variable_count(variable_count: int) -> int:
    if variable_count > MAX_VARIABLES:
        raise InputError(f"{variable_count} variables are above the limit of {MAX_VARIABLES}")
    return variable_count
