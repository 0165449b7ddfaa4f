import pytest

import gradpipe

PIPELINE = {
    "inputs": [{"name": "x", "shape": ["N"]}],
    "stages": [{"name": "y", "expr": "sum(x * x)"}],
    "outputs": ["y"],
}


def test_routes_that_were_built_ahead_need_nothing_more():
    compiled = gradpipe.compile(PIPELINE, routes=["forward", "gradient", "jvp", "hvp", "jacobian", "hessian"])
    loaded = compiled.variants
    for point in {"x": [3]}, {"x": [1, 2]}:  # A Jacobian by columns, and one by rows.
        compiled.jvp(point, point), compiled.hvp(point, point), compiled.jacobian(point), compiled.hessian(point)
    assert compiled.variants == loaded


def test_an_unknown_route_is_named():
    with pytest.raises(gradpipe.Error, match=r"'hesian' is not a route\. Did you mean hessian"):
        gradpipe.compile(PIPELINE, routes=["hesian"])
