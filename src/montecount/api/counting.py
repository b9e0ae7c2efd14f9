"""The entry points `count`, `sample` and `marginals`."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from montecount.core.errors import InputError
from montecount.core.plan import Problem
from montecount.core.result import Result
from montecount.driver.loop import Driver
from montecount.problems.named_variables import NamedVariableProblem
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings
from montecount.sampling.marginals import DEFAULT_EPSILON, Marginals, estimate_marginals
from montecount.sampling.samples import Samples, draw_samples
from montecount.sampling.source import get_preliminary_settings

Literals = Iterable[int | str] | str


def count(
    problem: Problem,
    *,
    epsilon: float = Settings.epsilon,
    delta: float = Settings.delta,
    time: float = Settings.time,
    seed: int | None = None,
    workers: int | None = None,
    method: str = "auto",
    require: Literal["exact", "guaranteed"] | None = None,
    exact: bool = True,
    external_counter: str | os.PathLike[str] | Sequence[str] | None = None,
    rho: float | None = None,
    alpha: float | None = None,
    samples: int | None = None,
    progress: Callable[[Result], object] | None = None,
    memory: int | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    assume: Literals | None = None,
    show: Literals | None = None,
) -> Result:
    """Count the solutions of a problem. Ctrl-C returns the current result.

    Parameters
    ----------
    problem
        The problem, such as a `CNF` or a `Permanent`.
    epsilon
        Stop once the interval lies within a factor 1 + epsilon of the estimate.
    delta
        The maximum probability that the interval misses the true count.
    time
        The timeout in seconds. It excludes kernel compilation, which happens once per installation.
    seed
        The random seed. With ``exact=False``, a run that ends before its timeout is reproducible bit for bit.
    workers
        The number of cores to use; by default, all that are available.
    method
        "auto", or one of ``problem.engines``. Its estimate passes the same checks as any other.
    require
        Use only methods that can give this status.
    exact
        Whether an external exact counter may run concurrently with the built-in engines.
    external_counter
        For formulas: the command of a counter that uses the Model Counting Competition's formats. Its last
        argument is the input file. It runs concurrently with the built-in engines if `method` is "auto".
    rho, alpha, samples
        For the rare-event methods: the elite fraction that sets the next level, the smoothing factor of a
        density update, and the sample size.
    progress
        Called with the current result, about ten times per second. If it returns True, the run stops.
    memory
        The limit on the additional memory of the process and its children: bytes, or a size such as "2G".
    checkpoint
        The path of a file to save the run to. If the file exists, the run resumes from it.
    scheduler
        A Dask client, or its scheduler's address: pilots and replicates run on that cluster.
    assume, show
        For formulas: literals that must hold, and the variables to project on, by number or by name.

    Returns
    -------
    Result
        The count, its confidence interval and its status. A timeout is reported there, not raised.

    Raises
    ------
    InputError
        If an argument has an invalid value.
    TypeError
        If `problem` is not a problem object.
    """
    _check_problem_type(problem, "count")
    settings = Settings.from_arguments(locals())
    return Driver(Session(settings), progress).count(lambda: apply_conditions(problem, assume, show))


def sample(
    problem: Problem,
    n: int = 1,
    *,
    time: float = Settings.time,
    seed: int | None = None,
    workers: int | None = None,
    method: str = "auto",
    exact: bool = True,
    memory: int | str | None = None,
    assume: Literals | None = None,
    show: Literals | None = None,
) -> Samples:
    """Sample solutions of a problem, uniformly or in proportion to their weights.

    Parameters
    ----------
    problem
        The problem, such as a `CNF`.
    n
        The number of samples.
    time, seed, workers, method, exact, memory, assume, show
        As for `count`.

    Returns
    -------
    Samples
        An array with one solution per row.

    Raises
    ------
    SamplingError
        If there is no solution, or the samples would be duplicates of only a few solutions.
    """
    _check_problem_type(problem, "sample")
    settings = Settings.from_arguments(locals())
    return draw_samples(
        Session(get_preliminary_settings(settings)), lambda: apply_conditions(problem, assume, show), n
    )


def marginals(
    problem: Problem,
    *,
    epsilon: float = DEFAULT_EPSILON,
    delta: float = Settings.delta,
    time: float = Settings.time,
    seed: int | None = None,
    workers: int | None = None,
    method: str = "auto",
    exact: bool = True,
    memory: int | str | None = None,
    assume: Literals | None = None,
    show: Literals | None = None,
) -> Marginals:
    """Compute the marginal probability of each variable over the models of a formula.

    Parameters
    ----------
    problem
        A `CNF`, a `DNF` or another `NamedVariableProblem`.
    epsilon
        The absolute error tolerance of each marginal.
    delta
        The maximum probability that any of the intervals misses its true value.
    time, seed, workers, method, exact, memory, assume, show
        As for `count`.

    Returns
    -------
    Marginals
        The probabilities and their confidence intervals.

    Raises
    ------
    SamplingError
        If the formula has no model, or no reliable samples were obtained.
    TypeError
        If `problem` is not a `NamedVariableProblem`.
    """
    if not isinstance(problem, NamedVariableProblem):
        raise TypeError(
            f"problem must have named variables, as a CNF or a DNF does, not be a {type(problem).__name__}"
        )
    settings = Settings.from_arguments(locals())
    return estimate_marginals(
        Session(get_preliminary_settings(settings)),
        lambda: apply_conditions(problem, assume, show),
        epsilon,
        delta,
    )


def apply_conditions(problem: Problem, assume: Literals | None, show: Literals | None) -> Problem:
    """Return `problem` conditioned on `assume` and projected on `show`. None leaves either unchanged."""
    if assume is None and show is None:
        return problem
    if not isinstance(problem, NamedVariableProblem):
        raise InputError(f"assume and show apply only to formulas, not to a {type(problem).__name__}")
    conditioned = problem if assume is None else problem.assuming(assume)
    return conditioned if show is None else conditioned.showing(show)


def _check_problem_type(problem: object, operation: str) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(
            f"cannot {operation} a {type(problem).__name__}; pass a problem, such as CNF(clauses)"
        )
