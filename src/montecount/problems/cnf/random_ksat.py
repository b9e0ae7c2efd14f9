"""Generation of random k-SAT formulas."""

from numbers import Integral

import numpy as np

from montecount.core.errors import InputError
from montecount.formats.dimacs import MAX_VARIABLES

MAX_LITERALS = 100_000_000
MAX_CLAUSE_LENGTH = 1000


def generate_random_clauses(
    k: int, variable_count: int, clause_count: int, seed: int | np.random.Generator | None
) -> np.ndarray:
    """Return `clause_count` independent rows, each a uniform clause over `k` distinct variables."""
    if (
        not all(isinstance(value, Integral) for value in (k, variable_count, clause_count))
        or clause_count < 0
    ):
        raise InputError(
            f"k, variables and clauses must be non-negative integers, "
            f"not {k!r}, {variable_count!r} and {clause_count!r}"
        )
    if not 1 <= k <= min(variable_count, MAX_CLAUSE_LENGTH):
        raise InputError(
            f"k must be at least 1, and at most {MAX_CLAUSE_LENGTH} and variables={variable_count}, not {k}"
        )
    if variable_count > MAX_VARIABLES or k * clause_count > MAX_LITERALS:
        raise InputError(
            f"the limits are {MAX_VARIABLES} variables and {MAX_LITERALS} literals, "
            f"not {variable_count} and {k * clause_count}"
        )
    if isinstance(seed, Integral) and seed < 0:
        raise InputError(f"seed must be a non-negative integer, not {seed}")
    rng = np.random.default_rng(seed)
    rows = np.empty((clause_count, k), np.int32)
    for column, max_variable in enumerate(
        range(variable_count - k + 1, variable_count + 1)
    ):  # Floyd's sampling.
        candidates = rng.integers(1, max_variable + 1, clause_count, np.int32)
        rows[:, column] = np.where(
            (rows[:, :column] == candidates[:, None]).any(axis=1), max_variable, candidates
        )
    rows.sort(axis=1)
    return rows * (2 * rng.integers(0, 2, rows.shape, np.int32) - 1)
