"""Simplified components of small random formulas."""

from montecount.engines.preprocessing.simplify import simplify_formula
from support.oracles import build_compact_form, generate_mixed_case, run_steps


def generate_components(seeds):
    for seed in seeds:
        yield from run_steps(simplify_formula(build_compact_form(generate_mixed_case(seed))[1]))[1]
