"""Compile a recovered circuit and its weights to the arrays that the chains read."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import MethodAbortedError
from montecount.engines.annealing.definitions import Gate
from montecount.engines.annealing.gate_chains import Netlist
from montecount.engines.annealing.population import assign_stages
from montecount.engines.annealing.recovery import RecoveredCircuit
from montecount.numerics.arrays import Floats, Longs, compute_offsets, expand_row_indices, group_by_key
from montecount.numerics.simd import VECTOR_WORDS
from montecount.structures.formula import Formula, encode_literals

WEIGHT_ENERGY, CONSTRAINT_ENERGY = 0, 1  # Stage s has the energies 2s and 2s + 1.

# Sum of the squared rounding errors of the log weights. A quarter of it, at most about, is added to the
# variance of one lane's log weight when the rounding is corrected.
_MAX_SQUARED_ROUNDING_ERROR = 0.5
_MAX_COST_UNIT = 16.0  # In nats, so that q does not underflow.
_MAX_TOTAL_COST = 1 << 26  # The counters' planes hold it, and the squares of 512 energies fit in 63 bits.
_MAX_CONE_NODES = 1_000_000  # Over all inputs. One level then takes about 20 ms.
_UNIT_QUANTILE = 0.9  # Of the penalties: the first candidate for the cost unit.

# Running costs, in seconds of a nominal core.
_COMPILE_COST_PER_WORD, _COMPILE_COST_PER_NODE, _COMPILE_BASE_COST = 4e-7, 2e-6, 3e-4
_CONE_COST_PER_GATE, _CONE_COST_PER_INPUT = 2e-6, 1.5e-7
_COST_PER_OPERAND, _COST_PER_PLANE, _COST_PER_VARIATE = 1e-9, 2e-9, 3e-8
_COST_PER_NODE, _COST_PER_LEVEL = 1e-8, 4e-6


@dataclass(frozen=True, eq=False)
class CompiledCircuit:
    """A model's weight is exp(`log_scale` + its inputs' log priors - `cost_unit` · cost + residuals)."""

    netlist: Netlist
    log_scale: float
    log_priors: Floats  # By row.
    cost_unit: float
    residuals: Floats  # By node: what rounding its cost has taken from the log weight where it is true.
    true_rows: Longs  # By variable.
    level_cost: float


def compile_circuit(
    formula: Formula, circuit: RecoveredCircuit, stage_count: int, rng: np.random.Generator
) -> Steps[CompiledCircuit]:
    """Number the nodes, round the gates' log weights to integer costs, and list each input's fan-out cone.

    Raises
    ------
    MethodAbortedError
        If the cones or the weights are too large.
    """
    input_variables = list(dict.fromkeys(abs(literal) for domain in circuit.inputs for literal in domain))
    literals = np.array([0, *input_variables, *(gate.output for gate in circuit.gates)])
    first_gate, node_count = len(input_variables) + 1, len(literals) + len(circuit.constraints)
    # By literal index: the row where it is false.
    false_rows = np.zeros(2 * len(formula.variable_kinds), np.int64)
    false_rows[encode_literals(literals) ^ 1] = 2 * np.arange(len(literals)) + 1
    false_rows[encode_literals(literals)] = 2 * np.arange(len(literals))
    # Negative literals index this list from its end.
    literal_rows = np.append(false_rows[::2], false_rows[:2:-2]).tolist()
    gates = circuit.gates + circuit.constraints
    gate_codes = [_encode_gate(gate, literal_rows) for gate in gates]
    gate_offsets = compute_offsets([0] * first_gate + [len(code) for code in gate_codes])
    yield _COMPILE_COST_PER_WORD * gate_offsets[-1] + _COMPILE_COST_PER_NODE * node_count + _COMPILE_BASE_COST
    cone_offsets, cone_nodes = yield from _find_cones(circuit, literal_rows, first_gate)

    log_weights = np.zeros((node_count, 2))  # By node: where it is false, and where it is true.
    log_weights[: len(literals)] = formula.log_weights.ravel()[encode_literals(literals)[:, None] ^ [1, 0]]
    penalties = log_weights[:, 0] - log_weights[:, 1]
    penalties[:first_gate] = 0
    cost_unit = _choose_cost_unit(np.abs(penalties[penalties != 0]))
    costs = np.rint(penalties / cost_unit).astype(np.int64)
    residuals = cost_unit * costs - penalties
    log_scale = log_weights[first_gate:, 0].sum() - cost_unit * np.minimum(costs, 0).sum()
    costs[len(literals) :] = 1
    energy_indices = 2 * assign_stages(node_count, stage_count, rng)
    energy_indices[len(literals) :] += CONSTRAINT_ENERGY

    state_rows = np.array(
        [literal_rows[-literal] for domain in circuit.inputs for literal in domain], np.int64
    )
    state_offsets = compute_offsets([len(domain) for domain in circuit.inputs])
    log_priors = sum_state_logs(log_weights[:first_gate].ravel(), state_rows, state_offsets)

    energy_count = 2 * stage_count
    cone_keys = expand_row_indices(cone_offsets) * energy_count + energy_indices[cone_nodes]
    deltas = np.bincount(cone_keys, np.abs(costs[cone_nodes]), len(circuit.inputs) * energy_count)
    delta_bits = np.where(deltas > 0, np.frexp(deltas - 1)[1], -1).astype(np.int64).reshape(-1, energy_count)
    netlist = Netlist(
        np.fromiter(itertools.chain.from_iterable(gate_codes), np.uint32),
        gate_offsets,
        costs,
        energy_indices,
        state_rows,
        state_offsets,
        cone_nodes.astype(np.uint32),
        cone_offsets,
        delta_bits,
        np.frexp(np.bincount(energy_indices, np.abs(costs), energy_count))[1].astype(np.int64),
        first_gate,
    )
    level_cost = _estimate_level_cost(netlist, log_priors)
    return CompiledCircuit(netlist, log_scale, log_priors, cost_unit, residuals, false_rows[1::2], level_cost)


def sum_state_logs(row_logs: Floats, state_rows: Longs, state_offsets: Longs) -> Floats:
    """From a log weight for each literal's row, return by row the log weight of each state of each input."""
    state_logs, sizes = np.zeros_like(row_logs), np.diff(state_offsets)
    complement_logs = row_logs[state_rows ^ 1]
    # In a one-hot group, a state also makes all the other literals false.
    others = np.repeat(np.add.reduceat(complement_logs, state_offsets[:-1]), sizes) - complement_logs
    state_logs[state_rows] = row_logs[state_rows] + others * np.repeat(sizes > 2, sizes)
    return state_logs


def _encode_gate(gate: Gate, literal_rows: list[int]) -> list[int]:
    if gate.is_xor:
        return [1, *(literal_rows[-literal] * VECTOR_WORDS for literal in gate.terms[0])]
    code = [0]
    for term in gate.terms:
        code += [len(term), *(literal_rows[literal] * VECTOR_WORDS for literal in term)]
    return code


def _find_cones(
    circuit: RecoveredCircuit, literal_rows: list[int], first_gate: int
) -> Steps[tuple[Longs, np.ndarray]]:
    """Return the gates that depend on each input, in topological order, with their offsets by input."""
    dependencies: list[set[int]] = [set() for _ in range(first_gate)]  # By node: the inputs that it reads.
    for index, domain in enumerate(circuit.inputs):
        for literal in domain:
            dependencies[literal_rows[literal] >> 1].add(index)
    cone_size = 0
    for gate in circuit.gates + circuit.constraints:
        operands = {literal_rows[literal] >> 1 for term in gate.terms for literal in term}
        dependencies.append(set().union(*(dependencies[node] for node in operands)))
        cone_size += len(dependencies[-1])
        yield _CONE_COST_PER_GATE + _CONE_COST_PER_INPUT * len(dependencies[-1])
        if cone_size > _MAX_CONE_NODES:
            raise MethodAbortedError(
                f"the fan-out cones of the inputs have more than {_MAX_CONE_NODES} gates in all"
            )
    inputs = np.fromiter(itertools.chain.from_iterable(dependencies[first_gate:]), np.int64)
    nodes = first_gate + expand_row_indices(
        compute_offsets([len(indices) for indices in dependencies[first_gate:]])
    )
    return group_by_key(inputs, nodes, len(circuit.inputs))


def _choose_cost_unit(penalties: Floats) -> float:
    """Return a large unit of which all `penalties` are nearly multiples. Each halving adds a bit plane."""
    if not len(penalties):
        return 1.0
    # Division by small integers finds the exact unit of a few distinct weights, such as J and 1.5 J.
    divisors = itertools.chain((1, 2, 3), (2**exponent for exponent in itertools.count(2)))
    for unit in (
        float(np.quantile(penalties, _UNIT_QUANTILE, method="higher")) / divisor for divisor in divisors
    ):
        if not unit or penalties.sum() > _MAX_TOTAL_COST * unit:
            break
        errors = np.rint(penalties / unit) * unit - penalties
        if unit <= _MAX_COST_UNIT and math.fsum(errors**2) <= _MAX_SQUARED_ROUNDING_ERROR:
            return unit
    raise MethodAbortedError(f"the gates' log weights span more than {_MAX_TOTAL_COST} units of rounding")


def _estimate_level_cost(netlist: Netlist, log_priors: Floats) -> float:
    cone_nodes, has_cost = netlist.cone_nodes, netlist.costs != 0
    operand_count = np.diff(netlist.gate_offsets)[cone_nodes].sum()
    cone_bits = netlist.delta_bits[
        expand_row_indices(netlist.cone_offsets), netlist.energy_indices[cone_nodes]
    ]
    plane_count = (cone_bits + 2)[has_cost[cone_nodes]].sum()
    plane_count += netlist.energy_bits[netlist.energy_indices[has_cost]].sum()
    variate_count = (netlist.delta_bits + 1).sum() + np.count_nonzero(log_priors) / 2
    node_count = len(cone_nodes) + len(netlist.state_rows)
    return float(
        _COST_PER_OPERAND * operand_count
        + _COST_PER_PLANE * plane_count
        + _COST_PER_VARIATE * variate_count
        + _COST_PER_NODE * node_count
        + _COST_PER_LEVEL
    )
