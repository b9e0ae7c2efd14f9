"""Text formats of a `Result`: the summary, the diagnostics, and the output formats of other counters."""

import math
from collections.abc import Iterator, Mapping

from montecount.core.exact_number import ExactNumber, create_decimal_context
from montecount.core.result import Result
from montecount.core.run_info import RunInfo

_STATUS_DESCRIPTIONS = {
    "exact": "exact",
    "guaranteed": "guaranteed by a theorem",
    "estimate": "estimate that passed its checks",
}
_COMPETITION_SOLVER_TYPES = {"exact": "exact", "guaranteed": "approx", "estimate": "heuristic"}
_SATISFIABILITY_LINES = {True: "s SATISFIABLE", False: "s UNSATISFIABLE", None: "s UNKNOWN"}
# The number of decimal digits that each floating-point precision guarantees.
_SINGLE_PRECISION_DIGITS = 6
_DOUBLE_PRECISION_DIGITS = 15
_MAX_PRINTED_DIGITS = _DOUBLE_PRECISION_DIGITS + 1


def format_headline(result: Result) -> str:
    """Return the count and its relative error, or the bound if there is no answer."""
    if result.status in ("unknown", "lower-bound"):
        return str(result)
    if result.status == "exact":
        return f"{result.count}"
    percent = 100 * (result.relative_error or 0)
    return f"{result.count} ± {percent:.0f}%" if percent >= 10 else f"{result.count} ± {percent:.2g}%"


def format_fields(fields: Mapping[str, str | None]) -> Iterator[str]:
    """Yield an aligned line for each item of `fields` that has a value."""
    return (f"  {name:<9}{value}" for name, value in fields.items() if value)


def describe_run(run: RunInfo) -> dict[str, str | None]:
    """Return the fields of the summary that state how a result was obtained."""
    return {"method": f"{run.method or 'none'}, {run.seconds:.2f} s, seed {run.seed}", "note": run.reason}


def format_summary(result: Result) -> Iterator[str]:
    """Yield the lines of the default, human-readable output."""
    yield format_headline(result)
    fields = {"kind": _STATUS_DESCRIPTIONS.get(result.status)}
    if result.status == "lower-bound":
        fields = {"kind": "lower bound only", "guess": f"{result.count}, which may be far too low"}
    elif result.status == "unknown":
        fields = {"kind": "no answer, which is not a count of zero"}
    elif result.status != "exact":
        low, high = result.format_interval()
        fields["interval"] = f"{low} to {high}, {100 * (1 - result.delta):.10g}% confidence"
    if result.answered and result.log2 is not None:
        fields["bits"] = f"{result.log2:.2f}"
    for estimate in result.auxiliary_estimates:
        fields[estimate.label] = (
            f"{estimate.description} {estimate.value:.6g} ± {estimate.standard_error:.2g}"
        )
    yield from format_fields(fields | describe_run(result))


def format_competition(result: Result, task: str, is_satisfiable: bool | None) -> Iterator[str]:
    """Yield the lines of the Model Counting Competition's format. `task` is mc, wmc, pmc or pwmc."""
    yield _SATISFIABILITY_LINES[is_satisfiable]
    yield f"c s type {task}"
    if result.answered and result.amount is not None:
        sign = "neg" if result.amount.value < 0 else ""
        yield f"c s {sign}log10-estimate {-math.inf if result.log10 is None else result.log10:.15g}"
        if result.status == "exact" and "w" not in task and result.amount.is_integer:
            yield f"c s exact arb int {result.count}"
        else:
            yield _format_floating_point_count(result.amount, result.status)
    if result.status != "exact":
        yield f"c o {result}"


def _format_floating_point_count(count: ExactNumber, status: str) -> str:
    """Return the competition's solution line for `count` in scientific notation."""
    solver_type = _COMPETITION_SOLVER_TYPES[status]
    digit_count = _MAX_PRINTED_DIGITS  # An estimate's accuracy is limited by its interval, not by rounding.
    if status == "exact":
        digit_count = count.count_correct_digits(_MAX_PRINTED_DIGITS)
        if digit_count < _SINGLE_PRECISION_DIGITS:
            solver_type = "approx"
    precision = "double" if digit_count >= _DOUBLE_PRECISION_DIGITS else "single"
    value = f"{create_decimal_context(digit_count).plus(count.value):.{digit_count - 1}e}" if count else "0"
    return f"c s {solver_type} {precision} prec-sci {value}"


def format_approxmc(result: Result, task: str, is_satisfiable: bool | None) -> Iterator[str]:
    """Yield the lines of ApproxMC's output format."""
    if result.status != "exact":
        yield f"c {result}"
    if is_satisfiable is not None:
        yield _SATISFIABILITY_LINES[is_satisfiable]
    if result.answered and result.amount is not None:
        yield f"s mc {result.amount.value:.0f}" if "w" not in task else f"s mc {result.count}"


def format_diagnostics(result: Result) -> Iterator[str]:
    """Yield a line with the time, estimate and outcome of each method on each component."""
    simplified_sizes = result.details.get("simplified")
    for index, method_rows in enumerate(result.details.get("parts", [])):
        sizes = () if simplified_sizes is None else simplified_sizes[index].items()
        yield f"part {index + 1}: " + ", ".join(f"{name} {size}" for name, size in sizes)
        for row in method_rows:
            estimate = "" if row["log10"] is None else f"10^{row['log10']:.3f}"
            error = "" if row["relative_error"] is None else f"± {row['relative_error']:.1%}"
            replicates = f"{row['replicates']} runs" if row["replicates"] else ""
            cost = f"{row['seconds']:6.2f} s {replicates:>10}"
            yield f"  {row['method']:<28}{cost} {estimate:>12} {error:>9}  {row['outcome']}"
    if external_counter := result.details.get("rival"):
        yield f"{external_counter['method']}: {external_counter['outcome']}"
