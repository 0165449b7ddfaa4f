import numpy as np
import pytest
from language.harness import assert_same, failure, run
from scipy import special

X = np.array([-1.5, -0.5, 0.0, 0.5, 2.5])
U = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
A = np.array([-7, -1, 0, 3, 8])
B = np.array([2, -3, 5, -2, 3])
P = np.array([0, 1, 100, 200, 255], np.uint8)
F = X.astype(np.float32)
VALUES = {"x": X, "u": U, "a": A, "b": B, "p": P, "f": F}
SAME_IN_NUMPY = "exp expm1 log log1p log2 sqrt sin cos tan asin acos atan sinh cosh tanh"
IN_SCIPY = {
    **{name: name for name in ("erf", "erfc", "erfinv", "log_ndtr", "digamma")},
    "lgamma": "gammaln",
    "sigmoid": "expit",
}


@pytest.mark.parametrize(
    ("name", "reference"),
    [(name, getattr(np, name)) for name in SAME_IN_NUMPY.split()]
    + [(name, getattr(special, theirs)) for name, theirs in IN_SCIPY.items()],
)
def test_functions_of_one_float(name, reference):
    assert_same(run(f"{name}(u)", VALUES), reference(U))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x + 2 * u / 3 - +x", -2 * X + 2 * U / 3),
        ("x // u", X // U),
        ("x % u", X % U),
        ("u ** x", U**X),
        ("x ** 3 + u ** -2 + x ** 0 + u ** 40", X**3 + U**-2 + 1 + U**40),
        ("-x ** 2", -(X**2)),
        ("a // b", A // B),
        ("a % b", A % B),
        ("a / b", A / B),
        ("a ** 3 + b ** abs(a)", A**3 + B ** abs(A)),
        ("(a & b) + (a | b) * (a ^ b) + ~a", (A & B) + (A | B) * (A ^ B) + ~A),
        ("a << 2 >> abs(b)", A << 2 >> abs(B)),
        ("(a << 64) + (a >> 100)", [-1, -1, 0, 0, 0]),
        ("-1 < x <= 0.5 != u", [False, True, False, True, False]),
        ("~(x > 0) ^ (a >= 0) & (b > 0) | (u == 0.9)", [True, True, False, False, True]),
        ("x < 0 or not a and b", [True, True, True, False, False]),
        ("(x > 0) + (a > 0)", [0, 0, 0, 2, 2]),
        ("x if a else pi", np.where(A, X, np.pi)),
        ("round(x) + 10 * floor(x) + 100 * ceil(x)", np.rint(X) + 10 * np.floor(X) + 100 * np.ceil(X)),
        ("sign(x) + abs(x) + relu(x)", np.sign(X) + abs(X) + np.maximum(X, 0)),
        ("sign(a) + abs(a) + relu(a)", np.sign(A) + abs(A) + np.maximum(A, 0)),
        ("min(x, u, 0.2) + max(a, x)", np.minimum(np.minimum(X, U), 0.2) + np.maximum(A, X)),
        ("clamp(x, -u, 1)", np.clip(X, -U, 1)),
        ("lerp(x, a, u)", X + (A - X) * U),
        ("atan2(x, b)", np.arctan2(X, B)),
        ("xlogy(relu(x), x)", special.xlogy(np.maximum(X, 0), X)),
        ("logaddexp(1000 * x, u, -inf)", np.logaddexp(1000 * X, U)),
        ("softplus(1000 * x)", np.logaddexp(1000 * X, 0)),
        ("isnan(sqrt(x)) + 2 * isinf(1 / x) + isnan(a) + isinf(a)", [1, 1, 2, 0, 0]),
        ("stop_gradient(x) * stop_gradient(a)", X * A),
        ("a + 9223372036854775807", A + np.iinfo(np.int64).max),
        ("-9223372036854775808 // -1", np.iinfo(np.int64).min),
        ("2 * x" + " + u - x * x" * 20, 2 * X + 20 * (U - X * X)),
        ("p" + " - a + (b > 0)" * 20, P - 20 * A + 20 * (B > 0)),
        ("  x +\n\tu", X + U),
    ],
)
def test_operators(text, expected):
    assert_same(run(text, VALUES), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f * 0.1 + a / 3", F * np.float32(0.1) + (A / 3).astype(np.float32)),
        ("f + exp(a / 8)", F + np.exp(A / 8).astype(np.float32)),
        ("f + x", F + X),
        ("f * float64(0.1)", F.astype(float) * 0.1),
        ("f if a > 0 else 1", np.where(A > 0, F, 1)),
        ("f if a > 0 else x", X),
        ("0.1", 0.1),
        ("p + p", 2 * P.astype(int)),
        ("-p", -P.astype(int)),
        ("~p", ~P.astype(int)),
        ("max(p, p[2])", np.maximum(P, 100)),
        ("max(p, 100)", np.maximum(P.astype(int), 100)),
        ("where(a > 0, p, p[0])", P * (A > 0)),
        ("round(p)", P),
        ("max(p)", np.uint8(255)),
        ("sum(p)", 556),
        ("mean(p)", 111.2),
        ("uint8(p + p)", P + P),
        ("int8(p)", P.astype(np.int8)),
        ("int8(100 * x)", np.array([-128, -50, 0, 50, 127], np.int8)),
        ("uint8(sqrt(x))", np.array([0, 0, 0, 0, 1], np.uint8)),
        ("bool(x)", X != 0),
        ("bool(p + 256)", [True] * 5),
    ],
)
def test_types(text, expected):
    assert_same(run(text, VALUES), expected)


def test_a_float_that_meets_none_takes_the_type_around_it():
    assert_same(run("a / 3", {"a": A}), (A / 3).astype(np.float32))
    assert run("float64(a / 3)", {"a": A}).tolist() == (A / 3).tolist()
    assert run({"expr": "a / 3", "dtype": "float64"}, {"a": A}).tolist() == (A / 3).tolist()
    assert not run("1.0 < 1.000000001")
    assert run("float64(1.0 < 1.000000001)")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("b // a", "zero"),
        ("b % a", "zero"),
        ("0 * (b // a)", "zero"),
        ("a ** b", "negative power -3"),
        ("10 ** -1", "10.0"),
        ("a << b", "negative count -3"),
        ("a >> b", "negative count -3"),
        ("sum(k for k in range(0, 3, a[2]))", "step is zero"),
    ],
)
def test_arithmetic_errors(text, words):
    error = failure(text, VALUES)
    assert (error.code, error.pointer) == ("arithmetic_error", "/stages/0/expr")
    assert words in error.detail


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b // a if a else 9", [-1, 3, 9, -1, 0]),
        ("where(a == 0, 9, b // a)", [-1, 3, 9, -1, 0]),
        ("a != 0 and b // a > 0", [False, True, False, False, False]),
        ("a == 0 or b // a > 0", [False, True, True, False, False]),
        ("0 <= a < 5 > p[a]", [False, False, True, False, False]),
        ("sum(1 // a[k] for k in range(5) if a[k])", -2),
        ("sum(p[k] for k in range(a)) if a < 5 else -1", [0, 0, 0, 101, -1]),
        ("sum(p[k] for k in range(6)) if a > 8 else -1", [-1] * 5),
        ("1 // 0 if False else 2", 2),
    ],
)
def test_the_side_not_taken_raises_nothing(text, expected):
    assert_same(run(text, VALUES), expected)


def test_random_numbers_are_pure_functions_with_the_right_moments():
    def draws(text):
        return run({"index": ["i"], "shape": [2000], "expr": text})

    uniform, normal = draws("uniform(7, i)"), draws("float64(normal(7, i))")
    assert (uniform.dtype, normal.dtype) == (np.float32, np.float64)
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.03
    assert abs(normal.mean()) < 0.1 and abs(normal.std() - 1) < 0.1
    assert_same(draws("uniform(7, 1999 - i)"), uniform[::-1])
    assert abs(np.corrcoef(uniform, draws("uniform(8, i)"))[0, 1]) < 0.1
