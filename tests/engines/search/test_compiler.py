"""The d-DNNF compiler against brute force, on formulas large enough to use a tree decomposition."""

import random
from fractions import Fraction

import numpy as np
import pytest
from support.oracles import build_formula, count_formula_by_brute_force, generate_k_sat, run_steps

from montecount.core.method import PilotContext
from montecount.engines.ddnnf import WeightedDNNF
from montecount.engines.search import method
from montecount.engines.search.compiler import compile_ddnnf

VARIABLE_COUNT, WINDOW = 20, 6


def build_banded_formula(seed):
    """Return a formula with clauses in windows of a shuffled order, so its treewidth is below `WINDOW`."""
    rng = random.Random(seed)
    clauses = []
    order = rng.sample(range(1, VARIABLE_COUNT + 1), VARIABLE_COUNT)
    for start in range(VARIABLE_COUNT - WINDOW + 1):
        for clause in generate_k_sat(rng, WINDOW, 2) + generate_k_sat(rng, WINDOW, 2, 4):
            clauses.append(
                [order[start + abs(literal) - 1] * (1 if literal > 0 else -1) for literal in clause]
            )
    show = sorted(rng.sample(order, 14)) if seed & 1 else None
    weighted = (show or order)[::2] if seed & 2 else []
    weights = {sign * variable: Fraction(rng.randint(1, 30), 10) for variable in weighted for sign in (1, -1)}
    return build_formula(clauses, VARIABLE_COUNT, weights, show)


@pytest.mark.parametrize("seed", range(8))
def test_compiler_follows_its_decomposition_and_equals_brute_force(seed, monkeypatch):
    formula = build_banded_formula(seed)
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return compile_ddnnf(*arguments)

    monkeypatch.setattr(method, "compile_ddnnf", record_call)
    ddnnf = run_steps(method.compile_whole_formula(formula, (9.0, 9.0), 1 << 28))
    counts = [WeightedDNNF(ddnnf, formula.log_weights).get_count()]
    for variant in ("tree", "busiest"):
        counts.append(
            run_steps(
                method.DNNFCompilation(formula, variant).run_pilot(
                    PilotContext(1.0), np.random.default_rng(0)
                )
            ).count
        )
    expected = count_formula_by_brute_force(formula)
    assert expected > 0
    assert [float(count.value) for count in counts] == pytest.approx([float(expected)] * 3, rel=1e-13)
    for _, priorities, vsads_weight, *limits in calls[:2]:
        assert vsads_weight == method._VSADS_WEIGHTS["tree"]
        assert len(set(priorities.tolist())) > 4
        # The decomposition's depths determine the branching: zero priorities give a different d-DNNF.
        guided, unguided = (
            run_steps(compile_ddnnf(formula, variant_priorities, vsads_weight, *limits))
            for variant_priorities in (priorities, 0 * priorities)
        )
        assert not np.array_equal(guided.edges, unguided.edges)
