"""The result of an optimization run."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from montecount.core.run_info import RUN_INFO_FIELDS, RunInfo

Status = Literal["optimal", "satisfiable", "unsatisfiable", "unknown"]

_MAX_MARKER_COUNT = 2000  # A tour of more cities is plotted as a thin line without markers.


class Improvement(NamedTuple):
    """An entry of `Optimum.history`: the time, value and method of a new best solution."""

    seconds: float
    best: int | float
    method: str


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(RunInfo):
    """The best solution that a run found. The object is truthy if there is a solution.

    Attributes
    ----------
    status
        With a solution, "optimal" if it is proven best and otherwise "satisfiable". Without one,
        "unsatisfiable" if there is proven to be none and otherwise "unknown".
    best
        The objective value of `solution`, or None.
    solution
        The solution in the format that the problem class documents, or None.
    proven
        Whether optimality or infeasibility is proven.
    method
        The search that produced the solution or proof.
    seed, seconds
        The seed and duration of the run.
    reason
        Why the run ended without a proof.
    history
        The successive improvements, as named tuples `(seconds, best, method)`.
    quantity
        The name of the objective that `best` measures. Empty for `solve`.
    tour_coordinates
        For a tour of cities with coordinates, these coordinates in tour order.
    variable_names
        For a formula, the name of each named variable.
    """

    status: Status
    best: int | float | None
    solution: list[Any] | None
    proven: bool
    history: tuple[Improvement, ...] = ()
    quantity: str = "value"
    tour_coordinates: np.ndarray | None = None
    variable_names: dict[int, str] | None = None

    @property
    def assignment(self) -> dict[int | str, bool] | None:
        """For a formula's solution, the value of each variable, keyed by its name or else its number."""
        if self.variable_names is None or self.solution is None:
            return None
        return {self.variable_names.get(abs(literal), abs(literal)): literal > 0 for literal in self.solution}

    @property
    def satisfiable(self) -> bool | None:
        """Whether a solution exists, or None if `status` is "unknown"."""
        return None if self.status == "unknown" else self.solution is not None

    @property
    def details(self) -> dict[str, Any]:
        """The name of the objective (`quantity`) and the seconds until the best solution (`found_after`)."""
        return {"quantity": self.quantity, "found_after": self.history[-1].seconds if self.history else None}

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        field_names = ("status", "satisfiable", "best", "solution", "proven", *RUN_INFO_FIELDS)
        return {name: getattr(self, name) for name in field_names}

    def plot(self, ax: Axes | None = None) -> Figure:
        """Plot the best value over time.

        Parameters
        ----------
        ax
            The axes to plot on. By default a new figure is created, which also shows a tour that has
            coordinates.

        Returns
        -------
        Figure
            The figure that contains the axes.
        """
        if ax is None:
            panel_count = 1 if self.tour_coordinates is None else 2
            figure = Figure(figsize=(6 * panel_count, 4.5), layout="constrained")
            ax = figure.add_subplot(1, panel_count, 1)
            if self.tour_coordinates is not None:
                self._plot_tour(figure.add_subplot(1, panel_count, 2))
        ax.set(xlabel="seconds", ylabel=f"best {self.quantity}", title=str(self))
        if self.history:
            seconds, values = np.array([improvement[:2] for improvement in self.history], float).T
            ax.step(
                [*seconds, self.seconds], [*values, values[-1]], where="post", marker=".", markevery=slice(-1)
            )
            ax.ticklabel_format(axis="y", useOffset=False)
            # Scale the axis without the first values, which would hide all later progress.
            scaled_values = values[min(len(values) // 3, 2) :]
            if len(values) > 2 and 0 < (value_range := np.ptp(scaled_values)) < np.inf:
                ax.set_ylim(scaled_values.min() - value_range / 10, scaled_values.max() + value_range / 10)
        ax.set_xlim(left=0)
        return ax.get_figure()  # type: ignore[return-value]

    def _plot_tour(self, ax: Axes) -> None:
        if self.tour_coordinates is None:
            raise ValueError("cannot plot the tour: tour_coordinates is None")
        has_markers = len(self.tour_coordinates) <= _MAX_MARKER_COUNT
        x, y = np.vstack([self.tour_coordinates, self.tour_coordinates[0]]).T
        ax.plot(x, y, marker="." if has_markers else "", markersize=3, linewidth=1 if has_markers else 0.2)
        ax.set(aspect="equal", adjustable="datalim", title=f"{len(self.tour_coordinates)} cities")

    def __str__(self) -> str:
        if self.best is None or not self.quantity:
            return self.status
        formatted_value = f"{self.best:.12g}" if isinstance(self.best, float) else self.best
        return f"{self.quantity} {formatted_value} ({'proven optimal' if self.proven else 'best found'})"

    def __repr__(self) -> str:
        return f"<Optimum: {self}>"

    def __bool__(self) -> bool:
        return self.solution is not None

    def __int__(self) -> int:
        return round(self._get_best_value())

    def __float__(self) -> float:
        return float(self._get_best_value())

    def _get_best_value(self) -> int | float:
        if self.best is None:
            raise ValueError(f"this result has no value: {self}")
        return self.best
