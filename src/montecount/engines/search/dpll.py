"""DPLL with component caching in plain Python: it counts a tiny formula faster than a kernel loads."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from montecount.structures.formula import EXISTENTIAL, Formula

_MAX_LITERALS = 1500
_MAX_VARIABLES = 200  # Keeps the recursion shallow.
_BRANCH_OVERHEAD = 3  # Clause visits.

Clauses = frozenset[frozenset[int]]


class _BudgetExceededError(Exception):
    pass


def count_with_dpll(formula: Formula, budget: int) -> int | Fraction | None:
    """Return the exact count, or None if it takes more than `budget` clause visits."""
    if formula.literal_count > _MAX_LITERALS or formula.variable_count > _MAX_VARIABLES:
        return None
    clauses = frozenset(map(frozenset, formula.list_clauses()))
    clauses = frozenset(clause for clause in clauses if all(-literal not in clause for literal in clause))
    try:
        return _DPLLCounter(formula, budget).count_models(clauses, set(range(1, formula.variable_count + 1)))
    except _BudgetExceededError:
        return None


class _DPLLCounter:
    def __init__(self, formula: Formula, budget: int) -> None:
        self.weights = formula.weights
        self.is_projected = (formula.variable_kinds != EXISTENTIAL).tolist()
        self.budget = budget
        self.component_cache: dict[Clauses, int | Fraction] = {}

    def count_models(self, clauses: Clauses, variables: set[int]) -> int | Fraction:
        """Return the count of `clauses` over `variables`, which may include free ones."""
        if frozenset() in clauses:
            return 0
        total: int | Fraction = 1
        components = list(_find_components(clauses))
        for variable in variables.difference(*(scope for _, scope in components)):
            if self.is_projected[variable]:
                total *= self.weights.get(variable, 1) + self.weights.get(-variable, 1)
        for component, scope in components:
            if total and component not in self.component_cache:
                self.component_cache[component] = self._count_component(component, scope)
            total = total and total * self.component_cache[component]
        return total

    def _count_component(self, clauses: Clauses, variables: set[int]) -> int | Fraction:
        self.budget -= _BRANCH_OVERHEAD + len(clauses)
        if self.budget < 0:
            raise _BudgetExceededError
        shortest = min(clauses, key=len)
        branch_literals = tuple(shortest)
        if len(branch_literals) > 1:
            occurrence_counts = Counter(abs(literal) for clause in clauses for literal in clause)
            variable = max(
                occurrence_counts,
                key=lambda candidate: (self.is_projected[candidate], occurrence_counts[candidate]),
            )
            branch_literals = variable, -variable
        total: int | Fraction = 0
        for literal in branch_literals:
            residual = frozenset(
                clause - {-literal} if -literal in clause else clause
                for clause in clauses
                if literal not in clause
            )
            total += self.weights.get(literal, 1) * self.count_models(residual, variables - {abs(literal)})
            if total and not self.is_projected[abs(literal)]:
                break
        return total


def _find_components(clauses: Clauses) -> Iterable[tuple[Clauses, set[int]]]:
    """Return the clauses and variables of each connected component."""
    components: list[tuple[list[frozenset[int]], set[int]]] = []
    for clause in clauses:
        component_clauses, scope = [clause], set(map(abs, clause))
        disjoint = []
        for component in components:
            if component[1].isdisjoint(scope):
                disjoint.append(component)
            else:
                component[0].extend(component_clauses)
                component[1].update(scope)
                component_clauses, scope = component
        components = [*disjoint, (component_clauses, scope)]
    return ((frozenset(component_clauses), scope) for component_clauses, scope in components)
