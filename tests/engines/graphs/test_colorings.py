"""The estimators of colorings."""

import itertools
import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from support.family_methods import tune_estimator
from support.family_oracles import (
    count_colorings,
)
from support.oracles import run_steps
from support.statistics import compute_z_score

import montecount as mc
from montecount.core.plan import PlanRequest, PreprocessingStep
from montecount.engines.graphs.clique_cover import CliqueCoverSIS
from montecount.engines.graphs.recoloring import RecoloringSMC
from montecount.structures.graph import Graph


def test_clique_cover_sis_is_unbiased_and_wrong_divisor_is_detected():
    rook_graph = nx.convert_node_labels_to_integers(
        nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4))
    )
    rook_graph.add_edges_from([(0, 5), (6, 15)])
    cliques = [clique for clique in nx.find_cliques(rook_graph) if len(clique) == 4]
    squares = np.array(list(itertools.product(itertools.permutations(range(4)), repeat=4))).reshape(-1, 16)
    expected_count = (np.diff(squares[:, np.array(rook_graph.edges)]) != 0).all(axis=(1, 2)).sum()
    estimator = tune_estimator(CliqueCoverSIS(Graph.from_input(rook_graph), cliques, "", 0.0))
    assert abs(compute_z_score(estimator, expected_count, 1000)) < 4
    assert abs(compute_z_score(replace(estimator, log_divisor=0.1), expected_count, 1000)) > 4


@pytest.mark.parametrize("variant", ["hubs first", "most tied first"])
def test_recoloring_is_unbiased_and_wrong_divisor_is_detected(variant):
    graph = nx.disjoint_union(nx.petersen_graph(), nx.empty_graph(1))
    estimator = replace(
        tune_estimator(RecoloringSMC(Graph.from_input(graph), 3, variant, 0.0)), particle_count=3
    )
    expected_count = count_colorings(graph, 3)
    assert abs(compute_z_score(estimator, expected_count, 4000)) < 4
    assert abs(compute_z_score(replace(estimator, log_divisor=0.15), expected_count, 4000)) > 4


@pytest.mark.parametrize(("leaf_count", "expected"), [(5, False), (40, True)])
def test_recoloring_variants_cross_check_only_without_frozen_vertices(leaf_count, expected):
    graph = Graph.from_input(nx.complete_bipartite_graph(4, leaf_count))
    first, second = (
        tune_estimator(RecoloringSMC(graph, 4, variant, 0.0)) for variant in ("hubs first", "most tied first")
    )
    assert first.shares_failure_mode(second) == expected


def test_latin_square_plan_includes_unbiased_clique_cover_methods():
    rook_graph = nx.cartesian_product(nx.complete_graph(7), nx.complete_graph(7))
    plan = run_steps(mc.Colorings(rook_graph, 7).create_plan(PlanRequest()))
    while isinstance(plan, PreprocessingStep):
        plan = run_steps(plan.continue_planning(None))
    squares = 16942080 * math.factorial(7) * math.factorial(6)  # OEIS A000315.
    for method in plan.components[0].methods[:2]:
        assert isinstance(method, CliqueCoverSIS)
        assert abs(compute_z_score(tune_estimator(method), squares / plan.factor.value, 500)) < 4
