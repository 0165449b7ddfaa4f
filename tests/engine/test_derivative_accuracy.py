"""Every operator's first and second derivatives, compiled, against mpmath over the whole range of floats."""

from itertools import combinations_with_replacement

import mpmath as mp
import numpy as np
import pytest
from maths_reference import REFERENCES, Reference, erfcx, neighbours, polygamma, sample_arguments

from gradpipe.autodiff.linearize import Tangents
from gradpipe.autodiff.rules import RULES
from gradpipe.ir import build
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.operators import OPERATORS
from gradpipe.ir.statements import Parameter, Program, Store, index_over, nest
from gradpipe.passes.setting import Setting
from gradpipe.runtime.targets import cpu
from gradpipe.settings import EngineSettings

ULPS, ARGUMENT_ULPS = 64, 4
MARGIN = 2**6  # this near to underflow or overflow, a result may be 0 or inf
PIECEWISE_LINEAR = {"add", "sub", "neg", "mod", "abs", "min", "max", "relu", "clamp", "gap", "cast", "custom"}
SAMPLING = REFERENCES | {
    "sqrt": REFERENCES["log"],
    "xlogy": Reference(lambda x, y: x * mp.log(y), second=lambda x, random: abs(neighbours(x, random))),
    **dict.fromkeys(("mul", "chain"), Reference(mp.fmul, second=neighbours)),
    **dict.fromkeys(("div", "over"), Reference(mp.fdiv, second=neighbours)),
}


def exp(x):
    return mp.exp(max(-5000, min(x, 5000)))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def sigmoid_derivatives(x):
    slope, skew = sigmoid(x) * sigmoid(-x), -mp.tanh(max(-5000, min(x / 2, 5000)))
    return slope, slope * skew, slope * (1 - 6 * slope)


def tanh_derivatives(x):
    return [2 ** (order + 1) * each for order, each in enumerate(sigmoid_derivatives(2 * x), 1)]


def erfcx_derivatives(x):
    if x > 1e4:
        series = [(-1) ** k * mp.fac2(2 * k - 1) / 2**k / x ** (2 * k + 1) / mp.sqrt(mp.pi) for k in range(9)]
        return [sum(mp.ff(-2 * k - 1, n) * term for k, term in enumerate(series)) / x**n for n in (1, 2)]
    value = exp(x * x) * mp.erfc(max(x, -100)) if x < 0 else erfcx(x)
    slope = 2 * x * value - 2 / mp.sqrt(mp.pi)
    return slope, 2 * value + 2 * x * slope


def log_ndtr_derivatives(x):
    if x < -1e6:
        return -x - 1 / x, -1 + 1 / x**2 - 6 / x**4
    slope = mp.npdf(min(x, 100)) / mp.ncdf(min(x, 100))
    return slope, -slope * (x + slope)


def erfinv_derivatives(x):
    value = mp.erfinv(x)
    slope = mp.sqrt(mp.pi) / 2 * mp.exp(value**2)
    return slope, 2 * value * slope**2


def pow_derivatives(x, y):
    value, log = x**y, mp.log(x) if x > 0 else mp.nan
    return y * value / x, value * log, y * (y - 1) * value / x**2, value / x * (1 + y * log), value * log**2


def logaddexp_derivatives(x, y):
    curvature = sigmoid_derivatives(x - y)[0]
    return sigmoid(x - y), sigmoid(y - x), curvature, -curvature, curvature


def atan2_derivatives(y, x):
    square = x * x + y * y
    return x / square, -y / square, -2 * x * y / square**2, (y * y - x * x) / square**2, 2 * x * y / square**2


def hypot_derivatives(x, y):
    length = mp.hypot(x, y)
    return x / length, y / length, y * y / length**3, -x * y / length**3, x * x / length**3


def gamma_derivatives(order):
    return lambda x: (polygamma(order, x), polygamma(order + 1, x))


# The first derivatives, and then the upper triangle of the second.
EXACT = {
    **dict.fromkeys(("mul", "chain"), lambda x, y: (y, x, 0, 1, 0)),
    **dict.fromkeys(("div", "over"), lambda x, y: (1 / y, -x / y**2, 0, -1 / y**2, 2 * x / y**3)),
    "pow": pow_derivatives,
    "sqrt": lambda x: (x**-0.5 / 2, -(x**-1.5) / 4),
    "hypot": hypot_derivatives,
    **dict.fromkeys(("exp", "expm1"), lambda x: (exp(x), exp(x))),
    "log": lambda x: (1 / x, -1 / x**2),
    "log1p": lambda x: (1 / (1 + x), -1 / (1 + x) ** 2),
    "log2": lambda x: (1 / x / mp.ln2, -1 / x**2 / mp.ln2),
    "log10": lambda x: (1 / x / mp.ln10, -1 / x**2 / mp.ln10),
    "xlogy": lambda x, y: (mp.log(y), x / y, 0, 1 / y, -x / y**2),
    "sin": lambda x: (mp.cos(x), -mp.sin(x)),
    "cos": lambda x: (-mp.sin(x), -mp.cos(x)),
    "tan": lambda x: (mp.sec(x) ** 2, 2 * mp.tan(x) * mp.sec(x) ** 2),
    "asin": lambda x: ((1 - x * x) ** -0.5, x * (1 - x * x) ** -1.5),
    "acos": lambda x: (-((1 - x * x) ** -0.5), -x * (1 - x * x) ** -1.5),
    "atan": lambda x: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
    "atan2": atan2_derivatives,
    "sinh": lambda x: ((exp(x) + exp(-x)) / 2, REFERENCES["sinh"].exact(x)),
    "cosh": lambda x: (REFERENCES["sinh"].exact(x), (exp(x) + exp(-x)) / 2),
    "tanh": lambda x: tanh_derivatives(x)[:2],
    "tanh_slope": lambda x: tanh_derivatives(x)[1:],
    "asinh": lambda x: ((1 + x * x) ** -0.5, -x * (1 + x * x) ** -1.5),
    "acosh": lambda x: ((x * x - 1) ** -0.5, -x * (x * x - 1) ** -1.5),
    "atanh": lambda x: (1 / (1 - x * x), 2 * x / (1 - x * x) ** 2),
    "sigmoid": lambda x: sigmoid_derivatives(x)[:2],
    "sigmoid_slope": lambda x: sigmoid_derivatives(x)[1:],
    "softplus": lambda x: (sigmoid(x), sigmoid(x) * sigmoid(-x)),
    "logaddexp": logaddexp_derivatives,
    "erf": lambda x: [2 / mp.sqrt(mp.pi) * exp(-x * x) * factor for factor in (1, -2 * x)],
    "erfc": lambda x: [2 / mp.sqrt(mp.pi) * exp(-x * x) * factor for factor in (-1, 2 * x)],
    "erfcx": erfcx_derivatives,
    "erfinv": erfinv_derivatives,
    "log_ndtr": log_ndtr_derivatives,
    "lgamma": gamma_derivatives(0),
    "digamma": gamma_derivatives(1),
    **{f"polygamma{order}": gamma_derivatives(order + 1) for order in (1, 2, 3)},
}


def compiled_derivatives(name, arguments, orders):
    """The derivatives by each tuple of operands in `orders`."""
    dtype, size = str(arguments[0].dtype), Var("N")
    inputs = [Tensor(f"x{k}", dtype, (size,)) for k in range(len(arguments))]
    ones, index = Tensor("ones", dtype, (size,)), index_over((size,))
    stores = []
    for operands in orders:
        value = build.apply(name, *(x[index] for x in inputs))
        for operand in operands:
            tangent = Tangents({inputs[operand]: ones}).of(value)
            value = build.const(0, dtype) if tangent is None else tangent
        stores.append(Store(Tensor("derivative", dtype, (size,)), index, value))
    parameters = tuple(Parameter(x, (Var("same") if k else size,)) for k, x in enumerate([*inputs, ones]))
    body = tuple(statement for store in stores for statement in nest(index, (size,), store))
    program, target = Program(parameters, body, tuple(store.tensor for store in stores)), cpu()
    artifact = target.build(target.schedule(program, Setting(target.machine, {})), careful=True)
    return target.load(artifact, EngineSettings())([*arguments, np.ones_like(arguments[0])])[0]


def is_close(actual, exact, uncertainty, info):
    if abs(exact) > float(info.max) / MARGIN:
        return actual * mp.sign(exact) > float(info.max) / MARGIN / 2
    return abs(actual - exact) <= ULPS * float(info.eps) * abs(exact) + uncertainty + MARGIN * float(info.tiny)


def test_every_rule_is_swept():
    assert EXACT.keys() ^ PIECEWISE_LINEAR == RULES.keys()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
@mp.workprec(200)
def test_derivatives_are_exact_for_arguments_a_few_ulps_away(name, dtype):
    info, operands = np.finfo(dtype), range(OPERATORS[name].arity)
    arguments = sample_arguments(SAMPLING[name], dtype, 400 if operands[1:] else 120)
    orders = [*combinations_with_replacement(operands, 1), *combinations_with_replacement(operands, 2)]
    results = compiled_derivatives(name, arguments, orders)

    wrong = []
    for position, point in enumerate(zip(*(map(mp.mpf, x.tolist()) for x in arguments), strict=True)):
        if max(map(abs, [*point, SAMPLING[name].exact(*point)])) > float(info.max) / MARGIN:
            continue
        # A negative base has no power at a neighbouring exponent.
        moved = operands[:1] if name == "pow" and point[0] < 0 else operands
        nearby = [
            EXACT[name](*(x * (1 - mp.mpf(float(info.eps)) * (k == j)) for k, x in enumerate(point))) for j in moved
        ]
        for order, result, exact, *near in zip(orders, results, EXACT[name](*point), *nearby, strict=True):
            uncertainty = ARGUMENT_ULPS * sum(abs(each - exact) for each in near)
            if name == "pow":  # a power that underflows is 0, and so is its product with y^2 or log(x)^2
                uncertainty += float(info.tiny) * max(abs(point[1]), abs(mp.log(abs(point[0])))) ** 2
            if not mp.isnan(exact) and not is_close(float(result[position]), exact, uncertainty, info):
                wrong.append(f"{order} at {list(map(float, point))}: {result[position]}, not {mp.nstr(exact, 9)}")
    assert not wrong, "\n".join([f"{len(wrong)} wrong", *wrong[:4]])


@mp.workprec(100)
def test_the_gamma_functions_have_derivatives_of_every_order():
    x = np.array([1e-3, 0.4, 2.5, 70, -0.3, -4.75])
    results = compiled_derivatives("polygamma3", [x], [(0,) * times for times in (1, 2, 3)])
    for order, result in enumerate(results, 4):
        np.testing.assert_allclose(result, [float(mp.psi(order, each)) for each in x], rtol=1e-12)
