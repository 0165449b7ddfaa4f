"""Array notation against NumPy, in the interpreter."""

import re

import numpy as np
import pytest
from language.harness import assert_same, failure, lowered, pipeline, results, run
from language.numpy_meaning import meaning

from gradpipe.ir.printer import show_block
from gradpipe.passes.checks.simplify import simplify

normal = np.random.default_rng(0).normal
VALUES = {
    "x": normal(size=6),
    "v": normal(size=4),
    "m": normal(size=(3, 4)),
    "s": normal(size=(4, 4)),
    "t": normal(size=(2, 3, 4)),
    "e": np.zeros((0, 4)),
    "p": np.array([2, 0, 1, 2]),
    "q": np.array([0, 1]),
    "n": 2,
    "z": normal(size=4) + 1j * normal(size=4),
    "c": normal(size=(3, 4)) + 1j * normal(size=(3, 4)),
}


def used_in(text):
    words = {word.lower().rstrip("0123456789") for word in re.findall(r"\w+", text)}
    return {name: value for name, value in VALUES.items() if name in words | {"x"}}


EXPRESSIONS = """
x[1:]; x[:-1]; x[::2]; x[1::3]; x[::-1]; x[4:1:-2]; x[-2:]; x[4:2]; x[6:]; x[n:n + 3]; x[::n]; x[::-n]; x[None:3]
x[p[0]:p[0] + 2]; x[argmin(p):argmin(p) + 3:2]; m[1]; m[1][2]; m[:, 1]; m[..., None]; t[1, ..., ::2]; t[None, :, 0]
m[p]; m[:, p]; m[p, p]; t[q[:, None], p]; t[q[:, None], :, p]
t[0, :, p]; t[:, p, p]; t[:, p, None, p]; t[:, p, ..., p]; x[[3, 0]]
(m + 1)[1:, 0]; sum(m, axis=0)[p]; (m @ s)[p, 1]; e[:, 1:]; e[::-1]; x[:, None] - x; m[:1] * m
m @ s; m @ v; v @ s; v @ v; t @ s; t @ t.mT; v @ t.mT; t[:1] @ t.mT; m @ s @ s @ v; exp(m) @ (s @ s); e.T @ e; p @ p
(m > 0) @ (s > 0); outer(x, v); outer(m, v); einsum('ij,jk->ik', m, s); einsum('ij,jk', m, s); einsum('ii', s)
einsum('ii->i', s); einsum('ba', m); einsum('...j,j', t, v); einsum('i...j,kj->k...i', t, s); einsum(',i->i', n, v)
einsum('ij,jk,kl,l->i', m, s, s, v); einsum('i,j,ij', v, v, s, optimize=True); einsum('ij,ij->i', m[:1], m)
sum(t, axis=1); sum(t, 0); sum(t, axis=(0, -1), keepdims=True); sum(t, axis=()); sum(m, axis=None, keepdims=True)
prod(t, axis=2); mean(t, axis=(0, 2)); max(t, axis=1); min(m @ s, axis=0); any(m > 1, axis=0); all(m > -1, axis=1)
argmax(t, axis=1); argmin(t, axis=-1, keepdims=True); argmax(t); logsumexp(t, axis=(1, 2)); sum(e, axis=0)
var(m); var(t, axis=1, ddof=1); std(t, axis=(0, 2), keepdims=True)
std(p); m - mean(m, axis=0); t / sum(t, axis=1)[:, None]
norm(t); norm(m, axis=1); norm(v, 1); norm(v, ord=inf); norm(v, -inf); norm(m, 3, 0); norm(p, 0); norm(m, 'fro')
norm(m, 1); norm(t, inf, (1, 2), True); norm(m, -1); softmax(m); softmax(t, axis=0); log_softmax(m @ s, axis=(0, 1))
cumsum(m); cumsum(t, axis=1); cumprod(m, axis=0); cumsum(p); cumsum(x > 0); cumprod(e, axis=0); cumsum(x[::-1])[::-1]
diff(x); diff(t, 2, 1); diff(x, 9); diff(x, prepend=0); diff(m, axis=0, append=m[:1]); diff(x > 0); diff(e, axis=0)
t.T; t.mT; x.T; transpose(t, (1, -1, 0)); t.shape[1] * x; t.shape[-1]; t.ndim; t.size; len(m); zeros(t.shape[1:])
prod(t.shape); ones(prod(m.shape)); reshape(m, -1); reshape(t, (6, 4)); reshape(t, (4, -1)); reshape(t.T, (T0, -1))
reshape(x, (1, 2, 1, 3)); reshape(t, (T0 * T1, T2)); reshape(m - mean(m, axis=0), (2, 6)); reshape(e, (4, 0))
reshape(x, (X0 // 2, 2)); reshape(t, (T0, T1, T0, T2 // T0)); reshape(m, (M1 // 2, 2, M0))
reshape(t, (T2 // 2, -1, T1)); reshape(s, (S0 // 2, 2, 2, S1 // 2)); reshape(s, (S0 // 3, 4, S1))
reshape(x[:1], ()); reshape(reshape(t, -1), t.shape); concatenate([x, v]); concatenate((m, s, e)); concatenate([p, v])
concatenate([m, m @ s], axis=-1); concatenate([m, x], axis=None); concatenate([x, [1.5], v, x, v, x, v, x, v[:0], v])
stack([v, v * 2], axis=1); stack([m, m, m], -1); stack([sum(x), 1]); flip(t); flip(t, 1); flip(t, (0, 2)); roll(m, 5)
roll(m, -1, axis=1); roll(t, (1, n), (0, 2)); roll(t, 1, (1, 2)); roll(x, argmax(x)); roll(e, 1, 0); pad(x, 2)
pad(m, (1, 2)); pad(m, ((1, 0), (0, n)), constant_values=(7, 8)); pad(v, 9, 'reflect'); pad(m, 5, mode='symmetric')
pad(m, 2, 'edge'); pad(v, (0, 6), 'wrap'); pad(p, 1); pad(sum(m, axis=0) * m, 1); diag(v); diag(v, -2); diag(m)
diag(m, 2); diag(m, -1); diag(m, 9); trace(m); trace(t)
trace(t, 1, 1, 2); trace(s @ s); tril(m); triu(t, 1); tril(v, -1)
[[x[0], -x[1]], [1, 2]]; [v, v]; [1, 2]
[x[0], 1, 2, 3, 4, 5, 6, 7, sum(x), 9]; zeros(3); ones((X0, 2)); eye(3); eye(2, V0, 1)
zeros(2, dtype=int32); arange(X0); arange(1, 9, 3); arange(5, 0, -2); arange(0, 1, 0.3); arange(p[0], p[0] + 2)
linspace(0, 1); linspace(x[0], 3, X0, endpoint=False); linspace(v, 2 * v, 3); linspace(1, 2, 1); linspace(1, 2, 0)
zeros(m.shape[:1] + (2,)); asinh(x); acosh(2 + x * x); atanh(x / 9); log10(abs(x)); hypot(x, 2); where(x > 0, x, nan)
z + 2j; z * c - 1; c / z; 2 / z; z / v; -z; z ** 3; z ** -2; z ** 0.5; 2 ** z; z ** z; 0j * z; (0 * z) ** z.real ** 2
real(z); z.imag; conj(z); abs(z); angle(z); exp(z); log(z); sqrt(c); sin(z); cos(z); complex(v, 1); exp(1j * v)
real(v); imag(v); conj(v); angle(v); sqrt(complex(v, 0)); z == z[0]; z != 1; isnan(z); where(v > 0, z, 1); complex128(v)
sum(c, axis=0); prod(c); mean(z); var(c, axis=1); norm(c); cumsum(z); cumprod(c, axis=1); diff(z); c @ z; c @ s
einsum('ij,ij', conj(c), c); outer(z, v); c.T[1:]; concatenate([z, v]); pad(z, 1); diag(z); [1j, 2]; any(z)
"""


@pytest.mark.parametrize("text", re.split(r";\s*|\n", EXPRESSIONS.strip()))
def test_an_expression_means_what_it_does_in_numpy(text):
    assert_same(run(text, used_in(text)), meaning(text, VALUES))


@pytest.mark.parametrize(
    ("element", "whole"),
    [
        ("logsumexp(m[i])", "logsumexp(m, axis=1)"),
        ("m[i] @ v", "m @ v"),
        ("(m @ s)[i, 0]", "(m @ s)[:, 0]"),
        ("sum(x[i : i + 2])", "x[:3] + x[1:4]"),
        ("cumsum(m[i])[2]", "cumsum(m, axis=1)[:, 2]"),
        ("sum(x[2 * i : 2 * i + 4]) if i < 2 else 0", "[sum(x[:4]), sum(x[2:]), 0]"),
        ("sum(cumsum(x[2 * i : 2 * i + 4])) if i < 2 else 0", "[sum(cumsum(x[:4])), sum(cumsum(x[2:])), 0]"),
        ("sum(m[k] * v for k in range(i))[1]", "[0, m[0, 1] * v[1], (m[0, 1] + m[1, 1]) * v[1]]"),
    ],
)
def test_arrays_in_index_notation(element, whole):
    assert_same(run({"index": ["i"], "shape": [3], "expr": element}, used_in(element)), meaning(whole, VALUES))


def test_a_product_is_the_program_of_its_index_notation():
    def program(stage):
        return show_block(simplify(lowered(pipeline(stage, inputs=inputs)).program, None).body)

    inputs = [{"name": "m", "shape": ["I", "K"]}, {"name": "s", "shape": ["K", "J"]}]
    assert program("m @ s") == program({"index": ["i", "j"], "expr": "sum(m[i, k] * s[k, j] for k in range(K))"})


@pytest.mark.parametrize(("text", "count"), [("x[x > 0]", 1), ("x[int64(x > 0)]", 0), ("[1.5, 2][x > 0]", 0)])
def test_a_subscript_that_looks_like_a_mask_gets_a_warning(text, count):
    _, warnings = results(pipeline(text, used_in("x")), used_in("x"))
    assert [warning.startswith("The subscript at /stages/0/expr is no mask") for warning in warnings] == [True] * count


def test_a_slice_reads_the_boundary():
    inputs = [{"name": "x", "dtype": "float64", "shape": ["N"], "boundary": "wrap"}]
    assert_same(run("x[1 : N + 1]", used_in("x"), inputs=inputs), np.roll(VALUES["x"], -1))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        *((text, "out_of_bounds") for text in ("x[:7]", "x[-7:]", "x[7:]", "x[6::-1]", "x[:-n]", "x[p[0]:p[0] + 5]")),
        *((text, "out_of_bounds") for text in ("ones(3)[n + 1]", "x[-1]", "[1, 2][n]", "(x + 1)[p + 4]")),
        *((text, "shape_mismatch") for text in ("m @ m", "m @ v[:1]", "reshape(x, (4, -1))", "reshape(x, 5)")),
        *((text, "shape_mismatch") for text in ("concatenate([m, s], 1)", "stack([x, v])", "zeros(-n)", "pad(x, -n)")),
        ("pad(e, 1, 'edge')", "shape_mismatch"),
        ("x[::n - 2]", "arithmetic_error"),
    ],
)
def test_a_bad_run(text, code):
    error = failure(text, used_in(text))
    assert (error.code, error.pointer) == (code, "/stages/0/expr")


def test_a_scan_reads_its_earlier_rows():
    expr = "tanh(y[i - 1] @ s[:, j] + m[i, j]) if i > 0 else m[0, j]"
    rows = [VALUES["m"][0]]
    for row in VALUES["m"][1:]:
        rows.append(np.tanh(rows[-1] @ VALUES["s"] + row))
    assert_same(run({"kind": "scan", "index": ["i", "j"], "shape": [3, 4], "expr": expr}, used_in(expr)), rows)


def test_a_function_applies_to_each_element_though_it_uses_arrays():
    functions = [{"name": "f", "args": ["u"], "expr": "cumsum(u * v)[2] + (u * v) @ v"}]
    v = VALUES["v"]
    assert_same(run("f(m).T", used_in("m v"), functions=functions), VALUES["m"].T * (v[:3].sum() + v @ v))


def test_a_block_with_several_outputs():
    stages = [{"name": "low", "expr": "min(u, axis=0)"}, {"name": "high", "expr": "max(u)"}]
    blocks = [{"name": "ends", "inputs": [{"name": "u"}], "stages": stages, "outputs": ["low", "high"]}]
    calls = [{"names": ["a", "b"], "expr": "ends(m.T)"}, {"name": "y", "expr": "a + b + ends(m)[1]"}]
    assert_same(run(calls, used_in("m"), blocks=blocks), meaning("min(m, axis=1) + 2 * max(m)", VALUES))
    assert "`names`" in failure("ends(m) + 1", used_in("m"), blocks=blocks).detail
    assert "2 results" in failure([{"names": ["y"], "expr": "ends(m)"}], used_in("m"), blocks=blocks).detail


def test_a_released_name_keeps_its_meaning():
    functions = [{"name": "solve", "args": ["u"], "expr": "2 * u"}]
    stages = [{"name": "fft", "expr": "solve(x)"}, {"name": "nan", "expr": "1"}, {"name": "y", "expr": "fft + nan"}]
    assert_same(run(stages, used_in("x"), functions=functions), 2 * VALUES["x"] + 1)


def test_complex_numbers_in_loops_scans_and_scatters():
    z = VALUES["z"]
    results = [{"name": mode, "of": "y", "mode": mode} for mode in ("sum", "prod", "last", "stack")]
    loop = {"kind": "loop", "steps": 2, "state": [{"name": "y", "init": "z", "next": "y * z"}], "results": results}
    outputs = run(loop, used_in("z"), outputs=["y", "sum", "prod", "last", "stack"])
    for actual, expected in zip(outputs, [z**3, z + z**2, z**3, z**2, [z, z**2]], strict=True):
        assert_same(actual, expected)
    scan = {"kind": "scan", "index": ["i"], "shape": [4], "expr": "y[i - 1] * z[i] if i > 0 else z[0]"}
    assert_same(run(scan | {"dtype": "complex128"}, used_in("z")), np.cumprod(z))
    assert "complex `dtype`" in failure(scan, used_in("z")).detail
    scatter = {"kind": "scatter", "shape": [3], "over": ["i in range(4)"], "at": ["p[i]"], "expr": "z[i]"}
    assert_same(run(scatter, used_in("z p")), [z[1], z[2], z[0] + z[3]])


def test_complex_literals_never_widen():
    assert run("x * 2j + sqrt(-1 + 0j)", {"x": np.ones(2, np.float32), "wide": 1.0}).dtype == np.complex64


def test_complex_arithmetic_keeps_its_range():
    values = {"z": np.array([3e200 + 4e200j, 3e-200 - 4e-200j, complex(-4, -0.0)])}
    for text in ("abs(z)", "1 / z", "z / z", "sqrt(z)", "log(z)"):
        np.testing.assert_allclose(run(text, values), meaning(text, values), rtol=1e-14)
