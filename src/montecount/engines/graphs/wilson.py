"""Forests by importance sampling from random rooted forests."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.sampler import Particles
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Floats, IntRows, Ints, Longs, Words
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.random import sample_uniform, seed_generator
from montecount.structures.graph import Graph

_INITIAL_ROOT_RATE = 0.2
_TUNING_ROUND_COUNT = 3
_MIN_TARGET_TREE_COUNT = 1.05
_MIN_SAMPLE_COUNT = 20
_CALL_COST = 1e-4  # Seconds of overhead per batch.
_WALK_STEP_COST = 1.2e-8  # Seconds.
_VERTEX_COST = 1e-7  # Rough seconds per vertex of a sample.
_SPECTRUM_COST = 5e-11  # Seconds per cubed vertex count.


def compute_laplacian_spectrum(graph: Graph) -> Floats:
    return np.linalg.eigvalsh(np.diag(graph.degrees) - graph.build_adjacency_matrix()).clip(0)


@dataclass(frozen=True, eq=False)
class WilsonEstimator(Estimator):
    """Wilson's algorithm samples a forest with probability ∏(λ · tree size) / det(L + λI).

    The inverse of that probability is unbiased for the count. λ is `root_rate`, and L the Laplacian.
    """

    graph: Graph
    variant: str
    sample_count: int
    root_rate: float = 1.0
    log_determinant: float = 0.0

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        log_weights, _, _ = yield from self.sample_forests(rng)
        return log_sum_exp(log_weights) - math.log(self.sample_count)

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        log_weights, _, parents = yield from self.sample_forests(rng, self.sample_count)
        log_count, parents = Particles.from_weighted_rows(
            log_weights - math.log(len(log_weights)), parents, size, rng
        )
        edge_masks = np.zeros((len(parents), self.graph.edge_count), bool)
        rows, vertices = np.nonzero(parents >= 0)
        edge_masks[rows, self.graph.find_edges(np.column_stack([vertices, parents[rows, vertices]]))] = True
        return Particles(log_count, edge_masks)

    def sample_forests(
        self, rng: np.random.Generator, stored_count: int = 1
    ) -> Steps[tuple[Floats, Floats, IntRows]]:
        """Return all log weights and tree counts, and the parent arrays of the last `stored_count` forests.

        The parent of a root is -1.
        """
        log_weights = np.full(self.sample_count, self.log_determinant)
        tree_counts = np.zeros(self.sample_count)
        roots, tree_sizes = np.empty((2, self.graph.vertex_count), np.int32)
        forests = np.empty((stored_count, self.graph.vertex_count), np.int32)
        step_count = _run_wilson(
            *self.graph.adjacency,
            self.root_rate,
            seed_generator(rng),
            forests,
            roots,
            tree_sizes,
            log_weights,
            tree_counts,
        )
        yield _CALL_COST + _WALK_STEP_COST * step_count
        return log_weights, tree_counts, forests

    @property
    def failure_mode(self) -> object:
        return WilsonEstimator, self.variant


class WilsonSampling(Method):
    """Variants differ in `rate_factor`, by which they move λ from its tuned value."""

    engine = "wilson"
    first_cost_budget = 0.002

    def __init__(
        self, graph: Graph, get_spectrum: Callable[[], Floats], variant: str, rate_factor: float
    ) -> None:
        self.graph = graph
        self.get_spectrum = get_spectrum
        self.variant = variant
        self.rate_factor = rate_factor

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Tune λ, the warm-start state, so that samples have the mean tree count of uniform forests."""
        root_rate = context.warm_start_state or _INITIAL_ROOT_RATE
        spectrum = self.get_spectrum()
        yield 0.0 if context.warm_start_state else _SPECTRUM_COST * len(spectrum) ** 3
        estimator = self._create_estimator(context.replicate_cost_budget)
        for _ in range(_TUNING_ROUND_COUNT):
            log_weights, tree_counts, _ = yield from replace(estimator, root_rate=root_rate).sample_forests(
                rng
            )
            target_tree_count = max(
                _MIN_TARGET_TREE_COUNT, np.exp(log_weights - log_sum_exp(log_weights)) @ tree_counts
            )
            rates = root_rate * np.exp(np.linspace(-2, 2, 41))
            expected_tree_counts = (rates[:, None] / (rates[:, None] + spectrum)).sum(axis=1)
            root_rate = rates[np.abs(expected_tree_counts - target_tree_count).argmin()]
        variant_rate = float(root_rate) * self.rate_factor ** min(1, 1 / math.sqrt(target_tree_count / 3))
        log_determinant = math.log(variant_rate) + float(np.log(spectrum[1:] + variant_rate).sum())
        estimator = replace(estimator, root_rate=variant_rate, log_determinant=log_determinant)
        return TunedEstimator(estimator, warm_start_state=float(root_rate))

    def _create_estimator(self, cost_budget: float) -> WilsonEstimator:
        sample_count = max(_MIN_SAMPLE_COUNT, int(cost_budget / self.graph.vertex_count / _VERTEX_COST))
        return WilsonEstimator(self.graph, self.variant, sample_count)


@kernel
def _run_wilson(
    offsets: Longs,
    neighbors: Ints,
    root_rate: float,
    rng_state: Words,
    forests: IntRows,
    roots: Ints,
    tree_sizes: Ints,
    log_weights: Floats,
    tree_counts: Floats,
) -> int:
    """Sample forests by loop-erased walks that stop at `root_rate`. Return the number of walk steps."""
    step_count = 0
    for sample in range(len(log_weights)):
        parents = forests[sample % len(forests)]
        for vertex in range(len(roots)):
            roots[vertex] = -1
            tree_sizes[vertex] = 0
        for source in range(len(roots)):
            vertex = source
            while roots[vertex] < 0:
                step_count += 1
                degree = offsets[vertex + 1] - offsets[vertex]
                variate = sample_uniform(rng_state) * (degree + root_rate)
                if variate >= degree:
                    roots[vertex] = vertex
                    tree_sizes[vertex] = 1
                    parents[vertex] = -1
                else:
                    parents[vertex] = neighbors[offsets[vertex] + int(variate)]
                    vertex = parents[vertex]
            root = roots[vertex]
            vertex = source
            while roots[vertex] < 0:
                roots[vertex] = root
                vertex = parents[vertex]
                tree_sizes[root] += 1
        for vertex in range(len(roots)):
            if tree_sizes[vertex]:
                log_weights[sample] -= math.log(root_rate * tree_sizes[vertex])
                tree_counts[sample] += 1
    return step_count
