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
