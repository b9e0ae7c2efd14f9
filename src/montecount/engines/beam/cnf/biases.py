"""Bias a beam toward a mode, given a product density q that approximates the mode.

Only the priorities of resampling change, so the estimate stays unbiased. They are an even mixture of three:
the usual priority times q over the prior, which finds the mode; the same with a weaker bias, which suits a
diffuse mode; and q alone, which keeps the neighbors of a concentrated mode in proportion to their mass.
"""

import math

from montecount.engines.beam.cnf.encoding import StateEncoding
from montecount.engines.beam.cnf.states import OPERATION_COUNT, Beam, get_log_priority
from montecount.jit.decorators import helper
from montecount.numerics.logspace import log_add_exp

_TILT, _DENSITY = 0, 1  # Columns of `Beam.biases`.
_WEAK_EXPONENT = 0.25  # It turns a flip probability of 0.001 into about 0.15.
_BIAS_OPERATIONS = 80  # Charged for each state.


@helper
def update_biases(
    encoding: StateEncoding, beam: Beam, slot: int, sibling: int, literal: int, log_priority: float
) -> None:
    """Update the children of a state with `log_priority`: `slot` has `literal`, `sibling` its negation."""
    tilt, density = beam.biases[slot, _TILT], beam.biases[slot, _DENSITY] + log_priority
    log_total = log_add_exp(encoding.log_weights[literal], encoding.log_weights[literal ^ 1])
    for side in range(2):
        child, bias = sibling if side else slot, beam.literal_biases[literal ^ side]
        log_probability = bias + encoding.log_weights[literal ^ side] - log_total
        beam.biases[child, _TILT] = tilt + bias
        beam.biases[child, _DENSITY] = density + log_probability - get_log_priority(beam, child)


@helper
def merge_biases(
    beam: Beam, target: int, source: int, log_target_fraction: float, log_source_fraction: float
) -> None:
    for column in range(2):
        beam.biases[target, column] = log_add_exp(
            log_target_fraction + beam.biases[target, column],
            log_source_fraction + beam.biases[source, column],
        )


@helper
def apply_biases(beam: Beam, state_count: int) -> None:
    """Replace the first `state_count` log priorities in `beam.priorities` by the mixture."""
    strong_total = weak_total = density_total = -math.inf
    for index in range(state_count):
        slot, log_priority = beam.active_slots[index], beam.priorities[index]
        strong_total = log_add_exp(strong_total, log_priority + beam.biases[slot, _TILT])
        weak_total = log_add_exp(weak_total, log_priority + _WEAK_EXPONENT * beam.biases[slot, _TILT])
        density_total = log_add_exp(density_total, log_priority + beam.biases[slot, _DENSITY])
    for index in range(state_count):
        slot = beam.active_slots[index]
        tilt = beam.biases[slot, _TILT]
        tilted = log_add_exp(tilt - strong_total, _WEAK_EXPONENT * tilt - weak_total)
        beam.priorities[index] += log_add_exp(tilted, beam.biases[slot, _DENSITY] - density_total)
    beam.counters[OPERATION_COUNT] += _BIAS_OPERATIONS * state_count
