"""Frontier-based search: each step decides one edge.

A state describes only the *frontier*: the vertices that have both decided and undecided edges.
"""

import numpy as np

from montecount.core.method import MethodAbortedError
from montecount.engines.beam.model import SequentialModel, pad_to_words
from montecount.numerics.arrays import FloatRows, IntRows, invert_permutation
from montecount.structures.graph import Graph

MAX_SLOTS = 248
_MAX_RESISTANCE_ENTRIES = 10_000_000
_GROUND_CONDUCTANCE = 0.003  # Of each vertex. It keeps all resistances finite.


class FrontierModel(SequentialModel):
    """Each vertex occupies one byte of the state, its *slot*, from its first edge to its last.

    The `terminals` occupy the first slots from the start.
    """

    def __init__(self, graph: Graph, order: np.ndarray, terminals: tuple[int, ...] = ()) -> None:
        ranked_edges = graph.rank_edges(order)
        self._edge_order = np.lexsort(ranked_edges.T[::-1])
        self.edge_slots = []  # By step: the slots of the edge's endpoints.
        self.remaining_degrees = []  # By step and slot: the number of undecided edges after the step.
        vertex_degrees = graph.degrees.tolist()
        slots = {vertex: slot for slot, vertex in enumerate(terminals)}
        slot_degrees = [vertex_degrees[vertex] for vertex in terminals]
        free_slots: list[int] = []
        for edge in order[ranked_edges[self._edge_order]].tolist():
            for vertex in edge:
                if vertex not in slots:
                    if not free_slots:
                        free_slots.append(len(slot_degrees))
                        slot_degrees.append(0)
                    slots[vertex] = free_slots.pop()
                vertex_degrees[vertex] -= 1
                slot_degrees[slots[vertex]] = min(255, vertex_degrees[vertex])
            if len(slot_degrees) > MAX_SLOTS:
                raise MethodAbortedError(f"the frontier has over {MAX_SLOTS} vertices")
            self.edge_slots.append((slots[edge[0]], slots[edge[1]]))
            self.remaining_degrees.append(np.array(slot_degrees, np.uint8))
            free_slots += [slots[vertex] for vertex in edge if not vertex_degrees[vertex]]
        slot_count = len(slot_degrees)
        self.step_count = graph.edge_count
        self.state_bytes = pad_to_words(slot_count)
        self.feature_cost = 3e-8 + 4e-9 * slot_count
        self._resistances = self._compute_resistances(slot_count)

    def get_resistances(self, step: int) -> FloatRows:
        """Return the effective resistances between slots, through the edges undecided after `step`.

        Two slots with a low resistance are likely to be connected by those edges.
        """
        return self._resistances[step % len(self._resistances)]

    def compute_closeness(self, step: int) -> FloatRows:
        """Return log(1 + effective conductance) for each pair of slots."""
        return np.log1p(1 / (self.get_resistances(step) + 1e-9))

    def _compute_resistances(self, slot_count: int) -> np.ndarray:
        """Add the edges in reverse order, each as a rank-one update of the inverse Laplacian."""
        if self.step_count * slot_count**2 > _MAX_RESISTANCE_ENTRIES:
            return np.ones((1, slot_count, slot_count))
        inverse = np.eye(slot_count) / _GROUND_CONDUCTANCE
        matrices = np.empty((self.step_count, slot_count, slot_count))
        for step in reversed(range(self.step_count)):
            matrices[step] = inverse
            a, b = self.edge_slots[step]
            for slot in (a, b):
                if not self.remaining_degrees[step][slot]:
                    inverse[slot] = inverse[:, slot] = 0
                    inverse[slot, slot] = 1 / _GROUND_CONDUCTANCE
            voltages = inverse[a] - inverse[b]
            inverse -= voltages[:, None] * (voltages / (1 + voltages[a] - voltages[b]))
        diagonals = matrices.diagonal(axis1=1, axis2=2).copy()
        matrices *= -2
        matrices += diagonals[:, :, None]
        matrices += diagonals[:, None, :]
        return matrices

    def decode_solutions(self, choices: IntRows, rng: np.random.Generator) -> np.ndarray:
        """Return a mask over the graph's edges for each row of `choices`."""
        return (choices == 1)[:, invert_permutation(self._edge_order)]
