"""Sample models from a beam. Its links form a DAG of its states, and a model is a path to the root."""

import math
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import MethodAbortedError
from montecount.core.sampler import Particles, Sampler
from montecount.engines.beam.cnf.states import LINK_COUNT, Beam
from montecount.engines.preprocessing.propagation import (
    Propagator,
    create_unassigned_rows,
    extend_by_propagation,
)
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import ByteRows, Floats, Ints, Longs, Words
from montecount.numerics.random import sample_uniform, seed_generator

_MAX_LINKS = 1 << 25
_COST_PER_LINK = 1e-8  # Of following one link, in seconds of a nominal core.


@dataclass(frozen=True, eq=False)
class SolutionDecoder:
    """The data that turn the decisions along a path into a model."""

    order: Longs
    propagator: Propagator
    sampled_variables: Longs


@dataclass(frozen=True, eq=False)
class Genealogy(Sampler):
    """The links of a finished pass, from which models are sampled in proportion to their weights."""

    links: Ints
    merge_fractions: Floats
    last_link: int
    log_count: float
    cube: Longs
    decoder: SolutionDecoder

    @classmethod
    def from_beam(cls, beam: Beam, cube: Longs, decoder: SolutionDecoder) -> Genealogy:
        return cls(
            beam.links, beam.merge_fractions, int(beam.last_links[0]), float(beam.log_total[0]), cube, decoder
        )

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        rows = create_unassigned_rows(self.decoder.propagator, size)
        rows[:, self.decoder.order[self.cube >> 1] + 1] = 1 - (self.cube & 1)
        yield _COST_PER_LINK * _trace_ancestry(
            self.links, self.merge_fractions, self.last_link, self.decoder.order, seed_generator(rng), rows
        )
        model_count = size if self.log_count > -math.inf else 0
        yield from extend_by_propagation(self.decoder.propagator, rows[:model_count])
        return Particles(self.log_count, rows.take(self.decoder.sampled_variables + 1, axis=1) == 1)


def grow_link_buffer(beam: Beam) -> Beam:
    """Return `beam` with a larger capacity for links."""
    capacity = 2 * int(beam.counters[LINK_COUNT]) + 16 * beam.width + 1024
    if beam.counters[LINK_COUNT] > _MAX_LINKS:
        raise MethodAbortedError(f"the beam's genealogy exceeded {_MAX_LINKS} links")
    links, merge_fractions = np.empty(2 * capacity, np.int32), np.empty(capacity)
    links[: len(beam.links)], merge_fractions[: len(beam.merge_fractions)] = beam.links, beam.merge_fractions
    return beam._replace(links=links, merge_fractions=merge_fractions)


@kernel
def _trace_ancestry(
    links: Ints, merge_fractions: Floats, last_link: int, order: Longs, random_state: Words, rows: ByteRows
) -> int:
    """Write the decisions of one random path into each of `rows`, and return the number of links read."""
    step_count = 0
    for get_state_offset in rows:
        link_index = last_link
        while link_index:
            first, second = links[2 * link_index], links[2 * link_index + 1]
            if second < 0:
                get_state_offset[order[~second >> 1] + 1] = second & 1
            link_index = (
                first if second < 0 or sample_uniform(random_state) < merge_fractions[link_index] else second
            )
            step_count += 1
    return step_count
