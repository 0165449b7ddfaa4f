"""The library's records against NumPy and SciPy: on the host, as generated code, and under every route."""

import re
from functools import cache

import numpy as np
import pytest
from cuda.devices import compiled, strict
from language.harness import failure, lowered, pipeline, results, run
from language.numpy_meaning import meaning
from language.routes import assert_close, assert_routes_agree, random_like

from gradpipe.autodiff.variants import Seed, gradient, jvp
from gradpipe.dtypes import as_real
from gradpipe.ir.calls import CALLEES
from gradpipe.ir.interpreter import interpret
from gradpipe.ir.statements import Call, walk


def operands(text, batch=(), n=3, dtype=np.float64):
    """a is square, p positive definite, b tall or wide, x and v vectors, and z and w complex."""
    normal = np.random.default_rng(0).normal
    a, b = normal(size=(*batch, n, n)), normal(size=(*batch, n, 2))
    values = {"a": a, "p": a @ a.mT + np.eye(n) + 0.01 * a, "b": b, "x": normal(size=n), "v": normal(size=(*batch, n))}
    values = {name: value.astype(dtype) for name, value in values.items()}
    values |= {"z": values["p"] + 1j * values["a"], "w": values["b"] + 1j * values["b"][..., ::-1]}
    return {name: value for name, value in values.items() if name in re.findall(r"\w+", text)}


# One use of each record, which its rules turn into uses of the others.
USES = [
    "solve(a, b) * logdet(a)[..., None, None]",
    "solve_triangular(p, b) + solve_triangular(cholesky(p), b, lower=True)",
    "det(a)",
    "eigh(a)[1] ** 2 * eigh(a)[0][..., None, :]",
    "svd(b)[0] ** 2 * svd(b)[1][..., None, :] + svd(b.mT)[2].mT ** 4",
    "qr(b)[0] + qr(b.mT)[1].mT",
    "expm(a)",
    "fft(w, axis=-2) + ifft2(w)",
    "irfft(rfft(v) ** 2, n=v.shape[-1])",
    "sort(v) * argsort(v)",
]
SPELLINGS = [
    *USES,
    *(
        "inv(a)",
        "solve(a, x)",
        "solve(eye(X0) + outer(x, x), b)",
        "solve(z, w)",
        "solve(a, w)",
        "solve(z, x)",
        "inv(z)",
    ),
    *("solve_triangular(z, w, True)", "solve(a[None], stack([b, b]))", "norm(b, 'nuc', (-1, -2), True)", "svd(a)[1]"),
    *("fft(v, 5, norm='ortho')", "ifft(w, 1, 0, 'forward')", "fftn(w[None, None])", "ifftn(w, (4, 1), (-1, -2))"),
    *("rfft(b, 4, axis=0)", "irfft(w)", "irfft(w, 7, -2)", "sort(a, axis=0)", "argsort(floor(a), axis=None)"),
    *("searchsorted(sort(x), a)", "searchsorted(sort(x), x, side='right')", "interp(a, sort(x), x)"),
    *("interp(a, sort(x), 1j * x, left=5, right=-1)", "interp(a, x, x * x, period=1.5)", "norm(a, 2, (-2, -1))"),
]
NEED_POINTS = r"fft|interp|norm|svd\(b"


@pytest.mark.parametrize("text", SPELLINGS)
def test_values_over_ranks_types_and_empty_axes(text):
    for batch, n, dtype in [
        ((), 1 + ("svd(b" in text), np.float64),
        ((2,), 4, np.float32),
        ((1, 2), 3, np.float64),
        ((0,), 2, np.float64),
        ((), 0, np.float64),
    ]:
        if 0 in (*batch, n) and re.search(NEED_POINTS, text):
            continue
        values = operands(text, batch, n, dtype)
        actual, expected = run(text, values), meaning(text, values)
        assert actual.shape == expected.shape and actual.dtype.kind == expected.dtype.kind
        assert_close(actual, expected, 1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("text", ["solve(a, b)", "cholesky(p)", "irfft(rfft(v) ** 2, n=v.shape[-1])"])
def test_every_route_on_the_host(text):
    assert_routes_agree(text, operands(text, (2,), 4))


def test_a_cholesky_factor_of_several_panels():
    assert_routes_agree("cholesky(p + 9 * eye(P0))", operands("p", n=110), ("gradient",))


@pytest.mark.parametrize("text", [*USES[:3], USES[-1]])
def test_small_matrices_are_generated_code(text):
    assert_routes_agree(text, operands(text, (19,), 4), ("gradient",), literal_axes=2)


def test_many_transforms_of_a_power_of_two_are_generated_code():
    program = compiled(pipeline("fft2(x) + 1j * ifft(x, axis=0)", {"x": np.ones((1, 1), np.complex128)}))
    for shape in [(16, 32), (64, 17), (4, 16), (8, 40), (3, 5)]:
        x = random_like(np.zeros(shape, complex), np.random.default_rng(0))
        assert_close(program.forward({"x": x}).outputs["y"], np.fft.fft2(x) + 1j * np.fft.ifft(x, axis=0), 1e-14)


@pytest.mark.parametrize("text", [USES[0], USES[-2]])
def test_on_cuda(text):
    assert_routes_agree(text, operands(text, (2,), 3, np.float32), ("gradient",), strict())


@cache
def derivatives(text):
    """A loss, its gradient, that reversed again, and that pushed forward: for the first input."""
    programs = [lowered(pipeline(f"sum(sin(abs({text})**2 / 9))", operands(text, (1,)))).program]
    x = programs[0].parameters[0].tensor
    programs.append(gradient(programs[0], [x], []))
    programs.append(gradient(programs[1], [x], [Seed(programs[1].outputs[-1], "cotangents", "g")]))
    return [*programs, jvp(programs[2], [Seed(x, "tangents", "x")], programs[2].outputs[-1:])]


@pytest.mark.parametrize("text", USES)
def test_each_derivative_is_the_slope_of_the_one_before(text):
    x, *others = map(as_real, operands(text, (1,)).values())
    along = np.cos(np.arange(x.size)).reshape(x.shape)

    def derivative(order, step=0.0):
        program = derivatives(text)[order]
        return interpret(program, [x + step * along, *others, *[along] * (order - 1)])[len(program.outputs) - 1]

    for order in (1, 2, 3):
        exact = np.vdot(derivative(1), along) if order == 1 else derivative(order)
        assert_close(exact, (derivative(order - 1, 1e-6) - derivative(order - 1, -1e-6)) / 2e-6, 1e-5)


def test_those_derivatives_use_every_record_that_has_a_rule():
    used = {call.callee for text in USES for call in walk(derivatives(text)[-1].body) if isinstance(call, Call)}
    records = {name for name, callee in CALLEES.items() if callee.tangent and not name.startswith("test_")}
    assert records - used == {"fft3", "ifft3"}


@pytest.mark.parametrize("shape", [["B", "N", "N"], ["B", 3, 3]], ids=["host", "generated"])
@pytest.mark.parametrize(
    ("text", "complaint"),
    [("inv(a)", "singular"), ("solve_triangular(a - 9 * eye(3), a)", "singular"), ("cholesky(a)", "not positive")],
)
def test_a_matrix_without_an_answer_gives_nan_and_a_warning(text, complaint, shape):
    program = compiled(pipeline(text, inputs=[{"name": "a", "dtype": "float64", "shape": shape}]))
    good, bad = 2 * np.eye(3), np.arange(1.0, 10).reshape(3, 3)
    result = program.forward({"a": [good, bad]})
    assert np.isfinite(result.outputs["y"][0]).all() and np.isnan(result.outputs["y"][1]).all()
    assert complaint in result.warnings[0] and "'y'" in result.warnings[0]
    assert not program.forward({"a": [good, np.diag([1, 1e-30, 1e30])]}).warnings


@pytest.mark.parametrize("text", ["eigh(a)[0]", "svd(a)[1]", "qr(a)[1]", "expm(a)", "inv(a)", "cholesky(a)", "det(a)"])
def test_nan_spoils_only_its_own_item(text):
    y = run(text, {"a": np.stack([np.eye(3), np.full((3, 3), np.nan)])})
    assert np.isfinite(y[0]).all() and np.isnan(y[1]).all()


def test_the_derivatives_of_det_are_exact_at_a_singular_matrix():
    a = np.random.default_rng(0).integers(-3, 4, (4, 5, 5)) * (np.arange(5) < np.arange(2, 6)[:, None, None]) * 1.0
    assert_routes_agree("det(a)", {"a": a}, ("gradient", "hvp"))


@pytest.mark.parametrize("text", ["sum(exp(eigh(a)[0]))", "sum(exp(svd(a)[1]))"])
def test_a_function_of_repeated_values_has_a_gradient(text):
    values = {"a": 2 * np.eye(3)}
    assert_close(compiled(pipeline(text, values)).gradient(values).gradients["a"], np.exp(2) * np.eye(3), 1e-12)


@pytest.mark.parametrize("shape", [["N"], [6]], ids=["host", "generated"])
def test_sorting_is_stable_and_puts_nan_last(shape):
    document = pipeline("argsort(x)", inputs=[{"name": "x", "shape": shape}])
    x = [np.nan, 1, np.inf, np.nan, 0.0, -0.0]
    assert compiled(document).forward({"x": x}).outputs["y"].tolist() == [4, 5, 1, 2, 0, 3]
    assert run("searchsorted(sort(x), x, 'right')", {"x": x}).tolist() == [6, 3, 4, 6, 2, 2]


def test_calls_stand_in_loops_and_index_notation():
    values = operands("p b", (2,))
    p, b = values.values()
    each = {"index": ["k", "i"], "shape": [2, 3], "expr": "solve(p[k], b[k, :, 0])[i]"}
    assert_close(run(each, values), np.linalg.solve(p, b)[..., 0], 1e-12)
    steps = {"kind": "loop", "steps": 2, "state": [{"name": "y", "init": "b", "next": "solve(p, y)"}]}
    assert_close(run(steps, values), np.linalg.solve(p @ p, b), 1e-12)
    body = lowered(pipeline(steps, values)).program.body
    assert [statement.callee for statement in body if isinstance(statement, Call)] == ["lu"]


def test_a_call_that_is_not_chosen_gives_no_warning():
    values = {"a": np.zeros((2, 2))}
    assert not results(pipeline("inv(a) if det(a) != 0 else a", values), values)[1]


@pytest.mark.parametrize("text", ["inv(b)", "solve(a, b.T)", "fft(x[:0])", "irfft(x[:1])", "interp(1, x, x[1:])"])
def test_bad_shapes(text):
    assert failure(text, operands("a b x")).code == "shape_mismatch"
