"""The result of a count: its value, confidence interval and status."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from fractions import Fraction
from html import escape
from numbers import Real
from typing import Any, Literal, NamedTuple

from montecount.core.details import AuxiliaryEstimate, Details
from montecount.core.exact_number import ROUNDED_CONTEXT, ExactNumber, create_decimal_context
from montecount.core.run_info import RUN_INFO_FIELDS, RunInfo
lazy from montecount.core import plots

Status = Literal["exact", "guaranteed", "estimate", "lower-bound", "unknown"]

_MAX_PRINTED_DIGITS = 10  # Unless the count is an exact integer.
_MIN_PRINTED_DIGITS = 2
_MAX_REPR_DIGITS = 60  # `repr` gives a longer exact count in scientific notation.
_MAX_FLOAT_EXPONENT = 300  # Decimal. Powers of ten up to this are safely within a float's range.
_JSON_FIELDS = ("status", "count", "log10", "log10_low", "log10_high", "converged", "epsilon", "delta")


class Snapshot(NamedTuple):
    """The answer at one moment of a run."""

    seconds: float
    status: Status
    log10_low: float | None
    log10: float | None
    log10_high: float | None


def _create_operator(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    """Return a method that applies `operation` to the numeric value of a `Result`."""

    def apply_operation(self: Result, other: object) -> Any:
        if isinstance(other, Result):
            other = other._convert_to_number()
        if not isinstance(other, Real):
            return NotImplemented
        return (
            operation(other, self._convert_to_number())
            if reflected
            else operation(self._convert_to_number(), other)
        )

    return apply_operation


@dataclass(frozen=True, eq=False, repr=False)
class Result(RunInfo):
    """A count and its confidence interval.

    It converts, compares and calculates as a number, unless it is only a bound. Logarithms are of the count's
    absolute value, and None where that is zero or unknown.

    Attributes
    ----------
    status
        "exact", "guaranteed", "estimate", "lower-bound" or "unknown".
    amount
        The count or the lower bound; its `value` is a `Decimal`. None if nothing is known.
    log10_low, log10_high
        The bounds of the confidence interval.
    converged
        Whether the requested accuracy was reached.
    epsilon, delta
        The requested relative error, and the probability that the interval misses the count.
    method
        The method that gave the count, then the one that cross-checked it.
    seed
        The seed that reproduces the run.
    seconds
        The elapsed time, without the compilation of kernels.
    reason
        Why the run did not converge, and what would help.
    details
        Diagnostics. ``details["parts"]`` has each method's outcome on each component.
    history
        The answer after each round.
    auxiliary_estimates
        Other quantities that the problem reports, such as the mean squared distance of walks. Each has a
        `key`, a `value` and a `standard_error`, which are also in `details`.
    """

    status: Status
    amount: ExactNumber | None
    log10_low: float | None
    log10_high: float | None
    converged: bool
    epsilon: float
    delta: float
    details: Details = field(default_factory=Details)
    history: tuple[Snapshot, ...] = ()
    auxiliary_estimates: tuple[AuxiliaryEstimate, ...] = ()

    @property
    def answered(self) -> bool:
        """Whether there is a count, rather than a bound or nothing."""
        return self.status in ("exact", "guaranteed", "estimate")

    @property
    def log(self) -> float | None:
        """The natural logarithm of the count."""
        return self.amount.log if self.amount else None

    @property
    def log10(self) -> float | None:
        """The base-10 logarithm of the count."""
        return self.amount.log / math.log(10) if self.amount else None

    @property
    def log2(self) -> float | None:
        """The base-2 logarithm of the count."""
        return self.amount.log / math.log(2) if self.amount else None

    @property
    def relative_error(self) -> float | None:
        """The least e such that the interval is within a factor 1 + e of the count; None without a count."""
        if not self.answered:
            return None
        if self.log10 is None or self.log10_low is None or self.log10_high is None:
            return 0.0
        log10_error = max(self.log10 - self.log10_low, self.log10_high - self.log10)
        return 10 ** min(_MAX_FLOAT_EXPONENT, log10_error) - 1

    @property
    def count(self) -> str | None:
        """The count as text: its correct digits if exact, otherwise the significant ones and one more."""
        if self.amount is None:
            return None
        if self.status != "exact":
            return _format_scientific(self.amount.value, self._count_printed_digits())
        if self.amount.is_integer:
            return f"{self.amount.value:f}"
        digit_count = self.amount.count_correct_digits(_MAX_PRINTED_DIGITS)
        rounded = create_decimal_context(digit_count).normalize(self.amount.value)
        return f"{rounded:f}" if -5 < rounded.adjusted() < digit_count else f"{rounded:e}"

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        fields = {name: getattr(self, name) for name in (*_JSON_FIELDS, *RUN_INFO_FIELDS)}
        return fields | {**estimate.as_dict() for estimate in self.auxiliary_estimates}

    def format_interval(self) -> tuple[str | None, str | None]:
        """Return the bounds of the interval as text, rounded outward; None for a missing bound."""
        sign = -1 if self.amount and self.amount.value < 0 else 1
        log10_bounds = [self.log10_low, self.log10_high][::sign]
        low, high = (
            None
            if bound is None
            else _format_scientific(
                _compute_power_of_ten(bound, sign), self._count_printed_digits(), rounding
            )
            for bound, rounding in zip(log10_bounds, (ROUND_FLOOR, ROUND_CEILING), strict=True)
        )
        return low, high

    def plot(self, ax: Any = None) -> Any:
        """Plot the interval and each estimator's mean against time.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a figure is created.

        Returns
        -------
        matplotlib.axes.Axes
        """
        snapshots: list[Snapshot | Result] = [*self.history, self]
        answers = [
            (snapshot.seconds, snapshot.log10_low, snapshot.log10, snapshot.log10_high)
            for snapshot in snapshots
        ]
        return plots.plot_convergence(answers, self.details.get("traces", {}), self._format_summary(), ax)

    def _repr_html_(self) -> str:
        rows = {
            "method": self.method,
            "seconds": f"{self.seconds:.2f}",
            "seed": self.seed,
            "note": self.reason,
        }
        cells = (
            f"<tr><th>{name}</th><td>{escape(str(value))}</td></tr>"
            for name, value in rows.items()
            if value is not None
        )
        return f"<p><b>{escape(self._format_summary())}</b></p><table>{''.join(cells)}</table>"

    def __str__(self) -> str:
        low, high = self.format_interval()
        confidence = f"{100 * (1 - self.delta):.10g}% confidence"
        upper_bound_text = f", at most {high}" if high else ""
        if self.status == "unknown":
            return f"unknown{upper_bound_text}"
        if self.status == "lower-bound":
            return f"at least {low} with {confidence}{upper_bound_text}"
        if self.status == "exact":
            return f"{self.count} (exact)"
        return f"{self.count} ({self.status}: {low} to {high} with {confidence})"

    def __repr__(self) -> str:
        return f"<Result {self._format_summary()}>"

    def __format__(self, specification: str) -> str:
        return format(self._require_amount().value, specification) if specification else str(self)

    def __int__(self) -> int:
        return round(self._require_amount().value)

    def __float__(self) -> float:
        amount = self._require_amount()
        number = float(amount.value)
        if math.isinf(number) or (amount and abs(number) < 1e-307):
            raise OverflowError(f"10^{self.log10:.1f} is outside a float's range; use .log10 or .count")
        return number

    def __bool__(self) -> bool:
        return self.status == "lower-bound" or bool(self._require_amount())

    def __round__(self, digits: int | None = None) -> float:
        return int(self) if digits is None else round(float(self), digits)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Result) and not other.answered:
            return self is other
        return self.answered and _create_operator(operator.eq)(self, other)

    def __hash__(self) -> int:
        return hash(self._convert_to_number()) if self.answered else id(self)

    __lt__, __le__ = _create_operator(operator.lt), _create_operator(operator.le)
    __gt__, __ge__ = _create_operator(operator.gt), _create_operator(operator.ge)
    __add__, __radd__ = _create_operator(operator.add), _create_operator(operator.add, True)
    __sub__, __rsub__ = _create_operator(operator.sub), _create_operator(operator.sub, True)
    __mul__, __rmul__ = _create_operator(operator.mul), _create_operator(operator.mul, True)
    __truediv__, __rtruediv__ = _create_operator(operator.truediv), _create_operator(operator.truediv, True)

    def _format_summary(self) -> str:
        if self.status == "exact" and self.amount and len(self.count or "") > _MAX_REPR_DIGITS:
            return f"{_format_scientific(self.amount.value, _MAX_PRINTED_DIGITS)} (exact)"
        return str(self)

    def _require_amount(self) -> ExactNumber:
        if self.amount is None or not self.answered:
            raise ValueError(f"this result is not a number: {self}")
        return self.amount

    def _convert_to_number(self) -> int | float | Fraction:
        amount = self._require_amount()
        if amount.is_integer:
            return int(self)
        return float(self) if abs(amount.value.adjusted()) < _MAX_FLOAT_EXPONENT else Fraction(amount.value)

    def _count_printed_digits(self) -> int:
        error = self.relative_error
        if error is None:
            return _MIN_PRINTED_DIGITS
        significant_digit_count = math.ceil(-math.log10(max(error, 1e-300)))
        return min(_MAX_PRINTED_DIGITS, max(_MIN_PRINTED_DIGITS, 1 + significant_digit_count))


def replace_count(result: Result, amount: ExactNumber, method: str | None) -> Result:
    """Return a copy of `result` whose count is exactly `amount`, computed by `method`."""
    log10 = amount.log / math.log(10) if amount else None
    return replace(
        result, status="exact", amount=amount, log10_low=log10, log10_high=log10, converged=True,
        method=method, reason=None,
    )  # fmt: skip


def _compute_power_of_ten(exponent: float, sign: int) -> Decimal:
    # Twelve digits, so that a bound of exactly 1000 is not floored from 999.99….
    return create_decimal_context(12).multiply(ROUNDED_CONTEXT.power(10, Decimal(exponent)), sign)


def _format_scientific(value: Decimal, digit_count: int, rounding: str | None = None) -> str:
    context = create_decimal_context(digit_count)
    context.rounding = rounding or context.rounding
    rounded = context.plus(value)
    exponent = rounded.adjusted()
    if -3 <= exponent < digit_count:
        return f"{rounded:f}"
    return f"{context.scaleb(rounded, -exponent):.{digit_count - 1}f}e{exponent:+03d}"
