"""Compare CE, PME and the default method over repeated runs, for counting or for optimization."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from montecount.api.counting import count
from montecount.api.optimization import optimize
from montecount.core.errors import InputError
from montecount.core.exact_number import ExactNumber
from montecount.core.job import Job
from montecount.core.plan import RareEventParameters
from montecount.engines.rare_event import cross_entropy
from montecount.engines.rare_event.clause_count import ClauseCountScore
from montecount.engines.rare_event.cross_entropy import DEFAULT_ALPHA, DEFAULT_RHO, ProposalTuner
from montecount.engines.rare_event.distributions import Family
from montecount.engines.rare_event.importance import compute_log_likelihood_ratios
from montecount.numerics.logspace import log_sum_exp
from montecount.optimization.cross_entropy import DEFAULT_SAMPLE_COUNT, run_iterations
from montecount.optimization.problem import TUNING_METHODS, ObjectiveValue, OptimizationProblem
from montecount.problems.cnf.problem import CNF
from montecount.runtime.processes import run_to_completion
from montecount.runtime.settings import Settings
from montecount.studies.comparison_plots import plot_counting_study, plot_optimization_study
from montecount.studies.table import Table

_UPDATE_RULES = {"ce": "ce", "pme": "pme", "pme/blocks": "blocks"}  # By the method's name in the table.
_COUNTING_ITERATION_COUNT = 25
_OPTIMIZATION_ITERATION_COUNT = 50
_COUNTING_TIMEOUT_SECONDS = 15
_OPTIMIZATION_TIMEOUT_SECONDS = 2
_MAX_FLOAT_LOG = 700  # A natural log of larger magnitude is near the limits of float64.

type _Row = dict[str, Any]


class _CountingState(NamedTuple):
    level: float
    log_estimate: float
    distinct_model_count: int
    valid_fraction: float


class _OptimizationState(NamedTuple):
    level: float
    best_value: ObjectiveValue | None


def methods(
    problem: CNF | OptimizationProblem | None = None,
    *,
    runs: int = 10,
    iterations: int | None = None,
    samples: int | None = None,
    rho: float | None = None,
    alpha: float = DEFAULT_ALPHA,
    seed: int | None = None,
) -> Table:
    """Compare CE and PME, iteration by iteration, with each other and with the default method.

    Parameters
    ----------
    problem
        A formula to count, or a problem to optimize. The default is a random satisfiable 3-CNF with 75
        variables and 325 clauses.
    runs
        The number of independent runs of each method; at least 2.
    iterations
        The number of iterations per run; by default 25 for counting and 50 for optimization.
    samples
        The sample size; by default 100,000 for counting and 1,000 for optimization.
    rho
        The elite fraction; by default 0.001 for counting and 0.1 for optimization.
    alpha
        The smoothing factor of an update.
    seed
        The random seed. By default one is chosen, and reported in the summary.

    Returns
    -------
    Table
        One row per method and iteration, with the mean level over the runs. For counting, a row also has
        the estimates, the number of distinct models in a sample, the mean fraction of valid samples (`pv`),
        and the standard deviation of the estimates over their mean (`re`). For optimization, it has the
        mean, best and worst of the runs' best values so far.

    Raises
    ------
    InputError
        If a parameter is out of range, or the formula has negative weights.
    """
    settings = Settings.from_options(seed, rho=rho, alpha=alpha, samples=samples)
    seed, parameters = settings.seed, settings.parameters
    if runs < 2:
        raise InputError(f"runs must be at least 2, not {runs}")
    if iterations is not None and iterations < 1:
        raise InputError(f"iterations must be at least 1, not {iterations}")
    if isinstance(problem, OptimizationProblem):
        runner = _Runner(runs, iterations or _OPTIMIZATION_ITERATION_COUNT, seed)
        return _compare_optimizers(problem, runner, parameters)
    runner = _Runner(runs, iterations or _COUNTING_ITERATION_COUNT, seed)
    formula = problem or _generate_satisfiable_formula(seed)
    return _compare_counters(
        formula, runner, samples or cross_entropy.DEFAULT_SAMPLE_COUNT, rho or DEFAULT_RHO, alpha
    )


class _Runner(NamedTuple):
    """The repetitions of a study. Every method gets the same random streams."""

    run_count: int
    iteration_count: int
    seed: int

    def tabulate_method[State: (_CountingState, _OptimizationState)](
        self,
        method: str,
        start_run: Callable[[np.random.Generator], Iterator[State]],
        summarize_states: Callable[[list[State]], _Row],
    ) -> list[_Row]:
        """Advance all runs of `method` together, and return one row per iteration."""
        runs = [start_run(np.random.default_rng([self.seed, index])) for index in range(self.run_count)]
        rows = []
        for iteration in range(1, self.iteration_count + 1):
            states = [next(run) for run in runs]
            level = statistics.fmean(state.level for state in states)
            rows.append({"method": method, "iteration": iteration, "level": level} | summarize_states(states))
        return rows


def _compare_counters(formula: CNF, runner: _Runner, sample_count: int, rho: float, alpha: float) -> Table:
    factor, body = formula.compact_form
    if body.has_negative_weights:
        raise InputError("CE and PME cannot sample a formula with negative weights")
    model = ClauseCountScore(body)
    rows = []
    for method, rule in _UPDATE_RULES.items():
        if rule != "blocks" or model.blocks is not None:
            tuner = ProposalTuner(model, rule, sample_count, rho, alpha)
            start_run = functools.partial(_run_counter, tuner, factor.log)
            rows += runner.tabulate_method(method, start_run, _summarize_counting_states)
    default_result = exact_result = count(
        formula, seed=runner.seed, time=_COUNTING_TIMEOUT_SECONDS, exact=False
    )
    if default_result.status != "exact":
        exact_result = count(formula, time=_COUNTING_TIMEOUT_SECONDS, require="exact")
    summary = {
        f"default method ({default_result.method})": default_result,
        "exact count": exact_result if exact_result.answered else None,
        "seed": runner.seed,
    }
    description = f"{formula.variables} variables and {model.level:g} clauses"
    title = f"{runner.run_count} runs of {sample_count} samples on {description}"
    return Table(title, rows, summary, plot_counting_study)


def _generate_satisfiable_formula(seed: int) -> CNF:
    rng = np.random.default_rng(seed)
    while True:
        formula = CNF.random(3, 75, 325, seed=rng)
        if count(formula, epsilon=100, seed=0, exact=False):
            return formula


def _run_counter(
    tuner: ProposalTuner, log_factor: float, rng: np.random.Generator
) -> Iterator[_CountingState]:
    model = tuner.model
    proposal = model.distribution
    assert isinstance(proposal, Family)
    while True:
        next_proposal, level, batch = run_to_completion(Job(tuner.update_proposal, (proposal, rng))).value
        solutions = batch.get_points(np.flatnonzero(batch.scores >= model.level))
        del batch  # All runs are suspended at once, so none may keep its sample.
        log_mean = log_sum_exp(compute_log_likelihood_ratios(model, proposal, solutions)) - math.log(
            tuner.sample_count
        )
        log_estimate = log_factor + model.log_scale + log_mean
        proposal = next_proposal
        valid_fraction = len(solutions) / tuner.sample_count
        yield _CountingState(level, log_estimate, _count_distinct_rows(solutions), valid_fraction)


def _count_distinct_rows(bit_rows: np.ndarray) -> int:
    packed = np.ascontiguousarray(np.packbits(bit_rows, axis=1))
    if not packed.size:
        return min(len(packed), 1)
    return len(set(packed.view(f"V{packed.shape[1]}").ravel().tolist()))


def _exponentiate(log_value: float) -> float | Decimal:
    if abs(log_value) < _MAX_FLOAT_LOG or log_value == -math.inf:
        return math.exp(log_value)
    return ExactNumber.from_log(log_value).value


def _summarize_counting_states(states: list[_CountingState]) -> _Row:
    log_estimates = np.array([state.log_estimate for state in states])
    model_counts = [state.distinct_model_count for state in states]
    log_mean = log_sum_exp(log_estimates) - math.log(len(states))
    return {
        "mean": _exponentiate(log_mean),
        "max": _exponentiate(log_estimates.max()),
        "min": _exponentiate(log_estimates.min()),
        "found_mean": statistics.fmean(model_counts),
        "found_max": max(model_counts),
        "found_min": min(model_counts),
        "pv": statistics.fmean(state.valid_fraction for state in states),
        "re": float(np.exp(log_estimates - log_mean).std(ddof=1)) if any(model_counts) else None,
    }


def _compare_optimizers(
    problem: OptimizationProblem, runner: _Runner, parameters: RareEventParameters
) -> Table:
    model = problem.build_score_model()

    def run_optimizer(rule: str, rng: np.random.Generator) -> Iterator[_OptimizationState]:
        best_value = None
        for level, _, point in run_iterations(model, rule, parameters, rng):
            value = problem.evaluate_point(point)
            if value is not None and problem.is_better(value, best_value):
                best_value = value
            yield _OptimizationState(level if problem.is_maximization else -level, best_value)

    summarize_states = functools.partial(_summarize_optimization_states, problem.is_maximization)
    rows = []
    summary: dict[str, Any] = {}
    for method in TUNING_METHODS:
        start_time = time.monotonic()
        rows += runner.tabulate_method(method, functools.partial(run_optimizer, method), summarize_states)
        summary[f"seconds for a run of {method}"] = (time.monotonic() - start_time) / runner.run_count
    default_result = optimize(problem, time=_OPTIMIZATION_TIMEOUT_SECONDS, seed=runner.seed)
    summary[f"default method ({default_result.method}, {default_result.seconds:.1f} s)"] = default_result
    summary["seed"] = runner.seed
    sample_count = parameters.samples or DEFAULT_SAMPLE_COUNT
    title = f"{runner.run_count} runs of {sample_count} samples on {repr(problem).strip('<>')}"
    plot_figure = functools.partial(plot_optimization_study, problem.quantity, default_result.best)
    return Table(title, rows, summary, plot_figure)


def _summarize_optimization_states(is_maximization: bool, states: list[_OptimizationState]) -> _Row:
    values = [state.best_value for state in states if state.best_value is not None]
    values.sort(reverse=is_maximization)
    return {
        "mean": statistics.fmean(values) if values else None,
        "best": values[0] if values else None,
        "worst": values[-1] if values else None,
        "solved": len(values),
    }
