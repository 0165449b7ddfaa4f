"""What must hold of every pipeline. Each property takes a `strategies.Case`."""

import numpy as np
import pytest
from language.harness import results
from programs import compiled_without

from gradpipe import Error
from gradpipe.runtime.compiler import with_deep_stack


def compiled(case, without=(), **settings):
    return (case.compile or compiled_without)(case.pipeline, without, **settings)


def tolerance(case):
    return 3e-4 if "float32" in str(case.pipeline) or "float64" not in str(case.pipeline["inputs"]) else 1e-9


def assert_close(case, actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        margin = tolerance(case) * (1 + np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=margin, equal_nan=False, err_msg=name)


def directions(arrays, seed):
    """A random array like each of the float ones."""
    random = np.random.default_rng(seed)
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    return {name: np.asarray(random.normal(size=array.shape), array.dtype) for name, array in floats.items()}


def products(first, second):
    return np.concatenate([np.ravel(first[name].astype(float) * second[name]) for name in first])


def assert_same_sum(case, terms, others):
    scale = 1 + np.abs(terms).sum() + np.abs(others).sum()
    assert abs(terms.sum() - others.sum()) <= tolerance(case) * scale, (terms.sum(), others.sum())


def assert_slope(case, function, tangents, slope):
    """Central differences give the slope. A kink may spoil one length of step, but hardly all."""

    def moved(step):
        return function(case.inputs | {name: case.inputs[name] + step * way for name, way in tangents.items()})

    quotients = []
    for step in (1e-6, 1e-8, 1e-4):
        quotients.append((moved(step) - moved(-step)) / (2 * step))
        if abs(quotients[-1] - slope) <= 1e-5 * (1 + abs(slope)):
            return
    pytest.fail(f"the slope is {slope}, but differences give {quotients}")


def seeds(case, program):
    """Tangents, and cotangents. The latter are None where the default gradient would do, since that fuses most."""
    outputs = program.forward(case.inputs).outputs
    tangents, cotangents = directions(case.inputs, case.seed), directions(outputs, case.seed + 1)
    if list(cotangents) == ["loss"]:
        return tangents, {"loss": np.ones_like(outputs["loss"])}, None
    return tangents, cotangents, cotangents


def is_differentiable(case):
    program = compiled(case)
    return program.wrt and any(output.dtype.startswith("float") for output in program.outputs)


def forward_agrees_with_the_interpreter(case):
    program = compiled(case)
    try:
        outputs, warnings = with_deep_stack(lambda: results(case.pipeline, case.inputs))
    except Error as expected:
        with pytest.raises(Error) as caught:
            program.forward(case.inputs)
        assert (caught.value.code, caught.value.pointer) == (expected.code, expected.pointer)
        return
    result = program.forward(case.inputs)
    assert_close(case, result.outputs, outputs)
    assert result.warnings == warnings


def gradient_agrees_with_differences(case):
    program = compiled(case)
    tangents, weights, cotangents = seeds(case, program)
    result = program.gradient(case.inputs, cotangents)
    assert_close(case, result.outputs, program.forward(case.inputs).outputs)
    slope = products(tangents, result.gradients).sum()
    assert_slope(case, lambda inputs: products(weights, program.forward(inputs).outputs).sum(), tangents, slope)


def gradient_is_the_transpose_of_jvp(case):
    program = compiled(case)
    tangents, weights, cotangents = seeds(case, program)
    forward, backward = program.jvp(case.inputs, tangents), program.gradient(case.inputs, cotangents)
    assert_close(case, forward.outputs, backward.outputs)
    assert_same_sum(case, products(weights, forward.tangents), products(tangents, backward.gradients))


def hvp_is_symmetric(case):
    program = compiled(case)
    (u, _, cotangents), v = seeds(case, program), directions(case.inputs, case.seed + 2)
    along_u, along_v = (program.hvp(case.inputs, way, cotangents) for way in (u, v))
    assert_close(case, along_u.gradients, program.gradient(case.inputs, cotangents).gradients)
    assert_same_sum(case, products(v, along_u.products), products(u, along_v.products))
    return u, v, cotangents, products(v, along_u.products).sum()


def hvp_is_symmetric_and_agrees_with_differences(case):
    program, (u, v, cotangents, slope) = compiled(case), hvp_is_symmetric(case)
    assert_slope(case, lambda inputs: products(v, program.gradient(inputs, cotangents).gradients).sum(), u, slope)


def matrices_hold_the_products(case):
    """For one input: the Hessian is symmetric and gives hvp; without a loss, the Jacobian gives jvp.

    Either is the same when it is sparse.
    """
    program = compiled(case)
    name = min(program.wrt, key=lambda name: abs(case.inputs[name].size - 20))
    way = {name: directions(case.inputs, case.seed)[name]}
    axes = way[name].ndim
    if program.outputs[0].name == "loss":
        hessian = program.hessian(case.inputs, [name]).hessians[f"{name}/{name}"]
        square = hessian.reshape(way[name].size, way[name].size)
        assert_close(case, {name: square}, {name: square.T})
        actual = {name: np.tensordot(hessian, way[name], axes)}
        assert_close(case, actual, program.hvp(case.inputs, way, wrt=[name]).products)
        dense, sparse = {f"{name}/{name}": hessian}, program.hessian(case.inputs, [name], sparse=True).hessians
    else:
        jacobians = program.jacobian(case.inputs, [name]).jacobians
        actual = {key.split("/")[0]: np.tensordot(m, way[name], axes).astype(m.dtype) for key, m in jacobians.items()}
        assert_close(case, actual, program.jvp(case.inputs, way).tangents)
        dense, sparse = jacobians, program.jacobian(case.inputs, [name], sparse=True).jacobians
    assert_close(case, {key: block.toarray().reshape(dense[key].shape) for key, block in sparse.items()}, dense)


def batch_equals_its_items(case):
    program, random = compiled(case), np.random.default_rng(case.seed)
    names = [name for name in program.wrt if random.random() < 0.5] or program.wrt[:1]
    size = random.choice([1, 3, 19])
    items = [directions({name: case.inputs[name] for name in names}, case.seed + k) for k in range(size)]
    _, _, cotangents = seeds(case, program)
    singles = [program.gradient(case.inputs | item, cotangents) for item in items]

    def stacked(arrays):
        return {name: np.stack([each[name] for each in arrays]) for name in arrays[0]}

    inputs, outputs = case.inputs | stacked(items), stacked([single.outputs for single in singles])
    gradients = stacked([single.gradients for single in singles])
    whole = program.gradient(inputs, cotangents and stacked([cotangents] * size), batch=names)
    assert_close(case, program.forward(inputs, batch=names).outputs, outputs)
    assert_close(case, whole.outputs, outputs)
    assert_close(case, whole.gradients, {name: g if name in names else g.sum(0) for name, g in gradients.items()})


def gradient_is_unchanged(case, usual=(), **options):
    program = compiled(case, usual)
    _, _, cotangents = seeds(case, program)
    first, other = (each.gradient(case.inputs, cotangents) for each in (program, compiled(case, **options)))
    assert_close(case, other.outputs, first.outputs)
    assert_close(case, other.gradients, first.gradients)
    assert other.warnings == first.warnings
