"""The rare-event methods on user-defined problems, against closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from support.oracles import run_steps
from support.rare_events import (
    BINARY_CASE,
    WEIGHTS,
    assert_interval_covers,
    compute_weighted_tail,
    sum_coordinates,
)

import montecount as mc
from montecount.core.method import PilotContext
from montecount.core.plan import PlanRequest, RareEventParameters
from montecount.engines.rare_event.cross_entropy import ProposalTuner, solve_tilt
from montecount.engines.rare_event.methods import create_rare_event_methods


@pytest.mark.parametrize("method", ["auto", "ce", "pme", "splitting"])
def test_weighted_binomial_tail_near_1e_minus_12(method):
    expected = compute_weighted_tail(WEIGHTS, 0.3, 270)
    assert 1e-14 < expected < 1e-10
    problem = mc.LevelSet(lambda x: x @ WEIGHTS, 70, 270, probabilities=0.3)
    assert assert_interval_covers(problem, expected, method=method).method.startswith(
        method.replace("auto", "")
    )


@pytest.mark.parametrize("method", ["ce", "pme"])
def test_continuous_tails(method):
    assert_interval_covers(
        mc.RareEvent(sum_coordinates, mc.Exponential([2] * 5), 60), stats.gamma.sf(30, 5), method=method
    )
    assert_interval_covers(
        mc.RareEvent(sum_coordinates, mc.Normal([1] * 4, 2), 28), stats.norm.sf(6), method=method
    )


CASES = {
    "binary": BINARY_CASE,
    "exponential": (mc.RareEvent(sum_coordinates, mc.Exponential([1, 1, 1]), 8), stats.gamma.sf(8, 3)),
    "normal": (mc.RareEvent(sum_coordinates, mc.Normal([0, 1], 2), 7), stats.norm.sf(6 / math.sqrt(8))),
    "uniform": (mc.RareEvent(sum_coordinates, mc.Uniform(0, [1, 1, 1]), 2.6), 0.4**3 / 6),
}


def compute_z_score(method, expected):
    rng = np.random.default_rng(2)
    estimator = run_steps(method.run_pilot(PilotContext(0.001), rng)).estimator
    ratios = np.exp([run_steps(estimator.run_replicate(rng)) for _ in range(300)]) / expected
    return (ratios.mean() - 1) / ratios.std() * math.sqrt(len(ratios))


@pytest.mark.parametrize("name", CASES)
def test_every_method_is_unbiased(name):
    problem, expected = CASES[name]
    for method in create_rare_event_methods(
        problem, PlanRequest(parameters=RareEventParameters(0.2, None, 400))
    ):
        assert abs(compute_z_score(method, expected)) < 4, method.name


def test_non_invariant_move_is_detected():
    class DriftingNormal(mc.Normal):
        def move(self, points, step, rng):
            indices, values = super().move(points, step, rng)
            return indices, values + 0.2

    *_, splitting, _ = create_rare_event_methods(
        mc.RareEvent(sum_coordinates, DriftingNormal([0, 1], 2), 7), PlanRequest()
    )
    assert compute_z_score(splitting, CASES["normal"][1]) > 4


def test_pme_finds_the_marginals_of_the_tilted_density():
    """For S = Σ a_j·x_j they are 1 / (1 + e^(-λ·a_j)), with or without blocks."""

    class LinearLevelSet(mc.LevelSet):
        blocks = np.eye(6, dtype=bool)

        def block_scores(self, points):
            return points * WEIGHTS[:6]

    problem = LinearLevelSet(lambda x: x @ WEIGHTS[:6], 6, 99)
    scores = np.array(list(itertools.product((0, 1), repeat=6))) @ WEIGHTS[:6]
    for rule in ("pme", "blocks"):
        tuner = ProposalTuner(problem, rule, 200_000, 0.2, 1.0)
        proposal, threshold, _ = run_steps(
            tuner.update_proposal(mc.Bernoulli([0.6] * 6), np.random.default_rng(0))
        )
        marginals = 1 / (1 + np.exp(-solve_tilt(scores.astype(float), np.zeros(64), threshold) * WEIGHTS[:6]))
        assert marginals @ WEIGHTS[:6] == pytest.approx(threshold, rel=1e-3)
        assert proposal.means == pytest.approx(marginals, abs=0.02)
