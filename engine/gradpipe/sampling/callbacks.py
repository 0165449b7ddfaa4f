"""What the sampler calls, in native code: the log density and its gradient in unbounded coordinates, and each draw.

An unknown with one bound is that bound plus or minus exp(z), and one with two lies at sigmoid(z) between them.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

# Each chain has a CONTEXT. Its addresses are those of a `PinnedRun` and of the chain's own arrays.
ADDRESSES = "entry", "frame", "slots", "flags", "raised", "blocks", "lower", "upper", "point", "draws"
COUNTS = "notices", "inputs", "size", "density_is_single", "warmup", "length", "drawn", "is_stopped"
CONTEXT = np.dtype([(name, np.int64) for name in ADDRESSES + COUNTS])
# One for each input that is sampled: its memory, the number of the result that is its gradient, its part of the point.
BLOCK = np.dtype([(name, np.int64) for name in ("address", "result", "start", "count", "is_single")])
DIVERGENT, FAILED = 1, -1  # the sampler goes on after a positive code

DOUBLES, SIZE = types.CPointer(types.float64), types.uint64
CONTEXTS = types.CPointer(numba.from_dtype(CONTEXT))


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), emit


@intrinsic
def _call(typing: Any, address: Any, argument: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        kind = ir.FunctionType(ir.VoidType(), [args[1].type])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1]])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


@numba.njit(inline="always")
def _read(address: int, position: int, is_single: int) -> float:
    if is_single:
        return float(carray(_pointer(address), position + 1, np.float32)[position])
    return float(carray(_pointer(address), position + 1, np.float64)[position])


@numba.njit(inline="always", error_model="numpy")
def _bounded(z: float, lower: float, upper: float) -> tuple[float, float, float, float]:
    """The unknown, its slope by z, the logarithm of that slope's size, and the logarithm's own slope."""
    if lower == -math.inf and upper == math.inf:
        return z, 1.0, 0.0, 0.0
    if lower == -math.inf or upper == math.inf:
        slope = math.exp(z) if upper == math.inf else -math.exp(z)
        return (lower if upper == math.inf else upper) + slope, slope, z, 1.0
    decay = math.exp(-abs(z))
    share = decay / (1 + decay)  # from the nearer bound, where it is accurate
    offset, skew = (upper - lower) * share, math.copysign(1 - 2 * share, -z)
    return (lower + offset if z < 0 else upper - offset), offset * (1 - share), -abs(z) - 2 * math.log1p(decay), skew


@numba.cfunc(types.int64(SIZE, DOUBLES, DOUBLES, DOUBLES, CONTEXTS), cache=True, error_model="numpy")
def log_density(dimension: int, position: Any, gradient: Any, density: Any, contexts: Any) -> int:
    context = carray(contexts, 1)[0]
    if context.is_stopped:
        return FAILED
    lower, upper = (
        carray(_pointer(context.lower), context.size, np.float64),
        carray(_pointer(context.upper), context.size, np.float64),
    )
    point, blocks = (
        carray(_pointer(context.point), (3, context.size), np.float64),
        carray(_pointer(context.blocks), context.inputs, BLOCK),
    )
    total, free = 0.0, 0
    for block in blocks:
        for k in range(block.start, block.start + block.count):
            if lower[k] < upper[k]:
                point[0, k], point[1, k], stretch, point[2, k] = _bounded(position[free], lower[k], upper[k])
                total, free = total + stretch, free + 1
            if block.is_single:
                carray(_pointer(block.address), block.count, np.float32)[k - block.start] = point[0, k]
            else:
                carray(_pointer(block.address), block.count, np.float64)[k - block.start] = point[0, k]

    _call(context.entry, context.frame)
    if carray(_pointer(context.frame), 1, np.int64)[0]:
        return FAILED

    slots = carray(_pointer(context.slots), 2 * blocks[-1].result + 1, np.int64)
    density[0] = total = total + _read(slots[0], 0, context.density_is_single)
    free = 0
    for block in blocks:
        for k in range(block.start, block.start + block.count):
            if lower[k] < upper[k]:
                gradient[free] = (
                    _read(slots[2 * block.result], k - block.start, block.is_single) * point[1, k] + point[2, k]
                )
                total, free = total + 0 * gradient[free], free + 1
    if not math.isfinite(total):
        return DIVERGENT
    if context.drawn >= context.warmup:
        for k in range(context.notices):
            carray(_pointer(context.raised), k + 1, np.int64)[k] |= carray(_pointer(context.flags), k + 1, np.int64)[k]
    return 0


@numba.cfunc(types.int64(SIZE, SIZE, DOUBLES, DOUBLES, CONTEXTS), cache=True, error_model="numpy")
def record(dimension: int, outputs: int, position: Any, output: Any, contexts: Any) -> int:
    """Counts a draw, and keeps it if the warm-up is over. The sampler's own trace gets only a 0."""
    context = carray(contexts, 1)[0]
    lower, upper = (
        carray(_pointer(context.lower), context.size, np.float64),
        carray(_pointer(context.upper), context.size, np.float64),
    )
    draws, row, free = (
        carray(_pointer(context.draws), (context.length, context.size), np.float64),
        context.drawn - context.warmup,
        0,
    )
    for k in range(context.size if 0 <= row < context.length else 0):
        draws[row, k] = _bounded(position[free], lower[k], upper[k])[0] if lower[k] < upper[k] else lower[k]
        free += lower[k] < upper[k]
    context.drawn += 1
    output[0] = 0
    return 0
