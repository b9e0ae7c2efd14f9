"""Arithmetic on logarithms."""

import math

import numpy as np

from montecount.jit.decorators import helper
from montecount.numerics.arrays import Floats


@helper
def log_add_exp(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b)). At least one of `a` and `b` must be finite."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


def log_sum_exp(log_values: np.ndarray) -> float:
    """Return the logarithm of the sum of the exponentials of `log_values`, or -inf if it is empty."""
    maximum = float(log_values.max(initial=-math.inf))
    return maximum + math.log(np.exp(log_values - maximum).sum()) if math.isfinite(maximum) else maximum


def compute_log_mean(log_values: Floats, axis: int = 0) -> Floats:
    """Return the logarithm of the mean of exp(`log_values`) along `axis`."""
    return np.logaddexp.reduce(log_values, axis) - math.log(log_values.shape[axis])


def compute_effective_size(log_weights: Floats) -> float:
    """Return Kish's effective sample size, or 0 if `log_weights` is empty."""
    return math.exp(2 * log_sum_exp(log_weights) - log_sum_exp(2 * log_weights)) if len(log_weights) else 0.0
