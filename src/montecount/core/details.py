"""The types of `Result.details`. Its keys are public, and it is a plain dict at run time."""

from typing import NamedTuple, TypedDict

# Seconds, then the base-10 logarithms of the lower bound, the estimate and the upper bound.
type TracePoint = tuple[float, float | None, float | None, float | None]


class MethodDetails(TypedDict):
    """What one method did on one component."""

    method: str
    outcome: str
    work: float  # The cost, in nominal seconds.
    seconds: float  # CPU time.
    replicates: int
    log10: float | None  # Of its unchecked mean for this component.
    relative_error: float | None


class ComponentSize(TypedDict):
    """The size of one component of a formula after preprocessing."""

    variables: int
    clauses: int
    support: int


class ExternalCounterDetails(TypedDict):
    """What the external counter did."""

    method: str
    outcome: str


class Details(TypedDict, total=False):
    """The diagnostics of a count. Each `AuxiliaryEstimate` adds its two keys."""

    parts: list[list[MethodDetails]]  # By component.
    simplified: list[ComponentSize]  # By component.
    rival: ExternalCounterDetails
    traces: dict[str, list[TracePoint]]  # By method.


class AuxiliaryEstimate(NamedTuple):
    """A quantity that a problem reports beside its count, such as the mean squared distance of walks."""

    key: str  # In `details` and the JSON. The standard error has the suffix "_error".
    label: str  # The heading of its line in the text output.
    description: str  # Precedes the value on that line.
    value: float
    standard_error: float

    def as_dict(self) -> dict[str, float]:
        """Return the entries of `details` and the JSON."""
        return {self.key: self.value, f"{self.key}_error": self.standard_error}
