import pytest
from fleet import DaskScheduler, DaskWorker, S3Server
from servers import Server

SECRET = {"GRADPIPE_SHARED_CODE_SECRET": "known to the whole fleet"}


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="package")
def scheduler(tmp_path_factory):
    with DaskScheduler(tmp_path_factory.mktemp("scheduler")) as running:
        yield running


@pytest.fixture(scope="package")
def workers(tmp_path_factory, scheduler, s3):
    first, second = (DaskWorker(tmp_path_factory.mktemp("worker"), scheduler, s3.env | SECRET) for _ in range(2))
    with first, second:
        yield first, second


@pytest.fixture(scope="package")
def replicas(tmp_path_factory, s3, scheduler):
    """They have only the bucket in common. Each has too little memory for the largest data set of these tests.

    To the first every batch is slow enough to shard, and to the second none is.
    """
    settings = {
        "store": s3.store("fleet"),
        "dask_scheduler": scheduler.address,
        "job_lease_seconds": 4,
        "max_store_seconds": 10,
        "max_memory_bytes": 60 * 2**20,
    }
    env = s3.env | SECRET | {"NUMBA_NUM_THREADS": "1"}
    first, second = (
        Server(tmp_path_factory.mktemp("replica"), env, dask_min_seconds=seconds, **settings) for seconds in (1e-9, 600)
    )
    with first, second:
        yield first, second
