"""The figures of the CE/PME comparison."""

import math
from decimal import Decimal

import numpy as np
lazy from matplotlib.figure import Figure

from montecount.studies.table import Table


def plot_counting_study(table: Table, figure: Figure) -> None:
    """Plot the level, the estimate and the number of distinct models against the iteration."""
    level_ax, estimate_ax, model_ax = figure.subplots(1, 3, sharex=True, subplot_kw={"xlabel": "iteration"})
    for method in dict.fromkeys(table.column("method")):
        iterations = table.column("iteration", method=method)
        mean, high, low = (_to_log10(table.column(name, method=method)) for name in ("mean", "max", "min"))
        level_ax.plot(iterations, table.column("level", method=method), marker=".", label=method)
        [line] = estimate_ax.plot(iterations, mean, marker=".")
        estimate_ax.vlines(iterations, np.fmin(low, mean), high, color=line.get_color(), alpha=0.4)
        model_ax.plot(iterations, table.column("found_mean", method=method), marker=".")
    # The summary starts with the default method's result and the exact count.
    for (name, result), style in zip(table.summary.items(), ("--", ":"), strict=False):
        if result is not None and result.answered and result.log10 is not None:
            estimate_ax.axhline(result.log10, color="black", linestyle=style, label=name)
            estimate_ax.legend(loc="center left", fontsize="small")
    level_ax.set(ylabel="working level: satisfied clauses")
    level_ax.xaxis.get_major_locator().set_params(integer=True)
    level_ax.legend()
    estimate_ax.set(ylabel="log₁₀ of the estimate: mean and range")
    model_ax.set(ylabel="distinct models in a sample")


def plot_optimization_study(quantity: str, default_value: float | None, table: Table, figure: Figure) -> None:
    """Plot the level and the best `quantity` against the iteration, with a line at `default_value`."""
    level_ax, best_ax = figure.subplots(1, 2, sharex=True, subplot_kw={"xlabel": "iteration"})
    for method in dict.fromkeys(table.column("method")):
        iterations, level, mean, best, worst = (
            np.array(table.column(name, method=method), float)
            for name in ("iteration", "level", "mean", "best", "worst")
        )
        level_ax.plot(iterations, level, marker=".", label=method)
        [line] = best_ax.plot(iterations, mean, marker=".", label=method)
        best_ax.fill_between(iterations, best, worst, color=line.get_color(), alpha=0.2)
    if default_value is not None:
        best_ax.axhline(float(default_value), color="black", linestyle="--", label="default method")
    level_ax.set(ylabel=f"working level: {quantity}")
    level_ax.xaxis.get_major_locator().set_params(integer=True)
    best_ax.set(ylabel=f"best {quantity} so far: mean and range")
    best_ax.legend()


def _to_log10(estimates: list[float | Decimal]) -> np.ndarray:
    """Return the base-10 logarithms of `estimates`, with NaN for zero."""
    return np.array([float(Decimal(estimate).log10()) if estimate else math.nan for estimate in estimates])
