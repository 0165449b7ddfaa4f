"""Complex tensors through every door."""

import io

import httpx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads

import gradpipe
from gradpipe.bridges.jax import to_jax
from gradpipe.bridges.torch import to_torch
from gradpipe.files import read_tensor, write_tensor

jax.config.update("jax_enable_x64", True)

SQUARES = {
    "inputs": [{"name": "z", "dtype": "complex128", "shape": ["N"]}, {"name": "a", "dtype": "float64"}],
    "stages": [{"name": "y", "expr": "a * z * z + conj(z)"}, {"name": "loss", "expr": "sum(abs(y)**2)"}],
    "outputs": ["loss", "y"],
}
Z = np.array([1 + 2j, -0.5j])
POINT, Y = {"z": Z, "a": 0.5}, 0.5 * Z * Z + Z.conj()
GRADIENT = 2 * Y * Z.conj() + 2 * Y.conj()


@pytest.fixture(scope="module")
def squares():
    return gradpipe.compile(SQUARES, "cpu")


def test_the_gradient_is_that_of_the_parts(squares, client):
    for pipeline in (squares, client.compile(SQUARES, "cpu")):
        result = pipeline.gradient(POINT)
        np.testing.assert_allclose(result.outputs["y"], Y)
        np.testing.assert_allclose(result.gradients["z"], GRADIENT)
        assert pipeline.check(POINT).passed


@pytest.mark.parametrize("wrt", [["z", "a"], ["z"]])
@pytest.mark.parametrize("outputs", [["loss", "y"], ["y"]], ids=["by columns", "by rows"])
def test_a_jacobian_has_a_last_axis_for_the_parts_only_if_both_ends_are_complex(outputs, wrt):
    blocks = gradpipe.compile(SQUARES | {"outputs": outputs}, "cpu").jacobian(POINT, wrt).jacobians
    expected = {"loss/z": GRADIENT, "y/a": Z * Z, "y/z": np.stack([np.diag(Z + 1), np.diag(1j * Z - 1j)], -1)}
    for name in blocks.keys() - {"loss/a"}:
        np.testing.assert_allclose(blocks[name], expected[name], strict=True)


def test_the_hessian_is_the_jacobian_of_the_gradient(squares):
    along = np.array([0.3 - 1j, 2j])
    block = squares.hessian(POINT).hessians["z/z"]
    product = block[..., 0] @ along.real + block[..., 1] @ along.imag
    np.testing.assert_allclose(product, squares.hvp(POINT, {"z": along}).products["z"])


@pytest.mark.parametrize("tensor", [{"data": [1, 2, 0, -0.5]}, {"dtype": "complex64", "data": [[1, 2], [0, -0.5]]}])
def test_json_holds_each_real_part_and_then_its_imaginary_part(server, client, tensor):
    url = f"{server.url}/v1/pipelines/{client.compile(SQUARES, 'cpu').id}/forward"
    reply = httpx.post(url, json={"inputs": {"z": tensor, "a": {"data": [0.5]}}}).json()
    assert reply["outputs"]["y"] == {"dtype": "complex128", "shape": [2], "data": Y.view(float).tolist()}
    refusal = httpx.post(url, json={"inputs": {"z": {"data": [1, 2, 3]}, "a": {"data": [0.5]}}}).json()
    assert "imaginary part" in refusal["detail"]


def test_files_and_the_store(client):
    file = io.BytesIO()
    np.save(file, Z)
    np.testing.assert_array_equal(read_tensor(file.getvalue()), Z, strict=True)
    np.testing.assert_array_equal(read_tensor(write_tensor(Z, "safetensors"), dtype="complex64"), Z)
    for refused in (lambda: read_tensor(file.getvalue(), dtype="float64"), lambda: write_tensor(Z, "csv")):
        with pytest.raises(gradpipe.Error, match="complex"):
            refused()
    stored = client.upload(Z)
    np.testing.assert_allclose(client.compile(SQUARES, "cpu").forward(POINT | {"z": stored}).outputs["y"], Y)


@pytest.mark.parametrize(("method", "expr"), [("lbfgs", "sum(abs(z * z - 2j)**2)"), ("least_squares", "z * z - 2j")])
def test_minimize(client, method, expr):
    document = {"inputs": SQUARES["inputs"][:1], "stages": [{"name": "y", "expr": expr}], "outputs": ["y"]}
    for pipeline in (gradpipe.compile(document, "cpu"), client.compile(document, "cpu")):
        job = pipeline.minimize({"z": [2 + 1j, -1 - 2j]}, method=method, progress=False)
        np.testing.assert_allclose(job.solution["z"], [1 + 1j, -1 - 1j], atol=1e-6)


def test_the_bridges_keep_each_frameworks_convention(squares):
    function, point = to_jax(squares), (jnp.asarray(Z), jnp.asarray(0.5))
    check_grads(function, point, order=1, modes=["rev"])
    check_grads(jax.grad(lambda z, a: jnp.sum(function(z, a)[1] ** 2).imag), point, order=1, modes=["fwd"])
    arguments = torch.tensor(Z, requires_grad=True), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(to_torch(squares), arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(to_torch(squares), arguments)
