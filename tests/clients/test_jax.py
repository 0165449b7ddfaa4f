from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gradpipe
from gradpipe.bridges.jax import to_jax

jax.config.update("jax_enable_x64", True)

HALVINGS = {
    "inputs": [{"name": "x", "dtype": "float64"}, {"name": "most", "dtype": "int64"}],
    "stages": [
        {
            "kind": "loop",
            "steps": "most",
            "count": "taken",
            "state": [{"name": "y", "init": "x", "next": "y / 2"}],
            "while": "y > 1",
            "results": [{"name": "path", "of": "y", "mode": "stack"}],
        }
    ],
    "outputs": ["path"],
}


def in_jax(w, x, rows):
    h = 2 * jnp.sin(w[rows] @ x)
    return h @ h, h[1:] * h[:-1], h.argmax()


def loss(f):
    return lambda *arguments: f(*arguments)[0]


def over_x(f):
    return jax.vmap(f, (None, 0, None))


TRANSFORMS = {
    "jit": (jax.jit, 0),
    "grad": (lambda f: jax.jit(jax.value_and_grad(loss(f), (0, 1))), 0),
    "jacrev": (lambda f: jax.jacrev(lambda *arguments: f(*arguments)[1], (0, 1)), 0),
    "hessian": (lambda f: jax.hessian(lambda *arguments: f(*arguments)[0] ** 2, (0, 1)), 0),
    "jacfwd": (lambda f: jax.jit(jax.jacfwd(lambda *arguments: f(*arguments)[:2], (0, 1))), 0),
    "jacrev of jacfwd": (lambda f: jax.jacrev(jax.jacfwd(lambda *arguments: f(*arguments)[1], 1), (0, 1)), 0),
    "jacfwd of jacfwd": (lambda f: jax.jacfwd(jax.jacfwd(lambda *arguments: f(*arguments)[1], 1)), 0),
    "jacrev of grad": (lambda f: jax.jacrev(jax.grad(lambda *arguments: f(*arguments)[0] ** 2, 1), (0, 1)), 0),
    "vmap": (over_x, 1),
    "vmap of vmap": (lambda f: over_x(over_x(f)), 2),
    "vmap of grad": (lambda f: jax.jit(over_x(jax.grad(loss(f), (0, 1)))), 1),
    "grad of vmap": (lambda f: jax.grad(lambda *arguments: over_x(f)(*arguments)[0].prod(), (0, 1)), 1),
}


@pytest.fixture
def arguments(point):
    return [jnp.array(point[name]) for name in ("w", "x", "rows")]


@pytest.mark.parametrize(("transform", "batch_axes"), TRANSFORMS.values(), ids=TRANSFORMS)
def test_each_transform_agrees_with_plain_jax(local, arguments, transform, batch_axes):
    w, x, rows = arguments
    for _ in range(batch_axes):
        x = jnp.stack([x, x * 0.5, x - 1])
    ours, theirs = (transform(f)(w, x, rows) for f in (to_jax(local), in_jax))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-11, strict=True), ours, theirs)


@pytest.mark.parametrize("where", ["local", "remote"])
def test_jax_accepts_the_gradient(request, where, arguments):
    function, (w, x, rows) = to_jax(request.getfixturevalue(where)), arguments
    check_grads(jax.jit(lambda w, x: function(w, x, rows=rows)[:2]), (w, x), order=1, modes=["rev"])
    check_grads(jax.grad(lambda w, x: function(w, x, rows)[0], (0, 1)), (w, x), order=1, modes=["fwd"])


def test_a_shape_that_depends_on_values_works_only_outside_jit():
    path = to_jax(gradpipe.compile(HALVINGS))
    assert jax.grad(lambda x: path(x, 9).sum())(4.0) == 1 + 1 / 2 + 1 / 4
    with pytest.raises(gradpipe.Error, match="depends on taken"):
        jax.jit(lambda x: path(x, 9))(4.0)


def test_warnings_are_passed_on():
    with pytest.warns(RuntimeWarning, match="steps"):
        jax.block_until_ready(to_jax(gradpipe.compile(HALVINGS))(jnp.array(64.0), 2))


def test_a_third_derivative_is_refused(local, arguments):
    w, x, rows = arguments
    with pytest.raises(gradpipe.Error, match="no third"):
        jax.jacfwd(jax.hessian(lambda x: to_jax(local)(w, x, rows)[0]))(x)


def test_tensors_on_the_service_give_sizes_under_jit(client, remote, point):
    rows, x = np.int32(point["rows"]), jnp.array(point["x"])
    model = client.publish("layer", remote, {"w": point["w"], "rows": rows})
    for function in to_jax(model), partial(to_jax(remote), w=point["w"], rows=client.upload(rows)):
        np.testing.assert_allclose(
            jax.jit(lambda x, f=function: f(x=x))(x)[1], in_jax(np.array(point["w"]), x, rows)[1]
        )
    client.delete_model("layer")
