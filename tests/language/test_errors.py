import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from language.harness import DEFAULTS, declare, lowered, pipeline, results, run

from gradpipe import Error
from gradpipe.language.advice import FUNCTIONS
from gradpipe.language.reductions import REDUCTIONS
from gradpipe.runtime.compiler import with_deep_stack
from gradpipe.settings import EngineSettings

VALUES = {"x": np.ones(3), "m": np.ones((3, 3)), "n": 2, "é": 1.0}
COPY = {"name": "copy", "inputs": [{"name": "v", "shape": ["K"]}], "stages": [], "output": "v"}


def refusal(stages, settings=DEFAULTS, **fields):
    with pytest.raises(Error) as caught:
        lowered(pipeline(stages, VALUES, **fields), settings)
    return caught.value


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("", 1, "empty"),
        ("x +* 2", 4, "syntax"),
        ("x) + (x", 2, "syntax"),
        ("x # twice", 3, "description"),
        (" é + nope", 6, "'nope' is not defined"),
        ("é * é ^ 2", 7, "**"),
        ("x > 0 & x < 1", 7, "brackets"),
        ("~x", 1, "integers"),
        ("x << 1", 3, "int64("),
        ("uniform(é, 1)", 1, "integers"),
        ("1 + x.sum()", 5, "sum(x)"),
        ("__import__('os')", 1, "no function"),
        ("np.exp(x)", 1, "drop the prefix, and write exp("),
        ("2 * jnp.linalg.norm(x)", 5, "drop the prefix, and write norm("),
        ("np.pi", 1, "write pi"),
        ("np.dot(x, x)", 1, "a @ b"),
        ("dot(x, x)", 1, "a @ b"),
        ("x.astype(float32)", 1, "a cast"),
        ("x.dtype", 1, "the attributes are"),
        ("x[: argmax(x)]", 3, "use a generator"),
        ("x[..., ...]", 8, "only one"),
        ("m @ 2", 3, "write *"),
        ("(x, x) + x", 1, "square brackets"),
        ("[x, 1]", 1, "item 1 has 0"),
        ("x.shape[1]", 9, "no item 1"),
        ("x.mT", 1, "at least 2"),
        ("sum(m, axis=2)", 1, "from -2 to 1"),
        ("sum(m, axis=(0, -2))", 1, "twice"),
        ("sum(m, axis=n)", 13, "a constant"),
        ("sum(m, dim=0)", 1, "sum(a, axis=..., keepdims=...)"),
        ("exp(x, out=x)", 1, "no keywords"),
        ("reshape(x)", 1, "needs its argument `shape`"),
        ("reshape(m, (-1, -1))", 1, "Only one"),
        ("zeros(2, 3)", 10, "`dtype`"),
        ("zeros(argmax(x))", 7, "size expression"),
        ("concatenate(x, x)", 13, "[a, b]"),
        ("transpose(m, [0])", 1, "list them all"),
        ("pad(x, 1, 'mirror')", 11, "'reflect'"),
        ("einsum('ij->ik', m)", 1, "after ->"),
        ("einsum('ij,j', x, x)", 1, "a letter for each"),
        ("einsum('i+j', m)", 1, "not subscripts"),
        ("x < 1j", 3, "no order"),
        ("max(x * 1j)", 1, "no order"),
        ("tanh(1j)", 1, "no complex numbers"),
        ("float64(1j)", 1, "real(z)"),
        ("x is x", 1, "=="),
        ("x in x", 1, "not supported"),
        ("'{0}'", 1, "a number or an array"),
        ("(z := 1)", 2, "not supported"),
        ("lambda: 1", 1, "`functions`"),
        ("9223372036854775808", 1, "1e20"),
        ("sum([k for k in range(3)])", 5, "square brackets"),
        ("exp(k for k in range(3))", 4, "reduction"),
        ("sum(v for v in x)", 11, "range"),
        ("sum(1 for k in range())", 16, "1 to 3 arguments"),
        ("sum(1 for k in range(é))", 22, "must be an integer"),
        ("sum(1 for n in range(3))", 11, "already defined"),
        ("sum(1 for _ in range(3))", 11, "valid name"),
        ("sum(1 for k in range(3)) + k", 28, "'k' is not defined"),
        ("argmax(m[i, j] for i in range(3) for j in range(3))", 38, "one `for`"),
        ("exp(x, x)", 1, "1 argument, not 2"),
        ("sum(x, 0, 1)", 1, "at most 2 arguments"),
        ("logaddexp(x)", 1, "2 or more"),
        ("sqr(x)", 1, "did you mean 'sqrt'"),
        ("exp + 1", 1, "call it"),
        ("x(0)", 1, "square brackets"),
        ("m[0, 0, 0]", 1, "2 axes"),
        ("n[0]", 1, "0 axes"),
        ("x[n / 2]", 3, "//"),
        ("y + 1", 1, "scan"),
        ("copy(x, x)", 1, "1 argument"),
        ("copy(m)", 6, "declared with 1"),
        ("sum(copy(x * k) for k in range(2))", 10, "generator's variable"),
    ],
)
def test_a_bad_expression(text, column, words):
    error = refusal(text, blocks=[COPY])
    assert (error.code, error.pointer, error.column) == ("invalid_pipeline", "/stages/0/expr", column)
    assert words in error.detail


@pytest.mark.parametrize("name", ["log3", "elu", "gelu", "cumulative_sum", "sinc", "eig", "cosm", "nansum", "erfcx"])
def test_another_function_is_never_suggested(name):
    assert "did you mean" not in refusal(f"{name}(x)").detail


def loop(**fields):
    return {"kind": "loop", "steps": 2, "state": [{"name": "y", "init": "x", "next": "y"}]} | fields


SCAN = {"kind": "scan", "index": ["i"], "shape": [3], "expr": "x[i]"}
SCATTER = {"kind": "scatter", "shape": [3], "over": ["i in range(3)"], "at": ["i"], "expr": "1"}
STACK = [{"name": "all", "of": "1", "mode": "stack"}]


@pytest.mark.parametrize(
    ("stage", "pointer", "words"),
    [
        ({}, "/expr", "needs the field"),
        ([{"expr": "1"}], "/name", "needs the field"),
        ({"name": "for", "expr": "1"}, "/name", "keyword"),
        ({"name": "a b", "expr": "1"}, "/name", "valid name"),
        ({"name": "X0", "expr": "1"}, "/name", "/inputs/0/shape/0"),
        ({"expr": "1", "steps": 3}, "/steps", "set `kind` to loop"),
        ([{"name": "y", "expr": "z"}, {"name": "z", "expr": "1"}], "/expr", "before it"),
        ({"expr": "m", "shape": [3]}, "/expr", "2 axes"),
        ({"expr": "1", "shape": ["é"]}, "/shape/0", "integer"),
        ({"expr": "1", "shape": ["argmax(x)"]}, "/shape/0", "size expression"),
        ({"index": ["i"], "expr": "x"}, "/expr", "subscripts"),
        ({"index": ["i"], "expr": "copy(x)"}, "/expr", "subscripts"),
        ({"index": ["i"], "expr": "x[i + 1]"}, "/index/0", "`shape`"),
        ({"index": ["i", "i"], "expr": "1"}, "/index/1", "already defined"),
        ({"index": ["i"], "shape": [], "expr": "1"}, "/shape", "one for each"),
        ({"index": ["i", "j"], "shape": [3, "i"], "expr": "1"}, "/shape/1", "'i' is not defined"),
        (SCAN | {"shape": None}, "/shape", "needs a `shape`"),
        (SCAN | {"index": []}, "/index", "needs an `index`"),
        (SCAN | {"reverse": ["j"]}, "/reverse/0", "'j'"),
        (SCAN | {"expr": "y[i - 1] ^ n"}, "", "`dtype`"),
        (SCAN | {"expr": "x[i] + sum(y)"}, "/expr", "subscripts"),
        (SCATTER | {"at": []}, "/at", "one for each axis"),
        (SCATTER | {"at": ["i / 2"]}, "/at/0", "integer"),
        (SCATTER | {"over": ["i in range(3)) + (1"]}, "/over/0", "one loop"),
        (SCATTER | {"over": ["range(3)"]}, "/over/0", "syntax"),
        (loop(steps=None), "/steps", "needs the field"),
        (loop(name="y"), "/name", "no field"),
        (loop(steps="argmax(x)"), "/steps", "size expression"),
        (loop(index=["i"]), "", "`index` and `shape`"),
        (loop(**{"while": "y > 0"}), "/while", "any("),
        (loop(state=[{"name": "y", "init": "n", "next": "y / 2"}]), "/state/0/next", "float `dtype`"),
        (loop(state=[{"name": "y", "init": "0", "next": "x"}]), "/state/0/next", "keeps its shape"),
        (loop(state=[{"name": "y", "init": "y", "next": "y"}]), "/state/0/init", "before the loop"),
        (loop(counter="k", stages=[{"name": "z", "shape": ["k"], "expr": "1"}]), "/stages/0/shape/0", "counter"),
        (loop(index=["i"], shape=[2], results=STACK, **{"while": "True"}), "/results/0/mode", "can't `stack`"),
        (loop(counter="k", stages=[loop(steps="k", state=[], results=STACK)]), "/stages/0/results/0/mode", "stack"),
    ],
)
def test_a_bad_stage(stage, pointer, words):
    error = refusal(stage, blocks=[COPY])
    assert (error.code, error.pointer) == ("invalid_pipeline", "/stages/0" + pointer)
    assert words in error.detail


def function(expr, name="f", args=("v",), **fields):
    return {"name": name, "args": list(args), "expr": expr} | fields


@pytest.mark.parametrize(
    ("fields", "pointer", "words"),
    [
        ({"outputs": []}, "/outputs", "at least one"),
        ({"outputs": ["y", "y"]}, "/outputs/1", "twice"),
        ({"outputs": ["X0"]}, "/outputs/0", "size"),
        ({"outputs": ["k"]}, "/outputs/0", "not visible after"),
        ({"estimates": {"XO": 3}}, "/estimates/XO", "not defined"),
        ({"params": [{"name": "p", "value": 0.5}]}, "/params/0/value", "float32"),
        ({"params": [{"name": "p", "value": 300, "dtype": "uint8"}]}, "/params/0/value", "255"),
        ({"params": [{"name": "x", "value": 1}]}, "/inputs/0/name", "already defined"),
        ({"inputs": [declare("x", [1.0], default=0)]}, "/inputs/0/default", "scalar"),
        ({"inputs": [declare("x", 1, default=0.5)]}, "/inputs/0/default", "whole number"),
        ({"inputs": [declare("x", [1.0], shape=["N + 1"])]}, "/inputs/0/shape/0", "'N' is not defined"),
        ({"inputs": [declare("x", [1], shape=["x[0]"])]}, "/inputs/0/shape/0", "size expression"),
        ({"functions": [function("f(v)")]}, "/functions/0/expr", "defined before"),
        ({"functions": [function("y")]}, "/functions/0/expr", "only its arguments"),
        ({"functions": [function("v"), function("v")]}, "/functions/1/name", "already"),
        ({"functions": [function("x", args=["x"])]}, "/functions/0/args/0", "already defined"),
        ({"functions": [function("v", derivatives=["1", "1"])]}, "/functions/0/derivatives", "one for each"),
        ({"functions": [function("é"), function("f(v)", "g", derivatives=["1"])]}, "/functions/1", "'é'"),
        ({"blocks": [COPY | {"output": "x"}]}, "/blocks/0/output", "only its own names"),
        ({"blocks": [COPY | {"stages": [{"name": "z", "expr": "copy(v)"}]}]}, "/blocks/0/stages/0/expr", "before"),
    ],
)
def test_a_bad_declaration(fields, pointer, words):
    error = refusal(loop(counter="k"), **fields)
    assert (error.code, error.pointer) == ("invalid_pipeline", pointer)
    assert words in error.detail


def test_shapes_that_literals_decide_are_checked_at_compile_time():
    assert (
        refusal([{"name": "z", "shape": [2], "expr": "0"}, {"name": "y", "shape": [3], "expr": "z"}]).code
        == "shape_mismatch"
    )


def nested_loops(depth):
    return [{"kind": "loop", "steps": 1, "stages": nested_loops(depth - 1)}] if depth else []


def nested_roots(depth):
    state = [{"name": f"u{depth}", "init": "1", "residual": f"u{depth} - 1"}]
    return [{"kind": "root", "state": state, "stages": nested_roots(depth - 1)}] if depth else []


def nested_logsumexp(depth):
    return f"logsumexp({nested_logsumexp(depth - 1)} + x)" if depth else "0"


DOUBLING = [function("v", "f0"), *(function(f"f{k}(v) + f{k}(-v)", f"f{k + 1}") for k in range(99))]
DEEP_BLOCK = COPY | {"stages": nested_loops(16)}


@pytest.mark.parametrize(
    ("stages", "fields", "setting"),
    [
        ("x" + " " * 16384, {}, "max_expression_bytes"),
        ("(" * 300 + "x" + ")" * 300, {}, "max_expression_depth"),
        ("-" * 201 + "x", {}, "max_expression_depth"),
        ("-" * 16000 + "x", {}, "max_expression_depth"),
        ([{"name": f"s{k}", "expr": "1"} for k in range(2001)], {}, "max_stages"),
        ({"expr": "1", "shape": [1] * 17}, {}, "max_rank"),
        (loop(index=[f"i{k}" for k in range(16)], shape=[1] * 16), {}, "max_rank"),
        (nested_loops(17), {}, "max_loop_depth"),
        (nested_loops(400), {}, "max_loop_depth"),
        (loop(state=[{"name": "y", "init": "x", "next": "copy(y)"}]), {"blocks": [DEEP_BLOCK]}, "max_loop_depth"),
        ("f99(x)", {"functions": DOUBLING}, "max_nodes"),
        (nested_logsumexp(40), {}, "max_nodes"),
        (nested_roots(12), {}, "max_nodes"),
        ({"expr": "1", "shape": [2**40 + 1]}, {}, "max_extent"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("max_") else "",
)
def test_past_a_limit(stages, fields, setting):
    error = refusal(stages, **fields)
    assert error.code == "too_large" and setting in error.detail


def test_nested_derivatives_reach_the_node_limit():
    stages = [{"name": f"g{k + 1}", "expr": f"sum(sin(grad(g{k}, x)))"} for k in range(30)]
    error = refusal([{"name": "g0", "expr": "sum(sin(x))"}, *stages], EngineSettings(max_nodes=2000), outputs=["g30"])
    assert error.code == "too_large"


def test_branches_that_multiply_a_reduction_reach_the_node_limit():
    text = "".join(f"f(n > {k}, " for k in range(40)) + "sum(x)" + ")" * 40
    error = refusal(text, EngineSettings(max_nodes=1000), functions=[function("v if c else -v", args="cv")])
    assert error.code == "too_large"


@pytest.mark.parametrize("stage", ["x", {"expr": "1", "shape": ["n * 3"]}])
def test_extents_are_limited_at_run_time(stage):
    values = {"x": np.ones(6 if stage == "x" else 1), "n": 2}
    with pytest.raises(Error, match="extent of 6") as caught:
        results(pipeline(stage, values), values, EngineSettings(max_extent=5))
    assert caught.value.code == "too_large"


@pytest.mark.parametrize(
    ("text", "expected"),
    [("+".join(["x"] * 8192), 8192), ("abs(" * 199 + "-x" + ")" * 199, 1)],
    ids=["longest", "deepest"],
)
def test_up_to_the_limits(text, expected):
    assert with_deep_stack(lambda: run(text, {"x": 1.0})) == expected


ATOMS = ["x", "m", "n", "é", "k", "X0", "0", "1", "-1", "2.5", "True", "inf", "1e400", "9223372036854775807"]
ATOMS += ["2j", "None", "'ij,j'", "x.shape", "()", "[]"]
CALLEES = sorted({*FUNCTIONS, "copy", "f"})
INFIX = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "==", ">=", "and", "or", "@"]
MARKS = ["(", ")", "[", "]", ",", "if", "else", "for", "in", "range", "not", "~", ":", "{", "'", "\\", "\n", "."]


def compound(parts):
    listed = st.lists(parts, min_size=1, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from(INFIX), parts),
        st.builds("({} {})".format, st.sampled_from(["-", "~", "not"]), parts),
        st.builds("({} if {} else {})".format, parts, parts, parts),
        st.builds("{}({})".format, st.sampled_from(CALLEES), listed),
        st.builds("({})[{}:{}:{}]".format, parts, *[parts | st.just("")] * 3),
        st.builds("[{}]".format, listed),
        st.builds("{}[{}]".format, st.sampled_from(["x", "m"]), listed),
        st.builds("{}({} for k in range({}) if {})".format, st.sampled_from(REDUCTIONS), parts, listed, parts),
    )


TEXTS = st.one_of(
    st.recursive(st.sampled_from(ATOMS), compound, max_leaves=8),
    st.lists(st.sampled_from(ATOMS + INFIX + MARKS + list(REDUCTIONS)), max_size=12).map(" ".join),
    st.text(max_size=12),
)


@settings(max_examples=1000)
@given(TEXTS, st.sampled_from(["expr", "shape", "over"]))
def test_any_text_gives_a_program_or_a_clear_error(text, field):
    stage = {
        "expr": {"expr": text},
        "shape": {"expr": "x", "shape": [text, "X0"]},
        "over": SCATTER | {"over": [f"i in range(3) if {text}"]},
    }[field]
    try:
        lowered(pipeline(stage, VALUES, blocks=[COPY], functions=[function("v * v", derivatives=["v"])]))
    except Error as error:
        assert error.code in ("invalid_pipeline", "shape_mismatch", "too_large", "out_of_bounds", "arithmetic_error")
        assert error.pointer.startswith("/stages/0/")
        assert error.code != "invalid_pipeline" or 1 <= error.column <= len(text) + 20
