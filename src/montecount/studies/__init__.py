"""The experiments of Rubinstein and Kroese, returned as tables that can be printed, saved and plotted."""

from montecount.studies.comparison import methods
from montecount.studies.table import Table
from montecount.studies.transition import phase_transition

__all__ = ["Table", "methods", "phase_transition"]
