"""What generated source may call, in plain Python: for the host's plan and for the simulator.

`intrinsics` defines the same names for a device. Integers here are Python's, so whatever may wrap says so.
"""

import operator
from collections.abc import Callable
from functools import cache
from math import inf, nan
from threading import Lock
from typing import Any

import numpy as np

from gradpipe.ir.dtypes import BOOL, DTYPES, FLOATS, INT, convert
from gradpipe.ir.operators import OPERATORS, special

# The functions of floats that come from libdevice, and their names there for float64 and float32.
LIBRARY = {
    **{
        name: (name, f"{name}f")
        for names in (
            ("sqrt", "floor", "ceil", "fma", "fmod", "pow", "exp", "expm1", "log", "log1p", "log2", "log10"),
            ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
            ("hypot", "lgamma", "erf", "erfc", "erfcx", "erfinv", "normcdfinv"),
        )
        for name in names
    },
    "abs": ("fabs", "fabsf"),
    "round": ("rint", "rintf"),
    "mul": ("dmul_rn", "fmul_rn"),  # unlike `*`, never fused with a sum
    "truncate": ("double2ll_rz", "float2ll_rz"),
}
COMBINERS = ("add", "mul", "min", "max")

_atomically = Lock()


def atomic(combine: str) -> Callable[..., None]:
    def update(array: Any, offset: int, value: Any) -> None:
        with _atomically:
            old = array[offset]
            array[offset] = OPERATORS[combine].value(old, type(old)(value))

    return update


def claim(status: Any, number: int) -> bool:
    """Record a fault unless there is one already, and say whether this one was recorded."""
    with _atomically:
        if is_first := bool(status[0] == 0):
            status[0] = number
        return is_first


def fma(x: Any, y: Any, z: Any) -> Any:
    return np.longdouble(x) * y + z


def rounded(function: Callable[..., Any], dtype: str) -> Callable[..., Any]:
    scalar = np.dtype(dtype).type
    return lambda *args: scalar(function(*map(np.float64, args)))


def wrapping(function: Callable[[int, int], int]) -> Callable[[int, int], Any]:
    return lambda x, y: convert(function(x, y), INT)


@cache
def namespace() -> dict[str, Any]:
    extra: dict[str, Callable[..., Any]] = {"fma": fma, "fmod": np.fmod, "normcdfinv": special("ndtri")}
    functions = {name: operator.value for name, operator in OPERATORS.items()} | extra
    return {
        **{dtype: np.dtype(dtype).type for dtype in DTYPES if dtype != BOOL},
        **{f"{name}_{t}": rounded(functions[name], t) for name in LIBRARY if name in functions for t in FLOATS},
        **{f"truncate_{dtype}": lambda x: convert(float(x), INT) for dtype in FLOATS},
        **{f"atomic_{combine}": atomic(combine) for combine in COMBINERS},
        "int64": int,
        "inf": inf,
        "nan": nan,
        "select": lambda condition, then, otherwise: then if condition else otherwise,
        "wrapping_add": wrapping(operator.add),
        "wrapping_mul": wrapping(operator.mul),
        "wrapping_shl": wrapping(operator.lshift),
        "pow": wrapping(lambda base, exponent: pow(base, max(exponent, 0), 2**64)),
        "unsigned_floordiv": operator.floordiv,
        "unsigned_mod": operator.mod,
        "fetch": operator.getitem,
        "claim": claim,
        "has_failed": lambda status: status[0] != 0,
    }


def define(source: str, name: str, names: dict[str, Any]) -> Callable[..., Any]:
    """The function of this name in generated source."""
    scope = dict(names)
    exec(compile(source, f"<gradpipe {name}>", "exec"), scope)
    function: Callable[..., Any] = scope[name]
    return function
