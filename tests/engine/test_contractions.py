import numpy as np
import pytest
from programs import compiled


@pytest.mark.parametrize(("dtype", "left"), [("float32", "a[i,k]"), ("float64", "a[k,i]")])
def test_a_packed_product_at_sizes_that_end_inside_chunks_and_tiles(dtype, left):
    is_transposed = left == "a[k,i]"
    inputs = {"a": ["K", "N"] if is_transposed else ["N", "K"], "b": ["K", "M"]}
    product = {"index": ["i", "j"], "shape": ["N", "M"], "expr": f"sum({left} * b[k,j] for k in range(K))"}
    program = compiled(inputs, {"y": product}, dtype=dtype, estimates={"N": 2048, "K": 1024, "M": 1024})
    assert any("panel" in kernel.code for kernel in program.explain().kernels)

    random = np.random.default_rng(0)
    for n, k, m in [(1101, 531, 293), (1, 1, 1), (5, 0, 3), (0, 4, 3), (9, 300, 0)]:
        # Small integers make every order of summing exact.
        a, b, seed = (random.integers(-3, 4, shape).astype(dtype) for shape in [(n, k), (k, m), (n, m)])
        result = program.gradient({"a": a.T if is_transposed else a, "b": b}, {"y": seed})

        np.testing.assert_array_equal(result.outputs["y"], a @ b)
        np.testing.assert_array_equal(result.gradients["a"], b @ seed.T if is_transposed else seed @ b.T)
        np.testing.assert_array_equal(result.gradients["b"], a.T @ seed)


def test_a_packed_convolution_of_many_channels():
    inputs = {"x": ["N", 200, 9, 9], "w": [328, 200, 3, 3]}
    terms = "x[n,c,i+r,j+s] * w[k,c,r,s] for c in range(200) for r in range(3) for s in range(3)"
    image = {"index": ["n", "k", "i", "j"], "shape": ["N", 328, 7, 7], "expr": f"sum({terms})"}
    program = compiled(inputs, {"y": image}, estimates={"N": 4})
    assert any("y_panel" in kernel.code for kernel in program.explain().kernels)

    random = np.random.default_rng(0)
    for n in (5, 0):
        x, w = (random.integers(-3, 4, shape).astype("float32") for shape in [(n, 200, 9, 9), inputs["w"]])
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
        expected = np.einsum("ncijrs,kcrs->nkij", windows, w, optimize=True)
        np.testing.assert_array_equal(program.forward({"x": x, "w": w}).outputs["y"], expected)


def test_the_layers_of_a_deep_network_share_their_code():
    def code_size(depth):
        layers = {f"h{k + 1}": f"abs(h{k} @ w) - 1" for k in range(depth)}
        program = compiled({"h0": ["N", 400], "w": [400, 400]}, layers, estimates={"N": 512})
        random = np.random.default_rng(0)
        h, w = random.integers(-30, 30, (70, 400)).astype("float32"), random.permutation(np.eye(400, dtype="float32"))
        found = program.forward({"h0": h, "w": w}).outputs[f"h{depth}"]
        for _ in range(depth):
            h = abs(h @ w) - 1
        np.testing.assert_array_equal(found, h)
        return max(len(program._compiler.artifact(variant)) for variant in program._compiler.runners)

    assert code_size(20) < 3 * code_size(2)
