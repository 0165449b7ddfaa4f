"""What to write in place of a name from NumPy and its kin that the language lacks."""

import math
import re
from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module

from gradpipe.language.builtins import BUILTINS
from gradpipe.language.operations import OPERATIONS
from gradpipe.language.scopes import SHOWN_CHARACTERS, quoted

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
FUNCTIONS = frozenset(filter(str.isidentifier, (*OPERATIONS, *BUILTINS))) - {"and", "or", "not"}
MODULES = (
    "np",
    "numpy",
    "jnp",
    "jax",
    "lax",
    "torch",
    "F",
    "nn",
    "math",
    "cmath",
    "scipy",
    "sp",
    "linalg",
    "la",
    "fft",
)
# A name in one of these is a function of its own, and no misspelling of one of ours.
LIBRARIES = ("math", "cmath", "numpy", "numpy.linalg", "numpy.fft", "scipy.special", "scipy.linalg", "scipy.fft")
# fmt: off
SPELLINGS = {
    "a @ b": ("dot", "matmul", "mm", "bmm", "inner"), "sum(conj(a) * b)": ("vdot", "vecdot"),
    "einsum(...)": ("tensordot", "kron"), "max(a, b)": ("maximum",), "min(a, b)": ("minimum",),
    "clamp(x, lo, hi)": ("clip",), "abs(x)": ("absolute", "fabs"), "x ** y": ("pow", "power"),
    "x ** 2": ("square",), "1 / sqrt(x)": ("rsqrt",), "2 ** x": ("exp2",), "x % y": ("mod", "remainder"),
    "log(x)": ("ln",), "round(x)": ("rint", "around"), "conj(z)": ("conjugate",), "sigmoid(x)": ("expit", "logistic"),
    "x * sigmoid(x)": ("silu", "swish"), "-softplus(-x)": ("log_sigmoid", "logsigmoid"), "lgamma(x)": ("gammaln",),
    "softmax(-x)": ("softmin",), "log(p) - log1p(-p)": ("logit",), "not (isnan(x) or isinf(x))": ("isfinite",),
    **{f"a{name}(x)": (f"arc{name}",) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "atan2(y, x)": ("arctan2",), "the list itself, as in [a, b]": ("array", "asarray", "tensor"),
    "concatenate([a, b], axis=...)": ("concat", "cat", "hstack", "vstack", "append"), "eye(N)": ("identity",),
    "zeros(x.shape)": ("zeros_like",), "ones(x.shape)": ("ones_like",), "value * ones(shape)": ("full", "full_like"),
    "reshape(x, -1)": ("ravel", "flatten"),
    "x[:, None]": ("expand_dims", "unsqueeze"),
    "x[:, 0]": ("squeeze",), "None": ("newaxis",), "x[index]": ("take",), "x.shape": ("shape",), "x.size": ("size",),
    "transpose(x, axes)": ("swapaxes", "moveaxis", "permute"), "diag(a)": ("diagonal",), "mean(x)": ("average",),
    "a cast, such as float64(x)": ("astype", "float"), "int32(x) or int64(x)": ("int",),
    "logdet(a)": ("slogdet",), "eigh(a)[0]": ("eigvalsh",),
    "svd(a)[1]": ("svdvals",), "roll(x, N // 2)": ("fftshift",), "stop_gradient(x)": ("detach",),
    "a scan": ("cummax", "cummin", "logcumsumexp"), "arange(...)": ("range",),
}
# fmt: on
SPELLING_OF = {name: spelling for spelling, names in SPELLINGS.items() for name in names}


def for_function(name: str, own: Collection[str]) -> str:
    """`own` are the pipeline's functions and blocks."""
    if name in SPELLING_OF:
        return f"write {SPELLING_OF[name]}"
    is_another = any(hasattr(import_module(library), name) for library in LIBRARIES)
    alike = [f for f in (*own, *(() if is_another else FUNCTIONS)) if f in own or may_misspell(name, f)]
    if close := get_close_matches(name[:SHOWN_CHARACTERS], sorted(alike), n=1, cutoff=0.8):
        return f"did you mean {quoted(close[0])}?"
    return "it is not built in, and a function or block must be defined before the one that calls it"


def may_misspell(name: str, function: str) -> bool:
    """`elu` is not `relu`, nor `log3` `log`."""
    return name[0].lower() == function[0] and re.findall(r"\d+", name) == re.findall(r"\d+", function)


def for_attribute(module: str, name: str, is_called: bool) -> str:
    """`module` is the text before the dot, unless that is one of the pipeline's names."""
    if module.partition(".")[0] in MODULES:
        if name in FUNCTIONS or name in CONSTANTS:
            return f"there are no modules; drop the prefix, and write {name}{'(...)' * is_called}"
        return f"there are no modules, and no {quoted(name)}; {for_function(name, ())}"
    if name in FUNCTIONS:
        return f"there are no methods; write {name}(x) for x.{name}()"
    if name in SPELLING_OF and f".{name}" not in BUILTINS:
        return f"there are no methods; write {SPELLING_OF[name]}"
    return "the attributes are T, mT, shape, ndim, size, real and imag, and there are no methods"
