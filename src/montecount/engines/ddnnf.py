"""A decision-DNNF, in which each node is the sum of two products, and its evaluation (Darwiche, 2003)."""

import functools
import math
from typing import NamedTuple

import numpy as np

from montecount.core.exact_number import UNIT_ROUNDOFF, ExactNumber
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, FloatRows, Floats, Indices, Words, to_signed
from montecount.numerics.modular import PRIME_BATCH_SIZE, PRIME_BITS, combine_residues, get_primes
from montecount.numerics.random import sample_uniform, seed_generator

_MIN_PROBABILITY = 1e-300  # Keeps a positive probability from underflowing to zero.
_MIN_LOG = -1e300  # Replaces -inf in a subtrahend, which avoids NaN.
# A value is a mantissa times a power of _BASE. Unlike a logarithm, it is equally precise at any size.
_BASE_BITS = 256
_BASE = 2.0**_BASE_BITS
_MAX_MANTISSA = 2.0 ** (_BASE_BITS // 2)
_LOG_BASE = _BASE_BITS * math.log(2)


class DecisionDNNF(NamedTuple):
    """Edges index an array of values: literals, free variables, then nodes. The root is the last node."""

    edges: Indices
    branch_offsets: Indices  # Node n has branches 2n and 2n + 1.
    variable_count: int  # Includes variable 0, whose negation is the constant false.


class WeightedDNNF:
    """A decision-DNNF evaluated under one set of weights."""

    def __init__(self, ddnnf: DecisionDNNF, log_weights: FloatRows) -> None:
        """Evaluate `ddnnf`. `log_weights` is as in `Formula`; rows of existential variables are ignored."""
        self._ddnnf = ddnnf
        variable_count = ddnnf.variable_count
        self._leaf_logs = np.append(log_weights, np.logaddexp(log_weights[:, 0], log_weights[:, 1]))
        self._leaf_logs[:2] = 0.0, -math.inf
        exponents = np.where(self._leaf_logs > -math.inf, np.rint(self._leaf_logs / _LOG_BASE), 0.0)
        self._values = np.empty((3 * variable_count + len(ddnnf.branch_offsets) // 2, 2))
        self._values[: 3 * variable_count, 0] = np.exp(self._leaf_logs - exponents * _LOG_BASE)
        self._values[: 3 * variable_count, 1] = exponents
        self._branch_values = np.empty((len(ddnnf.branch_offsets) - 1, 2))
        _evaluate_nodes(ddnnf, self._values, self._branch_values)
        self.log_count = float(_compute_logs(self._values[-1:])[0])

    def get_count(self) -> ExactNumber:
        """Return the count, with its error bound."""
        error = bound_weight_error(self._leaf_logs[: 2 * self._ddnnf.variable_count].reshape(-1, 2))
        mantissa, exponent = self._values[-1].tolist()
        return ExactNumber.from_scaled(mantissa, _BASE_BITS * int(exponent), error)

    def compute_integer_count(self) -> int:
        """Return the exact count under weights of 0 and 1, by the Chinese remainder theorem if necessary."""
        if (integer := self.get_count().round_to_integer()) is not None:
            return integer
        ddnnf = self._ddnnf
        results: list[tuple[int, int]] = []
        leaves = np.rint(np.exp(self._leaf_logs)).astype(np.uint32)
        residues = np.empty((len(self._values), PRIME_BATCH_SIZE), np.uint32)
        for batch in range(math.ceil((self.log_count / math.log(2) + 2) / PRIME_BITS / PRIME_BATCH_SIZE)):
            primes = get_primes(batch)
            montgomery = np.array(
                [[(value << 32) % prime for prime in primes] for value in range(3)], np.uint32
            )
            residues[: len(leaves)] = montgomery[leaves]
            inverses = [pow(-prime, -1, 1 << 32) for prime in primes]
            _evaluate_modulo(ddnnf, residues.ravel(), *np.array([primes, inverses], np.uint32))
            for prime, residue in zip(primes, residues[-1].tolist(), strict=True):
                results.append((residue * pow(1 << 32, -1, prime), prime))
        return combine_residues(results)

    def compute_marginals(self) -> Floats:
        """Return the probability that each variable is true, which is never rounded to 0 or 1."""
        flows = np.zeros(len(self._log_values))
        variable_count = self._ddnnf.variable_count
        flows[-1] = 1.0
        _propagate_flows(self._ddnnf, self._log_values, self._branch_logs, flows)
        free_flows = flows[2 * variable_count : 3 * variable_count, None]
        literal_logs = self._log_values[: 2 * variable_count].reshape(-1, 2)
        probabilities = np.exp(
            literal_logs
            - np.maximum(self._log_values[2 * variable_count : 3 * variable_count, None], _MIN_LOG)
        )
        is_possible = (free_flows > 0) & (literal_logs > -math.inf)
        true_flows, false_flows = (
            flows[: 2 * variable_count].reshape(-1, 2)
            + is_possible * np.maximum(free_flows * probabilities, _MIN_PROBABILITY)
        ).T
        return np.minimum(
            true_flows / np.maximum(true_flows + false_flows, _MIN_PROBABILITY),
            np.where(false_flows > 0, np.nextafter(1, 0), 1),
        )

    def sample_models(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `sample_count` models as rows indexed by variable. Existential variables are false."""
        variable_count = self._ddnnf.variable_count
        rows = np.zeros((sample_count, variable_count), np.uint8)
        _sample_models(
            self._ddnnf,
            self._probabilities,
            seed_generator(rng),
            np.empty(variable_count + 1, np.uint32),
            rows,
        )
        return rows.view(bool)

    @functools.cached_property
    def _log_values(self) -> Floats:
        return np.append(self._leaf_logs, _compute_logs(self._values[len(self._leaf_logs) :]))

    @functools.cached_property
    def _branch_logs(self) -> Floats:
        return _compute_logs(self._branch_values)

    @functools.cached_property
    def _probabilities(self) -> Floats:
        """The probability of true for each variable, then of the first branch for each node."""
        variable_count = self._ddnnf.variable_count
        first_logs = np.append(self._log_values[: 2 * variable_count : 2], self._branch_logs[::2])
        return np.exp(first_logs - np.maximum(self._log_values[2 * variable_count :], _MIN_LOG))


def bound_weight_error(log_weights: FloatRows) -> float:
    """Bound a count's relative error: each variable adds that of its weight, one sum and two products."""
    log_magnitudes = np.abs(np.where(log_weights > -math.inf, log_weights, 0.0))
    return UNIT_ROUNDOFF * (
        8 * len(log_magnitudes) + 5 * float(np.maximum(log_magnitudes[:, 0], log_magnitudes[:, 1]).sum())
    )


def _compute_logs(values: FloatRows) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(values[:, 0]) + _LOG_BASE * values[:, 1]


@helper
def _normalize_value(mantissa: float, exponent: float) -> tuple[float, float]:
    if mantissa > _MAX_MANTISSA:
        return mantissa / _BASE, exponent + 1
    if 0 < mantissa < 1 / _MAX_MANTISSA:
        return mantissa * _BASE, exponent - 1
    return mantissa, exponent


@kernel
def _evaluate_nodes(ddnnf: DecisionDNNF, values: FloatRows, branch_values: FloatRows) -> None:
    """Fill `branch_values`, and the nodes' rows of `values`, with mantissas and exponents."""
    for branch in range(len(branch_values)):
        mantissa, exponent = 1.0, 0.0
        for edge in ddnnf.edges[ddnnf.branch_offsets[branch] : ddnnf.branch_offsets[branch + 1]]:
            mantissa, exponent = _normalize_value(mantissa * values[edge, 0], exponent + values[edge, 1])
        branch_values[branch, 0], branch_values[branch, 1] = mantissa, exponent
        if branch & 1:
            other, other_exponent = branch_values[branch - 1, 0], branch_values[branch - 1, 1]
            if not mantissa or (other and other_exponent > exponent):
                mantissa, exponent, other, other_exponent = other, other_exponent, mantissa, exponent
            if other_exponent >= exponent - 1:  # A smaller term is lost to rounding.
                mantissa += other if other_exponent == exponent else other / _BASE
            node = 3 * ddnnf.variable_count + branch // 2
            values[node, 0], values[node, 1] = _normalize_value(mantissa, exponent)


@kernel
def _evaluate_modulo(ddnnf: DecisionDNNF, residues: Indices, primes: Indices, inverses: Indices) -> None:
    """Evaluate modulo `primes`, in Montgomery form. The row of free variable 0 is scratch space."""
    lane_count = np.uint64(len(primes))
    shift = np.uint64(32)
    product = residues[2 * ddnnf.variable_count * len(primes) :][: len(primes)]
    for branch in range(len(ddnnf.branch_offsets) - 1):
        edges = ddnnf.edges[ddnnf.branch_offsets[branch] : ddnnf.branch_offsets[branch + 1]]
        factor = residues[lane_count * (edges[-1] if len(edges) else np.uint32(0)) :]
        for lane in range(len(primes)):
            product[lane] = factor[lane]
        for edge in edges[:-1]:
            factor = residues[lane_count * edge :]
            if factor[0] == residues[0] and edge < 2 * ddnnf.variable_count:  # A literal of weight 1.
                continue
            for lane in range(len(primes)):
                wide_product = np.uint64(product[lane]) * np.uint64(factor[lane])
                multiple = np.uint64(np.uint32(np.uint32(wide_product) * inverses[lane]))
                reduced = np.uint32((wide_product + multiple * np.uint64(primes[lane])) >> shift)
                product[lane] = min(reduced, np.uint32(reduced - primes[lane]))
        total = residues[(3 * ddnnf.variable_count + branch // 2) * len(primes) :]
        for lane in range(len(primes)):
            unreduced_sum = np.uint32(product[lane] + (total[lane] if branch & 1 else np.uint32(0)))
            total[lane] = min(unreduced_sum, np.uint32(unreduced_sum - primes[lane]))


@kernel
def _propagate_flows(ddnnf: DecisionDNNF, log_values: Floats, branch_logs: Floats, flows: Floats) -> None:
    """Fill `flows` top-down with the fraction of the count that passes through each node and leaf."""
    for branch in range(len(branch_logs) - 1, -1, -1):
        node = 3 * ddnnf.variable_count + branch // 2
        if flows[node] and branch_logs[branch] > -math.inf:
            flow = max(flows[node] * math.exp(branch_logs[branch] - log_values[node]), _MIN_PROBABILITY)
            for edge in ddnnf.edges[ddnnf.branch_offsets[branch] : ddnnf.branch_offsets[branch + 1]]:
                flows[edge] += flow


@kernel
def _sample_models(
    ddnnf: DecisionDNNF, probabilities: Floats, random_state: Words, stack: Indices, rows: ByteRows
) -> None:
    """Fill each of `rows` with a model, by a random descent from the root."""
    variable_count = ddnnf.variable_count
    for row in rows:
        stack[0] = len(ddnnf.branch_offsets) // 2 - 1
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = to_signed(stack[stack_size])
            branch = 2 * node + (sample_uniform(random_state) >= probabilities[variable_count + node])
            for edge in ddnnf.edges[ddnnf.branch_offsets[branch] : ddnnf.branch_offsets[branch + 1]]:
                if edge < 2 * variable_count:
                    row[edge >> 1] = ~edge & 1
                elif edge < 3 * variable_count:
                    row[edge - 2 * variable_count] = (
                        sample_uniform(random_state) < probabilities[edge - 2 * variable_count]
                    )
                else:
                    stack[stack_size] = edge - 3 * variable_count
                    stack_size += 1
