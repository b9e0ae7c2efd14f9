"""The literal weights of a query: the formula's, overridden by a mapping or replaced by an array."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.core.exact_number import compute_rational_log
from montecount.formats.weights import convert_to_fraction
from montecount.numerics.arrays import FloatRows, Longs
from montecount.problems.dnf import DNF, validate_probabilities
from montecount.problems.named_variables import FormulaProblem


class QueryWeights:
    """Combines the weights of a formula with the `weights` argument and the assumptions of a query.

    A weight table has one row per variable: the weights of its positive and its negative literal.
    """

    def __init__(self, formula: FormulaProblem) -> None:
        self._formula = formula
        file = formula.file
        self.literal_parser = formula.literal_parser
        show = file.show
        self.projected_variables: Longs = (
            np.arange(1, formula.variables + 1) if show is None else show.astype(np.int64)
        )
        self._is_projected = np.zeros(formula.variables + 1, bool)
        self._is_projected[self.projected_variables] = True
        self._log_weights = np.zeros((formula.variables + 1, 2))  # Row 0 is unused.
        if file.has_default_half_weights:
            self._log_weights[self.projected_variables] = -np.log(2)
        self._has_negative_weight = False
        for literal, weight in file.get_projected_weights().items():
            self._log_weights[abs(literal), int(literal < 0)] = compute_rational_log(weight)
            self._has_negative_weight |= weight < 0

    def compute_log_weights(self, weights: Any, assumptions: list[int]) -> FloatRows | None:
        """Return the table of log weights, in which the negation of each assumption has weight 0.

        Return None if a d-DNNF cannot answer: a weight is negative, or an assumed variable is existential.
        """
        log_weights = self._log_weights.copy()
        if weights is not None:
            variables, rows = self._parse_overrides(weights)
            if (rows < 0).any():
                return None
            with np.errstate(divide="ignore"):
                log_weights[variables] = (
                    np.log(rows) if rows.dtype != object else np.vectorize(compute_rational_log)(rows)
                )
        literals = np.array(assumptions, np.int64)
        if self._has_negative_weight or not self._is_projected[np.abs(literals)].all():
            return None
        log_weights[np.abs(literals), (literals > 0).astype(np.int64)] = -np.inf
        return log_weights

    def build_formula(self, weights: Any, assumptions: list[int]) -> FormulaProblem:
        """Return the formula with `weights` and `assumptions` applied."""
        file = self._formula.file
        if weights is not None:
            new_weights = dict(file.weights)
            variables, rows = self._parse_overrides(weights)
            for variable, row in zip(variables.tolist(), rows.tolist(), strict=True):
                new_weights[variable], new_weights[-variable] = map(convert_to_fraction, row)
            file = replace(file, weights=new_weights, is_weighted=True)
        if isinstance(self._formula, DNF):
            validate_probabilities(file.weights)
        return self._formula.from_parsed_file(file).assuming(assumptions)

    def _parse_overrides(self, weights: Any) -> tuple[Longs, np.ndarray]:
        """Return the variables that `weights` overrides, and their rows of the weight table.

        The rows contain fractions if `weights` is a mapping whose values are not all floats.
        """
        if not isinstance(weights, Mapping):
            return self.projected_variables, self._parse_array(weights)
        by_literal = {
            self.literal_parser.parse_literal(key, "weights"): weight for key, weight in weights.items()
        }
        if all(isinstance(weight, float) for weight in by_literal.values()):
            values = _convert_to_finite_array(list(by_literal.values()))
        else:
            values = np.array(list(map(convert_to_fraction, by_literal.values())), object)
        literals = np.fromiter(by_literal, np.int64, len(by_literal))
        variables, row_indices = np.unique(np.abs(literals), return_inverse=True)
        if len(existential := variables[~self._is_projected[variables]]):
            raise InputError(f"variable {existential[0]} has a weight, but is not in show")
        is_unpaired = np.bincount(row_indices)[row_indices] == 1
        if len(invalid := literals[is_unpaired & ((values < 0) | (values > 1))]):
            raise InputError(
                f"the weight of {invalid[0]} is outside [0, 1], so {-invalid[0]} needs a weight too"
            )
        rows = np.empty((len(variables), 2), values.dtype)
        # Write the complements first, so that explicit weights overwrite them.
        rows[row_indices, (literals > 0).astype(np.int64)] = 1 - values
        rows[row_indices, (literals < 0).astype(np.int64)] = values
        return variables, rows

    def _parse_array(self, weights: Any) -> FloatRows:
        """Return the rows of the projected variables. `weights` covers either those or all variables."""
        array = _convert_to_finite_array(weights)
        variable_count = self._formula.variables
        if (
            array.ndim not in (1, 2)
            or array.shape[1:] not in ((), (2,))
            or len(array) not in (variable_count, len(self.projected_variables))
        ):
            raise InputError(
                f"weights must have the shape ({variable_count},) or ({variable_count}, 2), not {array.shape}"
            )
        if len(array) == variable_count:
            array = array[self.projected_variables - 1]
        if array.ndim == 2:
            return array
        if len(invalid := array[(array < 0) | (array > 1)]):
            raise InputError(
                f"one-dimensional weights must be probabilities in [0, 1], not {invalid[0]}; "
                "other weights need two columns"
            )
        return np.stack([array, 1 - array], axis=1)


def _convert_to_finite_array(weights: Any) -> np.ndarray:
    try:
        return np.asarray_chkfinite(weights, float)
    except TypeError, ValueError:
        raise InputError("weights must be finite numbers") from None
