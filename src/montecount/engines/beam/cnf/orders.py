"""Variable orders for the beam. None suits every formula, so each is a separate method."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from montecount.engines.beam.cnf.encoding import MAX_CLAUSE_LENGTH
from montecount.engines.beam.cnf.method import BranchingOrder, StochasticEnumeration
from montecount.engines.elimination.method import compute_tree_decomposition
from montecount.numerics.arrays import Ints, expand_row_indices
from montecount.structures.formula import DEFINED, SUPPORT, Formula
from montecount.structures.graph_search import compute_peripheral_bfs_order
from montecount.structures.vertex_orderings import compute_max_cardinality_order

_MAX_HUBS = 3
_MIN_HUB_RATIO = 1.4  # A hub's score over that of the mean variable.
_INITIAL_SCORE_WEIGHT = 0.1  # In the greedy order: of a clause before any of its variables is ordered.
_MAX_SUPPORT_FRACTION = 0.7  # Of the projected variables, for the variants that branch on the support first.

# Prior weights of the variants.
_LOW_PRIOR, _NORMAL_PRIOR, _GROUP_PRIOR = 0.7, 1.0, 1.5
_UNSTRUCTURED_PRIOR_DIVISOR = 25  # For an order that follows a structure, on a formula without one.


def create_beam_methods(formula: Formula, is_structured: bool = True) -> Iterator[StochasticEnumeration]:
    """Yield one beam method for each variable order that applies to `formula`."""
    formula = formula.split_long_clauses(MAX_CLAUSE_LENGTH)
    orders = _VariableOrders(formula)
    variants: list[tuple[str, Callable[[], np.ndarray], float]] = [
        ("file", lambda: np.arange(formula.variable_count), _LOW_PRIOR),
        ("reversed", lambda: np.arange(formula.variable_count)[::-1], _LOW_PRIOR),
        ("degree", lambda: orders.by_degree, _LOW_PRIOR),
        ("greedy", lambda: orders.greedy, _NORMAL_PRIOR),
        ("tree", lambda: orders.tree, _NORMAL_PRIOR),
        ("leaves", lambda: orders.leaves, _LOW_PRIOR),
        ("sweep", lambda: orders.breadth_first, _LOW_PRIOR),
        ("sweep back", lambda: orders.breadth_first[::-1], _LOW_PRIOR),
    ]
    for name, compute_order, prior_weight in variants:
        method = StochasticEnumeration(
            formula, name, orders.defer_order(compute_order, DEFINED), prior_weight
        )
        if not is_structured and name not in ("degree", "greedy"):  # The others follow a structure.
            method.is_required_for_validation = False
            method.prior_weight = prior_weight / _UNSTRUCTURED_PRIOR_DIVISOR
        yield method
    if 0 < len(formula.support) < _MAX_SUPPORT_FRACTION * np.count_nonzero(formula.variable_kinds[1:]):
        for name, compute_order, prior_weight in variants:
            if name in ("file", "reversed", "greedy", "tree"):
                yield StochasticEnumeration(
                    formula, f"support, {name}", orders.defer_order(compute_order, SUPPORT), prior_weight
                )
    if not formula.is_projected and 2 * len(orders.group_variables) > formula.variable_count:
        grouped_first = np.append(
            orders.group_variables, np.setdiff1d(np.arange(formula.variable_count), orders.group_variables)
        )
        yield StochasticEnumeration(formula, "groups", lambda: BranchingOrder(grouped_first), _GROUP_PRIOR)
        yield StochasticEnumeration(
            formula, "groups back", lambda: BranchingOrder(grouped_first[::-1]), _GROUP_PRIOR
        )
        yield StochasticEnumeration(
            formula,
            "smallest group",
            lambda: BranchingOrder(grouped_first, formula.exactly_one_mask),
            _GROUP_PRIOR,
        )


class _VariableOrders:
    """Lazily computed permutations of the variables, which are numbered from 0."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.literal_variables = np.abs(formula.literals) - 1
        self.literal_clauses = expand_row_indices(formula.clause_offsets)

    def defer_order(
        self, compute_order: Callable[[], np.ndarray], min_kind: int
    ) -> Callable[[], BranchingOrder]:
        """Return a function that computes an order and sorts it by variable kind, hubs first within a kind.

        Variables of `min_kind` or above come first, and existential ones last.
        """
        stages = np.minimum(self.formula.variable_kinds[1:], min_kind).astype(np.int8)

        def compute_staged_order() -> BranchingOrder:
            is_hub = np.isin(compute_order(), self.hubs)
            return BranchingOrder(compute_order()[np.lexsort((~is_hub, -stages[compute_order()]))])

        return compute_staged_order

    @cached_property
    def hubs(self) -> list[int]:
        """A few variables with many neighbors. Their values tend to separate the modes."""
        formula = self.formula
        hubs: list[int] = []
        clause_weights = np.exp2(-formula.clause_lengths.astype(float)) / (formula.clause_lengths - 1)
        is_uncovered = np.ones(formula.variable_count)
        mean_score = (
            clause_weights * formula.clause_lengths * (formula.clause_lengths - 1)
        ).sum() / formula.variable_count
        variables, clauses = self.literal_variables, self.literal_clauses
        for _ in range(_MAX_HUBS):
            uncovered_counts = np.add.reduceat(is_uncovered[variables], formula.clause_offsets[:-1])
            neighbor_counts = uncovered_counts[clauses] - is_uncovered[variables]
            scores = np.bincount(variables, neighbor_counts * clause_weights[clauses])
            scores[hubs] = 0
            hub = int(np.argmax(scores * (formula.variable_kinds[1:] >= DEFINED)))
            if scores[hub] < _MIN_HUB_RATIO * mean_score:
                break
            hubs.append(hub)
            hub_clauses = clauses[variables == hub]
            is_uncovered[variables[np.isin(clauses, hub_clauses)]] = 0
        return hubs

    @cached_property
    def by_degree(self) -> np.ndarray:
        return np.argsort(-self.formula.degrees[1:], kind="stable")

    @cached_property
    def greedy(self) -> Ints:
        """Each variable is the one most connected to earlier ones, which finds conflicts early."""
        formula, variable_count = self.formula, self.formula.variable_count
        clause_weights = np.exp2(-formula.clause_lengths.astype(float))
        scores = _INITIAL_SCORE_WEIGHT * np.bincount(
            self.literal_variables, clause_weights[self.literal_clauses], variable_count
        )
        return compute_max_cardinality_order(self.literal_variables, formula.clause_offsets, scores)

    @cached_property
    def tree(self) -> np.ndarray:
        """The preorder of a tree decomposition, small subtrees first, so that each is finished early."""
        return self._preorder

    @cached_property
    def leaves(self) -> np.ndarray:
        return self._preorder[::-1]

    @cached_property
    def _preorder(self) -> np.ndarray:
        tree = compute_tree_decomposition(self.formula)
        parents, subtree_sizes = tree.parents.tolist(), [1] * (self.formula.variable_count + 1)
        for variable in tree.order.tolist():
            subtree_sizes[parents[variable]] += subtree_sizes[variable]
        children: list[list[int]] = [[] for _ in subtree_sizes]
        for variable in sorted(range(len(parents)), key=subtree_sizes.__getitem__, reverse=True):
            children[parents[variable]].append(variable)
        order, stack = [], children[-1]
        while stack:
            order.append(stack.pop())
            stack += children[order[-1]]
        return np.array(order)

    @cached_property
    def breadth_first(self) -> np.ndarray:
        """The Cuthill-McKee order from a peripheral vertex, which keeps the frontier of a lattice short."""
        variable_count = self.formula.variable_count
        order = compute_peripheral_bfs_order(
            self.literal_variables,
            variable_count + self.literal_clauses,
            variable_count + len(self.formula.clause_lengths),
        )
        return order[order < variable_count]

    @cached_property
    def group_variables(self) -> np.ndarray:
        """The variables of disjoint exactly-one groups, group by group."""
        clauses = self.formula.select_clauses(self.formula.exactly_one_mask).list_clauses()
        ordered_variables: dict[int, None] = {}
        groups = [sorted(abs(literal) - 1 for literal in clause) for clause in clauses]
        for group in sorted(groups, key=lambda group: group[-1]):
            if ordered_variables.keys().isdisjoint(group):
                ordered_variables |= dict.fromkeys(group)
        return np.array(list(ordered_variables), np.int64)
