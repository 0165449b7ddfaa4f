"""What runs in a Dask worker.

Dask can't stop a task, and nothing but a signal stops a native loop. So a task only waits, on the worker's event
loop, for one of the service's own worker processes, and kills that once Dask says that the result isn't wanted.
The process stays for later tasks, with the code that it has loaded and the rows that it has read.
"""

import asyncio
import json
from dataclasses import dataclass

from distributed import get_worker

from gradpipe.errors import Error
from gradpipe.results import Result
from gradpipe.settings import EngineSettings
from gradpipe_service.cluster.shards import Shard, run_shard
from gradpipe_service.problems import WORTH_A_RETRY
from gradpipe_service.settings import Settings
from gradpipe_service.workers.pool import Pool

WATCH_SECONDS = 0.1
OF_THE_MACHINE = {"cache_dir", "max_cache_bytes", "max_memory_bytes"}
OF_THE_SERVICE = {*EngineSettings.model_fields, "store", "max_run_seconds", "max_job_seconds"} - OF_THE_MACHINE

_pools: dict[str, Pool] = {}


@dataclass(frozen=True)
class Order:
    key: str
    space: str
    shard: Shard
    settings: str
    limit: str


def shared_settings(settings: Settings) -> str:
    """The rest, every secret included, comes from each Dask worker's own environment."""
    return settings.model_dump_json(include=OF_THE_SERVICE)


async def run(order: Order) -> tuple[str, Result | Error]:
    """This worker's address and the outcome. It raises only what Dask should try again."""
    worker = get_worker()
    if order.settings not in _pools:
        settings = Settings(**json.loads(order.settings), workers=1, max_queued_runs=worker.state.nthreads)
        _pools[order.settings] = await Pool(settings, "shards", 1).__aenter__()
    pool = _pools[order.settings]
    running = asyncio.create_task(pool.run(order.space, run_shard, order.shard, True, limit=order.limit))
    try:
        while not (await asyncio.wait([running], timeout=WATCH_SECONDS))[0]:
            if worker.state.tasks[order.key].state == "cancelled":
                raise Error("worker_lost", "The shard was cancelled.")
        return worker.address, running.result()
    except Error as error:
        if error.code in WORTH_A_RETRY:
            raise
        return worker.address, error
    finally:
        running.cancel()
