"""JAX functions: their values and gradients are JAX's, and the pipeline reads like its source."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from jax.experimental import sparse
from jax.scipy import linalg, special
from jax.scipy.sparse.linalg import cg
from language.harness import results

import gradpipe
from gradpipe.bridges.jax import from_jax

jax.config.update("jax_enable_x64", True)

RANDOM = np.random.default_rng(1)
POINT = {"a": RANDOM.normal(size=(4, 4)), "v": RANDOM.normal(size=4)}
ROWS = np.array([2, 0, 3, 3, -1])
SPARSE = sparse.BCOO.fromdense(np.tri(4)), sparse.BCSR.fromdense(np.tri(4))


@jax.custom_vjp
def clip_gradient(x):
    return x


@jax.custom_jvp
def relu(x):
    """Has the name and the value of JAX's own, and another derivative."""
    return jnp.maximum(x, 0)


clip_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (jnp.clip(cotangent, -0.1, 0.1),))
relu.defjvp(lambda primals, tangents: (relu(*primals), tangents[0] * jnp.exp(relu(*primals))))


def definite(a):
    return a @ a.T + jnp.eye(4)


def pooled_convolution(a):
    image = jnp.sin(jnp.tile(a, (2, 1)) + jnp.arange(8.0)[:, None]).reshape(1, 2, 4, 4)
    y = lax.conv_general_dilated(image, a.reshape(4, 1, 2, 2), (2, 1), "SAME", feature_group_count=2)
    return jnp.sum(lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "SAME") ** 2)


FUNCTIONS = {
    "elements": lambda a, v: [jnp.cbrt(v) + a % 0.7, abs(v - lax.stop_gradient(v)), nn.softplus(a), nn.softmax(a)],
    "integers": lambda a, v: ((jnp.arange(4) - 2) // 3 + lax.div(v.argmax() - 7, 2) + (v.argmin() << 2)) * v,
    "special": lambda a, v: [special.i0e(40 * v), special.i1e(40 * v), special.polygamma(1, v * v)],
    "incomplete": lambda a, v: [special.gammaincc(2 + v[0], v * v), special.betainc(2.0, 3.0, nn.sigmoid(v))],
    "gathers": lambda a, v: [a[ROWS], a[::-1, 1::2], jnp.take(v, ROWS + 1, fill_value=2.0), a[v.argmax()], jnp.diag(a)],
    "scatters": lambda a, v: [a.at[ROWS[:3]].set(v), a.at[ROWS + 1].add(v), a.at[1, 2].set(v[0]), a.at[:, 1].mul(v)],
    "padding": lambda a, v: [jnp.pad(a, 2, "reflect"), lax.pad(a, v[0], ((1, -1, 1), (0, 2, 2)))],
    "orders": lambda a, v: [jnp.median(v), lax.top_k(a, 2)[0], v[jnp.lexsort((v, v > 0))], lax.cummax(v, reverse=True)],
    "windows": lambda a, v: jax.value_and_grad(pooled_convolution)(a),
    "algebra": lambda a, v: [jnp.linalg.solve(a, v), *jnp.linalg.slogdet(a), jnp.linalg.cholesky(definite(a))],
    "factors": lambda a, v: [linalg.lu(a)[2], jnp.linalg.eigvalsh(a), linalg.solve_triangular(a, v, trans=1)],
    "iterative": lambda a, v: cg(lambda x: definite(a) @ x, v, tol=1e-13)[0],
    "transforms": lambda a, v: [jnp.fft.irfft2(jnp.fft.rfft2(a) * v[:3]), jnp.fft.ifftn(a * 1j + v).imag],
    "scan": lambda a, v: lax.scan(lambda c, x: (jnp.tanh(c @ a + x), c * x), v, a, reverse=True),
    "switch": lambda a, v: lax.switch(v.argmax(), [jnp.sin, jnp.exp, jnp.ones_like, jnp.tanh], a),
    "custom": lambda a, v: [
        clip_gradient(a) ** 2,
        relu(v),
        lax.scan(lambda c, x: (clip_gradient(c) * x, None), v, a)[0],
    ],
    "constants": lambda a, v: [jax.random.uniform(jax.random.key(0), (4,)) * v, SPARSE[0] @ v, SPARSE[1] @ a],
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_values_and_gradients_are_those_of_jax(function):
    @jax.jit
    def expected(point):
        values, pull_back = jax.vjp(lambda point: jax.tree.leaves(function(**point)), point)
        cotangents = [np.cos(np.arange(y.size)).reshape(y.shape) for y in values]
        return values, cotangents, pull_back(cotangents)[0]

    (pipeline, weights), (values, cotangents, gradients) = from_jax(function, **POINT), expected(POINT)
    cotangents = dict(zip(pipeline["outputs"], cotangents, strict=True))
    found = gradpipe.compile(pipeline).gradient(weights | POINT, cotangents, ["a", "v"])
    for ours, theirs in zip(
        [*found.outputs.values(), *found.gradients.values()], [*values, *gradients.values()], strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9, strict=True)


def test_a_while_loop_gains_a_gradient():
    def doubled(x):
        return jax.vmap(lambda start: lax.while_loop(lambda y: y < 1, lambda y: 2 * y, start))(x).sum()

    x = np.array([0.1, 0.6, 3])
    assert gradpipe.compile(from_jax(doubled, x=x)[0]).gradient({"x": x}).gradients["x"].tolist() == [16, 2, 1]


def test_a_key_gives_the_numbers_of_jax():
    def draws(key):
        def step(_, own):
            return None, (jax.random.uniform(own, (2, 3), "float32"), jax.random.uniform(jax.random.fold_in(own, 7)))

        fixed = lax.scan(step, None, jax.random.split(jax.random.key(1), 2))[1]
        return *fixed, jax.random.split(key, 3), jax.random.key_data(jax.random.key(key[0].astype("int32")))

    pipeline, weights = from_jax(draws, key=jax.random.PRNGKey(0))
    key = np.uint32([2**32 - 5, 2**31 + 9])
    for found, expected in zip(results(pipeline, weights | {"key": key})[0].values(), jax.jit(draws)(key), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_second_derivative_follows_the_rule_too():
    x = np.array([0.5, -1])
    pipeline, _ = from_jax(lambda x: relu(x).sum(), x=x)
    found = gradpipe.compile(pipeline).hvp({"x": x}, {"x": np.ones(2)}).products["x"]
    np.testing.assert_allclose(found, jax.hessian(lambda x: relu(x).sum())(x).sum(0))


def test_the_pipeline_reads_like_its_source():
    offsets = np.arange(3.0)

    def fit(params, x, scale):
        hidden = jnp.tanh(x @ params["dense"]["w"] + offsets)
        return {"loss": scale * hidden.mean(), "hidden": hidden}

    w, line = np.ones((2, 3)), fit.__code__.co_firstlineno
    pipeline, weights = from_jax(fit, params={"dense": {"w": w}}, x=np.ones((5, 2)), scale=2.0, sizes={"x": ["N", 2]})
    assert (sorted(weights), pipeline["outputs"]) == (["offsets", "params_dense_w"], ["hidden", "loss"])
    assert pipeline["stages"][1]["expr"] == f"tanh({pipeline['stages'][0]['name']} + offsets)"
    assert pipeline["stages"][1]["description"] == f"test_jax.py:{line + 1}"
    x = RANDOM.normal(size=(7, 2))
    assert results(pipeline, weights | {"x": x})[0]["loss"] == pytest.approx(2 * np.tanh(x @ w + offsets).mean())


def test_equal_arrays_that_are_captured_keep_their_own_names():
    first, second = np.zeros(2), jnp.zeros(2)
    pipeline, weights = from_jax(lambda x: x * second + first + 2 * x * first, x=np.ones(2))
    assert sorted(weights) == ["first", "second"]
    assert results(pipeline, {"x": [1, 1], "first": [1, 2], "second": [10, 20]})[0]["out"].tolist() == [13, 26]


def test_sizes_reach_slices_joins_and_loops():
    def function(x):
        steps = jnp.concatenate([jnp.diff(x), x[::2]]) / x.shape[0]
        return lax.scan(lambda total, step: (total / 2 + step, total), 0.0, steps)[1][-3:]

    pipeline, _ = from_jax(function, x=np.ones(9), sizes={"x": ["N"]})
    for x in map(RANDOM.random, (4, 7)):
        np.testing.assert_allclose(results(pipeline, {"x": x})[0]["out"], function(x))


def test_an_integer_that_python_needs_is_a_constant():
    pipeline, _ = from_jax(lambda x, terms: sum(x**k for k in range(terms)), x=2.0, terms=3)
    assert ([spec["name"] for spec in pipeline["inputs"]], results(pipeline, {})[0]["out"]) == (["x"], 7)


def test_all_that_is_missing_is_named_with_its_line():
    def function(x):
        return jnp.nextafter(x, x) + special.zeta(x, x)

    with pytest.raises(gradpipe.Error) as caught:
        from_jax(function, x=2.0)
    line = function.__code__.co_firstlineno + 1
    assert caught.value.detail == f"nextafter can't be imported (at test_jax.py:{line}). Also missing: zeta."


def test_a_rule_that_closes_over_an_input_is_refused():
    def function(x, scale):
        scaled = jax.custom_vjp(lambda x: x)
        scaled.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent * scale,))
        return scaled(x)

    with pytest.raises(gradpipe.Error, match="closes over an input"):
        from_jax(function, x=1.0, scale=2.0)


@pytest.mark.parametrize("sizes", [{"y": ["N"]}, {"x": ["N", 2]}, {"x": [4]}])
def test_sizes_must_fit_the_examples(sizes):
    with pytest.raises(gradpipe.Error, match="`sizes`"):
        from_jax(lambda x: x, x=np.ones(3), sizes=sizes)
