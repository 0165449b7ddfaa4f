import pytest
from servers import Server

import gradpipe


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("clients")) as server:
        yield server


@pytest.fixture(scope="session")
def keyed_server(tmp_path_factory, server):
    settings = {"api_keys": "sesame", "umbridge_at_root": True, "max_queued_runs": 0, "max_image_pixels": 100}
    with Server(tmp_path_factory.mktemp("keyed"), cache_dir=server.settings["cache_dir"], **settings) as keyed:
        yield keyed


@pytest.fixture(scope="session")
def client(server):
    with gradpipe.Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def layer():
    """Has every kind of end that a client must carry: a matrix, integers, a default, and outputs of both kinds."""
    return {
        "inputs": [
            {"name": "w", "dtype": "float64", "shape": ["M", "N"]},
            {"name": "x", "dtype": "float64", "shape": ["N"]},
            {"name": "rows", "dtype": "int32", "shape": ["K"]},
            {"name": "gain", "dtype": "float64", "default": 2, "differentiable": False},
        ],
        "stages": [
            {"name": "h", "index": ["k"], "expr": "gain * sin(sum(w[rows[k], n] * x[n] for n in range(N)))"},
            {"name": "steps", "index": ["k"], "shape": ["K - 1"], "expr": "h[k+1] * h[k]"},
            {"name": "loss", "expr": "sum(h * h)"},
            {"name": "top", "expr": "argmax(h)"},
        ],
        "outputs": ["loss", "steps", "top"],
    }


@pytest.fixture(scope="session")
def local(layer):
    return gradpipe.compile(layer, "cpu")


@pytest.fixture(scope="session")
def remote(layer, client):
    return client.compile(layer, "cpu")


@pytest.fixture
def point():
    return {"w": [[0.3, -0.2], [0.5, 0.7]], "x": [0.9, -0.4], "rows": [1, 0, 1]}
