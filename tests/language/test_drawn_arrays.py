"""Array expressions drawn at random, against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from language.harness import run
from language.numpy_meaning import meaning
from language.routes import assert_close, assert_routes_agree, slope

PICKS = st.sampled_from


class Drawing:
    """Builds a text step by step, and asks NumPy for each step's shape. Inputs are made as they are needed."""

    def __init__(self, draw):
        self.draw, self.values = draw, {}
        self.rng = np.random.default_rng(draw(st.integers(0, 2**16)))

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def input(self, shape, below=None):
        name = f"{chr(ord('a') + len(self.values))}x"
        self.values[name] = self.rng.integers(0, below, shape) if below else self.rng.normal(size=shape)
        return name

    def subscript(self, n):
        start, stop = sorted([self.number(0, n - 1), self.number(0, n - 1)])
        step = self.number(1, 2)
        slices = [":", f"{start}:{stop + 1}:{step}", f"{start - n}:", f"{stop}::-{step}", f"::-{step}", "None, :"]
        return self.draw(PICKS([*slices, str(start), None])) or self.input((2,), below=n)

    def anywhere(self, x, shape):
        forms = ["sin({x})", "{x} * {other}", "where({other} > 0, {x}, 2 * {other})", "stack([{x}, {other}], -1)"]
        forms += ["abs({x} * exp(1j * {other}) + 3)", "{x}.T", "reshape({x}, -1)", "{x}[None]"]
        return self.draw(PICKS(forms)).format(x=x, other=self.input(shape))

    def with_axes(self, x, shape):
        rank = len(shape)
        k, n = self.number(-rank, rank - 1), self.number(1, 3)
        axes = tuple(self.draw(st.permutations(range(rank))))
        reduction = self.draw(PICKS(["sum", "mean", "prod", "max", "min", "logsumexp", "var"]))
        letters = "ijklmnop"[:rank]
        forms = [
            lambda: f"{x}[{', '.join(map(self.subscript, shape[: self.number(1, rank)]))}]",
            lambda: f"{x}[..., {self.subscript(shape[-1])}]",
            lambda: f"{reduction}({x}, axis={axes[:n]}, keepdims={n == 1})",
            lambda: f"{x} - {reduction}({x}, axis={k}, keepdims=True)",
            lambda: (
                f"{self.draw(PICKS(['softmax', 'log_softmax', 'cumsum', 'cumprod', 'sort', 'flip']))}({x}, axis={k})"
            ),
            lambda: f"diff({x}, axis={k}, prepend=0)",
            lambda: f"transpose({x}, {axes})",
            lambda: f"reshape({x}, {tuple(shape[axis] for axis in axes)})",
            lambda: f"roll({x}, {self.number(-4, 4)}, axis={k})",
            lambda: f"concatenate([{self.input(shape)}, {x}], axis={k})",
            lambda: (
                f"pad({x}, (1, {n - 1}), '{self.draw(PICKS(['constant', 'edge', 'wrap', 'reflect', 'symmetric']))}')"
            ),
            lambda: f"{self.draw(PICKS(['tril', 'triu']))}({x}, {n - 2})",
            lambda: f"{x} @ {self.input((shape[-1], n)[: self.number(1, 2)])}",
            lambda: f"einsum('{letters},{letters[k]}z->z{letters[: n - 1]}', {x}, {self.input((shape[k], n))})",
            lambda: f"{self.draw(PICKS(['fft', 'ifft', 'rfft']))}({x}, {n + 1}, {k}).real",
            lambda: f"solve({self.input((shape[-min(rank, 2)],) * 2)} + 9 * eye({shape[-min(rank, 2)]}), {x})",
            lambda: self.of_matrices(x if rank > 1 else f"{x}[None]", shape[-1]),
            lambda: f"irfft({x} * (1 + 2j), {n + 1}, {k})",
            lambda: f"norm({x} + 0.1, axis={k})",
            lambda: f"interp({x}, linspace(-2, 2, {n + 1}), {self.input((n + 1,))})",
        ]
        return self.draw(PICKS(forms))()

    def of_matrices(self, x, columns):
        """A factorisation of matrices that are far from singular, and whose eigenvalues differ."""
        forms = ["cholesky({a})", "inv({a})", "det({a})", "logdet({a})", "expm(-{a})", "eigh({a})[0]", "svd({a})[1]"]
        forms += [
            "qr({a})[0]",
            "solve_triangular({a}, {b}, lower=True)",
            "abs(fft2({a}) + 0.1j)",
            "trace({a}, 0, -2, -1)",
        ]
        positive = f"(tanh({x}.mT @ {x}) / {columns} + diag(2 + 3 * arange({columns})))"
        return self.draw(PICKS(forms)).format(a=positive, b=self.input((columns, 2)))


@st.composite
def expressions(draw):
    drawing = Drawing(draw)
    text = drawing.input(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    for _ in range(draw(st.integers(1, 5))):
        value = meaning(text, drawing.values)
        if value.size > 60 or value.ndim > 4 or len(drawing.values) > 12:
            break
        step = drawing.with_axes if value.ndim and draw(st.integers(0, 3)) else drawing.anywhere
        text = f"({step(text, value.shape)})"
    assume(np.abs(meaning(text, drawing.values)).max() < 1e3)
    return text, drawing.values


@pytest.mark.fuzz
@settings(max_examples=150)
@given(expressions())
def test_the_lowered_program_means_what_numpy_does(drawn):
    actual, expected = run(*drawn), meaning(*drawn)
    assert actual.shape == expected.shape
    assert_close(actual, expected, 1e-10)


@pytest.mark.fuzz
@settings(max_examples=6)
@given(expressions(), st.integers(0, 3))
def test_compiled_code_and_its_gradient_agree_with_numpy(drawn, literal_axes):
    assert_routes_agree(*drawn, ("gradient",), literal_axes=literal_axes)


def as_derivatives(text, x):
    """Stages that each give the slope of sum(u * cos(u)) along x, where u is the expression."""
    value = {"name": "u", "expr": text}
    return [
        [value, {"name": "e", "expr": "sum(u * cos(u))"}, {"name": "y", "expr": f"sum(grad(e, {x}) * {x})"}],
        [value, {"name": "y", "expr": f"sum((cos(u) - u * sin(u)) * jvp(u, {x}, {x}))"}],
        [value, {"name": "y", "expr": f"sum(vjp(u, {x}, cos(u) - u * sin(u)) * {x})"}],
    ]


@pytest.mark.fuzz
@settings(max_examples=40)
@given(expressions(), st.integers(0, 2))
def test_derivatives_as_values_agree_with_differences(drawn, form):
    text, values = drawn

    def loss(point):
        return np.sum((u := meaning(text, point)) * np.cos(u))

    assert_close(run(as_derivatives(text, "ax")[form], values), slope(loss, values, {"ax": values["ax"]}), 1e-5)


@pytest.mark.fuzz
@settings(max_examples=2)
@given(expressions(), PICKS(["newton", "cg", "gmres", "explicit", "stiff"]))
def test_solvers_whose_answer_is_the_drawn_expression(drawn, method):
    text, values = drawn
    state = {"name": "u", "init": f"0 * {text}"}
    if method in ("explicit", "stiff"):
        stages = [{"kind": "ode", "times": "[0, log(2)]", "state": [state | {"rate": f"2 * {text} - u"}]}]
    else:
        residual = f"2 * (u - {text})" if method == "cg" else f"u + tanh(u) - {text} - tanh({text})"
        stages = [{"kind": "root", "state": [state | {"residual": residual}]}]
    stages = [stages[0] | {"method": method}, {"name": "y", "expr": "u[1]" if "times" in stages[0] else "u"}]
    assert_routes_agree(text, values, ("gradient",), stages=stages, tolerance=1e-6)
