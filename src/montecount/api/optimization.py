"""The entry points `optimize` and `solve`."""

from collections.abc import Callable

from montecount.optimization.maxsat.problem import SAT
from montecount.optimization.portfolio import SearchPortfolio
from montecount.optimization.problem import OptimizationProblem
from montecount.optimization.result import Optimum
from montecount.problems.cnf.problem import CNF
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings


def optimize(
    problem: OptimizationProblem,
    *,
    time: float = Settings.time,
    target: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    method: str = "auto",
    rho: float | None = None,
    alpha: float | None = None,
    samples: int | None = None,
    progress: Callable[[Optimum], object] | None = None,
) -> Optimum:
    """Search until optimality is proven, `target` is reached or `time` has elapsed.

    Ctrl-C returns the best solution so far.

    Parameters
    ----------
    problem
        A `MaxCut`, `MaxSAT`, `TSP` or `Objective`.
    time
        The timeout in seconds. It excludes kernel compilation, which happens once per installation.
    target
        Stop at a solution that is at least this good.
    seed
        The random seed. By default one is chosen, and reported in the result.
    workers
        The number of cores to use; by default all usable ones.
    memory
        The memory limit in bytes, or a size such as "2G"; by default half of the available memory.
    method
        "auto", "ce" or "pme".
    rho, alpha, samples
        For "ce" and "pme": the elite fraction, the smoothing factor of an update, and the sample size.
    progress
        Called with the best result so far, about ten times a second. Returning True stops the run.

    Returns
    -------
    Optimum
        The best solution found, and whether it is proven optimal.

    Raises
    ------
    InputError
        If an option is invalid.
    TypeError
        If `problem` is not an optimization problem.
    """
    if not isinstance(problem, OptimizationProblem):
        raise TypeError(
            f"cannot optimize a {type(problem).__name__}; pass a MaxCut, MaxSAT, TSP or Objective"
        )
    settings = Settings.from_arguments(locals())
    return SearchPortfolio(Session(settings), target, progress).optimize_problem(lambda: problem)


def solve(
    formula: CNF,
    *,
    time: float = Settings.time,
    seed: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    progress: Callable[[Optimum], object] | None = None,
) -> Optimum:
    """Find a model of `formula`, or prove that it is unsatisfiable.

    Parameters
    ----------
    formula
        The formula. Its weights and projection are ignored.
    time, seed, workers, memory, progress
        As for `optimize`.

    Returns
    -------
    Optimum
        `.satisfiable` is True, False, or None after a timeout. `.solution` is a model, as signed literals.

    Raises
    ------
    InputError
        If an option is invalid.
    TypeError
        If `formula` is not a `CNF`.
    """
    if not isinstance(formula, CNF):
        raise TypeError(f"cannot solve a {type(formula).__name__}; pass a formula, such as CNF(clauses)")
    settings = Settings.from_arguments(locals())
    return SearchPortfolio(Session(settings), None, progress).optimize_problem(lambda: SAT(formula))
