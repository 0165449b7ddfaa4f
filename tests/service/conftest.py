import pytest
from servers import Server
from service.samples import SPIN, SQUARES


@pytest.fixture(scope="package")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="package")
def server(tmp_path_factory, cache_dir):
    """With keys, and the default limits."""
    folder = tmp_path_factory.mktemp("server")
    with Server(folder, cache_dir=cache_dir, workers=2, api_keys="first-secret, second-secret") as running:
        yield running


@pytest.fixture(scope="package")
def hasty(tmp_path_factory, cache_dir):
    """For what must run out of time. No run may need to finish on it."""
    limits = {"max_run_seconds": 0.5, "max_stall_seconds": 3}
    with Server(tmp_path_factory.mktemp("hasty"), cache_dir=cache_dir, **limits) as running:
        yield running


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def squares(server):
    return f"/v1/pipelines/{server.compile(SQUARES)}"


@pytest.fixture
def spin(server):
    return f"/v1/pipelines/{server.compile(SPIN)}"
