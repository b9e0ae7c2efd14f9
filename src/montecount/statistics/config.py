"""The thresholds of the acceptance rules. docs/acceptance.md states the rules in full."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class AcceptanceConfig:
    """What a set of replicates must satisfy before its mean is reported as an estimate.

    Variances are those of the logarithm of a mean, unless they are called relative: a relative variance is
    that of one replicate divided by the squared mean. Differences of counts are in nats.
    """

    # Sample sizes, in replicates.

    #: They decide whether an estimator is used at all, so they are left out of its estimate.
    screening_replicates: int = 4
    #: For the primary estimator. Fewer give too poor an estimate of the variance.
    min_replicates: int = 16
    min_cross_check_replicates: int = 6

    # The variance of the log mean is padded to s²(1 + stopping_padding/√n)/n + (unseen_padding/n)².

    #: Allows for stopping when the sample variance happens to be small.
    stopping_padding: float = 2.0
    #: Allows for outcomes of probability about 1/n that have not occurred yet.
    unseen_padding: float = 0.5

    # The variance check: a relative variance of at most min(max, base + n/scale). Above that, a small sample
    # is likely to lack the large replicates that carry the mean.

    max_relative_variance: float = 1.5
    base_relative_variance: float = 0.35
    relative_variance_scale: int = 100

    # Replicates are right-skewed above a skewness of max(min, slope·√n). The mean then tends to be too low.

    min_skewness: float = 1.5
    skewness_slope: float = 0.08
    #: The most that skewness may extend the upper half of an interval, so that a costly cross-check cannot
    #: delay the answer indefinitely.
    max_skew_extension: float = 3

    # The heuristic lower bound, which lets one estimator reject another. It is never reported.

    #: Standard errors below the mean.
    heuristic_bound_errors: float = 3
    #: A betting bound that fails one time in this many. It needs no estimate of the variance.
    heuristic_bound_odds: float = 3
    #: Standard errors by which a mean must lie outside the bounds to be rejected.
    rejection_errors: float = 2.5
    #: Among stratified estimators, unpadded standard errors below a mean that give a heuristic bound. They
    #: may come from only the screening replicates.
    stratified_bound_errors: float = 5
    stratified_tolerance: float = 0.02

    # An underestimate: precise replicates far below the heuristic bound, which shows that modes are missed.

    underestimate_relative_variance: float = 0.06
    underestimate_margin: float = 0.15

    # The cross-check.

    #: The variance that a cross-check is sampled to, before the interval requires more.
    cross_check_variance: float = 0.085**2
    #: Another engine is preferred as the cross-check up to this multiple of `cross_check_variance`.
    other_engine_variance_factor: float = 1.3
    #: Standard errors by which the two means may differ.
    agreement_errors: float = 3
    #: The log-ratio of the two means, plus `confirmation_errors` standard errors, must lie within this plus
    #: `agreement_errors` standard errors of the interval. Overlap alone would accept any noisy cross-check.
    agreement_tolerance: float = math.log(1.2)
    confirmation_errors: float = 2
    #: Above it the normal approximation is too poor.
    max_standard_error: float = 0.2

    # Validation: the replicate cost budget that the pilots of every variant of an engine must reach.

    #: Where the engine is its own cross-check.
    self_agreement_budget: float = 0.005
    #: Where the agreeing engines have underestimated this component: for an estimate, and for a final one.
    underestimate_budget: float = 0.015
    final_underestimate_budget: float = 0.15
    #: Added to the upper end of the interval until the final validation is over.
    provisional_margin: float = math.log(2)

    # Intervals by theorem.

    #: A wider one is reported as a pair of bounds. It is ApproxMC's default tolerance, a factor 1.8 each way.
    max_guaranteed_width: float = 2 * math.log(1.8)
    #: Proven bounds this close stand for an exact count in a product of estimates.
    negligible_width: float = 1e-3


ACCEPTANCE = AcceptanceConfig()
