"""Names, conditions, cut sets and prepared formulas."""

import inspect
import random
from fractions import Fraction

import numpy as np
import pytest
from support.oracles import count_by_brute_force, generate_mixed_case

import montecount as mc
from montecount.api import prepared as prepared_module

CAR_CLAUSES = [
    ["engine"],
    ["-turbo", "engine"],
    ["petrol", "electric"],
    ["~petrol", "!electric"],
    ["-turbo", "petrol"],
]


def test_named_variables_count_and_condition():
    car = mc.CNF(CAR_CLAUSES)
    assert mc.count(car) == 3
    assert mc.count(car, assume=["petrol"]) == 2
    assert mc.count(car, assume="-petrol") == 1
    assert mc.count(car, show=["turbo", "engine"]) == 2
    assert mc.marginals(car)["turbo"].probability == pytest.approx(1 / 3)
    assert list(mc.sample(car, 2).columns) == ["engine", "turbo", "petrol", "electric"]
    assert mc.count(mc.CNF(CAR_CLAUSES, weights={"turbo": 0.25})) == 1.75
    assert mc.count(mc.CNF([["a", -2]], variables=["a", "b", "c"])) == 6


@pytest.mark.parametrize(
    ("run_query", "message"),
    [
        (lambda: mc.count(mc.CNF(CAR_CLAUSES), assume=["trubo"]), "nearest is 'turbo'"),
        (lambda: mc.CNF(CAR_CLAUSES, weights={"Petrol": 0.1}), "nearest is 'petrol'"),
        (lambda: mc.CNF([["a", 2]]), "name among numbers"),
        (lambda: mc.CNF(["ab"]), "list of literals"),
        (lambda: mc.count(mc.CNF([[1]]), assume=[2]), "above"),
        (lambda: mc.count(mc.CNF(CAR_CLAUSES), show="1-9"), "above"),
        (lambda: mc.DNF([["pump", "valve"]], weights={"pump": 0.1}), "'valve' has no probability"),
        (lambda: mc.prepare(mc.CNF(CAR_CLAUSES)).probability("turbo", given="-engine"), "impossible"),
        (lambda: mc.prepare(mc.CNF(CAR_CLAUSES)).count(np.ones(3)), "shape"),
        (lambda: mc.prepare(mc.CNF(CAR_CLAUSES)).count({"turbo": float("nan")}), "finite"),
        (lambda: mc.prepare(mc.CNF(CAR_CLAUSES)).count({"turbo": 2}), "needs a weight too"),
        (lambda: mc.sample(mc.CNF(CAR_CLAUSES), -1), "number of samples"),
        (lambda: mc.sample(mc.CNF([[1]], weights={1: -1, -1: 2})), "negative"),
    ],
)
def test_invalid_query_error_names_its_cause(run_query, message):
    with pytest.raises(mc.InputError, match=message):
        run_query()


def test_comments_define_names_and_auxiliary_variables(tmp_path):
    path = tmp_path / "model.cnf"
    path.write_text("c 1 USB\r\nc 2 Wi Fi\nc 3$ aux\nc 9 clauses follow\np cnf 3 1\n1 2 3 0\nw 1 0.25\n")
    formula = mc.CNF.read(path)
    assert formula.names == {1: "USB", 2: "Wi Fi", 3: "aux"}
    # Cachet's default weight of 1/2 applies only to the projected variables.
    assert mc.count(formula, show="named") == 1
    assert mc.count(formula, assume=["-USB", "-Wi Fi"]) == 0.75 / 4


@pytest.mark.parametrize(
    ("cut_sets", "table"),
    [
        ("pump,valve\npower\n", "pump,0.1\nvalve,0.2\npower,0.01\nspare,0.5\n"),
        (
            "\ufeffEvent 1;Event 2\r\nPUMP;valve\r\n;\r\npower;\r\n",
            "Plant\nEvent;Probability\npump;0,1\nvalve;20%\npower;1E-2\n",
        ),
        (
            "Minimal cut sets of unit 2\nID,Order,Events\n1,2,pump valve\n2,1,power\n",
            "name,label,p\npump,a b,.1\nvalve,c,.2\npower,d,.01\n",
        ),
        ("sep=;\npump;valve\npower\n", "Failure probability,Event\n0.1,pump\n0.2,valve\n0.01,power\n"),
        ("pump valve\npower\n", "pump 0.1\nvalve 0.2\npower 0.01\n"),
    ],
)
def test_cut_set_file_variants_are_equivalent(tmp_path, cut_sets, table):
    (tmp_path / "c.csv").write_text(cut_sets, encoding="utf-8")
    (tmp_path / "p.csv").write_text(table)
    tree = mc.DNF.read(tmp_path / "c.csv", tmp_path / "p.csv")
    assert float(mc.count(tree)) == pytest.approx(1 - 0.98 * 0.99)
    assert float(mc.count(tree, assume="-power")) == pytest.approx(0.02 * 0.99)


@pytest.mark.parametrize("first_row", ["diesel", "event2", "pump,diesel", "main diesel"])
def test_first_row_with_unknown_events_is_not_parsed_as_header(tmp_path, first_row):
    (tmp_path / "c.csv").write_text(f"{first_row}\npump\n")
    with pytest.raises(mc.InputError, match=r"line 1: event .* has no probability"):
        mc.DNF.read(tmp_path / "c.csv", {"pump": 0.1, "event1": 0.2})


@pytest.mark.parametrize("seed", range(32))
def test_prepared_queries_match_brute_force(seed, monkeypatch):
    case, rng = generate_mixed_case(seed, 11), random.Random(seed)
    if seed >= 24:
        monkeypatch.setattr(prepared_module.Prepared, "_compile_formula", lambda *_: None)
    prepared = mc.prepare(mc.CNF(**case), exact=False)
    projected = case["show"] or range(1, case["variables"] + 1)
    assert prepared.compiled == (seed < 24)
    assert float(prepared.count()) == pytest.approx(count_by_brute_force(**case))
    for _ in range(4):
        weight_overrides = {
            sign * variable: Fraction(rng.randint(0, 6), 4)
            for variable in projected
            if rng.random() < 0.5
            for sign in (1, -1)
        }
        evidence, query = (rng.choice((1, -1)) * rng.randint(1, case["variables"]) for _ in range(2))

        def compute_expected_count(*literals, weight_overrides=weight_overrides):
            clauses = case["clauses"] + [[literal] for literal in literals]
            return count_by_brute_force(
                **case | {"clauses": clauses, "weights": case["weights"] | weight_overrides}
            )

        assert float(prepared.count(weight_overrides, [evidence])) == pytest.approx(
            compute_expected_count(evidence)
        )
        table = [
            [float((case["weights"] | weight_overrides).get(sign * variable, 1)) for sign in (1, -1)]
            for variable in projected
        ]
        assert float(prepared.count(np.array(table))) == pytest.approx(compute_expected_count())
        if compute_expected_count(evidence):
            assert float(prepared.probability([query], [evidence], weight_overrides)) == pytest.approx(
                compute_expected_count(evidence, query) / compute_expected_count(evidence)
            )
            actual = prepared.marginals(weight_overrides, [evidence]).probability
            assert actual == pytest.approx(
                [
                    float(compute_expected_count(evidence, variable) / compute_expected_count(evidence))
                    for variable in projected
                ]
            )


def test_prepared_counts_keep_every_digit():
    path_clauses = [[-variable, -variable - 1] for variable in range(1, 1500)]
    fibonacci = [1, 2]
    while len(fibonacci) <= 1500:
        fibonacci.append(fibonacci[-1] + fibonacci[-2])
    prepared = mc.prepare(mc.CNF(path_clauses, 1503))
    assert int(prepared.count()) == 8 * fibonacci[1500]
    assert int(prepared.count(assume=[1, -1502])) == 4 * fibonacci[1498]
    assert (prepared.sample(5) != prepared.sample(5)).any()
    assert prepared.sample(50, assume=[3])[:, 1:4].tolist() == [[False, True, False]] * 50


def test_interval_of_estimated_ratio_covers_exact_probability():
    formula = mc.CNF.random(3, 60, 170, seed=2)
    expected_probability = float(mc.prepare(formula).probability([1, -2], given=[3]))
    result = mc.prepare(formula, method="anneal", seed=1, exact=False).probability(
        [1, -2], given=[3], epsilon=0.2
    )
    assert result.log10_low - 1e-9 <= np.log10(expected_probability) <= result.log10_high + 1e-9
    assert result.converged


def test_prepared_dnf_accepts_new_probabilities():
    prepared = mc.prepare(mc.DNF([["a", "b"], ["c"]], weights={"a": 0.1, "b": 0.2, "c": 0.5}))
    assert float(prepared.count({"c": 0.0})) == pytest.approx(0.02)
    assert float(prepared.probability("a", given="-c", weights=[0.3, 0.7, 0.1])) == pytest.approx(1)


@pytest.mark.parametrize("formula", [mc.CNF([[1, 2], [2, 3]]), mc.DNF([[2], [1, 3]])])
def test_prepare_accepts_every_option_of_count(formula, tmp_path):
    parameters = inspect.signature(mc.count).parameters
    options = {name: parameter.default for name, parameter in parameters.items() if name != "problem"}
    options |= {"workers": 1, "checkpoint": tmp_path / "run.jsonl"}
    prepared = mc.prepare(formula, **options | {"progress": lambda result: None, "delta": 0.01})
    for _ in range(2):
        assert (prepared.count(), prepared.count(assume=[1]), prepared.count(assume=[-2])) == (
            5,
            3,
            1,
        )
        assert float(prepared.probability([2], given=[1])) == pytest.approx(2 / 3)
    assert prepared.count(show=[1, 2]) == 3
    assert prepared.marginals(epsilon=0.1).delta == 0.01
    assert prepared.sample(2).shape == (2, 3)
    with pytest.raises(TypeError, match="'tolerance'"):
        mc.prepare(formula, tolerance=0.1)


def test_prepare_passes_the_parameters_of_the_rare_event_methods():
    formula = mc.CNF.random(3, 20, 40, seed=1)
    options = {"method": "ce", "rho": 0.2, "alpha": 0.5, "samples": 500, "seed": 1, "workers": 1}
    prepared = mc.prepare(formula, **options)
    assert prepared.count().log10 == mc.count(formula, **options).log10 != prepared.count(samples=400).log10
