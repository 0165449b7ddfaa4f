"""Mathematical functions as LLVM IR, for scalars and vectors of float32 and float64.

A function gives the same bits at every vector width, and is safe on any value in any lane. Subnormal
arguments and results count as zero. `docs/accuracy.md` has the measured errors.
"""

from collections.abc import Callable, Sequence
from functools import partial

from gradpipe.cpu import ir
from gradpipe.cpu.maths import arithmetic, exponential, gamma, gaussian, power, random, trigonometric
from gradpipe.cpu.maths.emitter import Emitter
from gradpipe.cpu.maths.formats import DOUBLE, SINGLE
from gradpipe.cpu.maths.lanes import FLOAT_TYPES, Real, Word

__all__ = ["FUNCTIONS", "emit"]

Formula = Callable[..., Real]

# Short formulas go in the caller's loop, where they share work with their derivatives.
INLINE: dict[str, Formula] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log1p": exponential.log1p,
    "log2": exponential.log2,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "tanh_slope": exponential.tanh_slope,
    "asinh": exponential.asinh,
    "acosh": exponential.acosh,
    "atanh": exponential.atanh,
    "sigmoid": exponential.sigmoid,
    "sigmoid_slope": exponential.sigmoid_slope,
    "softplus": exponential.softplus,
    "logaddexp": exponential.logaddexp,
    "gap": exponential.gap,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "erf": gaussian.erf,
    "hypot": arithmetic.hypot,
    "mod": arithmetic.mod,
    "floordiv": arithmetic.floordiv,
}
# Long ones are compiled once a module, however often they are called.
OUTLINED: dict[str, Formula] = {
    "pow": power.power,
    "log10": power.log10,
    "erfc": gaussian.erfc,
    "erfcx": gaussian.erfcx,
    "erfinv": gaussian.erfinv,
    "log_ndtr": gaussian.log_ndtr,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    **{f"polygamma{order}": partial(gamma.polygamma, order) for order in gamma.POLYGAMMA},
}
RANDOM = {
    f"{draw.__name__}_float{format.bits}": (draw, format)
    for draw in (random.uniform, random.normal)
    for format in (SINGLE, DOUBLE)
}
FUNCTIONS = frozenset({*INLINE, *OUTLINED, *RANDOM})


def emit(
    builder: ir.Builder, name: str, args: Sequence[ir.Value], features: frozenset[str], is_common: bool = False
) -> ir.Value:
    """Emits `name(*args)` for a processor with these features. The builder may end up in a new block.

    A function that `is_common` in the program is called, however short, since each copy takes time to compile.
    """
    type = args[0].type
    emitter = Emitter(builder, type.lanes or None, features)
    if name in INLINE and not is_common:
        return _expand(INLINE[name], emitter, *args)
    if formula := OUTLINED.get(name) or INLINE.get(name):
        return emitter.call_outlined(name, type, args, partial(_expand, formula))
    draw, format = RANDOM[name]
    return emitter.call_outlined(
        name, emitter.type_of(FLOAT_TYPES[format]), args, partial(_expand, partial(draw, format))
    )


def _expand(formula: Formula, emitter: Emitter, *args: ir.Value) -> ir.Value:
    kind = Word if args[0].type.is_integer else Real
    return formula(*(kind(emitter, arg) for arg in args)).value
