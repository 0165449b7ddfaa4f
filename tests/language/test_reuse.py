import numpy as np
from language.harness import assert_same, declare, failure, run

X = np.array([3.0, -0.5, 4.0])
W = np.arange(6.0).reshape(2, 3)


def function(name, args, expr, **fields):
    return {"name": name, "args": list(args), "expr": expr} | fields


def block(name, inputs, *stages):
    return {"name": name, "inputs": inputs, "stages": list(stages), "output": stages[-1]["name"]}


DENSE = block(
    "dense",
    [{"name": "w", "shape": ["M", "N"]}, {"name": "x", "shape": ["N"]}, {"name": "bias", "default": 1}],
    {"name": "y", "index": ["m"], "expr": "bias + sum(w[m, n] * x[n] for n in range(N))"},
)


def test_functions_see_inputs_and_earlier_functions_and_shadow_built_ins():
    functions = [function("exp", "v", "exp(v) - x[0] + X0"), function("twice", "v", "exp(exp(v))")]
    assert_same(run("twice(x / 4)", {"x": X}, functions=functions), np.exp(np.exp(X / 4)))


def test_a_functions_argument_is_scalar_inside_its_reductions():
    functions = [function("dot", "v", "sum(v * x)"), function("upto", "n", "sum(k for k in range(n))")]
    assert_same(run("dot(x)", {"x": X}, functions=functions), X * X.sum())
    assert run("upto(upto(4))", {"x": X}, functions=functions) == 15


def test_an_argument_is_evaluated_only_where_the_body_needs_it():
    functions = [function("guard", "cv", "v if c else -1")]
    stage = {"index": ["n"], "shape": [5], "expr": "guard(n <= X0, sum(x[k] for k in range(n)))"}
    assert_same(run(stage, {"x": X}, functions=functions), [0, 3, 2.5, 6.5, -1])
    assert failure("guard(True, x[3])", {"x": X}, functions=functions).code == "out_of_bounds"


def test_nested_calls_share_their_arguments():
    functions = [function("f", "v", "v * v if v < 1 else v / 2 if v < 9 else sqrt(v)")]
    expected = 6.5
    for _ in range(40):
        expected = expected * expected if expected < 1 else expected / 2
    assert_same(run("f(" * 40 + "sum(x)" + ")" * 40, {"x": X}, functions=functions), expected)


def test_derivatives_leave_the_value_alone():
    functions = [function("snap", "vn", "round(v) * n", derivatives=["n", "0"])]
    assert_same(run("snap(x, 2)", {"x": X}, functions=functions), 2 * np.rint(X))


def test_a_block_has_its_own_names_and_sizes():
    assert_same(
        run("dense(v, 2 * dense(w, x), 0)", {"w": W, "v": W.T, "x": X}, blocks=[DENSE]), W.T @ (2 * (W @ X + 1))
    )


def test_a_blocks_arguments_are_checked():
    error = failure("dense(w, x)", {"w": W, "x": X[:2]}, blocks=[DENSE])
    assert (error.code, error.pointer, error.column) == ("shape_mismatch", "/stages/0/expr", 10)
    assert "both are declared as N" in error.detail


def test_a_block_takes_its_arguments_type_and_shape_but_not_its_boundary():
    first = block("first", [{"name": "v"}], {"name": "z", "expr": "v[-1]"})
    wrapped = block(
        "wrapped", [{"name": "v", "boundary": "wrap", "dtype": "float32"}], {"name": "z", "expr": "first(v)"}
    )
    last = block("last", [{"name": "v", "boundary": "wrap"}], {"name": "z", "expr": "v[-1]"})
    fields = {"blocks": [first, wrapped, last], "inputs": [declare("x", X, boundary="zero")]}
    assert_same(run("last(int8(x))", {"x": X}, **fields), np.int8(4))
    error = failure("wrapped(x)", {"x": X}, **fields)
    assert (error.code, error.pointer) == ("out_of_bounds", "/blocks/0/stages/0/expr")
    assert "'y' calls" in error.detail


def test_an_integer_argument_is_a_size():
    ramp = block("ramp", [{"name": "n"}], {"name": "z", "index": ["i"], "shape": ["n"], "expr": "i"})
    assert_same(run("ramp(X0 + 1)", {"x": X}, blocks=[ramp]), [0, 1, 2, 3])


def test_a_block_call_is_not_lazy():
    broken = block("broken", [{"name": "v"}], {"name": "z", "expr": "v[9]"})
    assert failure("broken(x) if x[0] < 0 else 0", {"x": X}, blocks=[broken]).code == "out_of_bounds"
