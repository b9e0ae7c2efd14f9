"""The annealing path over a circuit's inputs, and the spacing of its levels.

The path raises the gates' weights from the power 0 to 1 while it hardens the constraints. The estimate is
unbiased, as in single-flip annealing: the levels are fixed before the replicates run.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from montecount.core.job import Steps
from montecount.core.sampler import Particles
from montecount.engines.annealing.chains import PLANE_COUNT
from montecount.engines.annealing.gate_chains import GateState, run_levels, sample_inputs
from montecount.engines.annealing.netlist import (
    CONSTRAINT_ENERGY,
    WEIGHT_ENERGY,
    CompiledCircuit,
    compile_circuit,
    sum_state_logs,
)
from montecount.engines.annealing.population import (
    COPY_COST,
    MAX_CALL_COST,
    SAMPLING_LEVEL_DIVISOR,
    SCHEDULE_EXPONENT,
    PopulationEstimator,
    add_row_weights,
    create_population,
    estimate_reweighting_cost,
    sample_particles,
)
from montecount.engines.annealing.recovery import recover_circuit
from montecount.numerics.arrays import FloatRows, Floats, Longs
from montecount.numerics.simd import VECTOR_WORDS, allocate_aligned_words
from montecount.structures.formula import Formula

_MIN_LEVELS = 8
_TRIAL_LEVEL_DIVISOR = 3  # A trial run has one level for this many of the tuned path.
_MAX_LOG_STEP = 3.0  # Stands for the infinite step to q = 0 in the length of the path.
_UNIFORM_LEVEL_FRACTION = 0.25  # Spaced evenly, since the measured lengths are noisy and ignore mixing times.
_INITIALIZATION_COST, _COST_PER_CALL = 1e-4, 2e-5  # In seconds of a nominal core.


@dataclass(frozen=True, eq=False)
class SupportEstimator(PopulationEstimator):
    """One pass of 512 chains along `progress`, which rises from 0 to the number of stages."""

    circuit: CompiledCircuit
    column_rows: Longs  # For each column of a particle: the row in which its variable is true.
    progress: Floats  # By level.
    start_log_priors: Floats  # By row: the starting density, not normalized.
    release_level_count: int  # Further levels that move the priors from the starting ones to the circuit's.

    @property
    def stage_count(self) -> int:
        return len(self.circuit.netlist.energy_bits) // 2

    @property
    def schedule(self) -> FloatRows:
        """By level and energy, its q."""
        fractions = np.clip(self.progress[:, None] - np.arange(self.stage_count), 0, 1)
        schedule = np.empty((len(fractions), 2 * self.stage_count))
        schedule[:, WEIGHT_ENERGY::2] = np.exp(-self.circuit.cost_unit * fractions)
        schedule[:, CONSTRAINT_ENERGY::2] = (1 - fractions) ** SCHEDULE_EXPONENT
        return schedule

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return self._run_path(self._create_state(rng))

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        state = self._create_state(rng)
        log_count = yield from self._run_path(state, len(self.progress) // SAMPLING_LEVEL_DIVISOR + 2)
        return Particles(log_count, sample_particles(state.rows, self.column_rows, size, rng))

    def tune_levels(self, cost_budget: float, rng: np.random.Generator) -> Steps[SupportEstimator]:
        """Return a copy whose replicates cost about `cost_budget`, with its levels spaced by a trial run."""
        min_levels = _MIN_LEVELS * self.stage_count
        level_count = max(min_levels, int(cost_budget / self.circuit.level_cost))
        trial_progress = _space_levels(
            self.progress, None, max(min_levels, level_count // _TRIAL_LEVEL_DIVISOR)
        )
        step_lengths = yield from replace(self, progress=trial_progress)._measure_step_lengths(rng)
        # A level that removes the tilt costs about twice as much as another.
        release_level_count = level_count // 3 if self.release_level_count else 0
        progress = _space_levels(trial_progress, step_lengths, level_count - 2 * release_level_count)
        return replace(self, progress=progress, release_level_count=release_level_count)

    def _measure_step_lengths(self, rng: np.random.Generator) -> Steps[Floats]:
        """Run the path, and return for each step about the standard deviation of its log weights."""
        schedule, state = self.schedule, self._create_state(rng)
        deviations = np.zeros_like(schedule)
        yield from self._sample_inputs(state)
        yield from self._run_levels(state, self.start_log_priors, schedule, deviations)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_steps = np.nan_to_num(np.log(schedule[:-1] / schedule[1:]), posinf=_MAX_LOG_STEP)
        return np.linalg.norm(log_steps * deviations[:-1], axis=1)

    def _create_state(self, rng: np.random.Generator) -> GateState:
        netlist = self.circuit.netlist
        population = create_population(len(netlist.costs), rng)
        return GateState(
            population._replace(rows=population.rows[: 2 * VECTOR_WORDS * netlist.first_gate]),
            population.rows,
            allocate_aligned_words(VECTOR_WORDS * len(netlist.costs)),
            allocate_aligned_words(VECTOR_WORDS * PLANE_COUNT * len(netlist.energy_bits)),
        )

    def _sample_inputs(self, state: GateState) -> Steps[float]:
        """Draw from the starting density, and return the logarithm of its total weight."""
        netlist, log_priors = self.circuit.netlist, self.start_log_priors.copy()
        log_totals = np.logaddexp.reduceat(log_priors[netlist.state_rows], netlist.state_offsets[:-1])
        log_priors[netlist.state_rows] -= np.repeat(log_totals, np.diff(netlist.state_offsets))
        sample_inputs(netlist, state, log_priors)
        yield self.circuit.level_cost + _INITIALIZATION_COST
        return float(log_totals.sum())

    def _run_path(self, state: GateState, extra_sweep_count: int = 0) -> Steps[float]:
        circuit, schedule, log_weights = self.circuit, self.schedule, state.population.log_weights
        log_count = circuit.log_scale + (yield from self._sample_inputs(state))
        log_count += yield from self._run_levels(state, self.start_log_priors, schedule)
        log_steps = (circuit.log_priors - self.start_log_priors) / max(1, self.release_level_count)
        tilted_rows = np.flatnonzero(log_steps)
        for level in range(1, self.release_level_count + 1):
            add_row_weights(log_weights, state.rows, tilted_rows, log_steps[tilted_rows])
            yield estimate_reweighting_cost(len(tilted_rows) // 2)
            log_priors = self.start_log_priors + level * log_steps
            log_count += yield from self._run_levels(state, log_priors, schedule[[-1, -1]])
        # The moves keep the density with rounded costs, so the rounding is corrected after the last of them.
        log_count += yield from self._run_levels(
            state, circuit.log_priors, schedule[[-1] * (extra_sweep_count + 1)]
        )
        nodes = np.flatnonzero(circuit.residuals)
        add_row_weights(log_weights, state.rows, 2 * nodes + 1, circuit.residuals[nodes])
        yield estimate_reweighting_cost(len(nodes))
        last = schedule[[-1, -1]]
        return log_count + run_levels(circuit.netlist, state, circuit.log_priors, last, last.copy(), True)

    def _run_levels(
        self, state: GateState, log_priors: Floats, schedule: FloatRows, deviations: FloatRows | None = None
    ) -> Steps[float]:
        netlist, copy_count = self.circuit.netlist, state.population.copy_count
        log_mean = 0.0
        deviations = np.empty_like(schedule) if deviations is None else deviations
        stride = math.ceil(MAX_CALL_COST / self.circuit.level_cost)
        for first in range(0, len(schedule) - 1, stride):
            levels = schedule[first : first + stride + 1]
            log_mean += run_levels(netlist, state, log_priors, levels, deviations[first:], False)
            copy_cost = COPY_COST * copy_count[0] * netlist.first_gate
            yield (len(levels) - 1) * self.circuit.level_cost + copy_cost + _COST_PER_CALL
            copy_count[0] = 0
            if log_mean == -math.inf:
                break
        return log_mean


def create_estimator(
    formula: Formula, stage_count: int, start_probabilities: Floats | None, rng: np.random.Generator
) -> Steps[SupportEstimator]:
    """Recover and compile the circuit of `formula`, and return an estimator with untuned levels."""
    recovered = yield from recover_circuit(formula)
    circuit = yield from compile_circuit(formula, recovered, stage_count, rng)
    netlist, log_priors = circuit.netlist, circuit.log_priors
    if start_probabilities is not None:
        row_logs = np.zeros(2 * len(netlist.costs))
        row_logs[circuit.true_rows] = np.log(start_probabilities)
        row_logs[circuit.true_rows ^ 1] = np.log1p(-start_probabilities)
        log_priors = sum_state_logs(row_logs[: len(log_priors)], netlist.state_rows, netlist.state_offsets)
    # A weight of e^-w takes effect near the progress 1 / w, so the first spacing is geometric from there.
    largest_penalty = max(1.0, circuit.cost_unit * np.abs(netlist.costs).max())
    fractions = (np.geomspace(1, 1 + largest_penalty, 4 * _MIN_LEVELS)[:-1] - 1) / largest_penalty
    progress = np.append(np.add.outer(np.arange(stage_count), fractions), stage_count)
    column_rows = circuit.true_rows[formula.sample_columns + 1]
    return SupportEstimator(circuit, column_rows, progress, log_priors, int(start_probabilities is not None))


def _space_levels(progress: Floats, step_lengths: Floats | None, level_count: int) -> Floats:
    """Divide the path into `level_count` steps of equal length. Without lengths, keep the spacing."""
    if step_lengths is None or not step_lengths.any():
        step_lengths = np.ones(len(progress) - 1)
    else:
        uniform_lengths = np.diff(progress) * step_lengths.sum() / progress[-1]
        step_lengths = (
            1 - _UNIFORM_LEVEL_FRACTION
        ) * step_lengths + _UNIFORM_LEVEL_FRACTION * uniform_lengths
    distances = np.append(0, np.cumsum(step_lengths))
    return np.interp(np.linspace(0, distances[-1], level_count + 1), distances, progress)
