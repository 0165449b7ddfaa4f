"""What keeps large programs short to compile, such as one function for all the statements of one form."""

import numpy as np
import pytest
from programs import compiled, compiler

from gradpipe.cpu.host import host
from gradpipe.cpu.module import emit_module
from gradpipe.ir import build
from gradpipe.ir.analysis.forms import Form
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.statements import Loop, Store, expressions_in, index_over, nest, walk, writes
from gradpipe.passes.order import streamline
from gradpipe.runtime.compiler import with_deep_stack
from gradpipe.runtime.variants import Variant

N = Var("N")
GRADIENT = Variant(wrt=("x",))


def key(value, dtype="float32", mark=lambda name: None):
    x, y, z = (Tensor(name, dtype, (N,)) for name in "xyz")
    index = index_over((N,))
    (statement,) = nest(index, (N,), Store(z, index, value(x, y, *index)))
    return Form(statement, mark).key


def product(x, y, i):
    return 2 * x[i] * y[i + 1]


def test_a_form_ignores_names_unless_they_are_marked():
    assert key(product) == key(product) == key(lambda x, y, i: product(y, x, i))
    assert key(product, mark=lambda name: name.name) != key(lambda x, y, i: product(y, x, i), mark=lambda n: n.name)
    assert key(product) != key(product, "float64")


@pytest.mark.parametrize(
    "other",
    [
        lambda x, y, i: 3 * x[i] * y[i + 1],
        lambda x, y, i: 2 * x[i] * x[i + 1],
        lambda x, y, i: 2 * x[i] * y[i + 2],
        lambda x, y, i: 2 * x[i] * y[2 * i + 1],
        lambda x, y, i: 2 * x[i] / y[i + 1],
        lambda x, y, i: 2 * x[i] * y[build.minimum(i + 1, N)],
    ],
)
def test_any_other_difference_makes_another_form(other):
    assert key(other) != key(product)


def lines_of_code(stages):
    built = compiler({"x": ["N"]}, stages)
    module, _ = with_deep_stack(lambda: emit_module(built.scheduled(GRADIENT), host(), careful=False))
    return str(module).count("\n")


def nested_loops(depth):
    inner = []
    for k in reversed(range(depth)):
        state = {"name": f"s{k}", "init": f"s{k - 1}" if k else "x", "next": f"0.9 * sin(s{k + bool(inner)})"}
        inner = [{"kind": "loop", "steps": 3, "state": [state], "stages": inner, "while": f"sum(s{k}) > 1500"}]
    return [*inner, {"name": "loss", "expr": "sum(s0)"}]


def test_the_code_for_nested_loops_grows_with_their_depth_and_not_its_square():
    assert lines_of_code(nested_loops(12)) < 2.5 * lines_of_code(nested_loops(6))


def test_no_inner_loop_is_run_only_to_count_its_steps():
    program, _ = compiler({"x": ["N"]}, nested_loops(2)).derived(GRADIENT)
    (reverse,) = (loop for loop in program.body if isinstance(loop, Loop) and loop.reverse)
    assert not any(isinstance(inner, Loop) and inner.condition is not None for inner in walk([reverse]))


@pytest.mark.parametrize("tape_bytes", [2**27, 1000], ids=["whole tapes", "checkpoints"])
def test_nested_loops_that_share_their_steps_keep_their_gradient(tape_bytes):
    def run(value, slope, depth):
        for _ in range(3):
            goes_on = value.sum() > 1500
            value, slope = run(value, slope, depth - 1) if depth > 1 else (value, slope)
            value, slope = 0.9 * np.sin(value), 0.9 * np.cos(value) * slope
            if not goes_on:
                break
        return value, slope

    x = np.linspace(0.5, 1.5, 10_000)
    program = compiled({"x": ["N"]}, nested_loops(5), dtype="float64", settings={"tape_bytes": tape_bytes})
    result, (value, slope) = program.gradient({"x": x}), run(x, 1, 5)
    np.testing.assert_allclose(result.outputs["loss"], value.sum())
    np.testing.assert_allclose(result.gradients["x"], slope)


def choice(count):
    terms = " else ".join(f"sin(x[i] * {k + 1}) if k == {k}" for k in range(count))
    return {"y": {"index": ["i", "k"], "shape": ["N", count], "expr": f"{terms} else 0"}, "loss": "sum(y)"}


def test_a_long_choice_is_one_nest_and_repeats_no_long_condition():
    built = compiler({"x": ["N"]}, choice(120))
    program = with_deep_stack(lambda: streamline(*built.derived(GRADIENT)))
    assert not any(len(tensor.shape) > 1 for tensor in writes(program.body))
    assert max(len(build.conjuncts(part)) for part in expressions_in(program.body)) < 60


def chain(factors):
    steps = {f"s{k + 1}": f"tanh({f's{k}' if k else 'x'}) + {factor} * x" for k, factor in enumerate(factors)}
    return steps | {"loss": f"sum(s{len(factors)})"}


def test_nests_that_differ_only_in_their_factors_share_code_and_keep_their_own():
    factors, x = np.linspace(0.001, 0.002, 600), np.linspace(-2, 2, 100)
    assert lines_of_code(chain(factors)) < 1.3 * lines_of_code(chain(np.full(600, 0.001)))

    result = compiled({"x": ["N"]}, chain(factors), dtype="float64").gradient({"x": x})

    value, slope = x, 1
    for factor in factors:
        value, slope = np.tanh(value) + factor * x, slope / np.cosh(value) ** 2 + factor
    np.testing.assert_allclose(result.gradients["x"], slope)
