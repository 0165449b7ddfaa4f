"""A GPU that fails, played by the simulator."""

from servers import Server, running_first, wait_until
from service.samples import SQUARES, data, problem

# While the file `full` exists, a new worker gets no device. One that sees `fault` never recovers.
FAULTS = """
import os, sys
from pathlib import Path
here = Path(__file__).parent
if "gradpipe_service.worker" in sys.orig_argv and not (here / "full").exists():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from gradpipe import Error
    from gradpipe.cuda.simulator import Simulator
    healthy = Simulator.download
    def broken(*_):
        raise Error("internal", "The CUDA driver reported CUDA_ERROR_ILLEGAL_ADDRESS.")
    def download(*arguments):
        if (here / "fault").exists():
            Simulator.download = broken
            broken()
        healthy(*arguments)
    Simulator.download = download
"""


def test_a_worker_with_a_broken_device_or_none_is_replaced(tmp_path):
    with Server(tmp_path, running_first(tmp_path, FAULTS)) as server:
        id = server.client.post("/v1/pipelines?target=cuda", json=SQUARES).json()["id"]

        def call():
            return server.client.post(f"/v1/pipelines/{id}/forward", json={"inputs": {"x": [3]}})

        (tmp_path / "fault").touch(), (tmp_path / "full").touch()
        assert problem(call()) == (500, "internal")
        (tmp_path / "fault").unlink()
        assert problem(call()) == (503, "worker_lost")
        assert "can't use the GPU" in server.log and server.client.get("/health/ready").status_code == 503
        assert len(server.client.get("/v1/info").json()["targets"]) == 2
        (tmp_path / "full").unlink()
        wait_until(lambda: server.client.get("/health/ready").is_success)
        assert data(call(), "outputs", "y") == [9]
