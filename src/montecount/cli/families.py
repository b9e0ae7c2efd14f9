"""The commands that count structures in graphs, matrices, knapsacks and lattices."""

import functools
from collections.abc import Callable
from typing import Any

import click

import montecount
from montecount.cli import input_options, options
from montecount.cli.execution import count_problem, report_result
from montecount.core.errors import InputError
from montecount.core.plan import Problem
from montecount.formats.graphs import read_graph
from montecount.formats.matrices import read_matrix
from montecount.problems.graphs.cliques import Cliques
from montecount.problems.graphs.colorings import Colorings
from montecount.problems.graphs.forests import Forests
from montecount.problems.graphs.independent_sets import IndependentSets
from montecount.problems.graphs.matchings import PerfectMatchings, Permanent
from montecount.problems.graphs.paths import Paths
from montecount.problems.knapsack import Knapsack
from montecount.problems.walks import Walks
from montecount.runtime.settings import Settings
from montecount.structures.graph import Graph

Loader = Callable[..., Problem]

COMMANDS: list[click.Command] = []


def _register_command(
    name: str, problem_class: type[Problem], plots_solution: bool = False
) -> Callable[[Loader], None]:
    """Return a decorator that registers a problem loader as the counting command `name`.

    If `plots_solution` is set, --plot also shows a sampled solution.
    """

    def register_loader(load_problem: Loader) -> None:
        @functools.wraps(load_problem)
        def run_command(settings: Settings, output: options.OutputOptions, **arguments: Any) -> int:
            def sample_solution() -> Any:
                return montecount.sample(
                    load_problem(**arguments),
                    seed=settings.seed,
                    workers=settings.workers,
                    time=settings.time,
                )

            result = count_problem(lambda: load_problem(**arguments), settings, output.verbose)
            return report_result(result, output, sample_solution if plots_solution else None)

        COMMANDS.append(click.command(name)(options.add_counting_options(problem_class.engines)(run_command)))

    return register_loader


def _add_graph_input(load_problem: Loader) -> Loader:
    """Add the GRAPH argument and its input options, and pass the parsed graph to `load_problem`."""

    @click.argument("graph")
    @input_options.graph
    @functools.wraps(load_problem)
    def load_with_graph(
        graph: str, input_format: str | None, header: bool | None, column: str | None, **arguments: Any
    ) -> Problem:
        names, pairs = read_graph(graph, input_format, header=header, column=column)
        return load_problem(Graph.from_pairs(names, pairs), **arguments)

    return load_with_graph


@_register_command("permanent", Permanent)
@click.argument("file")
@click.option("--pattern", is_flag=True, help="Replace every nonzero entry by 1.")
@input_options.header
def load_permanent(file: str, pattern: bool, header: bool | None) -> Problem:
    """Compute the permanent of a non-negative matrix: Matrix Market, CSV or .npy."""
    matrix = read_matrix(file, header=header)
    try:
        return Permanent(matrix != 0 if pattern else matrix)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


@_register_command("matchings", PerfectMatchings)
@_add_graph_input
def load_matchings(graph: Graph) -> Problem:
    """Count a graph's perfect matchings."""
    return PerfectMatchings(graph)


@_register_command("independent-sets", IndependentSets)
@_add_graph_input
def load_independent_sets(graph: Graph) -> Problem:
    """Count a graph's independent sets, including the empty set."""
    return IndependentSets(graph)


@_register_command("colorings", Colorings)
@_add_graph_input
@click.option("--colors", type=int, required=True)
def load_colorings(graph: Graph, colors: int) -> Problem:
    """Count a graph's proper colorings."""
    return Colorings(graph, colors)


@_register_command("cliques", Cliques)
@_add_graph_input
@click.option("--size", type=int, required=True, help="Number of vertices in a clique.")
def load_cliques(graph: Graph, size: int) -> Problem:
    """Count a graph's cliques of a given size."""
    return Cliques(graph, size)


@_register_command("forests", Forests)
@_add_graph_input
def load_forests(graph: Graph) -> Problem:
    """Count the acyclic subsets of a graph's edges."""
    return Forests(graph)


@_register_command("paths", Paths)
@_add_graph_input
@click.option("--source", required=True, help="A vertex name from the file.")
@click.option("--target", required=True)
@click.option("--max-length", type=int, help="Maximum number of edges in a path.")
def load_paths(graph: Graph, source: str, target: str, max_length: int | None) -> Problem:
    """Count the simple paths between two vertices."""
    return Paths(Graph(list(map(str, graph.names)), graph.edges), source, target, max_length)


@_register_command("knapsack", Knapsack)
@click.argument("file")
@input_options.table
def load_knapsack(file: str, header: bool | None, column: str | None) -> Problem:
    """Count the subsets of items that fit a capacity."""
    return Knapsack.read(file, header=header, column=column)


@_register_command("walks", Walks, plots_solution=True)
@click.option("--steps", type=int, required=True)
@click.option("--dim", default=2, help="The lattice's dimension.")
def load_walks(steps: int, dim: int) -> Problem:
    """Count the self-avoiding walks from the origin."""
    return Walks(steps, dim)
