import dataclasses
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import GRADPIPE, wait_until
from service.samples import begin_request, wait_for_idle

import gradpipe

BOWL = {
    "inputs": [{"name": "x", "dtype": "float64", "shape": ["N"]}],
    "stages": [{"name": "loss", "expr": "sum((x - 3)**2)"}],
    "outputs": ["loss"],
}
ENDLESS = {
    "inputs": [{"name": "x", "dtype": "float64"}],
    "stages": [{"kind": "loop", "steps": 10**12, "state": [{"name": "y", "init": "x", "next": "sin(y) + 1"}]}],
    "outputs": ["y"],
}


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("forward", {}),
        ("gradient", {}),
        ("gradient", {"cotangents": {"steps": [1, -2]}, "wrt": ["w", "x"]}),
        ("gradient", {"layout": "per_output"}),
        ("jvp", {"tangents": {"x": [1, 2]}}),
        ("hvp", {"tangents": {"x": [1, 2]}}),
        ("jacobian", {"wrt": ["x"]}),
        ("hessian", {"wrt": ["x"]}),
    ],
)
def test_a_remote_run_equals_one_in_process(local, remote, point, method, arguments):
    here, there = (getattr(pipeline, method)(point, **arguments) for pipeline in (local, remote))
    assert there.seconds > 0
    there.seconds = here.seconds
    np.testing.assert_equal(dataclasses.asdict(there), dataclasses.asdict(here))
    assert all(array.flags.writeable for array in there.outputs.values())


def test_sparse_blocks_arrive_with_their_shapes(local, remote, point):
    here, there = (pipeline.jacobian(point, sparse=True).jacobians for pipeline in (local, remote))
    assert here and here.keys() == there.keys()
    for key, block in here.items():
        assert (type(there[key]), there[key].dtype, there[key].nnz) == (type(block), block.dtype, block.nnz)
        np.testing.assert_array_equal(there[key].toarray(), block.toarray(), strict=True)


def test_a_remote_pipeline_describes_itself_like_one_in_process(local, remote):
    for attribute in "id", "target", "pipeline", "inputs", "outputs", "wrt", "gradient_signature":
        assert getattr(remote, attribute) == getattr(local, attribute)
    assert remote.explain() == local.explain()


def test_large_and_stored_tensors_travel_whole(client):
    pipeline, x = client.compile(BOWL), np.arange(600_000.0)[::2]
    stored = client.upload(x)
    for given in x, stored:
        np.testing.assert_array_equal(pipeline.gradient({"x": given}).gradients["x"], 2 * (x - 3))
    client.delete(stored)
    with pytest.raises(gradpipe.Error) as missing:
        pipeline.forward({"x": stored})
    assert (missing.value.code, missing.value.pointer) == ("not_found", "/inputs/x")


@pytest.mark.parametrize("change", [{"rows": [0, 5]}, {"rows": [0.5]}, {"x": [1]}, {"x": [[1], []]}, {"x": "ab"}])
def test_errors_equal_those_in_process(local, remote, point, change):
    faults = []
    for pipeline in local, remote:
        with pytest.raises(gradpipe.Error) as raised:
            pipeline.forward(point | change)
        faults.append((raised.value.code, raised.value.pointer, raised.value.column))
    assert faults[0] == faults[1]


def test_a_remote_check_equals_one_in_process(local, remote, point):
    assert remote.check(point).passed
    for at in point, point | {"x": [np.nan, 1]}:
        np.testing.assert_equal(dataclasses.asdict(remote.check(at)), dataclasses.asdict(local.check(at)))


def test_a_job_that_cannot_start_says_why(client):
    job = client.compile(BOWL).minimize({"x": [np.nan]}, progress=False)
    assert job.stop_reason == "not_finite_at_start"


def test_minimize_waits_for_the_job_and_shows_its_progress(client, capsys):
    job = client.compile(BOWL).minimize({"x": [0, 0]}, bounds={"x": {"upper": [1, np.inf]}})
    assert (job.status, job.stop_reason, job.loss) == ("succeeded", "converged", pytest.approx(4))
    assert job.history[0] == 18
    np.testing.assert_allclose(job.solution["x"], [1, 3])
    assert "loss=4" in capsys.readouterr().err


def test_a_key_is_sent(keyed_server):
    with pytest.raises(gradpipe.Error) as refusal:
        gradpipe.Client(keyed_server.url).compile(BOWL)
    assert refusal.value.code == "unauthorized"
    assert gradpipe.Client(keyed_server.url, "sesame").compile(BOWL).forward({"x": [1]}).outputs["loss"] == 4


def test_a_key_may_come_from_a_file_and_no_error_quotes_it(keyed_server):
    assert list(gradpipe.Client(keyed_server.url, "\ufeffsesame\r\n").models()) == []
    for key in "sesame\n\n[[keys]]", "sesame\N{RIGHT DOUBLE QUOTATION MARK}":
        with pytest.raises(gradpipe.Error) as refusal:
            list(gradpipe.Client(keyed_server.url, key).models())
        assert refusal.value.code == "unauthorized" and "sesame" not in refusal.value.detail


def test_a_busy_service_is_asked_again_after_its_pause(keyed_server):
    patient, hasty = (gradpipe.Client(keyed_server.url, "sesame", retries=n).compile(BOWL) for n in (180, 0))
    path = f"/v1/pipelines/{keyed_server.compile(ENDLESS)}/forward"

    def refusals():
        return keyed_server.metric("gradpipe_requests_total", status="503")

    with ThreadPoolExecutor(1) as caller:
        with begin_request(keyed_server, path, {"inputs": {"x": 1}}):
            wait_for_idle(keyed_server, 0)
            with pytest.raises(gradpipe.Error) as refusal:
                hasty.forward({"x": [1]})
            assert refusal.value.code == "overloaded"
            before, started = refusals(), time.monotonic()
            call = caller.submit(patient.forward, {"x": [1]})
            wait_until(lambda: refusals() > before)
        assert call.result().outputs["loss"] == 4
    assert refusals() - before <= time.monotonic() - started


def test_a_service_that_has_stopped_is_an_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(gradpipe.Error, match="Is the service running"):
            gradpipe.Client(url).compile(BOWL)


def test_a_client_imports_neither_numba_nor_scipy():
    program = "import sys, gradpipe; gradpipe.Client; print({'numba', 'llvmlite', 'scipy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_command_runs_a_file_on_a_service(server, tmp_path):
    (tmp_path / "bowl.json").write_text(json.dumps(BOWL))
    (tmp_path / "x.csv").write_text("x\n1\n2\n")
    command = [GRADPIPE, "run", "bowl.json", "--input", "x=x.csv", "--gradient", "--url", server.url]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["gradients"]["x"]["data"] == [-4, -2]
