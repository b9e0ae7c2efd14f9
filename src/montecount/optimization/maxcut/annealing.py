"""Simulated annealing of sixteen cuts at once, one per SIMD lane."""

from typing import Annotated, NamedTuple

import numpy as np

from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Floats, Indices, Ints, Words, compute_offsets, invert_permutation
from montecount.numerics.random import sample_word, seed_generator
from montecount.numerics.simd import (
    VECTOR_WORDS,
    allocate_aligned_words,
    broadcast_word,
    load_lanes,
    negate_lanes,
    store_lanes,
)
from montecount.numerics.simd_float import FLOAT_LANE_COUNT, FLOAT_SIGN_MASK, add_product
from montecount.optimization.maxcut.graph import WeightedGraph

Float32s = Annotated[np.ndarray, "float32", 1]

_NOISE_BITS = 11  # Width of an index into the table of exponential variates.
_LCG_MULTIPLIER = 6364136223846793005  # Of the linear congruential generator of those indices.
# The cost of one sweep, in estimated seconds.
_COST_PER_EDGE = 1.5e-9
_COST_PER_VERTEX = 3e-9


class Adjacency(NamedTuple):
    """CSR adjacency lists: for each edge of a vertex, the offset of the neighbor's spins and the weight."""

    edge_offsets: Indices
    spin_offsets: Indices
    weights: Float32s


@kernel
def _run_metropolis_sweeps(
    adjacency: Adjacency, spins: Words, temperatures: Floats, noise: Words, rng_state: Words
) -> None:
    """Run one Metropolis sweep per temperature on `spins` (±1). `noise` holds exponential variates."""
    signs = broadcast_word(FLOAT_SIGN_MASK)
    for temperature in temperatures:
        random_word = sample_word(rng_state)
        for vertex in range(len(adjacency.edge_offsets) - 1):
            field = broadcast_word(0)
            for edge in range(adjacency.edge_offsets[vertex], adjacency.edge_offsets[vertex + 1]):
                field = add_product(
                    field, load_lanes(spins, adjacency.spin_offsets[edge]), adjacency.weights[edge]
                )
            random_word = random_word * np.uint64(_LCG_MULTIPLIER) + np.uint64(1)
            vertex_spins = load_lanes(spins, vertex * VECTOR_WORDS)
            variates = load_lanes(noise, random_word >> np.uint64(64 - _NOISE_BITS))
            gain = add_product(field ^ (vertex_spins & signs), variates, temperature)
            store_lanes(spins, vertex * VECTOR_WORDS, vertex_spins ^ (negate_lanes(gain) & signs))


@kernel
def _sum_cut_weights(tails: Ints, heads: Ints, weights: Floats, spins: Float32s, totals: Floats) -> None:
    """Add the cut weight of each lane to `totals`."""
    for edge in range(len(weights)):
        tail_spins = spins[FLOAT_LANE_COUNT * tails[edge] :]
        head_spins = spins[FLOAT_LANE_COUNT * heads[edge] :]
        weight = weights[edge]
        for lane in range(len(totals)):
            totals[lane] += weight * (tail_spins[lane] != head_spins[lane])


class Annealer:
    """The data layout of one graph for the annealing kernels."""

    def __init__(self, graph: WeightedGraph) -> None:
        self.graph = graph
        self.sweep_cost = _COST_PER_EDGE * len(graph.weights) + _COST_PER_VERTEX * graph.vertex_count
        degrees = graph.sum_by_vertex(np.ones(len(graph.weights))).astype(int)
        order = np.argsort(degrees, kind="stable")  # Consecutive equal degrees help branch prediction.
        self._ranks = invert_permutation(order)
        self._endpoints = self._ranks[graph.tails], self._ranks[graph.heads]
        sources, targets = np.concatenate(self._endpoints), np.concatenate(self._endpoints[::-1])
        weights = graph.weights / np.abs(graph.weights).max()
        edge_order = np.argsort(sources, kind="stable")
        self._adjacency = Adjacency(
            compute_offsets(degrees[order]).astype(np.uint32),
            (VECTOR_WORDS * targets[edge_order]).astype(np.uint32),
            np.tile(weights, 2)[edge_order].astype(np.float32),
        )
        # A vertex freezes at a temperature proportional to the typical magnitude of its local field.
        self.field_scales = np.sqrt(graph.sum_by_vertex(weights**2))

    def run_sweeps(self, spins: Words, temperatures: Floats, rng: np.random.Generator) -> None:
        noise = rng.standard_exponential((2 << _NOISE_BITS) + FLOAT_LANE_COUNT, np.float32)
        _run_metropolis_sweeps(
            self._adjacency, spins, temperatures, noise.view(np.uint64), seed_generator(rng)
        )

    def compute_cut_weights(self, spins: Words) -> Floats:
        totals = np.zeros(FLOAT_LANE_COUNT)
        _sum_cut_weights(*self._endpoints, self.graph.weights, spins.view(np.float32), totals)
        return totals

    def encode_spins(self, cuts: np.ndarray) -> Words:
        spins = allocate_aligned_words(VECTOR_WORDS * self.graph.vertex_count)
        spins.view(np.float32).reshape(-1, FLOAT_LANE_COUNT)[self._ranks] = np.where(cuts.T, 1, -1)
        return spins

    def decode_spins(self, spins: Words) -> np.ndarray:
        return np.ascontiguousarray((spins.view(np.float32).reshape(-1, FLOAT_LANE_COUNT) > 0)[self._ranks].T)
