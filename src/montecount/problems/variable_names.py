"""Parsing of user-supplied literals: numbers, or names with the negation prefix '-', '~' or '!'."""

import difflib
import re
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral

from montecount.core.errors import InputError
from montecount.formats.dimacs import MAX_VARIABLES, VariableLabels
from montecount.formats.source import quote_token

Literal = int | str

_NEGATION_PREFIXES = ("-", "~", "!")
_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]{1,12}")
_RANGE_PATTERN = re.compile(r"([0-9]{1,12}) *- *([0-9]{1,12})")
_MAX_NAME_LENGTH = 200  # Characters of an unknown name that are matched and quoted.
_MIN_SUGGESTION_SIMILARITY = 0.4  # The cutoff for `difflib`.


class LiteralParser:
    """Converts the names and numbers of one formula to signed variable numbers."""

    def __init__(self, labels: VariableLabels, variable_count: int) -> None:
        self._labels, self._variable_count = labels, variable_count

    def parse_literal(self, item: Literal, context: str) -> int:
        """Return `item` as a signed variable number. `context` locates it in error messages."""
        if isinstance(item, str):
            item = item.strip()
            if item in self._numbers_by_name:
                return self._resolve_name(item)
            if item[:1] in _NEGATION_PREFIXES and not _NUMBER_PATTERN.fullmatch(item):
                return -self._resolve_name(item[1:].strip())
            return self._resolve_name(item)
        if abs(number := _validate_literal(item, context)) > self._variable_count:
            raise InputError(
                f"variable {abs(number)} in {context} is above the variable count {self._variable_count}"
            )
        return number

    def parse_literals(self, items: Iterable[Literal] | Literal | None, context: str) -> list[int]:
        """Parse a list of literals, a single literal, or None."""
        if isinstance(items, str) or not isinstance(items, Iterable):
            items = [] if items is None else [items]
        return [self.parse_literal(item, context) for item in items]

    def parse_variables(self, items: Iterable[Literal] | str) -> list[int]:
        """Parse variables, ranges such as '1-32', and 'named' for all named non-auxiliary variables."""
        variables: set[int] = set()
        for item in [items] if isinstance(items, str) else items:
            if (
                isinstance(item, str)
                and item not in self._numbers_by_name
                and (range_match := _RANGE_PATTERN.fullmatch(item))
            ):
                first, last = (self.parse_literal(int(bound), "show") for bound in range_match.groups())
                if first > last:
                    raise InputError(f"the range {item} is empty")
                variables.update(range(first, last + 1))
            elif item == "named" and item not in self._numbers_by_name:
                if not self._labels.names:
                    raise InputError("no variable has a name; a comment 'c 12 NAME' gives one")
                variables.update(self._labels.names.keys() - self._labels.auxiliary_variables)
            elif (number := self.parse_literal(item, "show")) > 0:
                variables.add(number)
            else:
                raise InputError(f"show takes variables, not the literal {item}")
        return sorted(variables)

    def _resolve_name(self, name: str) -> int:
        if len(numbers := self._numbers_by_name.get(name, [])) > 1:
            raise InputError(
                f"variables {numbers[0]} and {numbers[1]} are both named {quote_token(name)}; give a number"
            )
        if numbers:
            return numbers[0]
        if _NUMBER_PATTERN.fullmatch(name):
            return self.parse_literal(int(name), "the options")
        by_casefold = {known.casefold(): known for known in self._numbers_by_name}
        nearest = difflib.get_close_matches(
            name.casefold()[:_MAX_NAME_LENGTH], by_casefold, 1, _MIN_SUGGESTION_SIMILARITY
        )
        hint = (
            f"the nearest is {by_casefold[nearest[0]]!r}"
            if nearest
            else "see the formula's 'c 12 NAME' comments"
        )
        raise InputError(f"no variable is named {name[:_MAX_NAME_LENGTH]!r}; {hint}")

    @cached_property
    def _numbers_by_name(self) -> dict[str, list[int]]:
        """The variables of each name, and of its first word, as some files append a type to the name."""
        by_full_name: dict[str, list[int]] = {}
        by_first_word: dict[str, list[int]] = {}
        for variable, name in self._labels.names.items():
            by_full_name.setdefault(name, []).append(variable)
            by_first_word.setdefault(name.split()[0], []).append(variable)
        return {
            name: numbers
            for name, numbers in (by_first_word | by_full_name).items()
            if not _NUMBER_PATTERN.fullmatch(name)
        }


def _validate_literal(item: object, context: str) -> int:
    is_integer = type(item) is int or (isinstance(item, Integral) and not isinstance(item, bool))
    if not is_integer or not 0 < abs(item) <= MAX_VARIABLES:  # type: ignore[arg-type]
        raise InputError(
            f"{item!r} in {context} is not a literal: a name, or a non-zero integer up to {MAX_VARIABLES}"
        )
    return int(item)  # type: ignore[call-overload]


def validate_literal_rows(rows: Iterable[Iterable[Literal]], context: str) -> list[list[Literal]]:
    """Return `rows` as lists. Raise `InputError` if a row is not a list of literals."""
    literal_rows = []
    for row in rows:
        if isinstance(row, str) or not isinstance(row, Iterable):
            raise InputError(f"{context} must be a list of literals, not {row!r}")
        literal_rows.append(list(row))
    return literal_rows


def assign_variable_numbers(
    rows: list[list[Literal]], declared_names: Iterable[str] | None
) -> VariableLabels:
    """Number the `declared_names`, or else the names in `rows` in order of first appearance."""
    if declared_names is None:
        words = [item.strip() for row in rows for item in row if isinstance(item, str)]
        if words and len(words) < sum(map(len, rows)):
            raise InputError(
                f"{words[0]!r} is a name among numbers; to mix them, list the names in `variables`"
            )
        names = list(
            dict.fromkeys(word[1:].strip() if word[:1] in _NEGATION_PREFIXES else word for word in words)
        )
    elif len(set(names := list(declared_names))) < len(names):
        raise InputError("`variables` lists a name twice")
    for name in names:
        if not isinstance(name, str) or not name.strip() or _NUMBER_PATTERN.fullmatch(name):
            raise InputError(f"{name!r} is not a literal's name: it must be text, and not a number")
    return VariableLabels({number: name.strip() for number, name in enumerate(names, 1)})
