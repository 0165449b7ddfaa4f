import numpy as np
import pytest
from language.harness import assert_same, failure, lowered, pipeline, run
from scipy.special import logsumexp, softmax

from gradpipe.ir.statements import For, Store, walk

M = np.array([[1.0, -2.0, 5.0, 5.0], [0.5, 7.0, -3.0, 2.0], [7.0, 0.0, -3.0, 1.0]])
X = np.array([3.0, -1.0, 4.0, 1.0, 5.0])
REFERENCES = {
    name: getattr(np, name) for name in ("sum", "prod", "mean", "min", "max", "any", "all", "argmin", "argmax")
}
REFERENCES["logsumexp"] = logsumexp


@pytest.mark.parametrize("name", REFERENCES)
def test_over_a_whole_array_and_along_an_axis(name):
    assert_same(run(f"{name}(m)", {"m": M}), REFERENCES[name](M))
    along = {"index": ["i"], "expr": f"{name}(m[i, j] for j in range(M1))"}
    assert_same(run(along, {"m": M}), REFERENCES[name](M, axis=1))


@pytest.mark.parametrize(
    ("name", "expected"),
    list(zip(REFERENCES, [0.0, 1.0, np.nan, np.inf, -np.inf, False, True, -1, -1, -np.inf], strict=True)),
)
def test_of_nothing(name, expected):
    assert_same(run(f"{name}(x)", {"x": X[:0]}), expected)
    assert_same(run(f"{name}(x[k] for k in range(X0) if x[k] > 9)", {"x": X}), expected)


def test_the_empty_extreme_of_integers_is_their_limit():
    assert_same(run("min(p)", {"p": np.zeros(0, np.int8)}), np.int8(127))
    assert_same(run("max(p)", {"p": np.zeros(0, np.int8)}), np.int8(-128))


def test_nan_is_the_first_extreme():
    values = {"x": [1.0, np.nan, 9.0, np.nan]}
    assert np.isnan(run("max(x)", values)) and np.isnan(run("min(x)", values))
    assert run("argmax(x)", values) == run("argmin(x)", values) == 1


@pytest.mark.parametrize("x", [[1000.0, 1000.0], [-np.inf, -np.inf], [np.inf, 1.0], [-np.inf, -800.0], [np.nan, 1.0]])
def test_logsumexp_at_the_edges(x):
    assert_same(run("logsumexp(x)", {"x": x}), logsumexp(x))


def test_an_extreme_that_equals_the_identity_is_still_found():
    assert run("argmax(x)", {"x": [-np.inf, -np.inf]}) == 0


@pytest.mark.parametrize(
    "bounds", [(5,), (-2,), (2, 6), (6, 2), (1, 8, 3), (1, 7, 3), (8, 1, -2), (1, 8, -1), (3, 3, 2)]
)
def test_ranges_are_pythons(bounds):
    expected = sum(2.0**k for k in range(*bounds)) + 0.0
    assert_same(run(f"float64(sum(2.0 ** k for k in range({', '.join(map(str, bounds))})))"), expected)
    read = ", ".join(f"r[{k}]" for k in range(len(bounds)))
    assert_same(run(f"float64(sum(2.0 ** k for k in range({read})))", {"r": bounds}), expected)


@pytest.mark.parametrize(
    "text",
    [
        "sum(x[i] * x[j] for i in range(5) if x[i] > 0 for j in range(i) if j != 1 if j != 3)",
        "prod(x[i] + j for i in range(5) if i != 2 for j in range(i, 5, 2))",
        "mean(x[j] for i in range(5) for j in range(i))",
        "mean(x[i] * j for i in range(1, 5) for j in range(3))",
        "max(min(x[i] * x[j] for j in range(i + 1)) for i in range(5))",
        "sum(x[i] - max(x[j] for j in range(5)) for i in range(5))",
        "sum(sum(x[j] for j in range(i)) for i in range(3)) + sum(sum(x[j] for j in range(i)) for i in range(4))",
    ],
)
def test_generators_are_pythons(text):
    python = {"x": X, "prod": lambda terms: np.prod(list(terms)), "mean": lambda terms: np.mean(list(terms))}
    assert_same(run(text, {"x": X}), eval(text, python))


def test_argmax_gives_its_variables_value():
    assert run("argmax(x[k] for k in range(3, -1, -1))", {"x": X}) == 2
    assert run("argmin(abs(k + 3) for k in range(-5, 5, 2))") == -3


def test_a_generator_broadcasts_the_tensors_that_stand_bare_in_it():
    assert_same(run("sum(x[k] * m ** k for k in range(X0))", {"x": X, "m": M}), np.polyval(X[::-1], M))


def loop_depths(block, depth=0):
    """How deep each combining store stands."""
    for statement in block:
        if isinstance(statement, Store) and statement.combine:
            yield depth
        yield from loop_depths(statement.children(), depth + isinstance(statement, For))


@pytest.mark.parametrize(
    ("stage", "depths"),
    [
        ("exp(x - logsumexp(x))", [1, 1]),
        ("(x - mean(x)) * (x - mean(x))", [1]),
        ("x - sum(x) if x > 0 else sum(x)", [1]),
        ("x / sum(x[k] for k in range(X0)) if x > 0 else 0", [1]),
        ("x / sum(x[k] for k in range(3))", [1]),
        ({"index": ["i", "j"], "expr": "m[i, j] / sum(m[i, k] for k in range(M1))"}, [2]),
    ],
)
def test_a_reduction_runs_once_and_outside_the_loops_that_it_ignores(stage, depths):
    assert list(loop_depths(lowered(pipeline(stage, {"x": X, "m": M})).program.body)) == depths


def test_softmax():
    assert_same(run("exp(x - logsumexp(x))", {"x": X}), softmax(X))


def test_a_reduction_that_left_a_loop_fails_only_if_that_loop_runs():
    text = "x + sum(x[k] for k in range(3))"
    assert run(text, {"x": X[:0]}).shape == (0,)
    assert failure(text, {"x": X[:2]}).code == "out_of_bounds"


def test_nested_extremes_grow_slowly():
    def statements(depth):
        text = f"x[({' + '.join(f'k{level}' for level in range(depth))}) % X0]"
        for level in range(depth):
            text = f"{'min' if level % 2 else 'max'}({text} for k{level} in range(2))"
        return sum(1 for _ in walk(lowered(pipeline(text, {"x": X})).program.body))

    assert statements(12) < 5 * statements(6)
