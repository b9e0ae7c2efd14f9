"""The thresholds that decide what runs next. They change how soon an answer comes, not what is accepted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SchedulingConfig:
    """Costs are counted operations, in seconds of a nominal core. Variances are those of a log mean."""

    # Rounds.

    #: The cost of a round for each component, at least. It is small so that easy problems end early.
    min_round_cost: float = 0.03
    #: A round's cost relative to all earlier ones. It bounds the overshoot past the answer.
    round_cost_fraction: float = 0.2
    #: Multiplies the budget of a round in which no task was affordable.
    idle_round_growth: float = 1.5
    #: Of the Student quantile that turns epsilon into a target variance.
    planning_degrees_of_freedom: int = 30
    #: The share of a component that has an estimate, relative to one that has none.
    estimated_component_weight: float = 0.1

    # Batches of replicates.

    #: A cheaper batch is mostly overhead, and a costlier one leaves workers idle at the end of a round.
    min_batch_cost: float = 0.004
    max_batch_cost: float = 0.25
    #: For each allocation, to spread it over the workers.
    target_batch_count: int = 32
    #: The driver handles batches one at a time. This many keep a thousand workers busy.
    max_batch_count: int = 8000
    #: The overhead of one replicate.
    min_replicate_cost: float = 3e-5

    # Pilot runs, and their share of a round.

    #: Once there is a primary estimator and a cross-check, pilots only look for better ones.
    pilot_fraction_with_estimate: float = 0.15
    pilot_fraction_with_replicates: float = 0.5
    #: While the estimate waits only for validation.
    pilot_fraction_while_validating: float = 0.4
    #: Of a round, in addition, for the pilots that the estimate waits for.
    validation_fraction: float = 0.7
    #: A pilot's priority is the inverse square of its forecast cost, relative to the best, but at least this.
    min_pilot_priority: float = 0.01
    #: Of a method that was named and has no usable estimator yet.
    requested_pilot_priority: float = 2.0

    # Forecasts of a method's cost to an answer.

    #: Pilots, for a method that has no replicates yet.
    untried_pilot_count: int = 10
    #: Replicates for each unit of variance of one replicate's logarithm: a standard error of 0.1.
    replicates_per_log_variance: int = 100
    #: The variance that is assumed of replicates that are all zero, and its growth with each further pilot.
    zero_log_variance: int = 40
    zero_log_variance_growth: int = 10
    #: Multiplies the sample variance of the logarithms of a few replicates, which tends to be too low.
    log_variance_padding: float = 1.5

    # Exact methods on one component of many. An estimate of each of k components must be k times as precise,
    # whereas an exact count costs no more than it would alone.

    #: Of a component's budget, times (1 - its share of the variance) to the exponent.
    exact_fraction: float = 0.8
    exact_fraction_exponent: int = 8
    #: Of one plus the components that a method has counted, in its odds of getting that budget.
    exact_success_exponent: int = 3

    # Replicates.

    #: The first target, and the factor by which each later one is lower, so that a rough answer comes early.
    first_target_variance: float = 0.1**2
    target_variance_step: int = 6
    #: An interval by theorem takes this many times the replicates.
    guarantee_cost_factor: int = 3
    #: The largest bound on the relative variance that is worth sampling: usually, and under `require`.
    max_variance_bound: float = 3
    max_required_variance_bound: float = 1e4
    #: A set is worth sampling at a variance of log replicates under this plus n/`relative_variance_scale`.
    base_promising_log_variance: float = 0.6
    #: Allocations overshoot by this factor, which saves a further round.
    allocation_margin: float = 1.15
    #: Just under `base_relative_variance`, so that an allocation passes the variance check with a margin.
    planned_relative_variance: float = 0.33
    #: The target variance of a cross-check, at least, relative to the primary's.
    cross_check_variance_ratio: float = 2.5
    #: Below this target variance the cross-check keeps a share, relative to the primary's. At a fixed
    #: precision it would stop the interval from narrowing.
    precise_target_variance: float = 0.02**2
    min_cross_check_share: float = 0.25
    #: Sets that have met their targets without giving an answer grow by one part in this many.
    stalled_growth_divisor: int = 4

    # Outlier re-tests: a set whose heuristic bound rejects the best one either had an outlier or sees more.

    retest_set_count: int = 3
    retest_share: float = 3.0
    max_retest_replicates: int = 200

    # A method's final estimator is sampled on despite a high variance or a rejection: either may be noise.

    max_final_log_variance: float = 5
    #: Nats below the heuristic bound, beyond which it gets only `final_replicates_far_below`.
    max_final_shortfall: float = 0.3
    final_replicates_far_below: int = 48
    #: Multiplies `max_retest_replicates` if it passes the variance check.
    final_low_variance_factor: int = 5

    # When other engines take over from a named one.

    #: Its rejected estimators, at least, unless one was sampled in full.
    min_rejected_set_count: int = 3
    #: The cost of its high-variance replicates, once another engine has the exact count.
    max_high_variance_cost: float = 3.0

    # The mode search.

    #: Its budget relative to the cost of the component so far, beyond its `first_cost_budget`.
    mode_search_fraction: float = 0.025
    #: Multiplies the budget where one engine is its own cross-check.
    mode_search_self_agreement_factor: float = 2.0
    #: It runs again once its budget would be this many times the last one.
    mode_search_repeat_factor: float = 4.0
    #: Of its `first_cost_budget`, for one of many components.
    min_mode_search_share: float = 0.1
    #: Further searches against estimators that a proven bound has refuted.
    max_refuted_search_count: int = 2
    #: Nats. An estimate this far below the last reference needs a search of its own.
    mode_search_tolerance: float = 0.3


SCHEDULING = SchedulingConfig()
