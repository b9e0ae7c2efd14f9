"""Simple paths by frontier-based search. The selected edges form disjoint path *segments*."""

import math

import numpy as np

from montecount.engines.beam.model import Transitions
from montecount.engines.graphs.frontier import FrontierModel
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, Bytes, FloatRows, Floats
from montecount.structures.graph import Graph

# A slot's value: no selected edge, no further edge allowed, or `_ENDPOINT` plus the other endpoint's slot.
_UNUSED, _SATURATED, _ENDPOINT = range(3)
_MAX_CORRELATED_SEGMENTS = 12  # The size limit of the correlation matrix.
_MIN_PIVOT = 1e-3  # Of its Cholesky factorization.


class PathFrontierModel(FrontierModel):
    """`source` and `target` start as the endpoints of one segment, so a path is a single cycle through it."""

    initial_coefficients = (1.0, 1.0, *[0.0] * 7, 1.0)

    def __init__(self, graph: Graph, order: np.ndarray, source: int, target: int) -> None:
        super().__init__(graph, order, (source, target))
        degrees = np.arange(256.0)
        edge_weight = 1.3 / math.sqrt(graph.degrees.mean())
        # By remaining degree: the rough factor that a vertex contributes to the number of completions.
        unused_factors = 1 + degrees * (degrees - 1) / 2 * edge_weight**2
        endpoint_factors = np.maximum(degrees, 1) * edge_weight
        self._log_factors = np.log([unused_factors, endpoint_factors])

    def create_initial_states(self) -> ByteRows:
        states = super().create_initial_states()
        states[0, :2] = _ENDPOINT + 1, _ENDPOINT
        return states

    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        _join_segments(states, transitions, *self.edge_slots[step], self.remaining_degrees[step])

    def compute_features(self, step: int, states: ByteRows, log_twists: Floats) -> FloatRows:
        features = np.empty((len(states), len(self.initial_coefficients)))
        resistances, closeness = self.get_resistances(step), self.compute_closeness(step)
        scratch = np.empty(256, np.uint8), np.empty((_MAX_CORRELATED_SEGMENTS, _MAX_CORRELATED_SEGMENTS))
        _compute_segment_features(
            states,
            self.remaining_degrees[step],
            resistances,
            closeness,
            self._log_factors,
            *scratch,
            features,
        )
        return features


@helper
def _get_other_endpoint(state: Bytes, slot: int) -> int:
    return slot if state[slot] == _UNUSED else state[slot] - _ENDPOINT


@kernel
def _join_segments(states: ByteRows, transitions: Transitions, a: int, b: int, degrees: Bytes) -> None:
    """Decide the edge between slots `a` and `b`, and mark complete paths and dead ends in the log twists."""
    for index in range(len(states)):
        state = states[index]
        has_edge = transitions.choices[index]
        log_twist = 0.0
        if has_edge and (state[a] == _SATURATED or state[b] == _SATURATED):
            log_twist = -math.inf
        elif has_edge and state[a] == _ENDPOINT + b:
            endpoint_count = 0
            for slot in range(len(degrees)):
                endpoint_count += state[slot] >= _ENDPOINT
            log_twist = math.inf if endpoint_count == 2 else -math.inf
        else:
            if has_edge:
                first, second = _get_other_endpoint(state, a), _get_other_endpoint(state, b)
                state[a] = state[b] = _SATURATED
                state[first], state[second] = _ENDPOINT + second, _ENDPOINT + first
            for slot in (a, b):
                if not degrees[slot]:
                    log_twist = -math.inf if state[slot] >= _ENDPOINT else log_twist
                    state[slot] = _UNUSED
                elif degrees[slot] == 1 and state[slot] == _UNUSED:  # A path through it needs two edges.
                    state[slot] = _SATURATED
        transitions.log_twists[index] = log_twist


@kernel
def _compute_segment_features(
    states: ByteRows,
    degrees: Bytes,
    resistances: FloatRows,
    closeness: FloatRows,
    log_factors: FloatRows,
    endpoints: Bytes,
    cholesky: FloatRows,
    features: FloatRows,
) -> None:
    """Fill `features`. A segment with close endpoints has fewer completions, as it must not form a cycle."""
    for index in range(len(states)):
        state = states[index]
        segment_count = unused_count = 0
        log_unused_factor = 0.0
        for slot in range(len(degrees)):
            unused_count += state[slot] == _UNUSED
            log_unused_factor += log_factors[0, degrees[slot]] * (state[slot] == _UNUSED)
            endpoints[segment_count] = slot
            segment_count += state[slot] > _ENDPOINT + slot
        log_endpoint_factor = closeness_sum = closeness_square_sum = forced_count = 0.0
        for segment in range(segment_count):
            a = endpoints[segment]
            b = np.uint8(state[a] - _ENDPOINT)
            log_endpoint_factor += log_factors[1, degrees[a]] + log_factors[1, degrees[b]]
            forced_count += (degrees[a] == 1) + (degrees[b] == 1)
            closeness_sum += closeness[a, b]
            closeness_square_sum += closeness[a, b] ** 2
        determinant = _compute_correlation_determinant(
            state, endpoints, min(segment_count, len(cholesky)), resistances, cholesky
        )
        row = features[index]
        row[0] = log_unused_factor
        row[1] = log_endpoint_factor
        row[2] = segment_count
        row[3] = segment_count**2
        row[4] = unused_count
        row[5] = forced_count
        row[6] = segment_count * unused_count
        row[7] = closeness_sum
        row[8] = closeness_square_sum
        row[9] = math.log(determinant)


@helper
def _compute_correlation_determinant(
    state: Bytes, endpoints: Bytes, segment_count: int, resistances: FloatRows, cholesky: FloatRows
) -> float:
    """Return the determinant of the correlations between unit currents across each segment's endpoints.

    It is low if segments are parallel and close, where they are likely to form a cycle.
    """
    determinant = 1.0
    for segment in range(segment_count):
        a, b = endpoints[segment], np.uint8(state[endpoints[segment]] - _ENDPOINT)
        pivot = resistances[a, b]
        for other in range(segment):
            c, d = endpoints[other], np.uint8(state[endpoints[other]] - _ENDPOINT)
            covariance = (resistances[a, d] + resistances[b, c] - resistances[a, c] - resistances[b, d]) / 2
            for column in range(other):
                covariance -= cholesky[segment, column] * cholesky[other, column]
            cholesky[segment, other] = covariance * cholesky[other, other]
            pivot -= cholesky[segment, other] ** 2
        cholesky[segment, segment] = 1 / math.sqrt(max(pivot, _MIN_PIVOT))  # The diagonal is stored inverted.
        determinant *= max(pivot, _MIN_PIVOT) / resistances[a, b]
    return determinant
