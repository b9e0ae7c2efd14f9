"""Measure interval coverage: count many problems with reference counts, and tabulate the misses.

Exact engines would answer most problems whose count can be known, and would check the samplers. So four of
five runs disable them, which imitates a problem that is too large for them.
"""

import collections
import contextlib
import json
import math
import random
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from unittest import mock

import click
import psutil
from generators import GENERATORS, multimodal_cnf, rare_events, spin_models
from peers import install_peer

import montecount as mc
from montecount.core.job import Job
from montecount.core.plan import PreprocessingStep, Problem
from montecount.problems.cnf import planner as cnf_plan
from montecount.problems.cnf import problem as cnf_problem
from montecount.runtime.processes import run_to_completion
from montecount.runtime.session import Session

RUNS_PER_PROBLEM = 5
AUTO_RUNS_PER_PROBLEM = 3  # The other runs request a random engine.
EXACT_ENGINES = ("compile", "list")
TIMEOUT_SECONDS = 2.5
TRUNCATED_RUN_FRACTION = 0.3  # These runs get a short timeout and a very small epsilon.
LOG10_ROUNDING_TOLERANCE = 1e-9
LOG10_LARGE_MISS = math.log10(1.2)  # The report lists larger misses individually.
# These families need a mode search and a second round of pilots before they give an interval.
TIMEOUT_FACTORS = {multimodal_cnf.FAMILY: 4, rare_events.FAMILY: 2, spin_models.FAMILY: 2}


class CpuClock:
    """The CPU seconds of this process and its solvers, so that other load does not shorten a run."""

    POLL_SECONDS = 0.1

    def __init__(self):
        self._child_seconds = {}
        self._last_poll_time = -math.inf
        self._start_time = time.process_time()

    def get_seconds(self):
        if time.monotonic() - self._last_poll_time > self.POLL_SECONDS:
            self._last_poll_time = time.monotonic()
            for child in psutil.Process().children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._child_seconds[child.pid] = sum(child.cpu_times()[:2])
        return time.process_time() - self._start_time + sum(self._child_seconds.values())


def count_in_cpu_time(problem, **options):
    clock = CpuClock()
    with mock.patch.object(Session, "elapsed_seconds", property(lambda _: clock.get_seconds())):
        return mc.count(problem, exact=False, workers=1, **options)


class SamplingOnlyProblem(Problem):
    """A wrapper that disables the exact engines and the exact shortcuts of `problem`."""

    def __init__(self, problem):
        self.problem = problem
        self.engines = problem.engines

    def create_plan(self, request):
        return self._remove_exact_methods(self.problem.create_plan(request))

    def _remove_exact_methods(self, steps):
        with (
            mock.patch.multiple(cnf_plan, _EASY_ELIMINATION_COST=-1, _DPLL_BUDGET=-1),
            mock.patch.multiple(cnf_problem, _DPLL_BUDGET=-1),
        ):
            plan = run_to_completion(Job(lambda: steps)).value
        yield 0.0
        if isinstance(plan, PreprocessingStep):
            return replace(
                plan,
                continue_planning=lambda value: self._remove_exact_methods(plan.continue_planning(value)),
            )
        components = [
            replace(component, methods=select_samplers(component.methods)) for component in plan.components
        ]
        return replace(plan, components=components)


def select_samplers(methods):
    """Return the methods that can estimate, or all `methods` if none can."""
    return [method for method in methods if not method.is_exact_only] or methods


def sample_options(rng, run_index, engines, timeout_factor):
    is_truncated = rng.random() < TRUNCATED_RUN_FRACTION
    return {
        "method": "auto" if run_index < AUTO_RUNS_PER_PROBLEM else rng.choice(engines),
        "epsilon": 0.002 if is_truncated else rng.choice([0.03, 0.05, 0.1, 0.2]),
        "delta": rng.choice([0.01, 0.05, 0.2]),
        "time": timeout_factor * (rng.uniform(0.2, 1.0) if is_truncated else TIMEOUT_SECONDS),
        "seed": rng.randrange(1 << 30),
    }


def compute_log10_miss(result, expected_log10, tolerance):
    """Return the distance from the result's interval to `expected_log10`, which is None for a count of 0."""
    low = -math.inf if result.log10_low is None else result.log10_low
    high = math.inf if result.log10_high is None else result.log10_high
    if expected_log10 is None:
        return 0.0 if low == -math.inf else math.inf
    if result.status == "exact" and not result:
        return math.inf
    distance = max(low - expected_log10, expected_log10 - high)
    return max(0.0, distance - LOG10_ROUNDING_TOLERANCE - math.log10(1 + tolerance))


def run_problem(index, generator_names):
    """Generate the problem with the seed `index`, count it several times, and return a row for each run."""
    rng = random.Random(index)
    name = generator_names[index % len(generator_names)]
    family, generate, tolerance = GENERATORS[name]
    problem, count = generate(rng)
    count = Fraction(count)
    expected_log10 = math.log10(count.numerator) - math.log10(count.denominator) if count else None
    rows = []
    for run_index in range(RUNS_PER_PROBLEM):
        options = sample_options(rng, run_index, problem.engines, TIMEOUT_FACTORS.get(family, 1))
        allows_exact = run_index == 0 or options["method"] in EXACT_ENGINES
        try:
            result = count_in_cpu_time(problem if allows_exact else SamplingOnlyProblem(problem), **options)
        except mc.InputError:  # The method does not apply to the problem.
            continue
        rows.append(
            {
                "index": index,
                "run_index": run_index,
                "generator": name,
                "family": family,
                "expected_log10": expected_log10,
                "log10": result.log10,
                **options,
                "status": result.status,
                "by": result.method,
                "converged": result.converged,
                "miss": compute_log10_miss(result, expected_log10, tolerance),
            }
        )
    return rows


def format_table(rows, heading, get_group):
    """Yield the lines of a Markdown table with one row for each value of `get_group`."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[get_group(row)].append(row)
    yield f"| {heading} | Runs | Intervals | That miss | Allowed | Worst miss | Exact or bounds | That fail |"
    yield "| --- " * 8 + "|"
    for name, group in sorted(groups.items()):
        interval_rows = [row for row in group if row["status"] in ("estimate", "guaranteed")]
        other_rows = [row for row in group if row not in interval_rows]
        cells = [
            name,
            len(group),
            len(interval_rows),
            sum(row["miss"] > 0 for row in interval_rows),
            round(sum(row["delta"] for row in interval_rows)),
            f"{10 ** min(9, max(row['miss'] for row in group)) - 1:.1%}",
            len(other_rows),
            sum(row["miss"] > 0 for row in other_rows),
        ]
        yield "| " + " | ".join(map(str, cells)) + " |"
    yield ""


def format_report(rows):
    yield from format_table(rows, "Status", lambda row: row["status"])
    yield from format_table(rows, "Family", lambda row: row["family"])
    yield from format_table(rows, "Answered by", lambda row: (row["by"] or "none").partition("+")[0])
    yield from format_table(rows, "δ", lambda row: row["delta"])
    yield from format_table(
        rows, "Convergence", lambda row: "converged" if row["converged"] else "not converged"
    )
    yield from (f"Over 20%: {json.dumps(row)}" for row in rows if row["miss"] > LOG10_LARGE_MISS)


@click.command(help=__doc__)
@click.option("--problems", "problem_count", default=420, help="The number of problems.")
@click.option("--first", "first_seed", default=0, help="The first problem's seed.")
@click.option("--only", "generator_names", multiple=True, type=click.Choice(list(GENERATORS)))
@click.option("--jobs", "process_count", default=2, help="The number of processes.")
@click.option(
    "--log", "log_path", type=Path, help="Append each run to this file, and report on all its runs."
)
def main(problem_count, first_seed, generator_names, process_count, log_path):
    rows = []
    if log_path and log_path.exists():
        rows = [json.loads(line) for line in log_path.read_text().splitlines()]
    install_peer("ganak")
    seeds = range(first_seed, first_seed + problem_count)
    with ProcessPoolExecutor(process_count) as pool:
        for new_rows in pool.map(run_problem, seeds, [generator_names or list(GENERATORS)] * problem_count):
            rows += new_rows
            if log_path:
                log_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    print(*format_report(rows), sep="\n")


if __name__ == "__main__":
    main()
