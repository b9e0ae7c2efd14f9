"""The public CNF problem: validation, checkpoint identity and planning."""

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, cast

import numpy as np

from montecount.core.errors import InputError, validate_integer
from montecount.core.exact_number import ONE, ROUNDED_CONTEXT, ExactNumber
from montecount.core.job import Job, Steps
from montecount.core.plan import RARE_EVENT_ENGINES, CountingPlan, PlanRequest, PreprocessingStep
from montecount.engines.preprocessing.compact import build_compact_formula
from montecount.engines.preprocessing.output_columns import OutputColumns
from montecount.engines.search.dpll import count_with_dpll
from montecount.formats.cnf import CNFFile, read_cnf
from montecount.formats.dimacs import MAX_VARIABLES
from montecount.formats.weights import Weight, convert_to_fraction, get_complement_weight
from montecount.numerics.arrays import Ints, Longs, compute_offsets, expand_row_indices
from montecount.problems.cnf.random_ksat import generate_random_clauses
from montecount.problems.named_variables import FormulaProblem
from montecount.problems.variable_names import (
    Literal,
    LiteralParser,
    assign_variable_numbers,
    validate_literal_rows,
)
from montecount.structures.formula import Formula, flatten_clauses
lazy from montecount.engines.sat_oracle.external_counter import count_with_command
lazy from montecount.engines.sat_oracle.ganak import count_with_ganak
lazy from montecount.problems.cnf.planner import FormulaPlanner
lazy from montecount.problems.cnf.sampling_plan import plan_sampling

_DPLL_BUDGET = 8000  # Clause visits that DPLL may spend on the whole formula.
_MAX_MATRIX_ENTRIES = 1 << 28  # In the result of `to_matrix`.


class CNF(FormulaProblem):
    """The problem of counting the models of a formula in conjunctive normal form.

    Variables are integers from 1, where -v is the negation of v, or names, whose negations start with "-",
    "~" or "!".

    Parameters
    ----------
    clauses
        The clauses, each a list of literals.
    variables
        The number of variables, or all their names in order. The default is the highest variable used.
    weights
        The weight of each literal. A model counts as the product of its literals' weights. If only one
        literal of a variable has a weight w, the other has 1 - w.
    show
        The projection: count only the assignments to these variables that extend to a model.
    xors
        Additional constraints, each of which requires an odd number of its literals to be true.

    Raises
    ------
    InputError
        If a literal or weight is invalid, or a weighted variable is not in `show`.
    """

    engines = ("anneal", "compile", "eliminate", "enumerate", "hash", "list", "oracle", *RARE_EVENT_ENGINES)
    supports_sampling = True

    def __init__(
        self,
        clauses: Iterable[Iterable[Literal]],
        variables: int | Iterable[str] | None = None,
        weights: Mapping[Literal, Weight] | None = None,
        show: Iterable[Literal] | None = None,
        xors: Iterable[Iterable[Literal]] = (),
    ) -> None:
        clause_rows = validate_literal_rows(clauses, "a clause")
        xor_rows = validate_literal_rows(xors, "an XOR")
        lists_names = isinstance(variables, Iterable) and not isinstance(variables, str)
        labels = assign_variable_numbers(
            clause_rows + xor_rows, cast("Iterable[str]", variables) if lists_names else None
        )
        parser = LiteralParser(labels, len(labels.names) or MAX_VARIABLES)
        parsed_clauses, parsed_xors = (
            [[parser.parse_literal(literal, "a clause") for literal in row] for row in rows]
            for rows in (clause_rows, xor_rows)
        )
        literal_weights = {
            parser.parse_literal(key, "weights"): convert_to_fraction(weight)
            for key, weight in (weights or {}).items()
        }
        projection = (
            None if show is None else parser.parse_variables(validate_literal_rows([show], "show")[0])
        )
        max_variable = max(
            max(map(abs, row), default=0)
            for row in [*parsed_clauses, *parsed_xors, literal_weights, projection or (), labels.names]
        )
        declared_count = max_variable if variables is None or lists_names else variables
        variable_count = validate_integer(declared_count, "variables", 0, MAX_VARIABLES)
        if max_variable > variable_count:
            raise InputError(f"variable {max_variable} is above the declared variables={variable_count}")
        if projection is not None and (existential := set(map(abs, literal_weights)).difference(projection)):
            raise InputError(f"variable {min(existential)} has a weight, but is not shown: add it to `show`")
        literal_weights |= {
            -literal: get_complement_weight(literal, literal_weights) for literal in literal_weights
        }
        show_array = None if projection is None else np.array(projection, np.int32)
        self._file = CNFFile(
            variable_count,
            *flatten_clauses(parsed_clauses),
            parsed_xors,
            literal_weights,
            show_array,
            ONE,
            bool(literal_weights),
            labels=labels,
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> CNF:
        """Read a DIMACS file.

        Parameters
        ----------
        path
            The file, which may be compressed; "-" is standard input.

        Raises
        ------
        InputError
            If the file is malformed.
        """
        return cls.from_parsed_file(read_cnf(path))

    @classmethod
    def from_matrix(cls, matrix: Any) -> CNF:
        """Build a formula from a clause matrix.

        Parameters
        ----------
        matrix
            A dense or sparse matrix with one row per clause. Column j holds 1 for variable j + 1, -1 for its
            negation, and 0 if the clause has neither.
        """
        try:
            entries = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, float)
        except TypeError, ValueError:
            entries = np.zeros(0)
        if entries.ndim != 2 or not np.isin(entries, (-1, 0, 1)).all():
            raise InputError("a clause matrix must have rows of equal length, with entries 1, -1 and 0")
        rows, columns = np.nonzero(entries)
        literals = ((columns + 1) * entries[rows, columns]).astype(np.int32)
        return cls._from_arrays(
            entries.shape[1], literals, compute_offsets(np.count_nonzero(entries, axis=1))
        )

    @classmethod
    def random(
        cls, k: int, variables: int, clauses: int, seed: int | np.random.Generator | None = None
    ) -> CNF:
        """Generate a random k-SAT formula (K-RSAT), whose clauses are independent and uniform.

        Parameters
        ----------
        k
            The number of distinct variables in each clause.
        variables
            The number of variables.
        clauses
            The number of clauses.
        seed
            A seed or generator, for a reproducible formula.
        """
        literals = generate_random_clauses(k, variables, clauses, seed).ravel()
        return cls._from_arrays(int(variables), literals, k * np.arange(clauses + 1))

    @classmethod
    def _from_arrays(cls, variable_count: int, literals: Ints, clause_offsets: Longs) -> CNF:
        return cls.from_parsed_file(
            CNFFile(variable_count, literals, clause_offsets, [], {}, None, ONE, False)
        )

    @property
    def clauses(self) -> list[list[int]]:
        """The clauses, as lists of signed variable numbers."""
        return self.raw_formula.list_clauses()

    @property
    def raw_formula(self) -> Formula:
        """The clauses as arrays, without weights, XORs or variable kinds."""
        return Formula(self._file.literals, self._file.clause_offsets, np.zeros(1, np.uint8), {})

    def to_matrix(self) -> np.ndarray:
        """Return the clause matrix, as `from_matrix` reads it.

        Raises
        ------
        InputError
            If the matrix is too large, or the formula has an XOR or a tautological clause.
        """
        formula = self.raw_formula
        if len(formula.clause_lengths) * self.variables > _MAX_MATRIX_ENTRIES:
            shape = f"{len(formula.clause_lengths)} x {self.variables}"
            raise InputError(f"a matrix of {shape} exceeds {_MAX_MATRIX_ENTRIES} entries")
        matrix = np.zeros((len(formula.clause_lengths), self.variables), np.int64)
        indices = expand_row_indices(formula.clause_offsets), np.abs(formula.literals) - 1
        matrix[indices] = np.sign(formula.literals)
        if self._file.xors or (matrix[indices] != np.sign(formula.literals)).any():
            raise InputError("a matrix cannot hold an XOR, or a clause with a variable and its negation")
        return matrix

    def clause_values(self, x: Any) -> np.ndarray:
        """Evaluate each clause.

        Parameters
        ----------
        x
            An assignment of zeros and ones, or a matrix with one assignment per row.

        Returns
        -------
        numpy.ndarray
            1 for each satisfied clause and 0 for the others, with one row per row of `x`.
        """
        assignments = np.asarray(x)
        if (
            assignments.shape[-1:] != (self.variables,)
            or assignments.ndim > 2
            or not np.isin(assignments, (0, 1)).all()
        ):
            raise InputError(f"an assignment in x must be {self.variables} zeros and ones")
        values = self.raw_formula.evaluate_clauses(np.atleast_2d(assignments)).astype(np.int64)
        return values if assignments.ndim == 2 else values[0]

    def score(self, x: Any) -> Any:
        """Return S(x), the number of satisfied clauses.

        Parameters
        ----------
        x
            An assignment of zeros and ones, or a matrix of them, which gives one score per row.
        """
        return self.clause_values(x).sum(axis=-1)

    @property
    def xors(self) -> list[list[int]]:
        """The XOR constraints, as lists of signed variable numbers."""
        return [list(xor) for xor in self._file.xors]

    @property
    def weights(self) -> dict[int, Fraction]:
        """The weight of each weighted literal in the projection."""
        return self._file.get_projected_weights()

    @property
    def task(self) -> str:
        """The Model Counting Competition's task name: mc, wmc, pmc or pwmc."""
        return ("" if self._file.show is None else "p") + ("wmc" if self._file.is_weighted else "mc")

    def assuming(self, literals: Iterable[Literal] | Literal) -> CNF:
        """Return the formula restricted to the models in which `literals` are true.

        Parameters
        ----------
        literals
            One literal or several, by number or name. They keep their weights.
        """
        formula = self.raw_formula.append_clauses(
            [[literal] for literal in self.literal_parser.parse_literals(literals, "assume")]
        )
        return self.from_parsed_file(
            replace(self._file, literals=formula.literals, clause_offsets=formula.clause_offsets)
        )

    def identity(self) -> Iterable[object]:
        """Yield the values whose hash identifies this formula in a checkpoint."""
        file = self._file
        yield from (
            file.variable_count,
            file.literals,
            file.clause_offsets,
            file.xors,
            file.show,
            file.has_default_half_weights,
        )
        yield ROUNDED_CONTEXT.normalize(file.multiplier.value)
        for literal, weight in sorted(self.weights.items()):
            yield from (literal, weight.numerator, weight.denominator)

    def scale_count(self, factor: int) -> CNF:
        """Return the same formula with its count multiplied by `factor`."""
        return self.from_parsed_file(
            replace(self._file, multiplier=self._file.multiplier * ExactNumber.from_rational(factor))
        )

    def to_decision_problem(self) -> CNF:
        """Return the unweighted formula with an empty projection, whose count is 1 or 0."""
        file = self._file
        empty_projection = np.zeros(0, np.int32)
        return self.from_parsed_file(
            CNFFile(
                file.variable_count,
                file.literals,
                file.clause_offsets,
                file.xors,
                {},
                empty_projection,
                ONE,
                False,
            )
        )

    def __repr__(self) -> str:
        return f"<CNF: {self.variables} variables, {len(self._file.clause_offsets) - 1} clauses, {self.task}>"

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan | PreprocessingStep]:
        """Simplify the formula, and return the methods for its remaining components."""
        if any(request.parameters) and request.method not in RARE_EVENT_ENGINES:
            raise InputError(
                f"rho, alpha and samples need one of the methods {', '.join(RARE_EVENT_ENGINES)}"
            )
        factor, formula = self.compact_form
        if request.is_sampling:
            return (yield from plan_sampling(factor, formula, OutputColumns.from_file(self._file), request))
        if request.method == "auto" and (count := count_with_dpll(formula, _DPLL_BUDGET)) is not None:
            return CountingPlan(factor * ExactNumber.from_rational(count), method="search")
        return (yield from FormulaPlanner(request, [factor]).create_plan([formula]))

    def get_external_counter(self, command: Sequence[str] | None) -> tuple[str, Job] | None:
        """Return the name and job of the external counter: `command`, else Ganak if it is installed."""
        factor, formula = self.compact_form
        # Ganak ignores an empty clause, and takes an empty projection for none.
        if not (formula.clause_lengths.all() and formula.variable_kinds.any()):
            return None
        if command:
            return "external", Job(count_with_command, (command, factor, formula))
        if importlib.util.find_spec("pyganak"):
            return "ganak", Job(count_with_ganak, (factor, formula))
        return None

    @cached_property
    def compact_form(self) -> tuple[ExactNumber, Formula]:
        """A factor and a formula over the used variables, whose product has the same count."""
        return build_compact_formula(self._file)
