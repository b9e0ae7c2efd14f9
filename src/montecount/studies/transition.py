"""The phase transition of random K-SAT: satisfiability, solver conflicts and model count against density."""

import itertools
import math
import statistics
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from montecount.api.counting import count
from montecount.core.errors import InputError
from montecount.core.job import Job, Resource, Steps
from montecount.engines.sat_oracle.solver import SatSolver
from montecount.problems.cnf.problem import CNF
from montecount.runtime.settings import Settings
from montecount.runtime.threads import WorkerPool
from montecount.studies.table import Table

# Variable counts for each k.
_DEFAULT_SIZES = {2: (50, 500, 5000), 3: (50, 100, 200), 4: (25, 45, 65), 5: (20, 30, 40)}
_DEFAULT_TRIAL_COUNTS = (200, 100, 40)  # For a small first size, intermediate sizes, and the largest size.
_MAX_SMALL_SIZE = 100  # Variables.
# Multiples of the approximate threshold.
_RELATIVE_DENSITIES = (0.7, 0.8, 0.88, 0.94, 0.97, 1, 1.03, 1.06, 1.12, 1.2, 1.3, 1.45, 1.65)
_COUNTED_FORMULA_COUNT = 15  # Satisfiable formulas counted per density, at the smallest size only.
_TRIALS_PER_JOB = 10
_MAX_K = 8
_COUNT_TIMEOUT_SECONDS = 5


def phase_transition(
    k: int = 3,
    *,
    sizes: Sequence[int] | None = None,
    densities: Sequence[float] | None = None,
    trials: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
) -> Table:
    """Solve random K-SAT formulas on a grid of sizes and densities.

    The defaults take about a minute.

    Parameters
    ----------
    k
        The number of literals per clause, from 2 to 8.
    sizes
        The numbers of variables. The default depends on `k`.
    densities
        The ratios of clauses to variables; by default a grid around the threshold.
    trials
        The number of formulas per grid point; by default 40 to 200, depending on the size.
    seed, workers
        As for `count`.

    Returns
    -------
    Table
        One row per grid point. `low` and `high` are the 95% Wilson interval of the satisfiable fraction,
        `conflicts` is the solver's median, and `bits` is the mean of log2(count) / variables over a few
        satisfiable formulas of the smallest size.

    Raises
    ------
    InputError
        If a parameter is out of range.
    """
    settings = Settings.from_options(seed=seed, workers=workers)
    if k not in range(2, _MAX_K + 1):
        raise InputError(f"k must be an integer from 2 to {_MAX_K}, not {k!r}")
    sizes = sorted(set(sizes or _DEFAULT_SIZES.get(k, (27 - 2 * k, 31 - 2 * k, 35 - 2 * k))))
    threshold = 1.15 if k == 2 else 2**k * math.log(2) - 1.29  # Approximate; it only centers the grid.
    densities = sorted(set(densities or (round(threshold * ratio, 2) for ratio in _RELATIVE_DENSITIES)))
    if not 0 < densities[0] <= densities[-1] < math.inf:
        raise InputError(f"densities must be positive and finite, not {densities}")
    if sizes[0] < k:
        raise InputError(f"sizes must be at least k={k}, not {sizes[0]}")
    if trials is not None and trials < 1:
        raise InputError(f"trials must be positive, not {trials}")
    pool = WorkerPool(settings.workers)
    pending = {}
    try:
        for size in sizes:
            trial_count = trials or _get_default_trial_count(size, sizes)
            for clause_count in dict.fromkeys(round(size * density) for density in densities):
                seeds = [(settings.seed, size, clause_count, trial) for trial in range(trial_count)]
                jobs = [
                    Job(
                        _solve_formulas,
                        (k, seeds[offset : offset + _TRIALS_PER_JOB]),
                        Resource.SOLVER_PROCESS,
                    )
                    for offset in range(0, trial_count, _TRIALS_PER_JOB)
                ]
                pending[size, clause_count] = [pool.submit(job) for job in jobs]
        outcomes = {key: [*job.result().value for job in jobs] for key, jobs in pending.items()}
    finally:
        pool.close()
    rows = [
        _summarize_trials(k, *key, results, key[0] == sizes[0], settings) for key, results in outcomes.items()
    ]
    summary = {
        f"crossing of 1/2 at {size} variables": _find_crossing(
            [row for row in rows if row["variables"] == size]
        )
        for size in sizes
    }
    return Table(f"Random {k}-SAT", rows, summary | {"seed": settings.seed}, _plot_figure)


def _get_default_trial_count(size: int, sizes: list[int]) -> int:
    small_count, intermediate_count, largest_count = _DEFAULT_TRIAL_COUNTS
    if size == sizes[0] and size <= _MAX_SMALL_SIZE:
        return small_count
    return largest_count if size == sizes[-1] else intermediate_count


def _generate_formula(k: int, seed: tuple[int, ...]) -> CNF:
    """Return the random formula for `seed`, which is (study seed, variables, clauses, trial)."""
    return CNF.random(k, seed[1], seed[2], np.random.default_rng(seed))


def _solve_formulas(k: int, seeds: list[tuple[int, ...]]) -> Steps[list[tuple[bool, int]]]:
    """Return, for each of `seeds`, whether its formula is satisfiable and the conflict count."""
    outcomes = []
    for seed in seeds:
        solver = SatSolver(_generate_formula(k, seed).compact_form[1], "glucose4")
        outcomes.append((bool(solver.solve_within_budget([], math.inf)), solver.conflict_count))
        yield solver.cost
    return outcomes


def _summarize_trials(
    k: int,
    size: int,
    clause_count: int,
    outcomes: list[tuple[bool, int]],
    count_models: bool,
    settings: Settings,
) -> dict[str, Any]:
    trial_count = len(outcomes)
    z = NormalDist().inv_cdf(0.975)
    satisfiable_trials = [trial for trial, (is_satisfiable, _) in enumerate(outcomes) if is_satisfiable]
    fraction = len(satisfiable_trials) / trial_count
    center = (len(satisfiable_trials) + z * z / 2) / (trial_count + z * z)
    margin = z * math.sqrt(trial_count * fraction * (1 - fraction) + z * z / 4) / (trial_count + z * z)
    counted_trials = satisfiable_trials[:_COUNTED_FORMULA_COUNT] if count_models else []
    formulas = (_generate_formula(k, (settings.seed, size, clause_count, trial)) for trial in counted_trials)
    results = (
        count(
            formula,
            epsilon=1,
            time=_COUNT_TIMEOUT_SECONDS,
            seed=settings.seed,
            workers=settings.workers,
            exact=False,
        )
        for formula in formulas
    )
    bits = [(result.log2 or 0) / size for result in results if result.answered]
    return {
        "variables": size,
        "density": clause_count / size,
        "trials": trial_count,
        "satisfiable": fraction,
        "low": max(0.0, round(center - margin, 12)),
        "high": min(1.0, round(center + margin, 12)),
        "conflicts": round(statistics.median(conflicts for _, conflicts in outcomes)),
        "bits": statistics.fmean(bits) if bits else None,
    }


def _find_crossing(rows: list[dict[str, Any]]) -> float | None:
    """Return the interpolated density at which the satisfiable fraction first falls below 1/2."""
    for before, after in itertools.pairwise(rows):
        if before["satisfiable"] >= 0.5 > after["satisfiable"]:
            position = (before["satisfiable"] - 0.5) / (before["satisfiable"] - after["satisfiable"])
            return before["density"] + position * (after["density"] - before["density"])
    return None


def _plot_figure(table: Table, figure: Figure) -> None:
    fraction_ax, conflict_ax, bits_ax = figure.subplots(
        1, 3, sharex=True, subplot_kw={"xlabel": "clauses per variable"}
    )
    for size in dict.fromkeys(table.column("variables")):
        density, fraction, low, high, conflicts, bits = (
            np.array(table.column(name, variables=size), float)
            for name in ("density", "satisfiable", "low", "high", "conflicts", "bits")
        )
        errors = np.maximum([fraction - low, high - fraction], 0)
        fraction_ax.errorbar(density, fraction, errors, marker=".", capsize=2, label=f"{size} variables")
        conflict_ax.semilogy(density, np.maximum(conflicts, 1), marker=".")
        bits_ax.plot(density, bits, marker=".")
    fraction_ax.set(ylabel="fraction that is satisfiable, with 95% intervals")
    fraction_ax.legend()
    conflict_ax.set(ylabel="median conflicts of the solver")
    bits_ax.set(ylabel="log₂(count) per variable, if satisfiable", ylim=(0, None))
