"""The problem of counting the models of a formula in disjunctive normal form."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import PurePath

import numpy as np

from montecount.core.errors import InputError
from montecount.core.exact_number import ZERO, ExactNumber
from montecount.core.job import Steps
from montecount.core.plan import Component, CountingPlan, PlanRequest
from montecount.engines.dnf.terms import normalize_terms
from montecount.engines.preprocessing.output_columns import OutputColumns
from montecount.engines.search.dpll import count_with_dpll
from montecount.formats.dimacs import MAX_VARIABLES, VariableLabels
from montecount.formats.dnf import read_dnf
from montecount.formats.weights import Weight, convert_to_fraction
from montecount.problems.cnf.problem import CNF
from montecount.problems.named_variables import FormulaProblem
from montecount.problems.variable_names import (
    Literal,
    LiteralParser,
    assign_variable_numbers,
    validate_literal_rows,
)
from montecount.structures.formula import Formula
lazy from montecount.engines.dnf.karp_luby import AssignmentReconstructor, create_methods
lazy from montecount.formats.cut_sets import read_cut_sets
lazy from montecount.formats.table import TableOptions

_DPLL_BUDGET = 8000
_COST_PER_LITERAL = 2e-8  # Nominal seconds to normalize the terms.
_SUM_TOLERANCE = 1e-15  # A sum of floats may be wrong in its last digit.


class DNF(FormulaProblem):
    """The assignments that satisfy at least one term, where a term is the conjunction of its literals.

    Parameters
    ----------
    terms
        Lists of literals, by number or by name, as in `CNF`.
    variables
        The number of variables, or their names. By default, those that occur.
    weights
        The probability that each variable is true. The count is then the probability of the formula. Every
        named variable needs one; the default for a numbered variable is 1/2.

    Raises
    ------
    InputError
        If a literal is invalid, or a probability is missing or outside [0, 1].
    """

    engines = ("coverage", "crude", "karp-luby")
    supports_sampling = True

    def __init__(
        self,
        terms: Iterable[Iterable[Literal]],
        variables: int | Iterable[str] | None = None,
        weights: Mapping[Literal, Weight] | None = None,
    ) -> None:
        rows = validate_literal_rows(terms, "a term")
        if variables is None and weights and all(isinstance(key, str) for key in weights):
            # `weights` may name events that occur in no term.
            variables = assign_variable_numbers([*rows, list(weights)], None).names.values()
        unweighted = CNF(rows, variables)
        has_fixed_variables = bool(unweighted.names) or variables is not None
        reader = (
            unweighted.literal_parser
            if has_fixed_variables
            else LiteralParser(VariableLabels(), MAX_VARIABLES)
        )
        explicit = {
            reader.parse_literal(key, "weights"): convert_to_fraction(weight)
            for key, weight in (weights or {}).items()
        }
        probabilities = {-literal: 1 - probability for literal, probability in explicit.items()} | explicit
        validate_probabilities(probabilities)
        missing_names = [name for variable, name in unweighted.names.items() if variable not in probabilities]
        if weights is not None and missing_names:
            raise InputError(f"{missing_names[0]!r} has no probability")
        variable_count = max([unweighted.variables, *probabilities])
        self._file = replace(
            unweighted.file,
            variable_count=variable_count,
            weights=probabilities,
            is_weighted=weights is not None,
        )

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        probabilities: str | os.PathLike[str] | Mapping[str, Weight] | None = None,
        *,
        header: bool | None = None,
        column: str | None = None,
    ) -> DNF:
        """Read a file with the header `p dnf`, which may be compressed; "-" is standard input.

        Parameters
        ----------
        path
            The file to read.
        probabilities
            A table or a mapping by event. With it, `path` is a table of cut sets.
        header
            Whether the tables start with a header. By default it is detected.
        column
            The heading, or the number from 1, of the column of probabilities.

        Raises
        ------
        InputError
            If a file is invalid, or cut sets come without `probabilities`.
        """
        if probabilities is None:
            has_table_suffix = {".csv", ".tsv"}.intersection(PurePath(os.fspath(path).lower()).suffixes)
            if column is not None or has_table_suffix:
                raise InputError(
                    f"{os.fspath(path)}: cut sets need a table of probabilities (--probabilities)"
                )
            return cls.from_parsed_file(read_dnf(path))
        terms, event_probabilities = read_cut_sets(path, probabilities, TableOptions(header, column))
        # Events are passed by number, since a name may be a number or start with a sign.
        file = cls(terms, len(event_probabilities), dict(enumerate(event_probabilities.values(), 1))).file
        return cls.from_parsed_file(
            replace(file, labels=VariableLabels(dict(enumerate(event_probabilities, 1))))
        )

    @property
    def terms(self) -> list[list[int]]:
        """The terms, as lists of signed variable numbers."""
        return CNF.from_parsed_file(self._file).clauses

    def assuming(self, literals: Iterable[Literal] | Literal) -> DNF:
        file = self._file
        assumed = self.literal_parser.parse_literals(literals, "assume")
        term_count = len(file.clause_offsets) - 1
        extended_literals = np.insert(
            file.literals, np.repeat(file.clause_offsets[1:], len(assumed)), np.tile(assumed, term_count)
        )
        return self.from_parsed_file(
            replace(
                file,
                literals=extended_literals,
                clause_offsets=file.clause_offsets + len(assumed) * np.arange(term_count + 1),
            )
        )

    def identity(self) -> Iterable[object]:
        """Return the values that identify the formula in a checkpoint."""
        return [*CNF.from_parsed_file(self._file).identity(), self._file.is_weighted]

    def __repr__(self) -> str:
        return f"<DNF: {self.variables} variables, {len(self._file.clause_offsets) - 1} terms>"

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        """Count a tiny formula exactly; otherwise list the samplers of its probability."""
        file = self._file
        projected_count = self.variables if file.show is None else len(file.show)
        scale = ExactNumber.from_power_of_two(0 if file.is_weighted else projected_count)
        terms = normalize_terms(file)
        yield _COST_PER_LITERAL * terms.literal_count
        if not len(terms.clause_lengths):
            return CountingPlan(ZERO)
        has_empty_term = not terms.clause_lengths.all()
        if request.method == "auto" and not request.is_sampling and not has_empty_term:
            count = _count_by_complement(terms, projected_count, file.is_weighted)
            if count is not None:
                return CountingPlan(count, method="search")
        reconstructor = (
            AssignmentReconstructor(OutputColumns.from_file(file), terms) if request.is_sampling else None
        )
        components = [] if has_empty_term else [Component(create_methods(terms), 0.0)]
        return CountingPlan(scale, components, reconstructor=reconstructor)


def _count_by_complement(terms: Formula, projected_count: int, is_weighted: bool) -> ExactNumber | None:
    """Subtract the models of the negation, which is a CNF. Return None if DPLL exceeds its budget."""
    complement_weight = count_with_dpll(replace(terms, literals=-terms.literals), _DPLL_BUDGET)
    if complement_weight is None:
        return None
    # Two float weights may not sum to exactly 1, and that error could exceed a small difference.
    weight_sums = (
        terms.weights[literal] + terms.weights[-literal] for literal in terms.weights if literal > 0
    )
    total_weight = math.prod(weight_sums) * (1 << (terms.variable_count - len(terms.weights) // 2))
    probability = (total_weight - complement_weight) / Fraction(total_weight)
    free_count = 0 if is_weighted else max(0, projected_count - terms.variable_count)
    scale = 1 if is_weighted else 1 << (projected_count - free_count)
    return ExactNumber.from_rational(probability * scale) * ExactNumber.from_power_of_two(free_count)


def validate_probabilities(probabilities: Mapping[int, Fraction]) -> None:
    """Raise `InputError` unless the weights of each variable's literals are non-negative and sum to 1."""
    if any(
        probability < 0 or abs(probability + probabilities[-literal] - 1) > _SUM_TOLERANCE
        for literal, probability in probabilities.items()
    ):
        raise InputError("a weight must be a probability, and those of a variable's two literals sum to 1")
