"""What is known of one component, and which of its estimators pass the acceptance rules.

A Monte Carlo count fails by being too low with a small variance. So a mean is accepted only if no other
estimator makes a higher count likely, and one that fails differently, its cross-check, agrees with it.
"""

import math
from dataclasses import dataclass

from montecount.core.exact_number import ExactNumber
from montecount.core.sampler import Sampler
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.replicate_set import ReplicateSet

DISPLAY_DELTA = 0.05  # Where an interval only selects an estimator, and is not reported.


@dataclass(frozen=True)
class CrossCheckedEstimate:
    """A primary estimator and its cross-check, each of which passes the rules for one estimator."""

    primary: ReplicateSet
    cross_check: ReplicateSet

    @property
    def log_ratio(self) -> float:
        """Of the cross-check's mean to the primary's."""
        return self.cross_check.retained_replicates.log_mean - self.primary.retained_replicates.log_mean

    @property
    def engines(self) -> set[str]:
        return {self.primary.method.engine, self.cross_check.method.engine}

    @property
    def is_limited_by_cross_check(self) -> bool:
        """Whether the cross-check's variance, rather than the primary's, sets the width of the interval."""
        primary, cross_check = self.primary.retained_replicates, self.cross_check.retained_replicates
        standard_error = math.sqrt(primary.variance)
        if primary.is_right_skewed and self.log_ratio + math.sqrt(cross_check.variance) > 2 * standard_error:
            return True
        ratio_error = math.sqrt(primary.variance + cross_check.variance)
        return compute_confirmed_error(self.log_ratio, ratio_error) > standard_error


def compute_confirmed_error(log_ratio: float, ratio_error: float) -> float:
    """Return the smallest standard error that a cross-check at `log_ratio` to the primary confirms."""
    largest_ratio = abs(log_ratio) + ACCEPTANCE.confirmation_errors * ratio_error
    return (largest_ratio - ACCEPTANCE.agreement_tolerance) / ACCEPTANCE.agreement_errors


class ComponentState:
    """A component's exact count or proven bounds, and its replicate sets.

    Parameters
    ----------
    requested_engine
        The engine that must give the estimate, or "auto" for any.
    """

    def __init__(self, log_upper_bound: float, requested_engine: str) -> None:
        self.exact_count: ExactNumber | None = None
        self.exact_sampler: Sampler | None = None  # It came with the exact count.
        self.proving_engine = ""  # The one that counted exactly, or gave the lower bound.
        self.log_lower_bound = -math.inf
        self.log_upper_bound = log_upper_bound
        self.replicate_sets: list[ReplicateSet] = []
        self.requested_engine = requested_engine
        # An exact count and its engine, which is not the requested one. It serves as the cross-check.
        self.fallback_count: tuple[ExactNumber, str] | None = None
        self.has_strata = False
        self.has_diffuse_stratum = False  # It may hide further modes, as an underestimate shows there are.
        self.requires_complete_method = False  # Samplers cannot confirm each other.

    def allow_any_engine(self) -> None:
        self.requested_engine = "auto"
        if self.fallback_count:
            self.exact_count, self.proving_engine = self.fallback_count

    @property
    def usable_sets(self) -> list[ReplicateSet]:
        return [replicate_set for replicate_set in self.replicate_sets if replicate_set.is_usable]

    @property
    def heuristic_lower_bound(self) -> float:
        """The highest of the sets' heuristic bounds, within the proven ones."""
        bounds = (
            replicate_set.all_replicates.heuristic_lower_bound
            for replicate_set in self.replicate_sets
            if replicate_set.estimator.is_unbiased
        )
        return max(self.log_lower_bound, min(max(bounds, default=-math.inf), self.log_upper_bound))

    def can_be_primary(self, replicate_set: ReplicateSet) -> bool:
        return self.requested_engine in ("auto", replicate_set.method.engine)

    def is_admissible(self, replicate_set: ReplicateSet) -> bool:
        """Return True unless the mode search has ruled `replicate_set` out of an estimate."""
        if replicate_set.misses_modes:
            return False
        return not self._needs_confirmation(replicate_set) or not all(
            map(self._needs_confirmation, self.usable_sets)
        )

    def can_cross_check(self, replicate_set: ReplicateSet, primary: ReplicateSet) -> bool:
        if self._needs_confirmation(replicate_set) and self._needs_confirmation(primary):
            return False
        return not replicate_set.shares_failure_mode(primary)

    def _needs_confirmation(self, replicate_set: ReplicateSet) -> bool:
        return (
            self.requires_complete_method
            and replicate_set.method.requires_cross_check
            and not self.fallback_count
        )

    def violates_bounds(self, replicate_set: ReplicateSet) -> bool:
        """Return True if the mean is clearly below the heuristic lower bound or above the upper bound."""
        replicates = replicate_set.retained_replicates
        if replicates.size < ACCEPTANCE.min_cross_check_replicates:
            replicates = replicate_set.all_replicates
        if replicates.size < 2:
            return False
        if self.has_strata:
            unpadded_margin = ACCEPTANCE.rejection_errors * replicates.unpadded_standard_error
            if replicates.log_mean + unpadded_margin < self._compute_stratified_bound():
                return True
        margin = ACCEPTANCE.rejection_errors * math.sqrt(replicates.variance)
        is_too_low = replicates.log_mean + margin < self.heuristic_lower_bound
        return is_too_low or replicates.log_mean - margin > self.log_upper_bound

    def _compute_stratified_bound(self) -> float:
        """Return a log-count that some stratified set clearly exceeds.

        A run that stays at a mode's center has no variance and misses the periphery, and padded variances
        would hide the gap. A set that is high by noise becomes the primary, and more replicates correct it.
        """
        statistics = (
            candidate.all_replicates for candidate in self.usable_sets if not candidate.misses_modes
        )
        bounds = (
            replicates.log_mean - ACCEPTANCE.stratified_bound_errors * replicates.unpadded_standard_error
            for replicates in statistics
        )
        return max(bounds, default=-math.inf) - ACCEPTANCE.stratified_tolerance

    def find_underestimates(self) -> list[ReplicateSet]:
        """Return the sets that are precise and too low. They show that the component has modes to miss."""
        log_lower_bound = self.heuristic_lower_bound

        def is_underestimate(replicate_set: ReplicateSet) -> bool:
            replicates = replicate_set.all_replicates
            if replicate_set.has_variance_bound or replicate_set.misses_modes:
                return False
            if replicates.relative_variance >= ACCEPTANCE.underestimate_relative_variance:
                return False
            spread = ACCEPTANCE.rejection_errors * math.sqrt(replicates.relative_variance)
            return replicates.log_mean + ACCEPTANCE.underestimate_margin + spread < log_lower_bound

        return list(filter(is_underestimate, self.usable_sets))

    def select_estimate(self) -> CrossCheckedEstimate | None:
        """Return the most precise acceptable set and its cross-check, from another engine if possible."""
        acceptable = [
            candidate
            for candidate in self.usable_sets
            if candidate.retained_replicates.can_cross_check
            and not self.violates_bounds(candidate)
            and self.is_admissible(candidate)
        ]
        acceptable.sort(key=lambda candidate: candidate.retained_replicates.variance)
        max_variance = ACCEPTANCE.other_engine_variance_factor * ACCEPTANCE.cross_check_variance
        for primary in acceptable:
            if primary.retained_replicates.size < ACCEPTANCE.min_replicates or not self.can_be_primary(
                primary
            ):
                continue
            cross_checks = [candidate for candidate in acceptable if self.can_cross_check(candidate, primary)]
            from_other_engines = [
                candidate
                for candidate in cross_checks
                if candidate.method.engine != primary.method.engine
                and candidate.retained_replicates.variance < max_variance
            ]
            if cross_checks:
                return CrossCheckedEstimate(primary, (from_other_engines or cross_checks)[0])
        return None

    def select_guaranteed_interval(self, delta: float) -> tuple[ReplicateSet | None, float, float]:
        """Return the narrowest log interval by theorem, after its set; None if the pilots proved it."""
        best_set, best_low, best_high = None, self.log_lower_bound, self.log_upper_bound
        for candidate in self.usable_sets:
            if candidate.has_variance_bound and self.can_be_primary(candidate):
                low, high = candidate.compute_bounds(delta)
                low, high = max(low, self.log_lower_bound), min(high, self.log_upper_bound)
                if 0 <= high - low < best_high - best_low:
                    best_set, best_low, best_high = candidate, low, high
        return best_set, best_low, best_high

    def compute_lower_bound(self, delta: float) -> float:
        """Return a log lower bound by theorem. The sets with and without a variance bound share `delta`."""
        bounds = [replicate_set.compute_bounds(delta / 2)[0] for replicate_set in self.usable_sets]
        return min(max([self.log_lower_bound, *bounds]), self.log_upper_bound)

    def select_best_guess(self) -> ReplicateSet | None:
        def get_rank(replicate_set: ReplicateSet) -> tuple[float, float]:
            return replicate_set.all_replicates.heuristic_lower_bound, replicate_set.all_replicates.log_mean

        nonzero = [
            candidate for candidate in self.replicate_sets if candidate.all_replicates.log_mean > -math.inf
        ]
        return max(nonzero, key=get_rank, default=None)

    @property
    def log_count(self) -> float:
        """The best value so far, whatever its status."""
        if self.exact_count is not None:
            return self.exact_count.log
        if estimate := self.select_estimate():
            return estimate.primary.retained_replicates.log_mean
        best_set = self.select_guaranteed_interval(DISPLAY_DELTA)[0] or self.select_best_guess()
        return best_set.all_replicates.log_mean if best_set else self.log_lower_bound
