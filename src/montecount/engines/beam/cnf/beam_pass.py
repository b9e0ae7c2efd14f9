"""One pass of a beam over the models in a cube."""

import math
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import MethodAbortedError
from montecount.engines.beam.cnf.encoding import StateEncoding
from montecount.engines.beam.cnf.genealogy import Genealogy, SolutionDecoder, grow_link_buffer
from montecount.engines.beam.cnf.search import (
    BACKTRACK_LIMIT_EXCEEDED,
    LINK_BUFFER_FULL,
    RUNNING,
    advance_beam,
    initialize_beam,
)
from montecount.engines.beam.cnf.states import (
    FIXED_POINT_SCALE,
    OPERATION_COUNT,
    STRATUM_PATH,
    Beam,
    create_beam,
)
from montecount.numerics.arrays import Floats, Longs
from montecount.numerics.random import seed_generator

MIN_WIDTH = 12
EMPTY_CUBE = np.zeros(0, np.int64)
NO_BIASES = np.zeros(0)

_NO_TRAINING = np.zeros(0)
_COST_PER_OPERATION, _COST_PER_CALL = 1.25e-9, 6e-5  # In seconds of a nominal core.
_OPERATIONS_PER_CALL = 20_000_000
_MAX_TWIST_TERM = 1e5  # In nats.
_HASH_BITS = 24  # The random low bits of a fixed-point term.
_MAX_LEARNING_RATE = 0.5
_LEARNING_RATE_PER_LEVEL = 50  # Divided among the states of a level.


class BeamConfig(NamedTuple):
    """The frozen inputs of a pass."""

    encoding: StateEncoding
    cube: Longs  # Literals that are assumed true, numbered as in `encoding`.
    twist_terms: Longs
    width: int
    literal_biases: Floats = NO_BIASES


def quantize_twist(twist_parameters: Floats, encoding: StateEncoding, rng: np.random.Generator) -> Longs:
    """Return `twist_parameters` in fixed point, with random low bits."""
    clipped = np.clip(twist_parameters, -_MAX_TWIST_TERM, _MAX_TWIST_TERM)
    terms = (clipped * FIXED_POINT_SCALE).astype(np.int64) + rng.integers(0, 1 << _HASH_BITS, len(clipped))
    terms[encoding.occurrences[1::2]] = 0  # A satisfied clause contributes nothing.
    return terms


def run_beam_pass(
    config: BeamConfig,
    rng: np.random.Generator,
    twist_parameters: Floats = _NO_TRAINING,
    limb_count: int = 0,
    stratum_path: int = 0,
    records_genealogy: bool = False,
    cost_limit: float = math.inf,
) -> Steps[tuple[Beam, float]]:
    """Return the beam and the cost of the pass, which is unfinished if that exceeds `cost_limit`.

    If `twist_parameters` are given, the pass trains them in place.
    """
    encoding, twist_terms = config.encoding, config.twist_terms
    beam = create_beam(encoding, config.width, limb_count, len(twist_parameters), config.literal_biases)
    random_state = seed_generator(rng)
    initialize_beam(encoding, beam, twist_terms, config.cube)
    beam.counters[STRATUM_PATH] = stratum_path
    learning_rate = 0.0
    if len(twist_parameters):
        learning_rate = min(_MAX_LEARNING_RATE, _LEARNING_RATE_PER_LEVEL / config.width)
    status = LINK_BUFFER_FULL if records_genealogy else RUNNING
    cost = 0.0
    while status in (RUNNING, LINK_BUFFER_FULL) and cost <= cost_limit:
        if status == LINK_BUFFER_FULL:
            beam = grow_link_buffer(beam)
        status = advance_beam(
            encoding, beam, twist_terms, twist_parameters, learning_rate, random_state, _OPERATIONS_PER_CALL
        )
        call_cost = _COST_PER_OPERATION * int(beam.counters[OPERATION_COUNT])
        cost += call_cost
        yield call_cost + _COST_PER_CALL
    if status == BACKTRACK_LIMIT_EXCEEDED:
        raise MethodAbortedError("the search over the existential variables exceeded its backtrack limit")
    return beam, cost


def record_genealogy(
    config: BeamConfig, decoder: SolutionDecoder, rng: np.random.Generator
) -> Steps[Genealogy]:
    """Run a pass, and return the genealogy from which its models can be sampled."""
    beam, _ = yield from run_beam_pass(config, rng, records_genealogy=True)
    return Genealogy.from_beam(beam, config.cube, decoder)
