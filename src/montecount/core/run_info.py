"""The fields that the results of counting, marginals and optimization share."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RunInfo:
    """How a result was obtained.

    Attributes
    ----------
    method
        The method that gave the result, then the one that cross-checked it.
    seed
        The seed that reproduces the run.
    seconds
        The elapsed time, without the compilation of kernels.
    reason
        Why the run ended without convergence or a proof, and what would help.
    """

    method: str | None
    seed: int
    seconds: float
    reason: str | None = None


RUN_INFO_FIELDS = tuple(RunInfo.__dataclass_fields__)
