"""The 512 bits of a `Lanes` value, read as sixteen single-precision floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from montecount.numerics.simd import VECTOR_WORDS

FLOAT_LANE_COUNT = 2 * VECTOR_WORDS
FLOAT_SIGN_MASK = -(1 << 63) | 1 << 31  # Broadcast to all words, it selects every float's sign bit.

_VECTOR = ir.VectorType(ir.FloatType(), FLOAT_LANE_COUNT)


@intrinsic
def add_product(_: Any, total: Any, lanes: Any, factor: Any) -> Any:
    """Return `total + lanes * factor`, for a scalar `factor`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), values[2], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), FLOAT_LANE_COUNT)(None))
        product = builder.fmul(builder.bitcast(values[1], _VECTOR), factors, flags=["contract"])
        result = builder.fadd(builder.bitcast(values[0], _VECTOR), product, flags=["contract"])
        return builder.bitcast(result, values[0].type)

    return total(total, lanes, types.float32), generate_code
