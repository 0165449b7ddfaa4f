"""Every route of a compiled expression, against NumPy's value and finite differences of it."""

import numpy as np
from cuda.devices import compiled
from language.harness import declare, pipeline
from language.numpy_meaning import meaning

STEP = 1e-5
ROUTES = ("gradient", "jvp", "hvp", "batch")


def random_like(array, rng):
    array = np.asarray(array)
    drawn = rng.normal(size=array.shape) + (1j * rng.normal(size=array.shape) if np.iscomplexobj(array) else 0)
    return np.asarray(drawn, array.dtype)


def inner(first, second):
    return sum(np.vdot(first[name], second[name]).real for name in first)


def slope(function, values, direction):
    """Central differences of fourth order."""

    def at(step):
        return function(values | {name: values[name] + step * along for name, along in direction.items()})

    return (8 * (at(STEP) - at(-STEP)) - (at(2 * STEP) - at(-2 * STEP))) / (12 * STEP)


def assert_close(actual, expected, tolerance):
    scale = np.abs(np.nan_to_num(np.asarray(expected) * 1.0, posinf=0, neginf=0)).max(initial=1)
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance * scale)


def assert_routes_agree(text, values, routes=ROUTES, target=None, literal_axes=0, stages=None, tolerance=1e-7):
    """The last `literal_axes` extents of each input are declared as numbers, and the others as sizes.

    `stages` may stand in for the text, and must mean the same.
    """
    values = {name: np.asarray(value) for name, value in values.items()}
    inputs = [declare(name, value) for name, value in values.items()]
    for declared, value in zip(inputs, values.values(), strict=True):
        first = max(value.ndim - literal_axes, 0)
        declared["shape"][first:] = value.shape[first:]
    program, rng = compiled(pipeline(stages or text, inputs=inputs), target), np.random.default_rng(1)
    is_narrow = any(value.dtype in (np.float32, np.complex64) for value in values.values())
    tolerance = 2e-4 if is_narrow else tolerance
    wide = {name: value * np.float64(1) if value.dtype.kind in "fc" else value for name, value in values.items()}
    expected, actual = meaning(text, wide), np.asarray(program.forward(values).outputs["y"])
    assert (actual.shape, actual.dtype) == (expected.shape, meaning(text, values).dtype)
    assert_close(actual, expected, tolerance)
    varied = {name: value for name, value in values.items() if value.dtype.kind in "fc"}
    if "batch" in routes:
        name = next(iter(varied))
        other = values[name] * 1.25
        outputs = program.forward(values | {name: np.stack([values[name], other])}, batch=[name]).outputs
        assert_close(outputs["y"], np.stack([expected, meaning(text, wide | {name: other})]), tolerance)
    if actual.dtype.kind not in "fc":
        return
    direction, seed = {name: random_like(value, rng) for name, value in varied.items()}, {"y": random_like(actual, rng)}
    tangent = slope(lambda point: meaning(text, point), wide, direction)
    if "jvp" in routes:
        assert_close(program.jvp(values, direction).tangents["y"], tangent, tolerance)
    if "gradient" in routes:
        gradients = program.gradient(values, seed).gradients
        assert_close(inner(gradients, direction), inner(seed, {"y": tangent}), 10 * tolerance)
    if "hvp" in routes and not is_narrow:
        products = program.hvp(values, direction, seed).products
        for name in varied:
            change = slope(
                lambda at, name=name: np.asarray(program.gradient(at, seed).gradients[name]), wide, direction
            )
            assert_close(products[name], change, 10 * tolerance)
