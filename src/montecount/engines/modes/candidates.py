"""Models that may lie in a missed mode. Each strategy optimizes something that no sampler follows."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from montecount.engines.modes import decoding
from montecount.engines.sat_oracle.solver import SatSolver
from montecount.numerics.arrays import Flags, Longs, expand_row_indices, invert_permutation
from montecount.structures.formula import Formula

# One item for each solver call: a model indexed by variable, or None.
type Attempts = Iterator[Flags | None]

_CONFLICT_LIMIT = 1000  # For each call, so that the strategies can be interleaved.
_MEAN_FIELD_ITERATIONS = 15
_MEAN_FIELD_COST = 2.5e-8  # For each literal and iteration.
_MAX_COVER_FRACTION = 0.7  # Of the variables. A larger cover shows no concentration of degree.
_COVER_GROWTH = 1.3
_HEAVY_MODEL_ATTEMPTS = 4
_TRIAL_BATCH = 16  # Of the parity decoder.
_UNSEEN_FREQUENCY = 0.004  # Of a literal in the samples.


class Strategy(NamedTuple):
    name: str
    attempts: Attempts
    is_optimizer: bool = False  # It looks for the heaviest model.


class CandidateGenerator:
    """Runs the strategies on one solver."""

    def __init__(self, formula: Formula, rng: np.random.Generator) -> None:
        self._formula, self._rng = formula, rng
        # MiniSat keeps its phases, stops at its conflict limit, and can run on a worker's thread.
        self._solver = SatSolver(formula, "minisat22")
        self._other_cost = 0.0
        self._variables, self._projected = (
            np.arange(1, len(formula.variable_kinds)),
            formula.sample_columns + 1,
        )
        self._log_odds = formula.log_weights[:, 0] - formula.log_weights[:, 1]

    @property
    def cost(self) -> float:
        return self._solver.cost + self._other_cost

    def get_strategies(self, samples: np.ndarray | None) -> list[Strategy]:
        """Return those that apply. `samples` has a model of the sampler under test in each row."""
        strategies = []
        if self._formula.weights:
            strategies.append(Strategy("parity decoding", self.decode_parities(), is_optimizer=True))
            strategies.append(Strategy("heaviest model", self.find_heavy_models(), is_optimizer=True))
        strategies.append(Strategy("high-degree cover", self.find_covers()))
        strategies.append(Strategy("mean field", self.find_mean_field_optima()))
        if samples is not None:
            strategies.append(Strategy("symmetric image", self.find_symmetric_images(samples)))
            strategies.append(Strategy("unseen literal", self.find_unseen_literals(samples)))
        return [*strategies, Strategy("distant model", self.find_distant_models(samples))]

    def decode_parities(self) -> Attempts:
        """Yield a model near each solution of the XORs that is heavier than those before it."""
        if self._formula.variable_count > decoding.MAX_VARIABLES:
            return
        decoder, best_gain, reported_cost = decoding.ParityDecoder(self._formula), -math.inf, 0.0
        while True:
            trials = [decoder.run_trial(self._rng) for _ in range(_TRIAL_BATCH * decoder.is_useful)]
            self._other_cost, reported_cost = self._other_cost + decoder.cost - reported_cost, decoder.cost
            yield None
            if not trials or best_gain == decoder.max_gain:
                return
            gain, solution = max(trials)
            if gain > best_gain:
                best_gain = gain
                yield from self._solve_near(decoder.get_literals(solution))

    def find_heavy_models(self) -> Attempts:
        """Assume every heavier literal, and relax the unsatisfiable cores."""
        weighted = np.flatnonzero(self._log_odds)
        for attempt in range(_HEAVY_MODEL_ATTEMPTS):
            noise = self._rng.lognormal(0, 0.1 if attempt < 2 else 0.5, len(weighted))
            variables = weighted[np.argsort(-np.abs(self._log_odds[weighted]) * noise)]
            literals = np.where(self._log_odds[variables] > 0, variables, -variables).tolist()
            yield from self._maximize_literals(literals, drops_cores=attempt % 2 == 0)

    def find_covers(self) -> Attempts:
        """Satisfy every clause with only the k variables of highest degree, which leaves the others free."""
        formula = self._formula
        ranks = invert_permutation(np.argsort(-formula.degrees, kind="stable"))[np.abs(formula.literals)]
        size = float(np.minimum.reduceat(ranks, formula.clause_offsets[:-1]).max()) + 1
        while size < _MAX_COVER_FRACTION * formula.variable_count:
            is_kept = ranks < size
            offsets = np.append(0, np.cumsum(is_kept))[formula.clause_offsets]
            solver = SatSolver(
                Formula(formula.literals[is_kept], offsets, formula.variable_kinds, {}), "minisat22"
            )
            is_satisfiable = solver.solve([], _CONFLICT_LIMIT)
            model = _decode_model(solver.get_model()) if is_satisfiable else None
            self._other_cost += solver.cost
            yield model
            size = math.inf if is_satisfiable else size * _COVER_GROWTH

    def find_mean_field_optima(self) -> Attempts:
        """Round product densities that locally maximize entropy plus the clauses' log-probabilities."""
        formula = self._formula
        variables, signs = np.abs(formula.literals), np.sign(formula.literals)
        clause_indices, size = expand_row_indices(formula.clause_offsets), len(formula.variable_kinds)
        for attempt in itertools.count():
            logits = self._rng.normal(0, 2 if attempt else 0, size)
            # Exaggerated clauses polarize the density, so that it leaves the optimum that samplers find.
            for clause_exponent in np.geomspace(self._rng.uniform(2, 8), 2, _MEAN_FIELD_ITERATIONS):
                log_false = -np.logaddexp(0, np.stack([logits, -logits], axis=1))[variables, (signs < 0) * 1]
                log_others_false = (
                    np.add.reduceat(log_false, formula.clause_offsets[:-1])[clause_indices] - log_false
                )
                forces = -np.log1p(-0.99 * np.exp(log_others_false)) * signs
                target = self._log_odds + clause_exponent * np.bincount(variables, forces, size)
                logits = np.clip((logits + target) / 2, -8, 8)
            self._other_cost += _MEAN_FIELD_ITERATIONS * (_MEAN_FIELD_COST * formula.literal_count + 4e-5)
            by_confidence = self._variables[np.argsort(-np.abs(logits[1:]), kind="stable")]
            yield from self._solve_near(np.where(logits[by_confidence] > 0, by_confidence, -by_confidence))

    def find_symmetric_images(self, samples: np.ndarray) -> Attempts:
        """Negate a sample. Keeping its weighted literals, where that is possible, keeps its weight too."""
        is_weighted = self._log_odds[self._projected] != 0
        for attempt in itertools.count():
            sample = self._rng.choice(samples)
            literals = np.where(sample, self._projected, -self._projected)
            if attempt % 2 or is_weighted.all() or not is_weighted.any():
                yield from self._solve_near(-self._rng.permutation(literals))
            else:
                yield from self._solve_near(
                    -self._rng.permutation(literals[~is_weighted]), literals[is_weighted]
                )

    def find_unseen_literals(self, samples: np.ndarray) -> Attempts:
        """Assume a literal that the samples lack, starting with those that satisfy the most clauses."""
        frequencies = samples.mean(axis=0)
        literals = np.append(
            self._projected[frequencies < _UNSEEN_FREQUENCY],
            -self._projected[frequencies > 1 - _UNSEEN_FREQUENCY],
        )
        scores = self._formula.degrees[np.abs(literals)] * self._rng.lognormal(0, 0.3, len(literals))
        for literal in literals[np.argsort(-scores)].tolist():
            self._set_random_phases()
            yield from self._solve([literal], call_limit=3)

    def find_distant_models(self, samples: np.ndarray | None) -> Attempts:
        """Start the solver from each variable's rarer value in the samples, and then from random values."""
        if samples is not None:
            frequencies = samples.mean(axis=0)
            literals = np.where(frequencies < 0.5, self._projected, -self._projected)
            yield from self._solve_near(literals[np.argsort(-np.abs(frequencies - 0.5), kind="stable")])
        while True:
            self._set_random_phases()
            yield from self._solve([])

    def _set_random_phases(self) -> None:
        is_true = self._rng.logistic(size=len(self._variables)) < self._log_odds[1:]
        self._solver.set_phases(np.where(is_true, self._variables, -self._variables).tolist())

    def _solve_near(self, phases: Longs, assumptions: Longs | None = None) -> Attempts:
        """Find a model close to `phases`, in which the first of them holds unless that is hard."""
        assumed = [] if assumptions is None else assumptions.tolist()
        for extra in (phases[:1].tolist(), list[int]()):
            self._solver.set_phases(phases.tolist())
            for model in self._solve([*assumed, *extra], call_limit=3):
                yield model
                if model is not None:
                    return

    def _solve(self, assumptions: list[int], call_limit: int = 30) -> Attempts:
        for _ in range(call_limit):
            is_satisfiable = self._solver.solve(assumptions, _CONFLICT_LIMIT)
            yield _decode_model(self._solver.get_model()) if is_satisfiable else None
            if is_satisfiable is not None:
                return

    def _maximize_literals(self, literals: list[int], drops_cores: bool) -> Attempts:
        """Drop each core, or only its last literal, until the remaining `literals` are satisfiable."""
        phases = literals
        while True:
            self._solver.set_phases(phases)
            is_satisfiable = self._solver.solve(literals, _CONFLICT_LIMIT)
            yield _decode_model(self._solver.get_model()) if is_satisfiable else None
            if is_satisfiable or not literals:
                return
            if is_satisfiable is False:
                core = set(self._solver.solver.get_core() or literals)
                dropped = core if drops_cores else {next(filter(core.__contains__, reversed(literals)))}
                literals = [literal for literal in literals if literal not in dropped]
                self._other_cost += 5e-8 * len(literals)


def _decode_model(model: list[int]) -> Flags:
    return np.array([0, *model]) > 0
