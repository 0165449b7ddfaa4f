"""Many Fourier transforms whose length is a power of two, as plain loops. Vectors go across the transforms.

This is Stockham's algorithm, whose stages need no reordering. They have radix 4, and an odd one out radix 2.
"""

from collections.abc import Sequence
from math import pi

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Carry, For, Loop, Store, index_over, nest

FEWEST_TRANSFORMS = 16  # to fill a vector
LENGTHS = 4, 4096  # a vector of longer ones leaves the cache
Pair = tuple[Expr, Expr]
PARTS = build.const(0), build.const(1)


def suits(shape: Sequence[Expr], axes: int) -> Expr:
    tests = []
    for axis in range(len(shape) - axes, len(shape)):
        n, others = shape[axis], build.product([*shape[:axis], *shape[axis + 1 :]])
        tests += [build.equal(n & (n - 1), 0), n >= LENGTHS[0], n <= LENGTHS[1], others >= FEWEST_TRANSFORMS]
    return build.all_of(tests)


def transform(x: Tensor, y: Tensor, axes: int, is_inverse: bool) -> Block:
    """The inverse is the same transform with the parts exchanged."""
    tensors = [x, *(Tensor("partial", x.dtype, x.shape, y.stage) for _ in range(axes - 1)), y]
    parts = PARTS[::-1] if is_inverse else PARTS
    return tuple(s for k in range(axes) for s in along(tensors[k], tensors[k + 1], len(x.shape) - 2 - k, parts))


def along(x: Tensor, y: Tensor, axis: int, parts: Sequence[Expr]) -> Block:
    shape = list(x.shape[1:])
    n = shape.pop(axis)
    line, (k,), (j,) = index_over(shape), index_over([n]), index_over([n // 4])

    def buffers(name: str) -> list[Tensor]:
        return [Tensor(f"{name}_{part}", x.dtype, (n,), y.stage) for part in ("re", "im")]

    def place(part: Expr, position: Expr) -> tuple[Expr, ...]:
        return (part, *line[:axis], position, *line[axis:])

    roots, old, new = buffers("root"), buffers("line"), buffers("next")
    angle = build.cast(k, FLOAT64) * (-2 * pi) / build.cast(n, FLOAT64)
    table = [
        Store(root, (k,), build.cast(build.apply(f, angle), x.dtype))
        for root, f in zip(roots, ("cos", "sin"), strict=True)
    ]

    bits = build.cast(build.apply("log2", build.cast(n, FLOAT32) + 0.5), INT)
    stage = build.loop_var("stage", 0, bits // 2)
    stride = build.apply("shl", 1, 2 * stage)
    first = j & -stride
    stores = []
    for r, value in enumerate(butterfly(*((old[0][j + r * (n // 4)], old[1][j + r * (n // 4)]) for r in range(4)))):
        turned = times(value, (roots[0][r * first], roots[1][r * first])) if r else value
        stores += [Store(tensor, (j + 3 * first + r * stride,), part) for tensor, part in zip(new, turned, strict=True)]
    carries = tuple(map(Carry, old, new))
    stages = Loop(stage, build.const(0), bits // 2, nest([j], [n // 4], *stores), tuple(new), carries=carries)

    (h,), half = index_over([n // 2]), n // 2
    loads = [Store(tensor, (k,), x[place(part, k)]) for tensor, part in zip(old, parts, strict=True)]
    results = []
    for tensor, part in zip(old, parts, strict=True):
        low, high, is_done = tensor[h], tensor[h + half], build.equal(bits % 2, 0)
        results.append(Store(y, place(part, h), build.select(is_done, low, low + high)))
        results.append(Store(y, place(part, h + half), build.select(is_done, high, low - high)))
    body = (*nest([k], [n], *loads), stages, *nest([h], [half], *results))
    each_line = For(line[-1], build.const(0), shape[-1], body, tuple(old))
    return (*nest([k], [n], *table), *nest(line[:-1], shape[:-1], each_line))


def butterfly(a: Pair, b: Pair, c: Pair, d: Pair) -> list[Pair]:
    """The transform of four points."""
    even, odd = (a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])
    across, turned = (a[0] - c[0], a[1] - c[1]), (b[1] - d[1], d[0] - b[0])
    return [(p[0] + sign * q[0], p[1] + sign * q[1]) for sign in (1, -1) for p, q in ((even, odd), (across, turned))]


def times(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]
