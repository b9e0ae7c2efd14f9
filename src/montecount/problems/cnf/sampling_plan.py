"""Planning to sample models: from one d-DNNF if compilation is fast, else by component."""

from montecount.core.errors import InputError
from montecount.core.exact_number import ExactNumber
from montecount.core.job import Job, Resource, Steps
from montecount.core.plan import RARE_EVENT_ENGINES, CountingPlan, PlanRequest, PreprocessingStep
from montecount.engines.ddnnf import WeightedDNNF
from montecount.engines.preprocessing.output_columns import OutputColumns
from montecount.engines.preprocessing.pipeline import preprocess_equivalent
from montecount.engines.preprocessing.reconstruction import DNNFReconstructor, ModelReconstructor
from montecount.engines.search.method import compile_whole_formula
from montecount.problems.cnf.planner import FormulaPlanner
from montecount.structures.formula import Formula

_MAX_COMPILED_LITERALS = 1_000_000  # Literals. Larger formulas are not compiled whole.
_MIN_PREPROCESSED_LITERALS = 1500
_MAX_QUICK_ATTEMPT_LITERALS = 100_000
# Compilation budgets in seconds, for a low-treewidth formula and for any other.
_QUICK_ATTEMPT_BUDGETS = 0.03, 0.01  # Less than it takes to start a solver.
_FULL_BUDGETS = 1.0, 0.25
# The preprocessing budget, in seconds.
_BASE_BUDGET = 0.05
_BUDGET_PER_LITERAL = 1e-5
_MAX_BUDGETED_LITERALS = 50_000


def create_preprocessing_job(formula: Formula) -> Job:
    """Return a job whose result is an equivalent formula that is easier to compile."""
    if _MIN_PREPROCESSED_LITERALS < formula.literal_count <= _MAX_COMPILED_LITERALS:
        budget = _BASE_BUDGET + _BUDGET_PER_LITERAL * min(formula.literal_count, _MAX_BUDGETED_LITERALS)
        return Job(preprocess_equivalent, (formula, budget), Resource.SOLVER_PROCESS)
    return Job(_return_unchanged, (formula,))


def plan_sampling(
    factor: ExactNumber, formula: Formula, columns: OutputColumns, request: PlanRequest
) -> Steps[CountingPlan | PreprocessingStep]:
    """Return a plan whose reconstructor yields models of `formula` over `columns`."""
    if formula.has_negative_weights or factor.value < 0:
        raise InputError("negative weights define no distribution to sample from")
    if request.method in RARE_EVENT_ENGINES:
        raise InputError(f"method {request.method!r} can count, but cannot draw samples")

    def try_compilation(equivalent: Formula, budgets: tuple[float, float]) -> Steps[CountingPlan | None]:
        if not (ddnnf := (yield from compile_whole_formula(equivalent, budgets, request.memory_bytes))):
            return None
        weighted_ddnnf = WeightedDNNF(ddnnf, formula.log_weights)
        count = factor * ExactNumber.from_log(weighted_ddnnf.log_count)
        return CountingPlan(count, method="compile", reconstructor=DNNFReconstructor(columns, weighted_ddnnf))

    def continue_planning(preprocessed: Formula | None) -> Steps[CountingPlan | PreprocessingStep]:
        if preprocessed and (plan := (yield from try_compilation(preprocessed, _FULL_BUDGETS))):
            return plan
        reconstructor = ModelReconstructor(columns, [formula.attach_labels()])
        return (
            yield from FormulaPlanner(request, [factor], reconstructor).create_plan(
                reconstructor.formulas[:1]
            )
        )

    if request.method not in ("auto", "compile") or formula.literal_count > _MAX_COMPILED_LITERALS:
        return (yield from continue_planning(None))
    is_medium_sized = _MIN_PREPROCESSED_LITERALS < formula.literal_count < _MAX_QUICK_ATTEMPT_LITERALS
    if is_medium_sized and (plan := (yield from try_compilation(formula, _QUICK_ATTEMPT_BUDGETS))):
        return plan
    return PreprocessingStep(create_preprocessing_job(formula), continue_planning)


def _return_unchanged(formula: Formula) -> Steps[Formula]:
    yield 0.0
    return formula
