"""Population annealing with single flips, against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from support.estimators import make_sampled_formula
from support.oracles import count_formula_by_brute_force, run_steps
from support.statistics import MAX_Z_SCORE, compute_z_score

from montecount.core.method import PilotContext
from montecount.engines.annealing.method import PopulationAnnealing


@pytest.mark.parametrize("stage_count", [1, 3])
@pytest.mark.parametrize("kind", ["plain", "weighted", "hub"])
def test_annealing_is_unbiased(kind, stage_count):
    component = make_sampled_formula(kind)
    estimator = run_steps(
        PopulationAnnealing(component, stage_count).run_pilot(PilotContext(1e-9), np.random.default_rng(0))
    ).estimator
    for level_count in (3, 30):
        assert (
            abs(
                compute_z_score(
                    replace(estimator, level_count=level_count), count_formula_by_brute_force(component), 1500
                )
            )
            < MAX_Z_SCORE
        )


def test_wrong_proposal_weights_are_detected():
    component = make_sampled_formula("weighted")
    estimator = run_steps(
        PopulationAnnealing(component, 1).run_pilot(PilotContext(1e-9), np.random.default_rng(0))
    ).estimator
    bytecode = estimator.bytecode._replace(odds=estimator.bytecode.odds**0.9)
    assert (
        abs(
            compute_z_score(
                replace(estimator, bytecode=bytecode), count_formula_by_brute_force(component), 1500
            )
        )
        > MAX_Z_SCORE
    )
