"""512 Boolean lanes as one value inside a kernel, so that one instruction updates 512 particles.

The type is an LLVM vector, which each processor lowers to the widest registers that it has. Loops over
words would leave that to the vectorizer, which keeps short loops scalar and their totals in memory.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from montecount.jit.decorators import helper
from montecount.jit.numba_internals import emit_bounds_check
from montecount.numerics.arrays import Words

VECTOR_WORDS = 8
LANE_COUNT = 64 * VECTOR_WORDS
Lanes = Any  # Values of this type exist only in compiled code.

_VECTOR = ir.VectorType(ir.IntType(64), VECTOR_WORDS)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def allocate_aligned_words(word_count: int) -> Words:
    """Return zeros that start on a cache line. A load that straddles two lines takes twice as long."""
    words = np.zeros(word_count + VECTOR_WORDS, np.uint64)
    offset = -(words.ctypes.data // 8) % VECTOR_WORDS
    return words[offset : offset + word_count]


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    words = context.make_array(signature.args[0])(context, builder, values[0])
    for word in (0, VECTOR_WORDS - 1):
        emit_bounds_check(context, builder, builder.add(values[1], values[1].type(word)), words.nitems)
    return builder.bitcast(builder.gep(words.data, [values[1]]), _VECTOR.as_pointer())


def _emit_broadcast(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), word, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), VECTOR_WORDS)(None))


@intrinsic
def load_lanes(_: Any, words: Any, index: Any) -> Any:
    """Return the lanes that start at `words[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=8)

    return _LANES(words, types.int64), generate_code


@intrinsic
def store_lanes(_: Any, words: Any, index: Any, lanes: Any) -> Any:
    """Write `lanes` to the words that start at `words[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=8)

    return types.void(words, types.int64, _LANES), generate_code


@intrinsic
def broadcast_word(_: Any, word: Any) -> Any:
    """Return `word` in every 64 lanes: 0 is false in all of them, and -1 true."""
    return _LANES(types.int64), lambda context, builder, signature, values: _emit_broadcast(
        builder, values[0]
    )


def _define_operator(operation: Callable[..., Any], instruction: str, right: Any) -> None:
    @intrinsic
    def apply_instruction(_: Any, a: Any, b: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            second = values[1] if right == _LANES else _emit_broadcast(builder, values[1])
            return getattr(builder, instruction)(values[0], second)

        return _LANES(_LANES, right), generate_code

    @overload(operation, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply_instruction(a, b)) if a == _LANES else None


for _name in ("and_", "or_", "xor"):
    _define_operator(getattr(operator, _name), _name, _LANES)
    _define_operator(getattr(operator, f"i{_name.strip('_')}"), _name, _LANES)
_define_operator(operator.add, "add", _LANES)
_define_operator(operator.lshift, "shl", types.int64)
_define_operator(operator.rshift, "lshr", types.int64)


@helper
def negate_lanes(lanes: Lanes) -> Lanes:
    return lanes ^ broadcast_word(-1)


@helper
def compute_majority(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return the carry of a full adder."""
    return (a & b) | (c & (a | b))


@helper
def sample_fair_lanes(random_state: Words) -> Lanes:
    """Return fair bits from SFC64 (Doty-Humphrey). `random_state` holds one generator for each word."""
    a = load_lanes(random_state, 0)
    b = load_lanes(random_state, VECTOR_WORDS)
    c = load_lanes(random_state, 2 * VECTOR_WORDS)
    counter = load_lanes(random_state, 3 * VECTOR_WORDS)
    output = a + b + counter
    store_lanes(random_state, 0, b ^ (b >> 11))
    store_lanes(random_state, VECTOR_WORDS, c + (c << 3))
    store_lanes(random_state, 2 * VECTOR_WORDS, ((c << 24) | (c >> 40)) + output)
    store_lanes(random_state, 3 * VECTOR_WORDS, counter + broadcast_word(1))
    return output


@helper
def sample_biased_lanes(random_state: Words, probability: float, dither: float) -> Lanes:
    """Return lanes that are each true with exactly `probability`, given a uniform `dither`.

    The probability is rounded at random to a multiple of 1/256, whose binary digits say how to combine fair
    bits.
    """
    threshold = int(256 * probability + dither)
    lanes = broadcast_word(0)
    if threshold:
        for bit in range(8):
            lanes = compute_majority(
                lanes, sample_fair_lanes(random_state), broadcast_word(-(threshold >> bit & 1))
            )
    return lanes | broadcast_word(-(threshold >> 8))
