"""Count solutions exactly or by Monte Carlo, with confidence intervals."""

import time
lazy import importlib.metadata

lazy from montecount import studies
lazy from montecount.api.counting import count, marginals, sample
lazy from montecount.api.optimization import optimize, solve
lazy from montecount.api.prepared import Prepared, prepare
lazy from montecount.core.errors import InputError, InputWarning, SamplingError
lazy from montecount.core.exact_number import ExactNumber
lazy from montecount.core.job import Resource, Steps
lazy from montecount.core.method import (
    Bounds,
    Estimator,
    ExactCount,
    Incomplete,
    Method,
    MethodAbortedError,
    PilotContext,
    PilotResult,
    TunedEstimator,
    UntunedMethod,
)
lazy from montecount.core.plan import Component, CountingPlan, PlanRequest, Problem
lazy from montecount.core.result import Result
lazy from montecount.core.sampler import Particles, Sampler, SolutionReconstructor
lazy from montecount.engines.rare_event.distributions import (
    Bernoulli,
    Distribution,
    Exponential,
    Family,
    Normal,
    Uniform,
)
lazy from montecount.optimization.maxcut.problem import MaxCut
lazy from montecount.optimization.maxsat.problem import MaxSAT
lazy from montecount.optimization.objective import Objective
lazy from montecount.optimization.result import Optimum
lazy from montecount.optimization.tsp.problem import TSP
lazy from montecount.problems.cnf.problem import CNF
lazy from montecount.problems.dnf import DNF
lazy from montecount.problems.graphs.cliques import Cliques
lazy from montecount.problems.graphs.colorings import Colorings
lazy from montecount.problems.graphs.forests import Forests
lazy from montecount.problems.graphs.independent_sets import IndependentSets
lazy from montecount.problems.graphs.matchings import PerfectMatchings, Permanent
lazy from montecount.problems.graphs.paths import Paths
lazy from montecount.problems.knapsack import Knapsack
lazy from montecount.problems.named_variables import NamedVariableProblem
lazy from montecount.problems.rare_event import LevelSet, RareEvent, Region, ScoredProblem
lazy from montecount.problems.walks import Walks
lazy from montecount.sampling.marginals import Marginals
lazy from montecount.sampling.samples import Samples

# The command line measures its timeout from this statement, the first of the package to execute.
_IMPORT_TIME = time.monotonic()

__all__ = [
    "CNF",
    "DNF",
    "TSP",
    "Bernoulli",
    "Bounds",
    "Cliques",
    "Colorings",
    "Component",
    "CountingPlan",
    "Distribution",
    "Estimator",
    "ExactCount",
    "ExactNumber",
    "Exponential",
    "Family",
    "Forests",
    "Incomplete",
    "IndependentSets",
    "InputError",
    "InputWarning",
    "Knapsack",
    "LevelSet",
    "Marginals",
    "MaxCut",
    "MaxSAT",
    "Method",
    "MethodAbortedError",
    "NamedVariableProblem",
    "Normal",
    "Objective",
    "Optimum",
    "Particles",
    "Paths",
    "PerfectMatchings",
    "Permanent",
    "PilotContext",
    "PilotResult",
    "PlanRequest",
    "Prepared",
    "Problem",
    "RareEvent",
    "Region",
    "Resource",
    "Result",
    "Sampler",
    "Samples",
    "SamplingError",
    "ScoredProblem",
    "SolutionReconstructor",
    "Steps",
    "TunedEstimator",
    "Uniform",
    "UntunedMethod",
    "Walks",
    "count",
    "marginals",
    "optimize",
    "prepare",
    "sample",
    "solve",
    "studies",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.metadata.version(__name__)
