"""The mode search and its estimators, against closed forms."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.generators import rare_events, select_generators
from support.oracles import run_steps

import montecount as mc
from montecount.core.method import PilotContext
from montecount.core.plan import PlanRequest
from montecount.engines.rare_event.modes.mixture import Mixture
from montecount.engines.rare_event.modes.spaces import GaussianSpace
from montecount.engines.rare_event.modes.tempering import InputTempering
from montecount.engines.rare_event.modes.transforms import build_latent_space

GENERATORS = select_generators(rare_events.FAMILY)


def build_mixed_units():
    """The score's slope leads to the first limit state, which has 0.2% of the probability."""
    distribution = mc.Normal([0.02, 200], [0.002, 10])
    event = mc.RareEvent(lambda x: np.maximum(x[:, 0] - 0.033, x[:, 1] - 255), distribution, 0)
    return event, stats.norm.sf(6.5) + stats.norm.sf(5.5)


def build_large_loan():
    probabilities, sizes = [0.05] * 30 + [1e-6], np.array([1] * 30 + [20])
    return mc.LevelSet(lambda x: x @ sizes, 31, 11, probabilities), stats.binom.sf(10, 30, 0.05) + 1e-6


def build_exponential_tails():
    event = mc.RareEvent(
        lambda x: np.maximum(x[:, :3].sum(1) - 22, 1e-7 - x[:, 3]), mc.Exponential([1] * 4), 0
    )
    return event, stats.gamma.sf(22, 3) + 1e-7


def build_dice_majorities():
    problem = mc.RareEvent(
        lambda x: np.maximum((x == 1).sum(1), (x == 2).sum(1)), rare_events.Dice(4, 20), 15
    )
    return problem, 2 * stats.binom.sf(14, 20, 0.25)


def plan_methods(problem, method="auto"):
    return {
        method.name: method
        for method in run_steps(problem.create_plan(PlanRequest(method))).components[0].methods
    }


def build_estimator(method, cost_budget=0.001):
    return run_steps(method.run_pilot(PilotContext(cost_budget), np.random.default_rng(1))).estimator


def compute_z_score(estimator, expected, replicate_count=100):
    rng = np.random.default_rng(2)
    ratios = np.exp([run_steps(estimator.run_replicate(rng)) for _ in range(replicate_count)]) / expected
    assert ratios.std() < 1.5  # A larger standard deviation would hide any bias.
    return (ratios.mean() - 1) / ratios.std() * math.sqrt(replicate_count)


def assert_interval_covers(problem, expected, **options):
    result = mc.count(problem, epsilon=0.2, delta=0.001, seed=1, time=200, workers=1, **options)
    assert result.converged
    assert result.log10_low <= math.log10(expected) <= result.log10_high
    return result


@pytest.mark.parametrize(
    "build", [build_mixed_units, build_large_loan, build_exponential_tails, build_dice_majorities]
)
def test_mode_estimators_are_unbiased(build):
    problem, expected = build()
    methods = plan_methods(problem)
    for engine in ("mixture", "tempering"):
        assert abs(compute_z_score(build_estimator(methods[engine]), expected)) < 4, engine


def test_mixture_that_draws_from_another_density_is_detected():
    class MisweightedMixture(Mixture):
        def draw_points(self, count, rng):
            return Mixture(self.space, self.components).draw_points(count, rng)

    problem, expected = build_mixed_units()
    estimator = build_estimator(plan_methods(problem)["mixture"])
    mixture = estimator.proposal.mixture
    proposal = estimator.proposal._replace(
        mixture=MisweightedMixture(mixture.space, mixture.components, mixture.weights)
    )
    assert abs(compute_z_score(replace(estimator, proposal=proposal), expected)) > 4


def test_tempering_with_a_drifting_move_is_detected(monkeypatch):
    problem, expected = build_mixed_units()
    estimator, propose_move = build_estimator(plan_methods(problem)["tempering"]), GaussianSpace.propose_move
    monkeypatch.setattr(GaussianSpace, "propose_move", lambda *arguments: propose_move(*arguments) + 0.2)
    assert abs(compute_z_score(estimator, expected)) > 4


@pytest.mark.parametrize(("contraction", "is_biased"), [(1.0, False), (0.9, True)])
def test_input_tempering_is_unbiased_with_a_reversible_move(contraction, is_biased):
    class ContractingNormal(mc.Normal):
        def move(self, points, step, rng):
            indices, values = super().move(points, step, rng)
            return indices, contraction * values

    problem = mc.RareEvent(lambda x: abs(x[:, 0]) > 3, ContractingNormal([0, 0]), 1)
    estimator = build_estimator(InputTempering(problem))
    assert (abs(compute_z_score(estimator, 2 * stats.norm.sf(3))) > 4) == is_biased


def test_named_method_is_corrected_for_a_minor_mode():
    """Alone, cross-entropy misses 11% of this event, which is too little for a cross-check to detect."""
    problem = mc.RareEvent(lambda x: np.maximum(x[:, 0] - 5.5, 20 * (x[:, 1] - 5.85)), mc.Normal([0, 0]), 0)
    expected = stats.norm.sf(5.5) + stats.norm.sf(5.85)
    estimator = build_estimator(plan_methods(problem, "ce")["ce"])
    assert abs(compute_z_score(estimator, expected)) < 4
    assert compute_z_score(estimator.restricted, expected) < -4


def test_named_method_that_reaches_no_mode_still_gives_the_answer():
    problem = mc.RareEvent(lambda x: abs(x[:, 0]) > 7, mc.Normal([0, 0]), 1)
    assert assert_interval_covers(problem, 2 * stats.norm.sf(7), method="ce").method == "ce+tempering"


def test_mode_with_a_short_range_slope_is_found():
    def compute_score(points):
        distances = np.linalg.norm(points - [0.3, 0.6, 0.2, 0.5, 0.7, 0.4], axis=1)
        return np.maximum(points.sum(axis=1) - 5.7, 20 * (0.08 - distances))

    expected = 0.3**6 / 720 + math.pi**3 / 6 * 0.08**6
    assert_interval_covers(mc.RareEvent(compute_score, mc.Uniform(0, [1] * 6), 0), expected)


def test_mode_masked_by_a_sum_of_many_coordinates_is_found():
    def compute_score(points):
        return np.maximum(points[:, :50].sum(axis=1) - 105, 100 * (points[:, 50:].min(axis=1) - 5))

    expected = stats.gamma.sf(105, 50) + math.exp(-20)
    assert_interval_covers(mc.RareEvent(compute_score, mc.Exponential([1] * 54), 0), expected)


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_multimodal_event(name):
    assert_interval_covers(*GENERATORS[name](random.Random(2)))


@pytest.mark.parametrize("method", ["ce", "splitting", "mixture", "tempering"])
def test_named_method_gets_every_mode(method):
    assert_interval_covers(*build_mixed_units(), method=method)


@pytest.mark.parametrize("probability", [1e-12, 1e-20])
def test_boolean_score_far_in_the_tail(probability):
    level = math.sqrt(6) * stats.norm.isf(probability)
    assert_interval_covers(mc.RareEvent(lambda x: x.sum(1) > level, mc.Normal([0] * 6), 1), probability)


def test_score_may_be_undefined_at_negligible_inputs():
    def compute_score(points):
        if (points > 30).any():
            raise ValueError("outside the model's range")
        return np.sqrt(points[:, 0])

    assert_interval_covers(mc.RareEvent(compute_score, mc.Normal([11]), 4), stats.norm.sf(5))


def test_score_undefined_in_much_of_a_mode_is_reported():
    problem = mc.RareEvent(lambda x: np.where(x[:, 0] > 6.2, np.nan, x[:, 0] > 6), mc.Normal([0]), 1)
    with pytest.raises(mc.InputError, match="NaN"):
        mc.count(problem, seed=1)


def infer_space(distribution):
    return run_steps(build_latent_space(mc.RareEvent(np.sum, distribution, 0), np.random.default_rng(0)))


@pytest.mark.parametrize(
    "marginal",
    [
        stats.gumbel_r(),
        stats.lognorm(1),
        stats.laplace(),
        stats.t(3),
        stats.gamma(0.5),
        stats.uniform(),
        stats.pareto(2),
    ],
    ids=lambda marginal: marginal.dist.name,
)
def test_tabulated_quantiles_are_accurate_in_both_tails(marginal):
    latent = np.linspace(-6.5, 6.5, 131)
    inputs = infer_space(rare_events.IndependentInputs(marginal, 1)).map_to_inputs(latent[:, None])[:, 0]
    tails = np.where(latent < 0, marginal.cdf(inputs), marginal.sf(inputs))
    assert tails == pytest.approx(stats.norm.sf(abs(latent)), rel=0.01, abs=0)


def test_support_is_inferred_where_log_density_ignores_it():
    class UncheckedExponential(rare_events.IndependentInputs):
        def log_density(self, points):
            return -points.sum(axis=1)

    inputs = infer_space(UncheckedExponential(stats.expon(), 2)).map_to_inputs(np.array([[-6.0, 6.0]]))
    assert inputs[0] == pytest.approx([stats.norm.sf(6), -stats.norm.logsf(6)], rel=0.01, abs=0)


def test_correlated_normal_is_recovered():
    factor = np.array([[2.0, 1.0], [0.0, 0.5]])
    recovered = infer_space(rare_events.CorrelatedNormal(factor)).map_to_inputs(np.eye(2))
    assert recovered.T @ recovered == pytest.approx(factor.T @ factor)


def test_inconsistent_or_dependent_distribution_gets_no_latent_space():
    class MismatchedDensity(rare_events.IndependentInputs):
        def log_density(self, points):
            return stats.norm.logpdf(points).sum(axis=1)

    class MultivariateStudent(rare_events.IndependentInputs):
        def draw(self, count, rng):
            return self.marginal.rvs(count, random_state=rng)

        def log_density(self, points):
            return self.marginal.logpdf(points).reshape(-1)

    assert infer_space(MismatchedDensity(stats.laplace(), 2)) is None
    assert infer_space(MultivariateStudent(stats.multivariate_t([0, 0], df=5), 2)) is None
