"""Planning a count: simplify a formula, count its easy components, and list methods for the others."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from montecount.core.details import ComponentSize
from montecount.core.errors import InputError
from montecount.core.exact_number import ZERO, ExactNumber
from montecount.core.job import Job, Resource, Steps
from montecount.core.method import Method
from montecount.core.plan import RARE_EVENT_ENGINES, Component, CountingPlan, PlanRequest, PreprocessingStep
from montecount.engines.annealing.method import PopulationAnnealing
from montecount.engines.annealing.support import SupportAnnealing
from montecount.engines.beam.cnf.orders import create_beam_methods
from montecount.engines.elimination.method import (
    MAX_UNSPLIT_CLAUSE_LENGTH,
    BucketElimination,
    compute_tree_decomposition,
    count_by_elimination,
    estimate_elimination_cost,
    estimate_exact_cost,
)
from montecount.engines.elimination.mini_bucket import (
    MiniBucketEstimator,
    WeightedMiniBuckets,
    build_exact_sampler,
)
from montecount.engines.modes.search import FormulaModeSearch
from montecount.engines.modes.strata import SupportsStart
from montecount.engines.preprocessing.pipeline import run_preprocessing_round
from montecount.engines.preprocessing.reconstruction import ModelReconstructor
from montecount.engines.preprocessing.simplify import simplify_formula
from montecount.engines.rare_event.clause_count import ClauseCountScore
from montecount.engines.rare_event.methods import create_rare_event_methods
from montecount.engines.sat_oracle.enumeration import ModelEnumerator
from montecount.engines.sat_oracle.hashing import HashingMethod
from montecount.engines.sat_oracle.oracle_beam import OracleBeam
from montecount.engines.search.dpll import count_with_dpll
from montecount.engines.search.method import DNNFCompilation
from montecount.structures.formula import Formula

_ROUND_COUNT = 3  # Of preprocessing.
_DPLL_BUDGET = 300  # Clause visits that DPLL may spend on a component.
_DPLL_VARIABLE_LIMIT = 20  # DPLL is tried on components with fewer variables.
_COMPONENT_COST = 1e-5  # Seconds of overhead per component.
# A component is easy if elimination costs at most this many seconds, plus a pass over the variables.
_EASY_ELIMINATION_COST = 0.03
_PASS_COST_PER_VARIABLE = 5e-5
# With exact integers, the limit grows by this factor, but by at most this many seconds.
_MAX_EXACT_COST_FACTOR = 20
_MAX_EXACT_EXTRA_COST = 10
_MAX_NEGATIVE_WEIGHT_COST = 1.0  # Seconds. Only elimination can count under negative weights.
_MAX_PREPROCESSED_LITERALS = 1_000_000
# The budget of a preprocessing round, in seconds, is limited to a fraction of the timeout.
_ROUND_BASE_BUDGET = 0.1
_ROUND_BUDGET_PER_LITERAL = 4e-5
_ROUND_TIMEOUT_FRACTION = 0.05
_MAX_HASHED_SUPPORT = 1500  # Variables.
_ANNEALING_STAGE_COUNT = 2
_DISTINCT_SCOPE_FRACTION = 0.9  # Of the clauses. Fewer distinct sets of variables indicate gates.


@dataclass
class FormulaPlanner:
    """The state of planning across preprocessing rounds."""

    request: PlanRequest
    factors: list[ExactNumber]
    reconstructor: ModelReconstructor | None = None  # Only for sampling.
    method_name: str = "simplify"
    round_index: int = 0
    hard_components: list[Formula] = field(default_factory=list)
    _sampler_cache: dict[tuple, MiniBucketEstimator | None] = field(default_factory=dict)
    _count_cache: dict[tuple, ExactNumber | None] = field(default_factory=dict)

    def create_plan(self, formulas: list[Formula]) -> Steps[CountingPlan | PreprocessingStep]:
        """Simplify `formulas`, and return the plan or the next preprocessing step."""
        pending_components = []
        for formula in formulas:
            if self.reconstructor and formula is not self.reconstructor.formulas[0]:
                self.reconstructor.formulas.append(formula)
            factor, components = yield from simplify_formula(
                formula, self.reconstructor.free_variable_probabilities if self.reconstructor else None
            )
            self.factors.append(factor)
            for component in components:
                if (count := (yield from self._count_if_easy(component))) is not None:
                    self.factors.append(count)
                elif self._should_preprocess(component):
                    pending_components.append(component)
                else:
                    self.hard_components.append(component)
        factor = ExactNumber.from_factors(self.factors)
        self.factors = [factor]
        if not factor:
            return CountingPlan(ZERO, method=self.method_name)
        if not pending_components:
            return self._build_plan(factor)
        literal_count = sum(component.literal_count for component in pending_components)
        budget = min(
            _ROUND_TIMEOUT_FRACTION * self.request.timeout,
            _ROUND_BASE_BUDGET + _ROUND_BUDGET_PER_LITERAL * literal_count,
        )
        job = Job(
            run_preprocessing_round, (pending_components, self.round_index, budget), Resource.SOLVER_PROCESS
        )
        self.round_index += 1
        log_upper_bound = factor.log + sum(
            component.log_upper_bound for component in pending_components + self.hard_components
        )
        return PreprocessingStep(
            job, lambda results: self.create_plan(results or pending_components), log_upper_bound
        )

    def _should_preprocess(self, component: Formula) -> bool:
        is_allowed = self.round_index < _ROUND_COUNT and self.request.method not in RARE_EVENT_ENGINES
        return (
            is_allowed and component.literal_count <= _MAX_PREPROCESSED_LITERALS and _has_structure(component)
        )

    def _create_rare_event_methods(self, formula: Formula) -> list[Method]:
        """Return the requested rare-event method. Other engines did better on every formula tried."""
        if self.request.method not in RARE_EVENT_ENGINES:
            return []
        methods = create_rare_event_methods(ClauseCountScore(formula), self.request)
        return [method for method in methods if method.engine == self.request.method]

    def _count_if_easy(self, component: Formula) -> Steps[ExactNumber | None]:
        """Return the exact count of `component` if it is cheap to compute, else None."""
        yield _COMPONENT_COST
        if self.request.method not in ("auto", "eliminate") and not component.has_negative_weights:
            return None
        key = (
            component.literals.tobytes(),
            component.clause_offsets.tobytes(),
            component.variable_kinds.tobytes(),
            *component.weights.items(),
        )
        if self.reconstructor:
            if key not in self._sampler_cache:
                decomposition = compute_tree_decomposition(
                    split := component.split_long_clauses(MAX_UNSPLIT_CLAUSE_LENGTH)
                )
                is_easy = estimate_elimination_cost(decomposition) <= _compute_easy_cost_limit(component)
                self._sampler_cache[key] = (
                    (yield from build_exact_sampler(split, decomposition)) if is_easy else None
                )
            if sampler := self._sampler_cache[key]:
                self.method_name = "eliminate"
                self.reconstructor.easy_components.append((component, sampler))
            return ExactNumber.from_log(sampler.log_upper_bound) if sampler else None
        if key not in self._count_cache:
            count = (
                count_with_dpll(component, _DPLL_BUDGET)
                if component.variable_count < _DPLL_VARIABLE_LIMIT
                else None
            )
            self._count_cache[key] = (
                (yield from self._eliminate_if_cheap(component))
                if count is None
                else ExactNumber.from_rational(count)
            )
        return self._count_cache[key]

    def _eliminate_if_cheap(self, component: Formula) -> Steps[ExactNumber | None]:
        component = component.split_long_clauses(MAX_UNSPLIT_CLAUSE_LENGTH)
        decomposition = compute_tree_decomposition(component)
        cost_limit = _compute_easy_cost_limit(component)
        if component.has_negative_weights and not self._should_preprocess(component):
            cost_limit = _MAX_NEGATIVE_WEIGHT_COST
            if estimate_elimination_cost(decomposition) > cost_limit:
                raise InputError(
                    "negative weights need an exact count, but elimination is too expensive"
                    f" at width {decomposition.widths.max()}"
                )
        max_exact_cost = min(_MAX_EXACT_COST_FACTOR * cost_limit, cost_limit + _MAX_EXACT_EXTRA_COST)
        if estimate_elimination_cost(decomposition) > cost_limit or (
            estimate_exact_cost(component, decomposition) > max_exact_cost
            and not component.has_negative_weights
        ):
            return None
        self.method_name = "eliminate"
        return (yield from count_by_elimination(component, decomposition))

    def _create_component(self, formula: Formula) -> Component:
        methods = [
            *self._create_rare_event_methods(formula),
            *_create_methods(formula, self.request.is_sampling),
        ]
        beam = next((method for method in methods if method.name == "enumerate/greedy"), None)
        mode_search = FormulaModeSearch(formula, beam) if isinstance(beam, SupportsStart) else None
        return Component(methods, formula.log_upper_bound, mode_search)

    def _build_plan(self, factor: ExactNumber) -> CountingPlan:
        components = list(map(self._create_component, self.hard_components))
        sizes: list[ComponentSize] = [
            {
                "variables": formula.variable_count,
                "clauses": len(formula.clause_lengths),
                "support": len(formula.support),
            }
            for formula in self.hard_components
        ]
        if self.reconstructor:
            self.reconstructor.hard_components = self.hard_components
        return CountingPlan(factor, components, self.method_name, {"simplified": sizes}, self.reconstructor)


def _compute_easy_cost_limit(formula: Formula) -> float:
    return _EASY_ELIMINATION_COST + _PASS_COST_PER_VARIABLE * formula.variable_count


def _has_structure(formula: Formula) -> bool:
    """Return True on signs of gates: non-support variables, binary clauses or repeated scopes."""
    if (
        formula.is_projected
        or len(formula.support) < formula.variable_count
        or formula.clause_lengths.min() == 2
    ):
        return True
    hash_keys = np.random.default_rng(0).integers(0, 1 << 40, len(formula.variable_kinds))
    scope_hashes = np.add.reduceat(hash_keys[np.abs(formula.literals)], formula.clause_offsets[:-1])
    return len(np.unique(scope_hashes)) < _DISTINCT_SCOPE_FRACTION * len(scope_hashes)


def _create_methods(formula: Formula, is_sampling: bool) -> Iterator[Method]:
    """Yield the methods for a component. Checkpoints depend on their order."""
    if not is_sampling:  # Sufficiently wide mini-buckets are exact too, and keep their factors.
        yield BucketElimination(formula)
    yield from (
        WeightedMiniBuckets(formula),
        DNNFCompilation(formula, "tree"),
        DNNFCompilation(formula, "busiest"),
    )
    if PopulationAnnealing.is_applicable(formula):
        yield from (PopulationAnnealing(formula, 1), PopulationAnnealing(formula, _ANNEALING_STAGE_COUNT))
    yield from create_beam_methods(formula, _has_structure(formula))
    yield ModelEnumerator(formula)
    support = formula.support
    yield from (OracleBeam(formula, "file", support), OracleBeam(formula, "reversed", support[::-1]))
    if len(support) <= _MAX_HASHED_SUPPORT:
        yield HashingMethod(formula)
    if SupportAnnealing.is_applicable(formula):
        yield from (SupportAnnealing(formula, 1), SupportAnnealing(formula, _ANNEALING_STAGE_COUNT))
