"""Plots of results. Each function uses the Matplotlib axes `ax`, or creates new ones, and returns them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
lazy from matplotlib import pyplot

from montecount.core.details import TracePoint

_MAX_WALK_COUNT = 6
_MAX_TRACE_COUNT = 7
# Half the height of the convergence plot, in decades: the widest interval times a margin, within a range.
_INTERVAL_MARGIN = 1.2
_HALF_HEIGHT_RANGE = (0.02, 0.45)
_MAX_BAND_WIDTH = 3  # In half heights. A wider band would only color the background.
_DEPTH_PROJECTION = (0.4, 0.25)  # The plot offset per unit of a walk's third coordinate.


def plot_convergence(
    answers: Sequence[TracePoint], traces: Mapping[str, Sequence[TracePoint]], title: str, ax: Any = None
) -> Any:
    """Plot the estimate and interval in `answers` over time, with each estimator's `traces` behind them."""
    ax = ax or _create_axes()
    seconds, low, value, high = np.array(answers, float).reshape(-1, 4).T
    exponent = math.floor(value[-1]) if len(value) and np.isfinite(value[-1]) else None
    if exponent is None:
        ax.set(xticks=[], yticks=[])
        ax.set_title(title, parse_math=False)
        return ax

    def to_plot_units(logs: np.ndarray) -> np.ndarray:
        return 10 ** np.clip(logs - exponent, -9, 9)

    widths = (high - low)[np.isfinite(high - low)]
    axis_factor = 10 ** float(
        np.clip(_INTERVAL_MARGIN * widths.max(), *_HALF_HEIGHT_RANGE) if len(widths) else 1
    )
    log_distances = {name: abs((points[-1][2] or 0) - value[-1]) for name, points in traces.items()}
    names_in_range = [name for name in log_distances if log_distances[name] < math.log10(axis_factor)]
    plotted_names = sorted(names_in_range, key=log_distances.__getitem__)[:_MAX_TRACE_COUNT]
    for name in plotted_names:
        times, *logs = np.array([*traces[name], (seconds[-1], *traces[name][-1][1:])], float).T
        (line,) = ax.step(times, to_plot_units(logs[1]), where="post", linewidth=1, label=name)
        is_too_wide = logs[2] - logs[0] > _MAX_BAND_WIDTH * math.log10(axis_factor)
        logs[0][is_too_wide] = np.nan
        ax.fill_between(
            times,
            to_plot_units(logs[0]),
            to_plot_units(logs[2]),
            step="post",
            color=line.get_color(),
            alpha=0.08,
            lw=0,
        )
    ax.fill_between(
        seconds,
        to_plot_units(low),
        to_plot_units(np.nan_to_num(high, nan=np.inf)),
        step="post",
        color="k",
        alpha=0.2,
        lw=0,
    )
    ax.step(
        seconds,
        to_plot_units(value),
        "k",
        where="post",
        linewidth=2,
        marker="o",
        markevery=[-1],
        label="answer",
    )
    ax.set(
        xlabel="seconds",
        ylim=(to_plot_units(value[-1]) / axis_factor, to_plot_units(value[-1]) * axis_factor),
        xlim=(0, None),
    )
    ax.set_ylabel(f"count / $10^{{{exponent}}}$" if exponent else "count")
    ax.set_title(title, parse_math=False)
    legend_title = (
        f"{len(traces) - len(plotted_names)} more are off the scale"
        if len(traces) > len(plotted_names)
        else None
    )
    ax.legend(fontsize="small", loc="lower right", ncols=2, title=legend_title, title_fontsize="small")
    return ax


def plot_walks(paths: np.ndarray, ax: Any = None) -> Any:
    """Plot the first few `paths`, with any third coordinate projected obliquely.

    A single walk is colored by step index.
    """
    ax = ax or _create_axes()
    projected = paths[:_MAX_WALK_COUNT, :, :2] + (
        paths[:_MAX_WALK_COUNT, :, 2:3] * _DEPTH_PROJECTION if paths.shape[2] > 2 else 0
    )
    line_width = float(np.clip(25 / math.sqrt(paths.shape[1]), 0.4, 2.5))
    if len(projected) == 1:
        segments = np.stack([projected[0, :-1], projected[0, 1:]], axis=1)
        ax.add_collection(
            LineCollection(
                list(segments), array=np.arange(len(segments)), linewidths=line_width, capstyle="round"
            )
        )
    else:
        ax.plot(*projected.T, linewidth=line_width)
    ax.plot(0, 0, "ko", markersize=5)
    ax.set(aspect="equal", adjustable="datalim", title=f"{paths.shape[1] - 1} steps from the dot")
    ax.autoscale()
    return ax


def plot_sample_matrix(solutions: np.ndarray, ax: Any = None) -> Any:
    """Plot `solutions` as an image with one row per sample."""
    ax = ax or _create_axes()
    ax.imshow(solutions, aspect="auto", cmap="Greys", interpolation="nearest")
    ax.set(xlabel="column", ylabel="sample")
    return ax


def _create_axes() -> Any:
    return pyplot.subplots(layout="constrained")[1]
