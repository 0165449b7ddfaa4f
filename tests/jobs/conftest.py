import pytest
from servers import Server


@pytest.fixture(scope="package")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="package")
def server(tmp_path_factory, cache_dir):
    settings = {"max_running_jobs": 1, "max_queued_jobs": 1, "job_lease_seconds": 2}
    with Server(tmp_path_factory.mktemp("server"), cache_dir=cache_dir, **settings) as running:
        yield running


@pytest.fixture
def client(server):
    yield server.client
    for job in server.client.get("/v1/jobs").json()["items"]:
        server.client.delete(f"/v1/jobs/{job['id']}")
