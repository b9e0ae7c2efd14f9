"""The public exceptions and warnings, and the validation of integer arguments."""

from numbers import Integral


class InputError(ValueError):
    """A problem, file or option is invalid. The message names the cause."""


class InputWarning(UserWarning):
    """The input is irregular, but has exactly one safe interpretation."""


class SamplingError(RuntimeError):
    """Samples or marginals are unavailable: there is no solution, a check failed, or the run stopped."""


def validate_integer(value: object, name: str, minimum: int = 0, maximum: int | None = None) -> int:
    """Return the argument `name` as an int; raise `InputError` unless `minimum <= value <= maximum`."""
    if not isinstance(value, Integral) or value < minimum or (maximum is not None and int(value) > maximum):
        valid_range = f"from {minimum} up" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be an integer {valid_range}, not {value!r}")
    return int(value)
