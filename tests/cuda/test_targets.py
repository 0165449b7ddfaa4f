"""Choosing the target, each time in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest
from language.harness import pipeline
from servers import Server

from gradpipe import Client, Error, compile
from gradpipe.runtime import targets

X = np.linspace(-2, 2, 9, dtype=np.float32)
LOSS = pipeline("sum(softplus(x))", {"x": X})
without_a_device = pytest.mark.skipif(not isinstance(targets.cuda(), str), reason="there is a device")


@without_a_device
def test_cuda_without_a_device_is_an_error_that_says_why():
    with pytest.raises(Error, match=r"No CUDA device works here\. \w.*\. Use target=cpu") as caught:
        compile(LOSS, "cuda")
    assert caught.value.code == "target_unavailable"


@without_a_device
def test_auto_without_a_device_takes_the_cpu_quietly_and_imports_nothing_of_cuda():
    script = f"import gradpipe, sys; print(gradpipe.compile({LOSS}).target, [m for m in sys.modules if 'cuda.' in m])"
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("cpu []\n", "")


def test_a_service_on_the_simulator(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    with Server(tmp_path, workers=1) as server:
        assert {"name": "cuda", "device": "simulator"} in server.client.get("/v1/info").json()["targets"]
        remote = Client(server.url).compile(LOSS, "cuda")
        assert remote.target == "cuda"
        np.testing.assert_allclose(remote.gradient({"x": X}).gradients["x"], 1 / (1 + np.exp(-X)), rtol=1e-6)
