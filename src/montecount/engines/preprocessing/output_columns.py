"""The mapping from the variables of a compact formula to the columns of a sample."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from montecount.formats.cnf import CNFFile
from montecount.numerics.arrays import Floats, Longs


@dataclass(frozen=True)
class OutputColumns:
    """The user's variables in a sample, one per column."""

    names: Sequence[Hashable]
    labels: Longs  # Each column's variable in the compact formula, or 0 if it is in no clause.
    free_probabilities: Floats  # The probability of true for each column whose label is 0.

    @classmethod
    def from_file(cls, file: CNFFile) -> OutputColumns:
        """Return the projected variables of `file`, keyed by name where they have one."""
        names = file.labels.names
        all_variables = range(1, file.variable_count + 1)
        variables = np.arange(1, file.variable_count + 1) if file.show is None else file.show
        labels = file.compact_numbering[1][variables].astype(np.int64)
        keys = (
            all_variables
            if file.show is None and not names
            else [names.get(number, number) for number in variables.tolist()]
        )
        return cls(keys, labels, np.full(int((labels == 0).sum()), 0.5))

    def build_samples(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the samples for `rows`, indexed by compact variable. Unused variables are random."""
        models = rows.take(self.labels, axis=1).view(bool)
        models[:, self.labels == 0] = (
            rng.random((len(rows), len(self.free_probabilities))) < self.free_probabilities
        )
        return models
