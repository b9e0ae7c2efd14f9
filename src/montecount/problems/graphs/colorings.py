"""Proper vertex colorings."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from montecount.core.errors import InputError, validate_integer
from montecount.core.method import Method
from montecount.core.plan import CountingPlan
from montecount.engines.graphs.clique_cover import MAX_CLIQUE_COVER_COLORS, CliqueCoverSIS
from montecount.engines.graphs.recoloring import MAX_RECOLORING_COLORS, RecoloringSMC
from montecount.problems.cnf.problem import CNF
from montecount.problems.graphs.encoded import EncodedGraphProblem
from montecount.structures.graph import Graph

_MAX_CLAUSES = 20_000_000
_MAX_SEED_EDGES = 20_000  # For the greedy clique search.


class Colorings(EncodedGraphProblem):
    """The assignments of a color to each vertex such that adjacent vertices differ.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse adjacency matrix.
    colors
        The number of available colors. Also available as an attribute.

    Raises
    ------
    InputError
        If `graph` is directed or of another type, or `colors` is not a non-negative integer.
    """

    engines = (*CNF.engines, "recolor", "sequential")
    colors: int

    def __init__(self, graph: Any, colors: int) -> None:
        self.colors = validate_integer(colors, "colors")
        self._graph = Graph.from_input(graph)

    def identity(self) -> Iterable[object]:
        return *super().identity(), self.colors

    def to_cnf(self) -> CNF:
        """Encode the problem as a formula with one model for each coloring.

        Returns
        -------
        CNF
            With two colors, variable i is the color of the i-th vertex, counting from 1. Otherwise each
            vertex has `colors` consecutive variables, of which exactly one is true.

        Raises
        ------
        InputError
            If the formula would have over 20 million clauses.
        """
        vertex_count, edges, color_count = self._graph.vertex_count, self._graph.edges, self.colors
        if color_count == 2:
            return CNF(
                [clause for a, b in (edges + 1).tolist() for clause in ([-a, -b], [a, b])], vertex_count
            )
        clause_count = vertex_count * color_count**2 // 2 + len(edges) * color_count
        if clause_count > _MAX_CLAUSES:
            raise InputError(
                f"colors={color_count} needs about {clause_count} clauses, over the limit of {_MAX_CLAUSES}"
            )
        at_least_one = self._color_variables.tolist()
        at_most_one = [[-a, -b] for clause in at_least_one for a, b in itertools.combinations(clause, 2)]
        edge_clauses = (-self._color_variables[edges]).transpose(0, 2, 1).reshape(-1, 2).tolist()
        return CNF(at_least_one + at_most_one + edge_clauses, vertex_count * color_count)

    @property
    def _color_variables(self) -> np.ndarray:
        """The variable for each vertex and color."""
        vertex_count = self._graph.vertex_count
        return np.arange(1, vertex_count * self.colors + 1).reshape(vertex_count, self.colors)

    def _decode_models(self, models: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return each vertex's color. A random permutation of the colors undoes the symmetry breaking."""
        if self.colors == 2 or not models.size:
            return models.astype(np.int32)
        permutations = rng.permuted(np.tile(np.arange(self.colors, dtype=np.int32), (len(models), 1)), axis=1)
        colorings = models.reshape(len(models), -1, self.colors).argmax(axis=2)
        return np.take_along_axis(permutations, colorings, axis=1)

    def _add_graph_methods(self, plan: CountingPlan) -> CountingPlan:
        """Add the coloring methods if `plan` has one component, whose count is the total over the factor."""
        if len(plan.components) != 1:
            return plan
        [component] = plan.components
        methods = [*self._create_graph_methods(plan.factor.log), *component.methods]
        return replace(plan, components=[replace(component, methods=methods)])

    def _create_graph_methods(self, log_divisor: float) -> Iterator[Method]:
        graph = self._graph
        full_cliques = [
            clique for clique in self._cliques if len(clique) == self.colors <= MAX_CLIQUE_COVER_COLORS
        ]
        if len(set().union(*full_cliques)) == graph.vertex_count:
            # The second variant starts with a clique that intersects the first one, if there is any.
            first, *others = full_cliques
            intersecting_first = sorted([*others, first], key=lambda clique: set(clique).isdisjoint(first))
            yield CliqueCoverSIS(graph, full_cliques, "along", log_divisor)
            yield CliqueCoverSIS(graph, intersecting_first, "across", log_divisor)
        elif self.colors <= MAX_RECOLORING_COLORS:
            yield RecoloringSMC(graph, self.colors, "hubs first", log_divisor)
            yield RecoloringSMC(graph, self.colors, "most tied first", log_divisor)

    @cached_property
    def _cliques(self) -> list[list[int]]:
        return _find_greedy_cliques(self._graph) if self.colors > 2 else []

    @cached_property
    def _formula(self) -> CNF:
        """The encoding, with one clique's colors fixed to break symmetry. Full cliques use every color."""
        formula = self.to_cnf()
        if not (cliques := self._cliques):
            return formula
        variables = self._color_variables
        largest = max(cliques, key=len)[: self.colors + 1]
        unit_clauses = [
            [int(variables[vertex, color])] for color, vertex in enumerate(largest[: self.colors])
        ]
        implied_clauses = [
            clause
            for clique in cliques
            if len(clique) == self.colors
            for clause in variables[clique].T.tolist()
        ]
        orbit_size = math.perm(self.colors, len(largest))
        return CNF(formula.clauses + unit_clauses + implied_clauses, formula.variables).scale_count(
            orbit_size
        )


def _find_greedy_cliques(graph: Graph) -> list[list[int]]:
    """Return maximal cliques, each grown greedily from an edge that no earlier clique covers."""
    neighbors: list[set[int]] = [set() for _ in graph.names]
    for a, b in graph.edges.tolist():
        neighbors[a].add(b)
        neighbors[b].add(a)
    cliques = []
    covered_edges: set[tuple[int, int]] = set()
    for a, b in graph.edges[:_MAX_SEED_EDGES].tolist():
        if (a, b) not in covered_edges:
            clique = [a, b]
            candidates = neighbors[a] & neighbors[b]
            while candidates:
                clique.append(max(candidates, key=lambda vertex: len(candidates & neighbors[vertex])))
                candidates = candidates & neighbors[clique[-1]]
            cliques.append(clique)
            covered_edges.update(itertools.combinations(sorted(clique), 2))
    return cliques
