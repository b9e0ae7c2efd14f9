"""The mode search for formulas, against closed forms and brute force."""

import itertools
import math
import random
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest
from support.oracles import build_formula, count_formula_by_brute_force, generate_k_sat, run_steps
from support.paths import SHARED
from support.statistics import compute_z_score

import montecount as mc
from montecount.core.method import PilotContext
from montecount.engines.annealing.method import PopulationAnnealing
from montecount.engines.beam.cnf.orders import create_beam_methods
from montecount.engines.modes import strata
from montecount.engines.modes.candidates import CandidateGenerator
from montecount.engines.modes.cubes import CubeBuilder, compute_log_lower_bound
from montecount.engines.modes.partition import REMAINDER, Mode, SampleSet, classify_rows
from montecount.engines.sat_oracle.oracle_beam import OracleBeam

OPTIONS = {"seed": 1, "workers": 1, "exact": False, "time": 300}


@dataclass(frozen=True)
class PlantedCube:
    """Random 7-SAT that holds wherever variables 1 to `CUBE_SIZE` equal `signs`."""

    CUBE_SIZE, VARIABLE_COUNT = 40, 300

    formula: mc.CNF
    signs: np.ndarray


@pytest.fixture(scope="module")
def planted():
    """Each clause has four cube variables. Few of those are true in the cube, so no slope leads to it."""
    rng, size = random.Random(3), PlantedCube.CUBE_SIZE
    signs, clauses = np.array(rng.choices((1, -1), k=size)), []
    for true_count in rng.choices((1, 2, 3, 4), (4, 4, 2, 0.4), k=4800):
        literals = [int(signs[index]) * (index + 1) for index in rng.sample(range(size), 4)]
        others = rng.sample(range(size + 1, PlantedCube.VARIABLE_COUNT + 1), 3)
        cube_literals = literals[:true_count] + [-literal for literal in literals[true_count:]]
        clauses.append(cube_literals + [variable * rng.choice((1, -1)) for variable in others])
    return PlantedCube(mc.CNF(clauses), signs)


def make_soft_parity(seed, wrong_count=0, size=64, feature_count=280, arity=4, weight=Fraction(3, 2)):
    """Return the clauses, the weights, and the weight of the planted assignment, which is all false."""
    rng, clauses, weights = random.Random(seed), [], {}
    for index, feature in enumerate(range(size + 1, size + feature_count + 1)):
        literals = [*rng.sample(range(1, size + 1), arity), feature if index < wrong_count else -feature]
        patterns = (signs for signs in itertools.product((1, -1), repeat=arity + 1) if signs.count(-1) % 2)
        clauses += [np.multiply(signs, literals).tolist() for signs in patterns]
        weights |= {feature: weight, -feature: 1}
    return clauses, weights, weight ** (feature_count - wrong_count)


def test_a_planted_cube_is_counted_although_annealing_misses_it(planted):
    log2_cube = PlantedCube.VARIABLE_COUNT - PlantedCube.CUBE_SIZE
    result = mc.count(planted.formula, epsilon=0.1, **OPTIONS)
    assert (result.status, result.converged) == ("estimate", True)
    assert 2 ** (result.log2 - log2_cube) == pytest.approx(1.05, abs=0.15)

    rng = np.random.default_rng(0)
    annealer = run_steps(
        PopulationAnnealing(planted.formula.compact_form[1], 1).run_pilot(PilotContext(0.02), rng)
    ).estimator
    assert np.median([run_steps(annealer.run_replicate(rng)) for _ in range(9)]) < (log2_cube - 3) * math.log(
        2
    )


def test_samples_and_marginals_use_the_modes(planted):
    in_cube = planted.signs > 0
    samples = np.asarray(mc.sample(planted.formula, 200, **OPTIONS))
    assert (samples[:, : len(in_cube)] == in_cube).all(axis=1).mean() > 0.8
    assert (planted.formula.clause_values(samples) == 1).all()
    marginals = mc.prepare(planted.formula, **OPTIONS | {"time": 0.5}).marginals(epsilon=0.1, **OPTIONS)
    assert marginals.probability[: len(in_cube)] == pytest.approx(in_cube.astype(float), abs=0.1)


def test_a_resumed_run_keeps_its_strata(planted, tmp_path):
    path = tmp_path / "run.jsonl"
    first = mc.count(planted.formula, epsilon=0.2, checkpoint=path, **OPTIONS)
    resumed = mc.count(planted.formula, epsilon=0.1, checkpoint=path, **OPTIONS)
    assert resumed.converged
    assert resumed.seed == first.seed  # A replay that diverges takes a new seed.
    assert resumed.log10 == pytest.approx(first.log10, abs=0.08)


def test_both_mirror_images_of_a_planted_optimum_are_counted():
    clauses, weights, optimum = make_soft_parity(1, weight=Fraction(8, 5))
    result = mc.count(mc.CNF(clauses, weights=weights), epsilon=0.15, **OPTIONS)
    assert result.status == "estimate"
    # Flipping one input breaks its features. Two flips and the background add under 2%.
    degrees = np.bincount([abs(literal) for clause in clauses[::16] for literal in clause])[1:65]
    assert float(result) == pytest.approx(2 * float(optimum) * (1 + (1.6**-degrees).sum()), rel=0.12)


def test_parity_decoding_finds_an_optimum_despite_wrong_features():
    clauses, weights, optimum = make_soft_parity(2, wrong_count=14, arity=5)
    formula = build_formula(clauses, 344, weights)
    attempts = CandidateGenerator(formula, np.random.default_rng(0)).decode_parities()
    models = [model for model in itertools.islice(attempts, 40) if model is not None]
    assert CubeBuilder(formula).expand_model(models[-1]).log_weight == pytest.approx(math.log(optimum))


@pytest.mark.parametrize("seed", range(12))
def test_cubes_bound_the_count_from_below(seed):
    rng = random.Random(seed)
    show = range(1, 8) if seed % 2 else None
    weights = {sign * v: Fraction(rng.randint(1, 9), 4) for v in range(1, 5) for sign in (1, -1)}
    clauses = [clause for clause in generate_k_sat(rng, 11, 12) if max(clause) > 0]  # All true is a model.
    formula = build_formula(clauses, 11, weights if seed % 3 else None, show)
    builder, generator = CubeBuilder(formula), CandidateGenerator(formula, np.random.default_rng(seed))
    attempts = [*itertools.islice(strategy.attempts, 6) for strategy in generator.get_strategies(None)]
    cubes = [builder.expand_model(model) for model in attempts if model is not None]
    for cube in cubes:
        units = [[int(cube.signs[variable]) * variable] for variable in np.flatnonzero(cube.signs).tolist()]
        assert cube.log_weight == pytest.approx(
            math.log(count_formula_by_brute_force(formula.append_clauses(units)))
        )
    best = max(cube.log_weight for cube in cubes)
    assert best - 1e-6 <= compute_log_lower_bound(cubes) <= math.log(count_formula_by_brute_force(formula))


def make_cluster(rng, marginals):
    return SampleSet([rng.random((256, len(marginals))) < marginals for _ in range(3)])


def test_similar_modes_get_strata_of_their_own_and_a_duplicate_gets_none():
    rng = np.random.default_rng(0)
    first, second = np.repeat([0.99, 0.99], [90, 10]), np.repeat([0.99, 0.01], [90, 10])
    background = np.full(100, 0.5)
    modes = [Mode.from_samples(make_cluster(rng, first), make_cluster(rng, background), [])]
    modes.append(Mode.from_samples(make_cluster(rng, second), make_cluster(rng, background), modes))
    for stratum, marginals in ((REMAINDER, background), (1, first), (2, second)):
        assert (classify_rows(modes, make_cluster(rng, marginals).rows) == stratum).mean() > 0.99
    for marginals in (first, background):
        assert Mode.from_samples(make_cluster(rng, marginals), make_cluster(rng, background), modes) is None


def test_a_mode_keeps_its_periphery_when_the_remainder_samples_reach_it():
    rng = np.random.default_rng(0)
    background, marginals = make_cluster(rng, np.full(100, 0.5)), np.full(100, 0.998)
    neighbors = ~np.eye(100, dtype=bool)
    mixed = SampleSet([np.concatenate([rows, neighbors[:20]]) for rows in background.replicates])
    mode = Mode.from_samples(make_cluster(rng, marginals), mixed, [])
    assert (classify_rows([mode], neighbors) == 1).all()
    assert (classify_rows([mode], background.rows) == REMAINDER).all()


@pytest.mark.parametrize("engine", ["beam", "anneal", "oracle"])
def test_a_stratified_estimator_is_unbiased_and_overlapping_strata_are_caught(engine, monkeypatch):
    rng = np.random.default_rng(1)
    formula = build_formula(generate_k_sat(random.Random(2), 16, 30), 16, {1: Fraction(3), -1: Fraction(1)})
    mode = Mode.from_samples(
        make_cluster(rng, np.repeat([0.99, 0.5], [3, 13])), make_cluster(rng, np.full(16, 0.1)), []
    )
    method = {
        "beam": next(create_beam_methods(formula)),
        "anneal": PopulationAnnealing(formula, 1),
        "oracle": OracleBeam(formula, "file", formula.support),
    }[engine]
    stratified = strata.Strata(formula, [replace(mode, log_mass=0.0)], 0.0).wrap_method(method)
    warm_start = (
        1e-3 if engine == "oracle" else None
    )  # The oracle's cost per state, so that its pilot never stops.
    context = PilotContext(1e-5, warm_start_state=strata._StratumStates([warm_start, warm_start]))
    estimator, expected = (
        run_steps(stratified.run_pilot(context, rng)).estimator,
        count_formula_by_brute_force(formula),
    )
    assert abs(compute_z_score(estimator, expected, 300)) < 4

    claims = itertools.cycle((REMAINDER, 1))  # Each run keeps all of its particles.
    monkeypatch.setattr(strata, "classify_rows", lambda _, rows: np.full(len(rows), next(claims)))
    assert compute_z_score(estimator, expected, 500) > 4


@pytest.mark.skipif(not SHARED.exists(), reason="the public formulas are not beside the project")
def test_a_formula_with_21_isolated_models_gets_no_estimate_of_1():
    formula = mc.CNF.read(SHARED / "data/cnf/competition/mc2023_track1_195.cnf.gz")

    def is_decided(result):
        return result.answered or "complete method" in result.reason

    result = mc.count(formula, epsilon=0.1, progress=is_decided, **OPTIONS)
    assert "complete method" in result.reason
    assert result.status == "lower-bound"
