"""Repeated queries on a formula that is compiled once to a d-DNNF.

A d-DNNF represents every model, so each query is one exact pass over it under any weights. A formula that
cannot be compiled is counted from scratch for each query: an estimator tuned under other weights could miss
the modes of the new distribution.
"""

import contextlib
import inspect
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from montecount.api.counting import Literals, apply_conditions, count, marginals, sample
from montecount.api.query_weights import QueryWeights
from montecount.checkpoint.format_v1 import compute_fingerprint
from montecount.core.errors import InputError, SamplingError
from montecount.core.exact_number import ONE, ROUNDED_CONTEXT, ExactNumber
from montecount.core.job import Job
from montecount.core.method import MethodAbortedError
from montecount.core.result import Result, replace_count
from montecount.engines.ddnnf import DecisionDNNF, WeightedDNNF, bound_weight_error
from montecount.engines.preprocessing.compact import build_compact_formula
from montecount.engines.preprocessing.output_columns import OutputColumns
from montecount.engines.preprocessing.reconstruction import DNNFReconstructor
from montecount.engines.search.method import compile_whole_formula
from montecount.numerics.arrays import FloatRows
from montecount.problems.cnf.problem import CNF
from montecount.problems.cnf.sampling_plan import create_preprocessing_job
from montecount.problems.named_variables import FormulaProblem
from montecount.runtime.processes import run_to_completion
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings
from montecount.sampling.marginals import Marginals
from montecount.sampling.samples import Samples, create_samples, validate_sample_count
from montecount.structures.formula import Formula

_COUNT_OPTIONS = set(inspect.signature(count).parameters) - {"problem"}
# Compilation gets min(MAX_SECONDS, timeout / TIMEOUT_DIVISOR) seconds, depending on the formula's treewidth.
_LOW_TREEWIDTH_MAX_SECONDS = 15.0
_LOW_TREEWIDTH_TIMEOUT_DIVISOR = 4
_HIGH_TREEWIDTH_MAX_SECONDS = 2.0
_HIGH_TREEWIDTH_TIMEOUT_DIVISOR = 30
_FINGERPRINT_LENGTH = 16  # Characters of a query's fingerprint in the name of its checkpoint file.
_IMPOSSIBLE_EVIDENCE = "the evidence in `given` is impossible: no model of nonzero weight satisfies it"


def prepare(
    formula: FormulaProblem, assume: Literals | None = None, show: Literals | None = None, **options: Any
) -> Prepared:
    """Prepare a formula for repeated queries, by compiling it to a d-DNNF if possible.

    Parameters
    ----------
    formula
        The formula to query.
    assume
        Literals that must hold in every query, by number or by name.
    show
        The variables to project on, by number or by name.
    **options
        Keywords of `count`. Each becomes the default of every query that accepts it.

    Returns
    -------
    Prepared
        An object with the methods `count`, `probability`, `marginals` and `sample`.

    Raises
    ------
    TypeError
        If `formula` is not a `CNF` or a `DNF`, or an option is not a keyword of `count`.
    """
    conditioned_formula = apply_conditions(formula, assume, show)
    if not isinstance(conditioned_formula, FormulaProblem):
        raise TypeError(f"formula must be a CNF or a DNF, not a {type(formula).__name__}")
    return Prepared(conditioned_formula, options)


class Prepared:
    """A formula that answers repeated queries. Create it with `prepare`.

    Attributes
    ----------
    formula : CNF or DNF
        The formula, after the `assume` and `show` arguments of `prepare` were applied.

    Notes
    -----
    The `weights` argument of a query, in which zeros are allowed, is one of:

    - a mapping from literals to weights, which overrides only those weights of the formula;
    - an array of shape (n,), with the probability of each variable;
    - an array of shape (n, 2), with the weights of each variable's positive and negative literal.
    """

    def __init__(self, formula: FormulaProblem, options: dict[str, Any]) -> None:
        self.formula = formula
        self._options = options
        self._weights = QueryWeights(formula)
        self._settings = _create_settings(options)
        self._seed_generator = np.random.default_rng(self._settings.seed)
        unweighted = replace(formula.file, weights={}, has_default_half_weights=False)
        self._columns = OutputColumns.from_file(unweighted)
        self._used_variables = unweighted.compact_numbering[0]
        # Projected variables that occur in no constraint, and therefore not in the d-DNNF.
        self._free_variables = self._weights.projected_variables[self._columns.labels == 0]
        self._ddnnf = (
            self._compile_formula(build_compact_formula(unweighted)[1]) if isinstance(formula, CNF) else None
        )

    @property
    def compiled(self) -> bool:
        """Whether the formula was compiled to a d-DNNF, so that queries are exact and fast."""
        return self._ddnnf is not None

    def count(self, weights: Any = None, assume: Literals | None = None, **options: Any) -> Result:
        """Return the weighted model count.

        Parameters
        ----------
        weights
            A mapping or an array that overrides the formula's weights; see `Prepared`.
        assume
            Literals that must hold.
        **options
            Keywords of `montecount.count`.
        """
        assumptions = self._weights.literal_parser.parse_literals(assume, "assume")
        return self._count_query(weights, assumptions, options, shares_checkpoint="checkpoint" not in options)

    def probability(
        self, literals: Literals, given: Literals | None = None, weights: Any = None, **options: Any
    ) -> Result:
        """Return the conditional probability of `literals` under the weighted distribution of models.

        Parameters
        ----------
        literals
            Literals that must all hold.
        given
            The evidence: literals to condition on.
        weights
            A mapping or an array that overrides the formula's weights; see `Prepared`.
        **options
            Keywords of `montecount.count`.

        Raises
        ------
        InputError
            If the evidence has probability 0.
        """
        start_time = time.monotonic()
        evidence = self._weights.literal_parser.parse_literals(given, "given")
        joint = [*evidence, *self._weights.literal_parser.parse_literals(literals, "the literals")]
        joint_log_weights = self._compute_log_weights(weights, joint, options)
        evidence_log_weights = self._compute_log_weights(weights, evidence, options)
        if joint_log_weights is not None and evidence_log_weights is not None:
            ratio = _divide_counts(
                self._count_models(joint_log_weights), self._count_models(evidence_log_weights)
            )
            return self._create_exact_result(ratio, start_time, options)
        settings = self._resolve_settings(options)
        # The two counts split the tolerance, the failure probability and the timeout evenly.
        count_options = options | {
            "epsilon": math.sqrt(1 + settings.epsilon) - 1,
            "delta": settings.delta / 2,
            "time": settings.time / 2,
        }
        denominator = self._count_query(weights, evidence, count_options, shares_checkpoint=True)
        numerator = self._count_query(weights, joint, count_options, shares_checkpoint=True)
        result = _divide_results(numerator, denominator, settings)
        return replace(result, seconds=time.monotonic() - start_time)

    def marginals(self, weights: Any = None, assume: Literals | None = None, **options: Any) -> Marginals:
        """Return the marginal probability of each projected variable.

        Parameters
        ----------
        weights
            A mapping or an array that overrides the formula's weights; see `Prepared`.
        assume
            Literals that must hold.
        **options
            Keywords of `montecount.marginals`.

        Raises
        ------
        SamplingError
            If no model has a positive weight.
        """
        start_time = time.monotonic()
        assumptions = self._weights.literal_parser.parse_literals(assume, "assume")
        if (log_weights := self._compute_log_weights(weights, assumptions, options)) is None:
            options = self._get_defaults(marginals) | options
            return marginals(self._weights.build_formula(weights, assumptions), **options)
        probabilities = self._create_sampler(log_weights).compute_exact_marginals()
        settings = self._resolve_settings(options)
        return Marginals(
            variables=self._columns.names,
            probability=probabilities,
            low=probabilities,
            high=probabilities,
            status="exact",
            converged=True,
            epsilon=settings.epsilon,
            delta=settings.delta,
            method="compile",
            seed=settings.seed,
            seconds=time.monotonic() - start_time,
        )

    def sample(
        self, n: int = 1, weights: Any = None, assume: Literals | None = None, **options: Any
    ) -> Samples:
        """Sample models in proportion to their weights.

        Parameters
        ----------
        n
            The number of samples.
        weights
            A mapping or an array that overrides the formula's weights; see `Prepared`.
        assume
            Literals that must hold.
        **options
            Keywords of `montecount.sample`. Each call uses a new seed unless `seed` is among them.

        Raises
        ------
        SamplingError
            If no model has a positive weight.
        """
        assumptions = self._weights.literal_parser.parse_literals(assume, "assume")
        if options.get("seed") is None:
            options["seed"] = int(self._seed_generator.integers(1 << 31))
        if (log_weights := self._compute_log_weights(weights, assumptions, options)) is None:
            options = self._get_defaults(sample) | options
            return sample(self._weights.build_formula(weights, assumptions), n, **options)
        validate_sample_count(n, len(self._columns.names))
        seed = self._resolve_settings(options).seed
        sampler = self._create_sampler(log_weights)
        rows = run_to_completion(
            Job(sampler.reconstruct_solutions, ([], n, np.random.default_rng(seed)))
        ).value
        return create_samples(rows, self._columns.names, math.inf, "compile", seed)

    def __repr__(self) -> str:
        state = f"a circuit of {len(self._ddnnf.edges)} edges" if self._ddnnf else "not compiled"
        return f"<Prepared {self.formula!r}: {state}>"

    def _get_defaults(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Return the options of `prepare` that `function` accepts."""
        accepted = inspect.signature(function).parameters
        return {name: value for name, value in self._options.items() if name in accepted}

    def _count_query(
        self, weights: Any, assumptions: list[int], options: dict[str, Any], shares_checkpoint: bool
    ) -> Result:
        """Count with the d-DNNF if possible, and otherwise from scratch.

        If `shares_checkpoint` is set, other queries have the same checkpoint path, so a query that modifies
        the formula appends its fingerprint to the file name.
        """
        start_time = time.monotonic()
        if (log_weights := self._compute_log_weights(weights, assumptions, options)) is not None:
            is_integer = weights is None and not self.formula.file.is_weighted
            model_count = self._count_models(log_weights, is_integer) * self.formula.file.multiplier
            return self._create_exact_result(model_count, start_time, options)
        show = options.get("show")
        formula = apply_conditions(self._weights.build_formula(weights, assumptions), None, show)
        is_modified = weights is not None or assumptions or show is not None
        options = self._options | options | {"show": None}
        if shares_checkpoint and is_modified and options.get("checkpoint") is not None:
            path = Path(options["checkpoint"])
            fingerprint = compute_fingerprint(formula)[:_FINGERPRINT_LENGTH]
            options["checkpoint"] = path.with_name(f"{path.stem}-{fingerprint}{path.suffix}")
        return count(formula, **options)

    def _compile_formula(self, formula: Formula) -> DecisionDNNF | None:
        """Return a d-DNNF of `formula`, or None if compilation exceeds its budget or the run is stopped."""
        timeout = self._settings.time
        budgets = (
            min(_LOW_TREEWIDTH_MAX_SECONDS, timeout / _LOW_TREEWIDTH_TIMEOUT_DIVISOR),
            min(_HIGH_TREEWIDTH_MAX_SECONDS, timeout / _HIGH_TREEWIDTH_TIMEOUT_DIVISOR),
        )
        session = Session(replace(self._settings, scheduler=None))
        with session.start_workers():
            with contextlib.suppress(MethodAbortedError):
                formula = session.run_job(create_preprocessing_job(formula))
            return session.run_job(
                Job(compile_whole_formula, (formula, budgets, session.memory_guard.job_budget_bytes))
            )
        return None

    def _resolve_settings(self, options: dict[str, Any]) -> Settings:
        """Return the settings of `prepare`, overridden by a query's `options`."""
        return _create_settings(self._options | options) if options else self._settings

    def _compute_log_weights(
        self, weights: Any, assumptions: list[int], options: dict[str, Any]
    ) -> FloatRows | None:
        """Return the query's log literal weights, or None if the d-DNNF cannot answer it."""
        method = (self._options | options).get("method", "auto")
        if not self._ddnnf or method not in ("auto", "compile") or options.get("show") is not None:
            return None
        return self._weights.compute_log_weights(weights, assumptions)

    def _evaluate_ddnnf(self, log_weights: FloatRows) -> WeightedDNNF:
        """Evaluate the d-DNNF under `log_weights`, which are indexed by the original variable numbers."""
        assert self._ddnnf
        compact_log_weights = np.zeros((self._ddnnf.variable_count, 2))
        compact_log_weights[1 : len(self._used_variables) + 1] = log_weights[self._used_variables]
        return WeightedDNNF(self._ddnnf, compact_log_weights)

    def _count_models(self, log_weights: FloatRows, is_integer: bool = False) -> ExactNumber:
        """Return the weighted count. If `is_integer` is set, every weight is 0 or 1 and no digit is lost."""
        weighted_ddnnf = self._evaluate_ddnnf(log_weights)
        free_log_weights = log_weights[self._free_variables]
        log_free_factor = math.fsum(np.logaddexp(*free_log_weights.T).tolist())
        if is_integer and log_free_factor > -math.inf:
            unassigned_count = round(log_free_factor / math.log(2))
            return ExactNumber.from_rational(
                weighted_ddnnf.compute_integer_count()
            ) * ExactNumber.from_power_of_two(unassigned_count)
        free_factor = ExactNumber.from_log(log_free_factor, bound_weight_error(free_log_weights))
        return weighted_ddnnf.get_count() * free_factor

    def _create_sampler(self, log_weights: FloatRows) -> DNNFReconstructor:
        weighted_ddnnf = self._evaluate_ddnnf(log_weights)
        free_log_totals = np.logaddexp(*log_weights[self._free_variables].T)
        if weighted_ddnnf.log_count + free_log_totals.sum() == -math.inf:
            raise SamplingError("there is no solution")
        free_probabilities = np.exp(log_weights[self._free_variables, 0] - free_log_totals)
        return DNNFReconstructor(
            replace(self._columns, free_probabilities=free_probabilities), weighted_ddnnf
        )

    def _create_exact_result(self, value: ExactNumber, start_time: float, options: dict[str, Any]) -> Result:
        settings = self._resolve_settings(options)
        seconds = time.monotonic() - start_time
        template = Result(
            "unknown", None, None, None, False, settings.epsilon, settings.delta,
            method=None, seed=settings.seed, seconds=seconds,
        )  # fmt: skip
        return replace_count(template, value, "compile")


def _create_settings(options: dict[str, Any]) -> Settings:
    """Validate `options`, which are keywords of `count`, and return them as `Settings`."""
    if unknown := options.keys() - _COUNT_OPTIONS:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}: the options are those of count")
    return Settings.from_arguments(options)


def _divide_counts(numerator: ExactNumber, denominator: ExactNumber) -> ExactNumber:
    if not denominator:
        raise InputError(_IMPOSSIBLE_EVIDENCE)
    quotient = ROUNDED_CONTEXT.divide(numerator.value, denominator.value)
    return ExactNumber(quotient, False, numerator.error + denominator.error)


def _divide_results(numerator: Result, denominator: Result, settings: Settings) -> Result:
    """Return the probability `numerator / denominator`.

    By the union bound, its interval fails with probability at most the sum of the two results' deltas.
    """
    template = replace(denominator, epsilon=settings.epsilon, delta=settings.delta, details={}, history=())
    if denominator.status == "exact" and not denominator:
        raise InputError(_IMPOSSIBLE_EVIDENCE)
    if numerator.status == "exact" and (
        denominator.status == "exact" or (not numerator and denominator.status != "unknown")
    ):
        ratio = _divide_counts(numerator.amount or ExactNumber.from_rational(0), denominator.amount or ONE)
        return replace_count(template, ratio, denominator.method)
    template = replace(template, converged=False, reason=numerator.reason or denominator.reason)
    if (
        not (numerator.amount and denominator.amount)
        or numerator.log10_low is None
        or denominator.log10_high is None
    ):
        return replace(template, status="unknown", amount=None, log10_low=None, log10_high=0.0)
    ratio = _divide_counts(numerator.amount, denominator.amount)
    ratio = ExactNumber(min(ratio.value, ONE.value), False)
    log10_low = min(0.0, numerator.log10_low - denominator.log10_high)
    if (
        not (numerator.answered and denominator.answered)
        or numerator.log10_high is None
        or denominator.log10_low is None
    ):
        return replace(template, status="lower-bound", amount=ratio, log10_low=log10_low, log10_high=0.0)
    return replace(
        template,
        status="estimate" if "estimate" in (numerator.status, denominator.status) else "guaranteed",
        amount=ratio,
        log10_low=log10_low,
        log10_high=min(0.0, numerator.log10_high - denominator.log10_low),
        converged=numerator.converged and denominator.converged,
    )
