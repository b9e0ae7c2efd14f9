"""The table of results that a study returns."""

import csv
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

# A lazily evaluated alias: naming Figure in a dataclass field would import Matplotlib.
type PlotFunction = Callable[[Table, Figure], None]


@dataclass(frozen=True, repr=False)
class Table:
    """The results of a study. Printing it shows the title, the rows and the summary.

    Attributes
    ----------
    title
        A description of the study.
    rows
        Dictionaries with identical keys, which `pandas.DataFrame` accepts directly.
    summary
        Results that belong to no row, by name.
    """

    title: str
    rows: list[dict[str, Any]]
    summary: dict[str, Any]
    _plot_figure: PlotFunction

    def column(self, name: str, **filters: Any) -> list[Any]:
        """Return the values of one column.

        Parameters
        ----------
        name
            The column's key.
        **filters
            Keep only the rows in which these columns have these values.
        """
        return [row[name] for row in self.rows if filters.items() <= row.items()]

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the rows as CSV text, and also write it to `path` if that is given."""
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, list(self.rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        if path is not None:
            Path(path).write_text(buffer.getvalue())
        return buffer.getvalue()

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Return the study's figure, and also save it to `path` if that is given."""
        figure = Figure(figsize=(12, 4), layout="constrained")
        figure.suptitle(self.title)
        self._plot_figure(self, figure)
        if path is not None:
            figure.savefig(path, dpi=100)
        return figure

    def __repr__(self) -> str:
        cells = [list(self.rows[0]), *([_format_cell(value) for value in row.values()] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths, strict=True)).rstrip() for row in cells]
        summary = [f"{name}: {_format_cell(value) or 'none'}" for name, value in self.summary.items()]
        return "\n".join([self.title, "", *lines, "", *summary])


def _format_cell(value: object) -> str:
    return (
        "" if value is None else _format_number(value) if isinstance(value, float | Decimal) else str(value)
    )


def _format_number(number: float | Decimal) -> str:
    """Format `number` to four digits, or in full where tour lengths and cuts differ in the last ones."""
    return f"{number:.0f}" if 1e4 <= abs(float(number)) < 1e7 else f"{number:.4g}"
