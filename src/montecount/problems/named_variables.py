"""The protocol of problems with named variables, and the part of it that CNF and DNF share."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from montecount.core.plan import Problem
from montecount.formats.cnf import CNFFile
from montecount.problems.variable_names import Literal, LiteralParser


class NamedVariableProblem(Problem):
    """A problem over Boolean variables, which are numbered from 1 and may have names.

    A subclass accepts the keywords `assume` and `show`. If it supports sampling, with one column for each
    projected variable, it also accepts `marginals`.
    """

    @property
    @abstractmethod
    def variables(self) -> int:
        """The number of variables."""

    @property
    @abstractmethod
    def names(self) -> dict[int, str]:
        """The name of each named variable, by number."""

    @property
    @abstractmethod
    def show(self) -> list[int] | None:
        """The variables of the projection, or None if there is no projection."""

    @abstractmethod
    def assuming(self, literals: Iterable[Literal] | Literal) -> Self:
        """Return the problem restricted to the solutions in which `literals` are true.

        Parameters
        ----------
        literals
            One literal or several, by number or name. They keep their weights.
        """

    @abstractmethod
    def showing(self, variables: Iterable[Literal] | str) -> Self:
        """Return the problem with its projection replaced by `variables`.

        Parameters
        ----------
        variables
            Numbers, names, ranges such as "1-32", or "named" for all named variables that are not auxiliary.
        """


class FormulaProblem(NamedVariableProblem):
    """A problem that is stored as rows of literals with literal weights, which `prepare` can override."""

    _file: CNFFile

    @classmethod
    def from_parsed_file(cls, file: CNFFile) -> Self:
        """Wrap the parsed contents of a DIMACS file, without validating them again.

        Parameters
        ----------
        file
            The value of `file` on another formula, or the return value of a reader.
        """
        formula = cls.__new__(cls)
        formula._file = file
        return formula

    @property
    def file(self) -> CNFFile:
        """The formula in the form that the DIMACS readers return. A DNF's terms are stored as clauses."""
        return self._file

    @cached_property
    def literal_parser(self) -> LiteralParser:
        """The parser that converts this formula's names to signed variable numbers."""
        return LiteralParser(self._file.labels, self.variables)

    @property
    def variables(self) -> int:
        return self._file.variable_count

    @property
    def names(self) -> dict[int, str]:
        return dict(self._file.labels.names)

    @property
    def show(self) -> list[int] | None:
        return None if self._file.show is None else self._file.show.tolist()

    def showing(self, variables: Iterable[Literal] | str) -> Self:
        show = np.array(self.literal_parser.parse_variables(variables), np.int32)
        return self.from_parsed_file(replace(self._file, show=show))
