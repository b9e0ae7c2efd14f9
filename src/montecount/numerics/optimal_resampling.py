"""Optimal resampling (Fearnhead and Clifford, 2003): keep the heavy states, and subsample the rest.

A survivor's weight is divided by its survival probability, so any positive priorities leave the total
unbiased.
"""

import math

from montecount.jit.decorators import helper
from montecount.numerics.arrays import Bytes, Floats

STRATUM_COUNT = 16

# Fractions of the beam that guard against wrong priorities: one is spread by their square roots, which favors
# states of low priority, and one equally over the strata.
_TEMPERED_FRACTION, _STRATIFIED_FRACTION = 0.08, 0.08
_MIN_PRIORITY = 1e-100  # Relative to the largest. It keeps every survival probability positive.
_MAX_THRESHOLD_ITERATIONS = 12
_CONVERGENCE_DIVISOR = 100  # Stop once an iteration adds at most one heavy state for this many survivors.


@helper
def resample_optimal(
    priorities: Floats, strata: Bytes, state_count: int, max_survivors: int, offset: float, scratch: Floats
) -> None:
    """Replace the first `state_count` log `priorities` by survival probabilities, or by 0 if dropped.

    At most `max_survivors` survive. `offset` is uniform in [0, 1), and `scratch` has an entry for each
    stratum.
    """
    max_log_priority = -math.inf
    for i in range(state_count):
        max_log_priority = max(max_log_priority, priorities[i])
    for stratum in range(STRATUM_COUNT):
        scratch[stratum] = 0.0
    total = sum_of_roots = occupied_count = 0.0
    for i in range(state_count):
        priorities[i] = max(math.exp(priorities[i] - max_log_priority), _MIN_PRIORITY)
        total += priorities[i]
        sum_of_roots += math.sqrt(priorities[i])
        scratch[strata[i]] += priorities[i]
    for stratum in range(STRATUM_COUNT):
        occupied_count += scratch[stratum] > 0
    for stratum in range(STRATUM_COUNT):
        stratum_factor = _STRATIFIED_FRACTION / occupied_count / max(scratch[stratum], _MIN_PRIORITY)
        scratch[stratum] = (1 - _TEMPERED_FRACTION - _STRATIFIED_FRACTION) / total + stratum_factor
    for i in range(state_count):
        priorities[i] = priorities[i] * scratch[strata[i]] + math.sqrt(priorities[i]) * (
            _TEMPERED_FRACTION / sum_of_roots
        )
    threshold, previous_heavy_count = 1.0 / max_survivors, 0
    for _ in range(_MAX_THRESHOLD_ITERATIONS):
        heavy_count, light_total = 0, 0.0
        for i in range(state_count):
            heavy_count += priorities[i] >= threshold
            light_total += priorities[i] * (priorities[i] < threshold)
        if (
            heavy_count <= previous_heavy_count + max_survivors // _CONVERGENCE_DIVISOR
            or heavy_count >= max_survivors
        ):
            break
        threshold, previous_heavy_count = light_total / (max_survivors - heavy_count), heavy_count
    for i in range(state_count):
        probability = min(1.0, priorities[i] / threshold)
        offset += probability
        survives = offset >= 1
        priorities[i] = probability * survives
        offset -= survives
