"""No spelling repeats a reduction for variables that it doesn't use. The interpreter counts loads and stores."""

import numpy as np
import pytest
from language.harness import assert_same, failure, run
from language.numpy_meaning import meaning

from gradpipe.ir.interpreter import Machine


def square(n):
    rng = np.random.default_rng(0)
    return {"a": rng.normal(size=(n, n)), "p": rng.integers(0, n, n)}


def elements(expr):
    return {"index": ["i", "j"], "shape": ["A0", "A1"], "expr": expr}


def stepping(following):
    return {"kind": "loop", "steps": "A0", "state": [{"name": "y", "init": "a[0]", "next": following}]}


@pytest.mark.parametrize(
    ("stage", "same_as", "order"),
    [
        ("a - mean(a, axis=0)", None, 2),
        ("a - mean(a[p], axis=0)", None, 2),
        ("where(a > 0, a - mean(a[p], axis=0), 0)", None, 2),
        ("where(a > mean(a, axis=1, keepdims=True), cumsum(a[p], axis=0), 0)", None, 2),
        ("reshape(a - mean(a, axis=0), -1)", None, 2),
        ("sum(a, axis=0)[p + 0 * p[:, None]]", None, 2),
        ("softmax(softmax(a, axis=0), axis=1)", None, 2),
        ("a @ (a @ (a @ a[0]))", None, 2),
        ("(a @ a) @ a", None, 3),
        ("einsum('ij,jk,kl', a, a, a)", None, 3),
        (elements("exp(a[i, j] - logsumexp(a[k, j] for k in range(A0)))"), "softmax(a, axis=0)", 2),
        (elements("cumsum(a[:, j])[i]"), "cumsum(a, axis=0)", 2),
        (elements("sum(a[p[k], j] for k in range(A0)) if a[i, j] > 0 else 0"), "(a > 0) * sum(a[p], axis=0)", 2),
        (
            {"index": ["i"], "shape": ["A0"], "expr": "sum(norm(a[j]) for j in range(i + 1))"},
            "cumsum(norm(a, axis=1))",
            2,
        ),
        (stepping("y + sum(a, axis=1)"), "a[0] + A0 * sum(a, axis=1)", 2),
    ],
)
def test_work_grows_as_numpys_does(stage, same_as, order, monkeypatch):
    counts, locate = [], Machine.locate

    def counting(*arguments):
        counts[-1] += 1
        return locate(*arguments)

    monkeypatch.setattr(Machine, "locate", counting)
    for n in (4, 8):
        counts.append(0)
        assert_same(run(stage, square(n)), meaning(same_as or stage, square(n)))
    assert counts[1] <= 1.2 * 2**order * counts[0]


def test_a_table_fails_only_for_entries_that_are_asked_for():
    values, column = square(5), "sum(a[k, j + 1] for k in range(A0))"
    expected = np.triu(np.roll(values["a"].sum(0), -1) * (np.arange(5) < 4))
    assert_same(run(elements(f"{column} if i <= j < 4 else 0"), values), expected)
    assert_same(run(elements(f"{column} if j < i else 0"), values), np.tril(np.roll(values["a"].sum(0), -1), -1))
    assert failure(elements(f"{column} if j <= i else 0"), values).code == "out_of_bounds"
