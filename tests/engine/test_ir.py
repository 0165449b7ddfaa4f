import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import compiler

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import is_safe
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.interpreter import Machine, interpret
from gradpipe.ir.printer import show, show_expr
from gradpipe.ir.rewrite import sliced
from gradpipe.ir.statements import For, If, Parameter, Program, Store, fill, nest
from gradpipe.ir.verifier import MalformedError, verify, verify_single_assignment
from gradpipe.ir.views import JOINED
from gradpipe.passes.order import readable
from gradpipe.runtime.variants import Variant

N = Var("N")
X, Y = Tensor("x", "float32", (N,)), Tensor("y", "float32", (N,))
K, ONE, Z = build.loop_var("k", 0, N), build.const(1), Tensor("z", "float32", (N,))
ROW = Tensor("row", "float32", (K,))


def test_equal_expressions_are_one_object():
    assert X[K + 1 - 1] * X[2 * K - K] is X[K] * X[K]
    assert build.const(0.0, "float32") is not build.const(-0.0, "float32")


def test_a_product_with_zero_is_kept_unless_it_is_the_chain_rules():
    assert show_expr(0 * X[K]) == "0 * x[k]"
    assert show_expr(build.apply("chain", 0, X[K])) == "0"


@pytest.mark.parametrize(
    ("stop", "index", "proved"),
    [
        (N - 1, lambda i: i + 1, True),
        (N, lambda i: i + 1, False),
        (N, lambda i: N - 1 - i, True),
        (N // 2, lambda i: 2 * i + 1, True),
        (N // 2, lambda i: 2 * i + 2, False),
        (3 * N, lambda i: i // 3, True),
        (N, lambda i: build.minimum(i + 1, N - 1), True),
        (N, lambda i: (i + 5) % N, True),
        (N, lambda i: 2**62 * i - 2**62 * N + N, False),
    ],
)
def test_bounds_that_the_prover_decides(stop, index, proved):
    i = build.loop_var("i", 0, stop)
    assert Facts().inside(i, build.const(0), stop).holds(build.within(index(i), 0, N)) == proved


J = build.loop_var("j", -3, K)
INTEGERS = st.recursive(
    st.sampled_from([N, K, J]) | st.integers(-3, 3).map(build.const),
    lambda inner: st.builds(
        build.apply, st.sampled_from(["add", "sub", "mul", "min", "max", "floordiv", "mod"]), inner, inner
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore:divide by zero")
@given(INTEGERS, st.sampled_from(["lt", "le", "eq", "ne"]), INTEGERS, INTEGERS)
def test_simplifying_keeps_the_value_wherever_the_facts_hold(left, test, right, assumed):
    condition, premise = build.apply(test, left, right), assumed >= 0
    facts = Facts().inside(K, build.const(0), N).inside(J, build.const(-3), K).assuming(premise)
    simplified, machine = facts.simplify(condition), Machine()
    for point in [{N: n, K: k, J: j} for n in range(5) for k in range(n) for j in range(-3, k)]:
        machine.variables |= point
        if machine.value(premise, {}):
            assert machine.value(simplified, {}) == machine.value(condition, {})


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ((Store(Y, (K,), X[K]),), "unbound"),
        (nest([K], [N], Store(Y, (K,), K)), "changes type"),
        (nest([K], [N], Store(Y, (K, K), X[K])), "wrong rank"),
        (nest([K], [N], Store(X, (K,), X[K]), Store(Y, (K,), X[K])), "input is written"),
        (nest([K], [N], Store(Y, (K,), Tensor("z", "float32")[()])), "never written"),
        (nest([K, K], [N, N], Store(Y, (K,), X[K])), "bound twice"),
        ((*nest([K], [N], Store(Y, (K,), Z[K])), *fill(Z, 0)), "read before it is written"),
        ((*nest([K], [N], Store(Y, (K,), X[K], "add")), *fill(Y, 0)), "combined into, but not set"),
        ((For(K, ONE, N, (Store(Y, (K,), Y[K - 1]),), lanes=4),), "depend on one another"),
        ((For(K, ONE, N, (Store(Y, (ONE,), X[K]),), threaded=True),), "every thread"),
        ((For(K, ONE, N, fill(ROW, 0), (ROW,)), *fill(Y, 0)), "a shape varies"),
    ],
)
def test_the_verifier_names_the_rule_that_is_broken(body, rule):
    with pytest.raises(MalformedError, match=rule):
        verify(Program((Parameter(X, (N,)),), body, (Y,)))


def test_the_interpreter_refuses_a_read_that_nothing_checked():
    program = Program((Parameter(X, (N,)),), nest([K], [N], Store(Y, (K,), X[K + 1])), (Y,))
    with pytest.raises(MalformedError, match="out of bounds"):
        interpret(program, [np.zeros(3, "float32")])


def test_an_element_that_is_only_combined_into_stays_unset():
    def total_at(position):
        body = Store(Z, (ONE,), X[ONE]), *nest([K], [N], Store(Z, (K,), X[K], "add")), *fill(Y, 0)
        program = Program((Parameter(X, (N,)),), (*body, Store(Y, (ONE,), Z[build.const(position)])), (Y,))
        return interpret(program, [np.float32([3, 4, 5])])[0][1]

    assert total_at(1) == 8
    with pytest.raises(MalformedError, match="read before it is written"):
        total_at(2)


def test_the_interpreter_notices_a_race_that_only_a_run_shows():
    halves = For(K, ONE, N, (Store(Y, (K // 2,), X[K], "add"),), threaded=True)
    with pytest.raises(MalformedError, match="parallel iterations meet"):
        interpret(Program((Parameter(X, (N,)),), (*fill(Y, 0), halves), (Y,)), [np.zeros(4, "float32")])


def test_reverse_mode_needs_single_assignment():
    with pytest.raises(MalformedError, match="written after it is read"):
        verify_single_assignment((*fill(Z, 0), *nest([K], [N], Store(Y, (K,), Z[K])), *fill(Z, 1)), {Z})


def test_what_nested_guards_share_is_judged_once():
    for value, expected in (X[K], False), (build.select(K < N, X[K], 0), True):
        for k in range(60):
            value = build.select(value > k, 2 * value, 0)
        assert is_safe(value, Facts()) == expected


def test_a_view_joins_axes():
    rows, matrix = Var("rows"), Tensor("m", "float32", (build.const(2), build.const(3)))
    program = Program(
        (Parameter(matrix, (rows, Var("columns"))), Parameter(X, (N,))),
        nest([K], [N], Store(Y, (K,), matrix[JOINED, K])),
        (Y,),
    )
    values = np.arange(6, dtype="float32")
    np.testing.assert_array_equal(interpret(program, [values.reshape(2, 3), values])[0], values)
    with pytest.raises(MalformedError, match="out of bounds"):
        interpret(program, [values.reshape(2, 3), np.zeros(7, "float32")])


def test_the_adjoint_of_a_gather_reads_like_the_maths():
    built = compiler(
        {"x": ["N"], "at": {"dtype": "int64", "shape": ["M"]}}, {"y": "sum(sin(x[at[i]]) for i in range(M))"}
    )
    assert show(readable(*built.derived(Variant(("x",))))).splitlines()[4:] == [
        "total = 0",
        "for i in range(M):",
        "    total += sin(x[require(0 <= at[i] and at[i] < N, at[i])])",
        "y = total",
        "for i_2 in range(N):",
        "    d_x[i_2] = 0",
        "for i in range(M):",
        "    t = require(0 <= at[i] and at[i] < N, at[i])",
        "    d_x[t] += cos(x[t])",
    ]


def test_a_slice_keeps_the_order_of_a_branch_that_it_dissolves():
    steps = Store(Y, (K,), X[K]), Store(Y, (K,), X[K], "mul"), Store(Y, (K,), X[K], "add")
    always = If(build.const(True, "bool"), steps)
    assert sliced((always,), [Y]) == steps
    assert sliced((For(K, build.const(0), N, (always,)),), [Y])[0].body == steps
