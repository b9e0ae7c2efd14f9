"""CNF files in the dialects of the counting competitions and of other counters."""

import contextlib
import os
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from montecount.core.errors import InputError
from montecount.core.exact_number import ExactNumber
from montecount.formats.dimacs import MAX_VARIABLES, DimacsReader, VariableLabels
from montecount.formats.source import ENCODING_ERROR_MESSAGE, Source, quote_token
from montecount.formats.weights import WeightLine, complete_weights, is_number
from montecount.numerics.arrays import Ints, Longs

_TASKS = ("mc", "wmc", "pmc", "pwmc")
_IGNORED_KEYWORDS = ("exist", "cnf", "dnf", "wcnf", "pcnf", "edge", "col")
_MAXSAT_ERROR_MESSAGE = "this is a MaxSAT file, which has no model count"


@dataclass(frozen=True)
class CNFFile:
    """A parsed formula, with the variable numbers of its input.

    Clause i is `literals[clause_offsets[i] : clause_offsets[i + 1]]`. `show` lists the projected variables,
    and is None if there is no projection. The count is multiplied by `multiplier`.
    """

    variable_count: int
    literals: Ints
    clause_offsets: Longs
    xors: list[list[int]]
    weights: dict[int, Fraction]  # The weights of existential variables do not affect the count.
    show: Ints | None
    multiplier: ExactNumber
    is_weighted: bool
    has_default_half_weights: bool = (
        False  # Whether a literal's default weight is 1/2, as in Cachet's dialect, rather than 1.
    )
    labels: VariableLabels = field(default_factory=VariableLabels)

    def get_projected_weights(self) -> dict[int, Fraction]:
        """Return the weights of the literals of projected variables."""
        if self.show is None or not self.weights:
            return dict(self.weights)
        projected = set(self.show.tolist())
        return {literal: weight for literal, weight in self.weights.items() if abs(literal) in projected}

    @cached_property
    def compact_numbering(self) -> tuple[Longs, Ints]:
        """The variables that occur, and a map from each variable to its compact number (0 if unused)."""
        other_variables = [
            abs(literal) for row in [*self.xors, self.get_projected_weights()] for literal in row
        ]
        is_used = np.zeros(self.variable_count + 1, bool)
        is_used[np.abs(self.literals)] = is_used[other_variables] = True
        used_variables = np.flatnonzero(is_used)
        numbers = np.zeros(self.variable_count + 1, np.int32)
        numbers[used_variables] = np.arange(1, len(used_variables) + 1)
        return used_variables, numbers

    def renumber_literal(self, literal: int) -> int:
        """Return `literal` in the compact numbering."""
        return int(self.compact_numbering[1][abs(literal)]) * (1 if literal > 0 else -1)


def read_cnf(path: str | os.PathLike[str] | Source) -> CNFFile:
    """Parse a DIMACS CNF file in any supported dialect."""
    return _CNFReader(path if isinstance(path, Source) else Source(path)).read()


def is_directive(tokens: list[str]) -> bool:
    """Return True for a `c p` line that ends in 0, unless it is a hint or a quoted header."""
    return (
        tokens[:2] == ["c", "p"]
        and len(tokens) > 3
        and tokens[-1] == "0"
        and tokens[2] not in _IGNORED_KEYWORDS
    )


class _CNFReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.dimacs = DimacsReader(source, ("cnf", "wcnf", "pcnf"))
        self.task: str | None = None
        self.variable_lists: dict[str, list[tuple[int, list[int]]]] = {"show": [], "ind": [], "optshow": []}
        self.weight_dialect: str | None = None
        self.weight_lines: list[WeightLine] = []
        self.xors: list[list[int]] = []
        self.multipliers: list[ExactNumber] = []

    def read(self) -> CNFFile:
        try:
            for line, tokens in self.dimacs.read_keyword_lines():
                self._read_line(tokens, line)
        except InputError:
            # A soft clause's weight parses as an out-of-range literal, so report the actual cause.
            header = self.dimacs.header
            if header and header.format_name == "wcnf" and (header.extra_fields or not self.weight_lines):
                raise self.source.build_error(_MAXSAT_ERROR_MESSAGE, self.dimacs.header_line) from None
            raise
        header = self.dimacs.require_header()
        if header.format_name == "wcnf" and (header.extra_fields or self.weight_dialect != "w"):
            raise self.source.build_error(_MAXSAT_ERROR_MESSAGE, self.dimacs.header_line)
        literals, clause_offsets = self.dimacs.build_rows()
        dialect = self._detect_weight_dialect()
        if dialect != "Cachet":  # Cachet's encoder writes an incorrect clause count.
            self.dimacs.check_row_count(len(clause_offsets) - 1 + len(self.xors), "clauses")
        show = self._collect_projected_variables()
        weights = self._collect_weights(dialect, show)
        is_weighted = dialect is not None or self.task in ("wmc", "pwmc")
        multiplier = ExactNumber.from_factors(self.multipliers)
        return CNFFile(
            header.variable_count,
            literals,
            clause_offsets,
            self.xors,
            weights,
            show,
            multiplier,
            is_weighted,
            dialect == "Cachet",
            self.dimacs.build_labels(),
        )

    def _read_line(self, tokens: list[str], line: int) -> None:
        match tokens:
            case ["c", "t", task, *rest] if not rest or task in (*_TASKS, "wpmc"):
                task = "pwmc" if task == "wpmc" else task
                if task not in _TASKS:
                    raise self.source.build_error(
                        f"task {quote_token(task)} is not one of {', '.join(_TASKS)}", line
                    )
                self.task = task
            case ["c", "p", "show", *variables] | ["vp", *variables]:
                self.variable_lists["show"].append((line, self._parse_integer_list(variables, line)))
            case ["c", "p", "optshow", *variables]:
                self.variable_lists["optshow"].append((line, self._parse_integer_list(variables, line)))
            case ["c", "ind", first, *rest] if is_number(first):
                self.variable_lists["ind"].append((line, self._parse_integer_list([first, *rest], line)))
            case ["c", "p", "weight", *rest]:
                self._read_weight("c p weight", rest, line)
            case ["w", *rest]:
                self._read_weight("w", rest, line)
            case ["c", "weights", first, *rest] if is_number(first):
                for index, token in enumerate([first, *rest]):
                    literal = (index // 2 + 1) * (-1 if index % 2 else 1)
                    self._read_weight("c weights", [str(literal), token], line)
            case ["c", "must", "multiply", "by", factor, *rest]:
                if rest not in ([], ["0"]):
                    raise self.source.build_error("expected 'c MUST MULTIPLY BY FACTOR 0'", line)
                self._read_multiplier(factor, line)
            case ["c", "p", keyword, *_] if is_directive(tokens):
                raise self.source.build_error(
                    f"unknown line 'c p' {quote_token(keyword)}, which may change the count", line
                )
            case [first, *_] if first.startswith("c"):
                pass
            case ["h", *_]:
                raise self.source.build_error(_MAXSAT_ERROR_MESSAGE, line)
            case [first, *rest] if first == "x" or (first[0] == "x" and is_number(first[1:])):
                self._read_xor([*first[1:].split(), *rest], line)
            case [first, *_] if "\0" in first or "\ufffd" in first:
                raise self.source.build_error(ENCODING_ERROR_MESSAGE, line)
            case [first, *_]:
                raise self.source.build_error(
                    f"{quote_token(first)} is not a literal; a comment starts with 'c'", line
                )

    def _parse_integer_list(self, tokens: list[str], line: int) -> list[int]:
        """Parse a list of nonzero integers with an optional terminating 0."""
        numbers = [self.dimacs.parse_integer(token, line) for token in tokens]
        numbers = numbers[:-1] if numbers[-1:] == [0] else numbers
        if 0 in numbers:
            raise self.source.build_error("0 may only end this line", line)
        return numbers

    def _read_weight(self, dialect: str, tokens: list[str], line: int) -> None:
        if self.weight_dialect not in (None, dialect):
            raise self.source.build_error(
                f"'{dialect}' lines cannot be mixed with '{self.weight_dialect}'", line
            )
        self.weight_dialect = dialect
        if (
            len(tokens) < 2
            or tokens[2:] not in ([], ["0"])
            or self.dimacs.parse_integer(tokens[0], line) == 0
        ):
            raise self.source.build_error(f"expected '{dialect} LITERAL WEIGHT 0'", line)
        self.weight_lines.append(WeightLine(line, int(tokens[0]), self.dimacs.parse_number(tokens[1], line)))

    def _read_multiplier(self, token: str, line: int) -> None:
        if not token.startswith("2**"):
            self.multipliers.append(ExactNumber.from_rational(self.dimacs.parse_number(token, line)))
            return
        exponent = self.dimacs.parse_integer(token[3:], line)
        if abs(exponent) > MAX_VARIABLES:
            raise self.source.build_error(
                f"the exponent {exponent} is above the limit of {MAX_VARIABLES}", line
            )
        self.multipliers.append(ExactNumber.from_power_of_two(exponent))

    def _read_xor(self, tokens: list[str], line: int) -> None:
        if tokens[-1:] != ["0"]:
            raise self.source.build_error("no closing 0; the file may be truncated", line)
        self.xors.append(self._parse_integer_list(tokens, line))
        self.dimacs.check_variable(max(map(abs, self.xors[-1]), default=0), line)

    def _detect_weight_dialect(self) -> str | None:
        """Return the dialect of the weight lines, or None if there are none."""
        header = self.dimacs.require_header()
        if self.weight_dialect == "c weights" and len(self.weight_lines) != 2 * header.variable_count:
            cause = f"expected {2 * header.variable_count} weights, found {len(self.weight_lines)}"
            raise self.source.build_error(cause, self.weight_lines[-1].line)
        if self.weight_dialect != "w":
            return self.weight_dialect
        has_literal_weights = header.format_name == "wcnf" or any(
            entry.literal < 0 for entry in self.weight_lines
        )
        return "2020" if has_literal_weights else "Cachet"

    def _collect_projected_variables(self) -> Ints | None:
        """Return the projected variables in ascending order, or None if there is no projection."""
        show_lines = self.variable_lists["show"]
        ind_lines = self.variable_lists["ind"]
        if ind_lines and (show_lines or self.task in ("mc", "wmc")):
            self.source.emit_warning(
                "'c ind' is ignored in a file with show lines or 'c t mc|wmc'", ind_lines[0][0]
            )
        elif ind_lines:
            show_lines = ind_lines
        for line, variables in show_lines + self.variable_lists["optshow"]:
            if min(variables, default=1) < 0:
                raise self.source.build_error(f"expected variables, found the literal {min(variables)}", line)
            self.dimacs.check_variable(max(variables, default=0), line)
        projected = np.unique(
            np.array([variable for _, variables in show_lines for variable in variables], np.int32)
        )
        header = self.dimacs.require_header()
        if header.format_name == "pcnf" and (
            not show_lines or header.extra_fields not in ((), (len(projected),))
        ):
            cause = "'p pcnf' needs a 'vp' line with as many variables as its third number"
            raise self.source.build_error(cause, self.dimacs.header_line)
        if not show_lines and self.task not in ("pmc", "pwmc"):
            return None
        # The projected variables define those of `optshow`, so adding one only applies its weights.
        defined_variables = {
            variable for _, variables in self.variable_lists["optshow"] for variable in variables
        }
        weighted_variables = defined_variables.intersection(abs(entry.literal) for entry in self.weight_lines)
        return np.union1d(projected, np.array(list(weighted_variables), np.int32))

    def _collect_weights(self, dialect: str | None, show: Ints | None) -> dict[int, Fraction]:
        for line, literal, _ in self.weight_lines:
            self.dimacs.check_variable(literal, line)
        lines = self.weight_lines
        existential_weights = {}
        if show is not None:
            projected = set(show.tolist())
            lines = [entry for entry in lines if abs(entry.literal) in projected]
            if existential_lines := [
                entry for entry in self.weight_lines if abs(entry.literal) not in projected
            ]:
                self.source.emit_warning(
                    "weights on variables outside the projection are ignored", existential_lines[0].line
                )
                with contextlib.suppress(InputError):  # They apply only if the projection is changed.
                    existential_weights = complete_weights(dialect or "", existential_lines, self.source)
        return complete_weights(dialect, lines, self.source) | existential_weights if dialect else {}
