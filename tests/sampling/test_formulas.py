"""Samples and marginals of formulas, checked against enumeration."""

import itertools
import math
import random

import numpy as np
import pytest
from support.oracles import generate_k_sat, generate_mixed_case, run_steps
from support.statistics import compute_p_value

import montecount as mc
from montecount.core.job import Resource
from montecount.core.method import Estimator, PilotContext
from montecount.core.sampler import Particles
from montecount.engines.annealing.method import AnnealEstimator
from montecount.engines.beam.cnf.method import BeamEstimator
from montecount.engines.beam.cnf.orders import create_beam_methods
from montecount.engines.elimination import mini_bucket
from montecount.engines.sat_oracle.hashing import HashEstimator
from montecount.engines.sat_oracle.oracle_beam import OracleEstimator
from montecount.problems.cnf import planner, sampling_plan
from montecount.runtime.processes import run_to_completion
from montecount.sampling.pool import WeightedSamplePool


def enumerate_distribution(clauses, variables, weights=None, show=None, xors=(), is_dnf=False):
    """Return the probability of each projected model, by enumeration."""
    points = (np.arange(1 << variables)[:, None] >> np.arange(variables) & 1).astype(bool)

    def count_true_literals(literals):
        return sum(
            (points[:, abs(literal) - 1] == (literal > 0) for literal in literals), np.zeros(len(points), int)
        )

    if is_dnf:
        points = points[np.any([count_true_literals(term) == len(term) for term in clauses], axis=0)]
    else:
        points = points[
            np.all(
                [
                    count_true_literals([]) == 0,
                    *(count_true_literals(clause) > 0 for clause in clauses),
                    *(count_true_literals(xor) % 2 for xor in xors),
                ],
                axis=0,
            )
        ]
    projected_variables = list(range(1, variables + 1) if show is None else show)
    masses = {
        row: math.prod(
            float((weights or {}).get(variable if value else -variable, 1))
            for variable, value in zip(projected_variables, row, strict=True)
        )
        for row in map(tuple, points[:, [variable - 1 for variable in projected_variables]].tolist())
    }
    total = sum(masses.values())
    return {row: mass / total for row, mass in masses.items() if mass}


def compute_marginals(probabilities):
    return np.array(list(probabilities.values())) @ np.array(list(probabilities), float)


@pytest.fixture
def disable_ddnnf(monkeypatch):
    monkeypatch.setattr(sampling_plan, "_MAX_COMPILED_LITERALS", -1)


@pytest.mark.parametrize("seed", range(40))
def test_ddnnf_gives_exact_samples_and_marginals(seed):
    case = generate_mixed_case(seed)
    if not (probabilities := enumerate_distribution(**case)):
        with pytest.raises(mc.SamplingError, match="no solution"):
            mc.sample(mc.CNF(**case), 5)
        return
    samples, marginals = mc.sample(mc.CNF(**case), 3000, seed=seed), mc.marginals(mc.CNF(**case))
    assert samples.exact
    assert compute_p_value(samples, probabilities) > 1e-4
    assert marginals.status == "exact"
    assert marginals.probability == pytest.approx(compute_marginals(probabilities), abs=1e-12)
    assert (
        (marginals.probability % 1 == 0) == (np.ptp(np.array(list(probabilities), int), axis=0) == 0)
    ).all()


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.usefixtures("disable_ddnnf")
def test_samples_are_reconstructed_through_preprocessing(seed, monkeypatch):
    monkeypatch.setattr(planner, "estimate_elimination_cost", lambda tree: 0 if seed > 11 else math.inf)
    case = generate_mixed_case(100 + seed)
    if probabilities := enumerate_distribution(**case):
        assert compute_p_value(mc.sample(mc.CNF(**case), 3000, seed=seed), probabilities) > 1e-4
        marginals = mc.marginals(mc.CNF(**case), epsilon=0.03, seed=seed, delta=1e-4)
        assert marginals.converged
        assert (marginals.low - 1e-12 <= compute_marginals(probabilities)).all()
        assert (compute_marginals(probabilities) <= marginals.high + 1e-12).all()
        assert (
            (marginals.probability % 1 == 0) == (np.ptp(np.array(list(probabilities), int), axis=0) == 0)
        ).all()
    else:
        assert mc.count(mc.CNF(**case)) == 0


def test_p_value_rejects_samples_that_ignore_weights():
    case = {"clauses": generate_k_sat(random.Random(1), 8, 12), "variables": 8}
    probabilities = enumerate_distribution(**case, weights={1: 0.4, -1: 0.6})
    assert compute_p_value(mc.sample(mc.CNF(**case), 3000, seed=1), probabilities) < 1e-4


CASE = {
    "clauses": generate_k_sat(random.Random(3), 13, 36),
    "variables": 13,
    "weights": {2: 0.7, -2: 0.3, 5: 2, -5: 1},
}


def fill_pool(estimator, replicate_count):
    pool = WeightedSamplePool(estimator, Resource.THREAD, (1,))
    for job in pool.create_jobs(replicate_count, 1):
        pool.add_replicates(*run_to_completion(job)[:2])
    return pool


def generate_untuned_estimators():
    formula, rng = mc.CNF(**CASE).compact_form[1].attach_labels(), np.random.default_rng(1)
    yield run_steps(
        planner.PopulationAnnealing(formula, 2).run_pilot(PilotContext(1e-4, is_sampling=True), rng)
    ).estimator
    method = next(create_beam_methods(formula))
    (root_stratum,) = method._create_warm_start().strata
    regions = [
        root_stratum.assume_literal(9).assume_literal(21),
        root_stratum.assume_literal(8),
        root_stratum.assume_literal(9).assume_literal(20),
    ]
    yield BeamEstimator([region.create_config(12, rng) for region in regions], np.zeros(0), root_stratum)
    tree = mini_bucket.compute_tree_decomposition(formula)
    log_upper_bound, conditionals = run_steps(mini_bucket._compute_upper_bound(formula, tree.order, 4))
    conditionals.last_uses[:] = -1
    yield mini_bucket.MiniBucketEstimator(conditionals, log_upper_bound, 64, True, np.argsort(tree.order))
    yield OracleEstimator(formula, list(range(1, 14)), 8, 100.0)
    yield HashEstimator(formula, 3, 100.0)


@pytest.mark.parametrize("index", range(5))
def test_pool_converges_to_distribution(index):
    estimator = next(itertools.islice(generate_untuned_estimators(), index, None))
    pool = fill_pool(estimator, 40 if isinstance(estimator, AnnealEstimator) else 700)
    assert not estimator.samples_exactly
    assert pool.effective_size > 2000
    rows, _ = pool.resample_rows(int(pool.effective_size / 5), np.random.default_rng(2))
    assert compute_p_value(pool.unpack_rows(rows), enumerate_distribution(**CASE)) > 1e-4
    means, variances = pool.estimate_column_means()
    assert (
        np.abs(means - compute_marginals(enumerate_distribution(**CASE))) <= 4.5 * np.sqrt(variances) + 1e-9
    ).all()


class DuplicateRowEstimator(Estimator):
    def run_replicate(self, rng):
        yield 0.0
        return 0.0

    def sample_particles(self, size, rng):
        yield 0.0
        return Particles(0.0, np.tile(rng.random(30) < 0.5, (size, 1)))


def test_copies_do_not_increase_effective_size():
    assert 70 < fill_pool(DuplicateRowEstimator(), 100).effective_size < 130


@pytest.mark.parametrize("method", ["list", "enumerate", "eliminate"])
def test_exact_engines_sample_exactly(method):
    samples = mc.sample(mc.CNF(**CASE), 4000, seed=2, method=method)
    assert samples.exact
    assert compute_p_value(samples, enumerate_distribution(**CASE)) > 1e-4


def test_estimated_marginals_agree_with_resampled_rows():
    formula = mc.CNF.random(3, 90, 270, seed=4)
    formula = mc.CNF([*formula.clauses, [7]], 92)
    marginals = mc.marginals(formula, method="anneal", epsilon=0.02, seed=1)
    assert (marginals.status, marginals.converged) == ("estimate", True)
    assert marginals[7] == (1, 1, 1)
    assert marginals[92].low < 0.5 < marginals[92].high
    samples = mc.sample(formula, 2000, method="anneal", seed=2)
    assert not samples.exact
    assert samples.effective_size >= 2000
    assert (formula.score(samples) == len(formula.clauses)).all()
    assert np.abs(samples.mean(axis=0) - marginals.probability).max() < 0.07


@pytest.mark.parametrize("method", ["auto", "anneal"])
def test_samples_cover_separate_modes_in_proportion(method):
    """The first 20 variables or the other 22 are all false, so a fifth of the models use the first."""
    formula = mc.CNF([[-a, -b] for a in range(1, 21) for b in range(21, 43)])
    samples = mc.sample(formula, 2000, method=method, seed=1)
    assert samples[:, :20].any(axis=1).mean() == pytest.approx(0.2, abs=0.04)


def test_insufficient_effective_size_raises():
    with pytest.raises(mc.SamplingError, match="limit of 1 s"):
        mc.sample(mc.CNF.random(3, 3000, 11000, seed=1), 10_000, time=1, workers=1)


@pytest.mark.parametrize("method", ["auto", "crude", "karp-luby", "coverage"])
@pytest.mark.parametrize("show", [None, [1, 2, 4, 7]])
def test_dnf_samples_are_exact(method, show):
    terms = [[*term, 9] for term in generate_k_sat(random.Random(5), 8, 5)]
    weights = {variable: 0.1 * variable for variable in range(1, 11)} | {
        -variable: 1 - 0.1 * variable for variable in range(1, 11)
    }
    weights = {literal: round(weight, 1) for literal, weight in weights.items()}
    probabilities = enumerate_distribution(terms, 11, weights, show, is_dnf=True)
    formula = mc.DNF(terms, 11, weights)
    samples = mc.sample(formula, 5000, seed=1, method=method, show=show)
    assert samples.exact
    assert compute_p_value(samples, probabilities) > 1e-4
    marginals = mc.marginals(formula, seed=1, method=method, show=show, delta=1e-3)
    assert marginals.status == "guaranteed"
    assert (np.abs(marginals.probability - compute_marginals(probabilities)) <= 0.01).all()
    assert show or marginals[9] == marginals[10] == (1, 1, 1)


def test_samples_do_not_depend_on_worker_count():
    formula = mc.CNF.random(3, 90, 270, seed=4)
    serial, parallel = (
        mc.sample(formula, 300, seed=5, workers=workers, method="anneal") for workers in (1, 2)
    )
    assert (serial == parallel).all()
