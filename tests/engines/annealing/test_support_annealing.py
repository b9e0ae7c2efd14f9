"""Circuit recovery, annealing over a circuit's inputs, and tilted starts, against exact counts."""

import itertools
import math
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from support.generators import select_generators, spin_models
from support.oracles import (
    build_compact_form,
    build_formula,
    count_formula_by_brute_force,
    encode_exactly_one,
    generate_circuit_clauses,
    generate_k_sat,
    generate_mixed_case,
    run_steps,
)
from support.statistics import MAX_Z_SCORE

import montecount as mc
from montecount.core.method import MethodAbortedError, PilotContext
from montecount.engines.annealing.method import PopulationAnnealing
from montecount.engines.annealing.recovery import recover_circuit
from montecount.engines.annealing.support import SupportAnnealing
from montecount.engines.preprocessing.simplify import simplify_formula
from montecount.structures.formula import DEFINED, encode_parity

SPIN_GENERATORS = select_generators(spin_models.FAMILY)


def get_largest_component(formula):
    return max(run_steps(simplify_formula(formula))[1], key=lambda component: component.literal_count)


def make_small_formula(kind):
    """Return a formula of at most 17 variables, with weighted inputs and gates, and residual constraints."""
    rng = random.Random(kind)
    clauses = generate_circuit_clauses(rng, 9, 8) + generate_k_sat(rng, 17, 7)
    if kind == "parity":
        clauses += encode_parity([1, 2, 3, 4], odd=True) + encode_parity([2, 5, 16, 17], odd=False)
    if kind == "one-hot":
        clauses += encode_exactly_one([1, -2, 3]) + encode_exactly_one([4, 5, 6, -7])
    show = range(1, 10) if kind == "projected" else None
    weights = {sign * v: Fraction(rng.randint(1, 12), 4) for v in show or range(1, 18) for sign in (1, -1)}
    return get_largest_component(build_formula(clauses, 17, weights, show))


def tune_estimator(method, budget=1e-9):
    return run_steps(method.run_pilot(PilotContext(budget), np.random.default_rng(0))).estimator


def compute_low_variance_z_score(estimator, expected_count, replicate_count=600):
    rng = np.random.default_rng(5)
    ratios = np.exp([run_steps(estimator.run_replicate(rng)) for _ in range(replicate_count)]) / float(
        expected_count
    )
    assert 0 < ratios.std() < 0.5
    return (ratios.mean() - 1) / ratios.std() * math.sqrt(replicate_count)


def draw_tilt(formula):
    return np.random.default_rng(3).uniform(0.15, 0.85, formula.variable_count + 1)


def list_models(formula):
    points = (
        np.arange(1 << formula.variable_count)[:, None] >> np.arange(formula.variable_count) & 1
    ).astype(bool)
    return points[formula.evaluate_clauses(points).all(axis=1)]


def list_circuit_models(recovered, variable_count):
    """Evaluate the circuit on every input, in plain Python."""

    def evaluate_gate(gate, values):
        if gate.is_xor:
            return sum(values[literal] for literal in gate.terms[0]) % 2 == 0
        return any(not any(values[literal] for literal in term) for term in gate.terms)

    for states in itertools.product(*recovered.inputs):
        values = {literal: literal in states for domain in recovered.inputs for literal in domain}
        values |= {-literal: not value for literal, value in values.items()}
        for gate in recovered.gates:
            values[gate.output] = evaluate_gate(gate, values)
            values[-gate.output] = not values[gate.output]
        if not any(evaluate_gate(gate, values) for gate in recovered.constraints):
            yield tuple(values[variable] for variable in range(1, variable_count + 1))


def test_recovered_circuits_have_the_models_of_their_formulas():
    gate_count = projected_count = 0
    for seed in range(300):
        for formula in run_steps(simplify_formula(build_compact_form(generate_mixed_case(seed, 12))[1]))[1]:
            try:
                recovered = run_steps(recover_circuit(formula))
            except MethodAbortedError:
                assert formula.is_projected
                continue
            models = sorted(list_circuit_models(recovered, formula.variable_count))
            assert models == sorted(map(tuple, list_models(formula).tolist()))
            assert len({tuple(np.array(model)[formula.sample_columns]) for model in models}) == len(models)
            gate_count += len(recovered.gates)
            projected_count += formula.is_projected
    assert gate_count > 300
    assert projected_count > 5


def test_undefined_existential_variable_is_rejected():
    with pytest.raises(MethodAbortedError, match="no gate defines 1 of"):
        run_steps(recover_circuit(build_formula([[1, 2, 3], [-1, -2, -3]], 3, show=[1, 2])))


@pytest.mark.parametrize(("encoding", "state_count"), [("xor", 2), ("and", 2), ("one-hot", 3)])
def test_the_spins_of_a_shuffled_model_become_the_inputs(encoding, state_count):
    rng = random.Random(0)
    problem, _ = spin_models.make_lattice_model(rng, (5, 5), rng.random, rng.random, state_count, encoding)
    recovered = run_steps(recover_circuit(problem.compact_form[1]))
    input_variables = {abs(literal) for domain in recovered.inputs for literal in domain}
    assert [len(domain) for domain in recovered.inputs] == [state_count] * 25
    assert not recovered.constraints
    assert all(abs(literal) in input_variables for gate in recovered.gates for literal in gate.terms[0])


@pytest.mark.parametrize("stage_count", [1, 2])
@pytest.mark.parametrize("kind", ["gates", "parity", "one-hot", "projected"])
def test_support_annealing_is_unbiased(kind, stage_count):
    formula = make_small_formula(kind)
    for budget in (1e-9, 3e-4):
        estimator = tune_estimator(SupportAnnealing(formula, stage_count), budget)
        assert (
            abs(compute_low_variance_z_score(estimator, count_formula_by_brute_force(formula))) < MAX_Z_SCORE
        )


def test_uncorrected_rounding_is_detected():
    formula = make_small_formula("gates")
    estimator = tune_estimator(SupportAnnealing(formula, 1))
    biased = replace(
        estimator, circuit=replace(estimator.circuit, residuals=0.8 * estimator.circuit.residuals)
    )
    assert abs(compute_low_variance_z_score(biased, count_formula_by_brute_force(formula))) > MAX_Z_SCORE


def test_moves_without_detailed_balance_are_detected():
    formula = make_small_formula("gates")
    estimator = tune_estimator(SupportAnnealing(formula, 1))
    netlist = estimator.circuit.netlist
    short_counters = netlist._replace(delta_bits=np.minimum(netlist.delta_bits, 1))
    biased = replace(estimator, circuit=replace(estimator.circuit, netlist=short_counters))
    assert abs(compute_low_variance_z_score(biased, count_formula_by_brute_force(formula))) > MAX_Z_SCORE


@pytest.mark.parametrize("stage_count", [1, 2])
@pytest.mark.parametrize("kind", ["gates", "one-hot"])
@pytest.mark.parametrize("method_class", [PopulationAnnealing, SupportAnnealing])
def test_a_tilted_start_is_unbiased(method_class, kind, stage_count):
    formula = make_small_formula(kind)
    estimator = tune_estimator(method_class(formula, stage_count).start_from(draw_tilt(formula)), 2e-4)
    assert (
        abs(compute_low_variance_z_score(estimator, count_formula_by_brute_force(formula), 400)) < MAX_Z_SCORE
    )


def test_a_tilt_that_is_not_removed_is_detected():
    formula = make_small_formula("gates")
    estimator = tune_estimator(SupportAnnealing(formula, 1).start_from(draw_tilt(formula)), 2e-4)
    assert (
        abs(
            compute_low_variance_z_score(
                replace(estimator, release_level_count=0), count_formula_by_brute_force(formula)
            )
        )
        > MAX_Z_SCORE
    )


@pytest.mark.parametrize("probabilities", [[0.5, 0.5], [0, 0.5, 1], [0, 0, 0.5], [0, 0.5, math.nan]])
def test_invalid_start_probabilities_are_rejected(probabilities):
    with pytest.raises(ValueError, match="3 entries strictly between 0 and 1"):
        PopulationAnnealing(build_formula([[1, 2]], 2), 1).start_from(np.array(probabilities))


def compute_marginal_error(estimator, formula):
    """Return the pooled particles' largest error in the probability that two variables are both true."""
    models, rng = list_models(formula), np.random.default_rng(2)
    weights = np.exp(np.where(models, *formula.log_weights[1:].T).sum(axis=1))
    models = models[:, formula.sample_columns]
    batches = [run_steps(estimator.sample_particles(512, rng)) for _ in range(150)]
    rows = np.concatenate([batch.rows for batch in batches])
    row_weights = np.repeat(np.exp([batch.log_count for batch in batches]), 512)
    assert set(map(bytes, rows)) <= set(map(bytes, models))
    expected = (models.T * weights) @ models / weights.sum()
    return np.abs((rows.T * row_weights) @ rows / row_weights.sum() - expected).max()


@pytest.mark.parametrize(
    ("method_class", "kind", "is_tilted"),
    [
        (SupportAnnealing, "gates", False),
        (SupportAnnealing, "projected", False),
        (SupportAnnealing, "one-hot", True),
        (PopulationAnnealing, "gates", True),
    ],
)
def test_particles_have_the_distribution_of_the_models(method_class, kind, is_tilted):
    formula = make_small_formula(kind)
    method = method_class(formula, 1)
    estimator = tune_estimator(method.start_from(draw_tilt(formula)) if is_tilted else method, 5e-4)
    assert compute_marginal_error(estimator, formula) < 0.02


def test_particles_with_uncorrected_rounding_are_detected():
    formula = make_small_formula("gates")
    estimator = tune_estimator(SupportAnnealing(formula, 1), 5e-4)
    biased = replace(estimator, circuit=replace(estimator.circuit, residuals=0 * estimator.circuit.residuals))
    assert compute_marginal_error(biased, formula) > 0.02


@pytest.mark.parametrize("coupling", [0.2, spin_models.CRITICAL_COUPLING, 0.7])
@pytest.mark.parametrize("side", [3, 4])
def test_exact_partition_functions_equal_brute_force(side, coupling):
    edges, weight = spin_models.list_torus_edges(side), math.exp(-2 * coupling)
    spins = np.arange(1 << side**2)[:, None] >> np.arange(side**2) & 1
    expected = math.log((weight ** sum(spins[:, a] ^ spins[:, b] for a, b in edges)).sum())
    tables = dict.fromkeys(edges, np.array([[1, weight], [weight, 1]]))
    assert spin_models.compute_torus_log_partition(side, coupling) == pytest.approx(expected)
    assert spin_models.compute_log_partition(np.ones((side**2, 2)), tables) == pytest.approx(expected)


@pytest.mark.parametrize("name", SPIN_GENERATORS)
def test_spin_models_match_their_exact_partition_functions(name):
    problem, expected_count = SPIN_GENERATORS[name](random.Random(2))
    estimator = tune_estimator(SupportAnnealing(problem.compact_form[1], 1), 0.02)
    assert (
        abs(
            compute_low_variance_z_score(estimator, expected_count / float(problem.compact_form[0].value), 20)
        )
        < MAX_Z_SCORE
    )


def test_count_finds_both_modes_of_an_ising_torus():
    problem, expected_count = spin_models.generate_ising_torus(random.Random(1), 16, "xor")
    result = mc.count(problem, epsilon=0.1, seed=1, workers=1, exact=False)
    assert result.status == "estimate"
    assert "anneal" in result.method
    assert result.log10 == pytest.approx(math.log10(expected_count), abs=math.log10(1.15))


def test_the_method_is_registered_only_where_preprocessing_finds_gates():
    def list_methods(problem):
        result = mc.count(problem, epsilon=1, seed=1, workers=1, exact=False, time=120)
        return [attempt["method"] for attempt in result.details["parts"][0]]

    rng = random.Random(0)
    bond_weights = dict.fromkeys(spin_models.list_torus_edges(6), 0.7)
    potts = spin_models.encode_model(rng, np.ones((36, 10)), bond_weights, "one-hot")
    assert "anneal/support" in list_methods(potts)
    weights = {sign * variable: rng.uniform(0.5, 1) for variable in range(1, 101) for sign in (1, -1)}
    assert "anneal/support" not in list_methods(mc.CNF(generate_k_sat(rng, 100, 250), weights=weights))


def test_a_constrained_circuit_is_built_forward_from_its_support():
    rng = random.Random(1)
    formula = build_formula(generate_circuit_clauses(rng, 30, 120) + generate_k_sat(rng, 150, 60), 150)
    formula.variable_kinds[31:] = DEFINED
    recovered = run_steps(recover_circuit(formula))
    assert len(recovered.inputs) <= 30
    assert len(recovered.constraints) <= 70


@pytest.mark.parametrize("stage_count", [1, 2])
def test_weights_of_very_different_magnitudes_are_annealed_without_bias(stage_count):
    formula = make_small_formula("gates")
    variable = abs(run_steps(recover_circuit(formula)).gates[-1].output)
    formula = replace(formula, weights=formula.weights | {variable: Fraction(1, 10**200)})
    estimator = tune_estimator(SupportAnnealing(formula, stage_count), 5e-4)
    assert (
        abs(compute_low_variance_z_score(estimator, count_formula_by_brute_force(formula), 300)) < MAX_Z_SCORE
    )


@pytest.mark.parametrize("method_class", [PopulationAnnealing, SupportAnnealing])
def test_a_tilted_start_finds_an_isolated_mode(method_class):
    """A reward on the AND of 40 variables holds nearly all the weight, and no gradient leads to it."""
    inputs = range(1, 41)
    clauses = [[41, *(-variable for variable in inputs)], *([-41, variable] for variable in inputs)]
    formula = build_formula(clauses, 41, {41: Fraction(2**50), -41: Fraction(1)})
    rng, probabilities = np.random.default_rng(0), np.full(42, 0.999)
    estimator = tune_estimator(method_class(formula, 1).start_from(probabilities), 0.01)
    log_counts = [run_steps(estimator.run_replicate(rng)) for _ in range(10)]
    assert np.exp(log_counts).mean() == pytest.approx(2**50 + 2**40 - 1, rel=0.1)
    assert run_steps(estimator.sample_particles(100, rng)).rows.all()
