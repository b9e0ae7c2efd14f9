"""Bounded variable elimination of existential and defined variables, with CaDiCaL's preprocessor.

Only techniques that preserve the models over the remaining variables are enabled: bounded variable
elimination, probing, subsumption and vivification.
"""

from dataclasses import replace

import numpy as np
from pysat.process import Processor

from montecount.structures.formula import EXISTENTIAL, SUPPORT, Formula, flatten_clauses

_ROUND_COUNT = 2  # Later rounds let the formula grow.


def eliminate_bounded_variables(formula: Formula, exactly_one_clauses: Formula) -> Formula:
    """Eliminate variables, except those of `exactly_one_clauses`, whose resolvents would be long."""
    is_frozen = (formula.variable_kinds == SUPPORT) | (
        (exactly_one_clauses.degrees > 0) & (formula.variable_kinds != EXISTENTIAL)
    )
    is_frozen[[abs(literal) for literal in formula.weights]] = True
    with Processor(bootstrap_with=formula.list_clauses()) as processor:
        processed = processor.process(rounds=_ROUND_COUNT, freeze=np.flatnonzero(is_frozen).tolist())
    literals, offsets = flatten_clauses(processed.clauses if processed.status else [[]])
    result = replace(
        formula, literals=literals, clause_offsets=offsets, variable_kinds=formula.variable_kinds.copy()
    )
    result.variable_kinds[~is_frozen & (result.degrees == 0)] = EXISTENTIAL
    return result
