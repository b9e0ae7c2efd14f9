"""Reconstruction of a formula's models from samples of its simplified components.

Simplification preserves the models over the remaining variables, which determine the others. No step
therefore needs an inverse: unit propagation over the original and all derived clauses extends each row, and
a SAT solver completes the rows that propagation leaves partial.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator
from montecount.core.sampler import SolutionReconstructor
from montecount.engines.ddnnf import WeightedDNNF
from montecount.engines.preprocessing.output_columns import OutputColumns
from montecount.engines.preprocessing.propagation import (
    UNKNOWN,
    Propagator,
    create_unassigned_rows,
    extend_by_propagation,
)
from montecount.engines.sat_oracle.solver import SatSolver
from montecount.numerics.arrays import ByteRows, Flags, Floats, Longs
from montecount.structures.formula import EXISTENTIAL, Formula, encode_xor

_PROOF_BUDGET = 3.0  # Seconds for proving that columns are constant.
_CONFLICT_LIMIT = 2000  # Per solver call.
_SAMPLE_COST_PER_VALUE = 1e-8  # Seconds.
_MODEL_COST_PER_VARIABLE = 1e-7  # Seconds.


class DNNFReconstructor(SolutionReconstructor):
    """Samples and exact marginals from the d-DNNF of a whole formula."""

    def __init__(self, columns: OutputColumns, weighted_ddnnf: WeightedDNNF) -> None:
        self._columns = columns
        self._weighted_ddnnf = weighted_ddnnf
        self.columns = columns.names

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        yield _SAMPLE_COST_PER_VALUE * size * len(self.columns)
        return self._columns.build_samples(self._weighted_ddnnf.sample_models(size, rng), rng)

    def compute_exact_marginals(self) -> Floats:
        marginals = self._weighted_ddnnf.compute_marginals()[self._columns.labels]
        marginals[self._columns.labels == 0] = self._columns.free_probabilities
        return marginals


@dataclass(eq=False)
class ModelReconstructor(SolutionReconstructor):
    """Extends the samples of components to models. The planner sets its fields as it simplifies."""

    output_columns: OutputColumns
    formulas: list[Formula]  # The compact formula, then the preprocessed versions of its components.
    free_variable_probabilities: dict[int, float] = field(default_factory=dict)
    easy_components: list[tuple[Formula, Estimator]] = field(default_factory=list)
    hard_components: list[Formula] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.columns = self.output_columns.names

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        rows = create_unassigned_rows(self._propagator, size)
        assigned_variables = [np.array(list(self.free_variable_probabilities), np.int64)]
        probabilities = np.array(list(self.free_variable_probabilities.values()))
        rows[:, assigned_variables[0]] = rng.random((size, len(probabilities))) < probabilities
        component_samples = list(zip(self.hard_components, component_rows, strict=True))
        for formula, sampler in self.easy_components:
            component_samples.append((formula, (yield from sampler.sample_particles(size, rng)).rows))
        for formula, values in component_samples:
            assert formula.labels is not None
            assigned_variables.append(formula.labels[formula.sample_columns + 1])
            rows[:, assigned_variables[-1]] = values
        rows[:, 0] = 0
        yield from extend_by_propagation(self._propagator, rows)
        yield from self._complete_with_solver(rows, np.concatenate(assigned_variables))
        return self.output_columns.build_samples(rows, rng)

    def prove_constant_columns(self, solution: Flags, candidates: Flags) -> Steps[Flags]:
        labels = self.output_columns.labels
        is_constant = np.zeros_like(candidates)
        if not (queue := np.flatnonzero(candidates & (labels > 0))).size:
            return is_constant
        solver = SatSolver(self._combined_formula)
        budget = solver.cost + _PROOF_BUDGET
        while len(queue) and solver.cost < budget:
            column, queue = queue[0], queue[1:]
            opposite_literal = int(-labels[column] if solution[column] else labels[column])
            can_differ = solver.solve([opposite_literal], _CONFLICT_LIMIT)
            is_constant[column] = can_differ is False
            if can_differ:
                queue = queue[(np.array(solver.get_model())[labels[queue] - 1] > 0) == solution[queue]]
                solver.set_phases(np.where(solution[queue], -labels[queue], labels[queue]).tolist())
            yield 0.0
        return is_constant

    def _complete_with_solver(self, rows: ByteRows, assigned_variables: Longs) -> Steps[None]:
        """Complete each row that has an unknown output column, assuming its `assigned_variables`."""
        labels = self.output_columns.labels
        solver = None
        for index in np.flatnonzero(rows.take(labels, axis=1).max(axis=1, initial=0) == UNKNOWN):
            solver = solver or SatSolver(self._combined_formula, "glucose4")
            row = rows[index]
            assumptions = np.where(row[assigned_variables], assigned_variables, -assigned_variables).tolist()
            while not (satisfiable := solver.solve(assumptions, _CONFLICT_LIMIT)):
                assert satisfiable is None, "a sample does not extend to a model"
                yield 0.0
            row[1:] = np.array(solver.get_model()) > 0
            yield _MODEL_COST_PER_VARIABLE * len(row)

    @cached_property
    def _propagator(self) -> Propagator:
        return Propagator.from_formula(self._combined_formula)

    @cached_property
    def _combined_formula(self) -> Formula:
        """The conjunction of all `formulas` and dropped XORs, over the compact formula's variables."""
        variable_kinds = [EXISTENTIAL] * len(self.formulas[0].variable_kinds)
        dropped_clauses = [
            clause
            for formula in self.formulas
            for xor in formula.dropped_xors
            for clause in encode_xor(list(xor), variable_kinds)
        ]
        literals: list[np.ndarray] = []
        offsets = [np.zeros(1, np.int64)]
        for formula in self.formulas:
            assert formula.labels is not None
            offsets.append(formula.clause_offsets[1:] + sum(map(len, literals)))
            literals.append(formula.labels[np.abs(formula.literals)] * np.sign(formula.literals))
        return Formula(
            np.concatenate(literals), np.concatenate(offsets), np.array(variable_kinds, np.uint8), {}
        ).append_clauses(dropped_clauses)
