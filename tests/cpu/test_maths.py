"""The vector maths library, compiled for this processor and for plainer ones."""

import itertools
import math
from functools import cache, partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from maths_kernels import BINARY, PROCESSORS, Kernel, build_module
from maths_reference import REFERENCES, Sample
from scipy import special, stats

from gradpipe.cpu import maths
from gradpipe.ir import philox

kernel = cache(Kernel)
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_processor = pytest.mark.parametrize("processor", PROCESSORS)
DRAWS = [f"{draw}_{dtype}" for draw in ("uniform", "normal") for dtype in ("float32", "float64")]
EXACT = {"mod": np.mod, "floordiv": np.floor_divide, "gap": lambda a, b: np.where(a == b, 0, a - b)}


def trigamma_and_on(order, x):
    """SciPy's, which is slow far below 0. An odd order's poles are +inf from both sides; -inf is no pole."""
    pole = np.inf if order % 2 else np.nan
    at_zero = np.inf if order % 2 else np.copysign(np.inf, -x)
    regular = special.polygamma(order, np.where(x < -100, np.nan, x))
    return np.select([x == 0, (x < 0) & np.isfinite(x) & (x == np.round(x))], [at_zero, pole], regular)


PEERS = {
    **EXACT,
    "sigmoid": special.expit,
    "sigmoid_slope": lambda x: special.expit(x) * special.expit(-x),
    "tanh_slope": lambda x: np.cosh(x) ** -2,
    "erfinv": lambda x: np.copysign(special.erfinv(x), x),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    **{f"polygamma{order}": partial(trigamma_and_on, order) for order in (1, 2, 3)},
}


def edge_cases(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, 4 * info.tiny, 0.5, 1, 2, 3, 1000, 2.0**info.nmant + 1, 1e30, info.max, np.inf]
    values = [np.nan, *sizes, *(-size for size in map(float, sizes))]
    return list(np.array(list(itertools.product(values, repeat=2 if name in BINARY else 1)), dtype).T)


def bits(array):
    """Comparable to the last bit and the sign of zero, but blind to which NaN."""
    return np.where(np.isnan(array), np.nan, array).view(f"u{array.itemsize}").tolist()


def test_every_function_has_a_test():
    assert {*REFERENCES, *EXACT, *DRAWS} == maths.FUNCTIONS


@each_dtype
@pytest.mark.parametrize("name", REFERENCES)
def test_error_is_within_its_bound(name, dtype):
    sample = Sample(name, dtype, 300)
    for processor in PROCESSORS:
        errors = sample.errors(kernel(name, dtype, 8, processor)(*sample.arguments))
        assert errors.max() <= REFERENCES[name].ulps, (processor, [x[errors.argmax()] for x in sample.arguments])


@each_dtype
@pytest.mark.parametrize("name", [*REFERENCES, *EXACT])
@np.errstate(all="ignore")
def test_nan_infinity_signed_zero_and_overflow(name, dtype):
    arguments, tiny = edge_cases(name, dtype), np.finfo(dtype).tiny
    peer = PEERS.get(name) or getattr(np, name, None) or getattr(special, name)
    expected = peer(*(x if name in EXACT else x.astype(np.float64) for x in arguments)).astype(dtype)
    for processor in PROCESSORS:
        results = kernel(name, dtype, 8, processor)(*arguments)
        close = np.isclose(results, expected, rtol=32 * np.finfo(dtype).eps, atol=tiny, equal_nan=True)
        same_sign = (np.signbit(results) == np.signbit(expected)) | np.isnan(expected)
        wrong = np.column_stack([*arguments, results, expected])[~(close & same_sign)]
        assert not wrong.tolist(), processor


@each_dtype
@pytest.mark.parametrize("name", [*REFERENCES, *EXACT])
def test_every_width_gives_the_same_bits(name, dtype):
    moderate = np.random.default_rng(0).normal(0, 3, (2, 500)).astype(dtype)
    arguments = [np.concatenate(pair) for pair in zip(edge_cases(name, dtype), moderate, strict=False)]
    expected = bits(kernel(name, dtype, 8, "host")(*arguments))
    for lanes in (None, 2, 16, 64) if name in ("log1p", "sin") else (None, 32):
        assert bits(Kernel(name, dtype, lanes)(*arguments)) == expected, lanes


@each_dtype
@each_processor
def test_results_that_users_expect_to_be_exact(dtype, processor):
    def run(name, *arguments):
        return kernel(name, dtype, 8, processor)(*(np.array(each, dtype) for each in arguments)).tolist()

    pairs = [(x, y) for x in range(-40, 41) for y in range(24) if abs(x) ** y < 2 ** np.finfo(dtype).nmant]
    assert run("pow", *zip(*pairs, strict=True)) == [x**y for x, y in pairs]
    assert run("pow", np.arange(500) ** 2, [0.5] * 500) == list(range(500))
    assert run("log2", 2.0 ** np.arange(-126, 128)) == list(range(-126, 128))
    assert run("log10", [float(f"1e{n}") for n in range(-37, 39)]) == list(range(-37, 39))
    assert run("hypot", [3, 5 * 2.0**100, 8 * 2.0**-100], [4, 12 * 2.0**100, 0]) == [5, 13 * 2.0**100, 8 * 2.0**-100]
    for name in ("tanh_slope", "exp", "cos", "cosh", "erfc"):
        assert run(name, [0]) == [1], name
    assert run("log", [1]) + run("acos", [1]) + run("lgamma", [1, 2]) == [0] * 4
    assert run("sigmoid", [0, 50]) + run("tanh", [50]) + run("erf", [7]) == [0.5, 1, 1, 1]
    assert run("logaddexp", [-np.inf, -np.inf], [-np.inf, 0.25]) == [-np.inf, 0.25]


@each_dtype
@each_processor
def test_nothing_underflows_on_the_way_to_a_normal_result(dtype, processor):
    tiny = np.array([np.finfo(dtype).tiny])
    assert kernel("erf", dtype, 8, processor)(tiny) / tiny == pytest.approx(2 / math.sqrt(math.pi))
    assert kernel("polygamma1", dtype, 8, processor)(0.75 * np.sqrt(tiny)) * tiny == pytest.approx(16 / 9)


@each_dtype
@each_processor
@pytest.mark.parametrize("name", EXACT)
def test_floored_division_and_gaps_are_numpys_to_the_bit(name, dtype, processor):
    random = np.random.default_rng(0)
    b = (random.normal(size=6000) * 2 ** random.uniform(-20, 20, 6000)).astype(dtype)
    quotients = random.normal(size=6000) * 2 ** random.uniform(-5, 60, 6000)
    a = (b * np.where(random.random(6000) < 0.5, np.round(quotients), quotients)).astype(dtype)
    assert bits(kernel(name, dtype, 8, processor)(a, b)) == bits(EXACT[name](a, b))


def test_compiles_for_arm_without_calls_to_libm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+neon")
    for name in ("log1p", "logaddexp", "pow", "lgamma", "normal_float64"):
        module = llvm.parse_assembly(str(build_module(name, "float64", 4, frozenset({"neon"}), flush=False)))
        lines = [line.split() for line in machine.emit_assembly(module).splitlines() if line.strip()]
        assert any(line[0] == "fmla" for line in lines)
        assert all("maths." in line[1] for line in lines if line[0] == "bl")


@pytest.mark.parametrize(
    ("counter", "key", "block"),
    [  # the known answers published with Random123, by D. E. Shaw Research
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_known_answers(counter, key, block):
    assert philox.philox(counter, key) == block


def test_the_streams_never_change():
    assert philox.uniform(0, 0, "float32") == 0x6627E8 / 2**24
    assert philox.uniform(0, 0, "float64") == (0x6627E8D5E169C58D >> 11) / 2**53
    assert philox.normal(0, 0, "float64") == pytest.approx(special.ndtri(0xBC57AC4C9B00DBD8 / 2**64), rel=1e-14)
    first, *_ = philox.philox((0xFFFFFFFE, 0xFFFFFFFF, 0, 0), (7, 5))
    assert math.floor(philox.uniform(5 * 2**32 + 7, -2, "float64") * 2**32) == first


@pytest.mark.parametrize("name", DRAWS)
def test_draws_match_their_definition(name):
    draw, dtype = name.split("_")
    seeds, counters = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 5000))
    expected = [getattr(philox, draw)(*pair, dtype) for pair in zip(seeds, counters, strict=True)]
    tolerance = 0 if draw == "uniform" else 8 * np.finfo(dtype).eps
    for processor, lanes in [*((each, 8) for each in PROCESSORS), ("host", None)]:
        np.testing.assert_allclose(kernel(name, dtype, lanes, processor)(seeds, counters), expected, rtol=tolerance)


def test_draws_have_their_distributions_in_both_widths():
    counters = np.arange(200_000)
    drawn = {name: kernel(name, name[-7:], 8, "host")(np.full_like(counters, 42), counters) for name in DRAWS}
    assert stats.kstest(drawn["uniform_float64"], "uniform").pvalue > 0.01
    assert stats.kstest(drawn["normal_float64"], "norm").pvalue > 0.01
    assert stats.pearsonr(drawn["uniform_float64"], drawn["normal_float64"]).pvalue > 0.01
    assert np.array_equal(drawn["uniform_float32"], np.floor(drawn["uniform_float64"] * 2**24) / 2**24)
    np.testing.assert_allclose(drawn["normal_float32"], drawn["normal_float64"], rtol=1e-6)
