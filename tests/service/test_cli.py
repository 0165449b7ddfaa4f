import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from servers import GRADPIPE
from service.samples import SQUARES

from gradpipe_service.settings import Settings

SCALED = SQUARES | {"params": [{"name": "R", "value": 1}], "stages": [{"name": "y", "expr": "R * sum(w * x * x)"}]}


@pytest.fixture
def gradpipe(tmp_path, cache_dir):
    (tmp_path / "p.json").write_text(json.dumps(SCALED))
    (tmp_path / "x.csv").write_text("1,2\n")

    def call(line, **env):
        env = os.environ | {"GRADPIPE_CACHE_DIR": str(cache_dir)} | env
        return subprocess.run([GRADPIPE, *line.split()], cwd=tmp_path, env=env, capture_output=True, text=True)

    return call


def test_run_prints_json(gradpipe):
    done = gradpipe("run p.json --input x=x.csv --input w=0.5 --param R=3 --gradient")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["gradients"]["x"] == {"dtype": "float32", "shape": [2], "data": [3, 6]}


def test_run_on_a_service_writes_files(gradpipe, server, tmp_path):
    line = f"run p.json --input x=x.csv --param R=3 --cotangent y=2 --out results --url {server.url}"
    done = gradpipe(line, GRADPIPE_API_KEY="first-secret")
    assert done.returncode == 0, done.stderr
    assert np.load(tmp_path / "results/outputs/y.npy") == 15
    assert np.load(tmp_path / "results/gradients/x.npy").tolist() == [12, 24]


def test_explain(gradpipe):
    done = gradpipe("explain p.json --param R=3")
    assert all(word in done.stdout for word in ("y: map", "Adjoint", "Kernel")), done.stderr


@pytest.mark.parametrize(
    ("line", "env", "cause"),
    [
        ("run p.json --input x=absent.npy", {}, "absent.npy"),
        ("run p.json --input x", {}, "NAME=VALUE"),
        ("run p.json --param Q=1", {}, "params"),
        ("serve", {"GRADPIPE_MAX_RANK": "many"}, "GRADPIPE_MAX_RANK"),
        ("serve", {"GRADPIPE_STORE": "p.json"}, "GRADPIPE_STORE"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(gradpipe, line, env, cause):
    done = gradpipe(line, **env)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("module", "setting", "extra"),
    [("botocore", {"store": "s3://bucket"}, "s3"), ("distributed", {"dask_scheduler": "tcp://127.0.0.1:1"}, "dask")],
)
def test_a_missing_extra_is_to_be_installed_by_path(monkeypatch, module, setting, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=re.escape(f'pip install ".[{extra}]"')):
        Settings(**setting)
