"""A user's exact counter, which reads and writes the Model Counting Competition's formats."""

import subprocess
import tempfile
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import TextIO

import numpy as np

from montecount.core.exact_number import ExactNumber, create_decimal_context
from montecount.core.job import Steps
from montecount.core.method import MethodAbortedError
from montecount.engines.sat_oracle.counter_output import check_weights, parse_count
from montecount.structures.formula import EXISTENTIAL, Formula

_WEIGHT_DIGITS = 40  # Not every counter reads fractions. Rounding to these digits changes no printed digit.


def count_with_command(command: Sequence[str], factor: ExactNumber, formula: Formula) -> Steps[ExactNumber]:
    """Run `command` with a file of `formula` as its last argument and as its standard input."""
    yield 0.0
    check_weights(formula)
    free_factor, formula = _remove_free_variables(formula)
    if not formula.variable_kinds.any():  # Counters differ on an empty projection.
        raise MethodAbortedError("no projected variable occurs in a clause")
    task = ("p" if formula.is_projected else "") + ("wmc" if formula.weights else "mc")
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "formula.cnf"), Path(directory, "output")
        with input_path.open("w", newline="\n") as file:
            _write_formula(formula, task, file)
        # A pipe would stay open for as long as any process that the counter leaves behind.
        with input_path.open() as stdin, output_path.open("w") as stdout:
            status = subprocess.call([*command, input_path], stdin=stdin, stdout=stdout)
        if status:
            raise MethodAbortedError(f"it exited with status {status}")
        with output_path.open(errors="replace") as lines:
            return factor * free_factor * parse_count(lines, task, formula.variable_count)


def _remove_free_variables(formula: Formula) -> tuple[ExactNumber, Formula]:
    """Factor out tautologies and the variables that are then in no clause, which some counters drop."""
    literal_sets = map(set, formula.list_clauses())
    clauses = [clause for clause in literal_sets if not any(-literal in clause for literal in clause)]
    formula = Formula.from_clauses(clauses, formula.variable_kinds, formula.weights)
    is_used = formula.degrees > 0
    weights = formula.weights
    free_variables = np.flatnonzero(~is_used & (formula.variable_kinds != EXISTENTIAL)).tolist()
    factor = ExactNumber.from_factors(
        ExactNumber.from_rational(weights.get(variable, 1) + weights.get(-variable, 1))
        for variable in free_variables
    )
    new_numbers = np.cumsum(is_used, dtype=np.int32)
    return factor, Formula(
        new_numbers[np.abs(formula.literals)] * np.sign(formula.literals),
        formula.clause_offsets,
        np.append(formula.variable_kinds[:1], formula.variable_kinds[is_used]),
        {
            int(new_numbers[abs(literal)] * np.sign(literal)): weights[literal]
            for literal in weights
            if is_used[abs(literal)]
        },
    )


def _write_formula(formula: Formula, task: str, file: TextIO) -> None:
    print(f"p cnf {formula.variable_count} {len(formula.clause_lengths)}\nc t {task}", file=file)
    projected_variables = np.flatnonzero(formula.variable_kinds).tolist()
    if formula.is_projected:
        print("c p show", *projected_variables, 0, file=file)
    context = create_decimal_context(_WEIGHT_DIGITS)
    for variable in projected_variables if formula.weights else ():
        for literal in (variable, -variable):
            weight = formula.weights.get(literal, Fraction(1))
            print(
                f"c p weight {literal} {context.divide(weight.numerator, weight.denominator):f} 0", file=file
            )
    file.writelines(f"{' '.join(map(str, clause))} 0\n" for clause in formula.list_clauses())
