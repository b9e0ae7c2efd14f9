"""Statistical tests of estimators and samples."""

import math

import numpy as np
from scipy.special import chdtrc

from support.oracles import run_steps

MAX_Z_SCORE = 4
_MIN_EXPECTED_CELL_COUNT = 8


def compute_p_value(samples, probabilities):
    """Return the p-value of Pearson's test with rare rows pooled, or 0 if a row has no probability."""
    rows, counts = np.unique(np.asarray(samples), axis=0, return_counts=True)
    observed_counts = dict(zip(map(tuple, rows.tolist()), counts, strict=True))
    if not observed_counts.keys() <= probabilities.keys():
        return 0.0
    cells = [[0.0, 0.0]]
    for row, probability in probabilities.items():
        if cells[-1][1] >= _MIN_EXPECTED_CELL_COUNT:
            cells.append([0.0, 0.0])
        cells[-1] = [cells[-1][0] + observed_counts.get(row, 0), cells[-1][1] + probability * len(samples)]
    if len(cells) > 1:
        cells[-2:] = [np.add(*cells[-2:])]
    observed, expected = np.array(cells).T
    return chdtrc(len(cells) - 1, ((observed - expected) ** 2 / expected).sum()) if len(cells) > 1 else 1.0


def compute_z_score(estimator, expected_count, replicate_count):
    """Return the error of the replicates' mean from `expected_count`, in standard errors."""
    rng = np.random.default_rng(5)
    ratios = np.exp([run_steps(estimator.run_replicate(rng)) for _ in range(replicate_count)]) / float(
        expected_count
    )
    assert ratios.std() > 0, "all replicates are equal, so the z-score is undefined"
    return (ratios.mean() - 1) / ratios.std() * math.sqrt(replicate_count)
