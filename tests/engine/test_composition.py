"""Derivatives compose: the gradient of a gradient, through loops and through calls on whole tensors."""

import numpy as np
import pytest
from cuda.devices import strict
from programs import compiler

from gradpipe.autodiff.batch import batched
from gradpipe.autodiff.checkpoints import bound_tapes
from gradpipe.autodiff.variants import Seed, gradient, jvp
from gradpipe.ir import build
from gradpipe.ir.calls import Callee, register
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.interpreter import interpret
from gradpipe.ir.statements import Call, Carry, Loop, Parameter, Program, Store, copy, fill, index_over, nest
from gradpipe.ir.verifier import verify
from gradpipe.passes.order import prepare
from gradpipe.passes.setting import Setting
from gradpipe.runtime.targets import cpu
from gradpipe.settings import EngineSettings

X, V = np.array([0.3, -0.7, 1.1, 0.5]), np.array([1.0, 2.0, -1.0, 0.5])


def compiled_results(program, arguments, target=None):
    target = target or cpu()
    scheduled = target.schedule(program, Setting(target.machine, {}))
    return target.load(target.build(scheduled, False), EngineSettings())(arguments)[0]


def assert_reverse_composes(program, budget, target=None):
    """The Hessian is symmetric, so reverse over reverse gives what forward over reverse does."""
    x = program.parameters[0].tensor
    first = gradient(program, [x], [])
    twice = bound_tapes(gradient(first, [x], [Seed(first.outputs[-1], "cotangents", "g")]), budget)
    verify(twice)
    forward = jvp(first, [Seed(x, "tangents", "x")], first.outputs[-1:])
    expected = interpret(forward, [X, V])[len(forward.outputs) - 1]
    slopes = [interpret(first, [X + step * V])[len(first.outputs) - 1] for step in (1e-6, -1e-6)]
    np.testing.assert_allclose(expected, (slopes[0] - slopes[1]) / 2e-6, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(compiled_results(twice, [X, V], target)[-1], expected, rtol=1e-10)


def loop(name, init, following, **fields):
    return {"kind": "loop", "steps": 11, "state": [{"name": name, "init": init, "next": following}], **fields}


SCAN = {"kind": "scan", "name": "s", "index": ["i"], "shape": ["N"], "boundary": "zero"}
STAGES = {
    "counted": loop("s", "x", "sin(s) + 0.1 * sum(s * x)"),
    "while": loop("s", "x", "0.6 * sin(s) + 0.1 * x * mean(s)", **{"while": "sum(s * s) > 0.01"}),
    "nested": loop("s", "x", "u", steps=5, stages=[loop("u", "s * x", "cos(u) * 0.5 + 0.1 * sum(s)", steps=6)]),
    "each": loop("s", "x[i]", "0.5 * sin(s) * x[i]", index=["i"], shape=["N"], **{"while": "abs(s) > 0.02"}),
    "scan": SCAN | {"expr": "sin(x[i] + s[i - 1]) * prod(x)"},
}


@pytest.mark.parametrize(("name", "budget"), [*((name, 2**20) for name in STAGES), ("counted", 8), ("nested", 8)])
def test_the_gradient_of_a_gradient(name, budget):
    built = compiler({"x": ["N"]}, [STAGES[name], {"name": "y", "expr": "sum(s ** 3)"}], dtype="float64")
    assert_reverse_composes(prepare(built.model.program, built.setting), budget)


def elementwise(target, formula, combine=None):
    index = index_over(target.shape)
    return nest(index, target.shape, Store(target, index, formula(index), combine))


def same_type(x):
    return [(x.dtype, x.shape)]


def flip_tangent(call, tangents):
    return (Call("test_flip", (tangents[call.arguments[0]],), (tangents[call.results[0]],)),)


def flip_transpose(call, linear):
    back = FLIP(call.results[0])
    return (back, *copy(call.arguments[0], back.results[0], "add"))


def wave_tangent(call, tangents):
    (x,), (y,) = call.arguments, call.results
    scaled = x.derivative()
    scaling = elementwise(scaled, lambda i: build.apply("cos", x[i]) * tangents[x][i])
    return (*scaling, Call("test_flip", (scaled,), (tangents[y],)))


def wave_expansion(call, typical):
    (x,), (y,) = call.arguments, call.results
    is_small = typical(x.shape[0]) < 10
    return elementwise(y, lambda i: build.apply("sin", x[x.shape[0] - 1 - i[0]])) if is_small else None


def fail(arguments, results):
    raise ZeroDivisionError


FLIP = register(Callee("test_flip", same_type, lambda x, y: np.copyto(y[0], x[0][::-1]), flip_tangent, flip_transpose))
WAVE = register(
    Callee("test_wave", same_type, lambda x, y: np.sin(x[0][::-1], out=y[0]), wave_tangent, expansion=wave_expansion)
)
FAILING = register(Callee("test_failing", same_type, fail))


def calling(callee, size):
    """y = sum(s ** 2), after nine steps of s <- callee(s) * callee(x)."""
    x, y = Tensor("x", "float64", (size,)), Tensor("y", "float64")
    s, following = Tensor("s", "float64", (size,)), Tensor("next", "float64", (size,))
    outer, inner, (i,) = callee(x), callee(s), index_over(x.shape)
    step = (inner, *elementwise(following, lambda k: inner.results[0][k] * outer.results[0][k] + 0.3))
    t, carries = build.loop_var("t", 0, 9), (Carry(s, following),)
    steps = Loop(t, build.const(0), build.const(9), step, (*inner.results, following), carries=carries)
    body = (outer, *copy(s, x), steps, *fill(y, 0), *nest([i], x.shape, Store(y, (), s[i] * s[i], "add")))
    return Program((Parameter(x, (size if isinstance(size, Var) else Var("N"),)),), body, (y,))


@pytest.mark.parametrize(
    ("size", "budget", "target"),
    [(Var("N"), 2**20, None), (Var("N"), 8, None), (build.const(4), 2**20, None), (Var("N"), 2**20, strict())],
    ids=["host", "checkpoints", "expanded", "cuda"],
)
def test_calls_have_derivatives_of_every_order(size, budget, target):
    assert_reverse_composes(calling(WAVE, size), budget, target)


@pytest.mark.parametrize("target", [None, strict()], ids=["cpu", "cuda"])
def test_a_call_runs_for_each_item_of_a_batch(target):
    program = calling(WAVE, Var("N"))
    many = batched(program, {program.parameters[0].tensor: ""})
    derived = gradient(many, [many.parameters[0].tensor], [])
    single = gradient(program, [program.parameters[0].tensor], [])
    expected = [interpret(single, [item])[-1] for item in (X, V)]
    np.testing.assert_allclose(compiled_results(derived, [np.stack([X, V])], target)[-1], expected)


def test_an_exception_in_a_call_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        compiled_results(calling(FAILING, Var("N")), [X])
