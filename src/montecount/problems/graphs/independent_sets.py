"""Independent sets."""

from montecount.problems.cnf.problem import CNF
from montecount.problems.graphs.encoded import EncodedGraphProblem


class IndependentSets(EncodedGraphProblem):
    """The sets of pairwise non-adjacent vertices, including the empty set.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse adjacency matrix.

    Raises
    ------
    InputError
        If `graph` is directed or of another type.
    """

    def to_cnf(self) -> CNF:
        """Encode the problem as a formula with one model for each independent set.

        Returns
        -------
        CNF
            Variable i is true if the i-th vertex, counting from 1, is in the set.
        """
        return CNF((-1 - self._graph.edges).tolist(), self._graph.vertex_count)
