import json
import os
import subprocess

import numpy as np
import pytest
from jobs.fits import BOWL
from programs import pipeline
from servers import GRADPIPE

START = "--input", "x=x.csv", "--input", "target=target.csv"


@pytest.fixture
def gradpipe(tmp_path, cache_dir):
    (tmp_path / "bowl.json").write_text(json.dumps(BOWL))
    (tmp_path / "x.csv").write_text("0,0")
    (tmp_path / "target.csv").write_text("3,-1")

    def run(command, *arguments):
        env = os.environ | {"GRADPIPE_CACHE_DIR": str(cache_dir)}
        words = [GRADPIPE, command, "bowl.json", *arguments]
        return subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_minimize_prints_the_job(gradpipe):
    job = json.loads(gradpipe("minimize", *START, "--upper", "x=1").stdout)
    assert (job["stop_reason"], job["solution"]["x"]["data"]) == ("converged", pytest.approx([1, -1]))


def test_minimize_writes_the_solution_from_a_service(gradpipe, server, client, tmp_path):
    run = gradpipe("minimize", *START, "--url", server.url, "--out", "fit")
    assert run.returncode == 0 and "converged" in run.stderr
    assert np.load(tmp_path / "fit/solution/x.npy") == pytest.approx([3, -1])


def test_a_failed_fit_or_check_exits_with_1(gradpipe, server, client, tmp_path):
    passed = gradpipe("check", *START, "--url", server.url)
    assert (passed.returncode, json.loads(passed.stdout)["passed"]) == (0, True)
    (tmp_path / "x.csv").write_text("nan,0")
    for command, field, value in ("check", "passed", False), ("minimize", "stop_reason", "not_finite_at_start"):
        failed = gradpipe(command, *START, "--url", server.url)
        assert (failed.returncode, json.loads(failed.stdout)[field]) == (1, value)


def test_data_is_bound_by_name_and_estimates_come_with_standard_errors(gradpipe, tmp_path):
    inputs = {"slope": {"shape": ["G"]}, "dose": ["N"], "effect": ["N"], "site": {"shape": ["N"], "dtype": "int32"}}
    model = pipeline(inputs, {"r": {"index": ["n"], "expr": "slope[site[n]] * dose[n] - effect[n]"}}, dtype="float64")
    (tmp_path / "bowl.json").write_text(json.dumps(model))
    (tmp_path / "trial.csv").write_text("Effect;note;SITE;Dose (mg)\n2,1;ND;b;1\n3,9;7;b;2\n5;;a;1\n")

    run = gradpipe("minimize", "--data", "trial.csv", "--input", "slope=x.csv?dtype=float32&shape=2")

    assert json.loads(run.stdout)["solution"] == {
        "slope": {"dtype": "float64", "shape": [2], "data": pytest.approx([5, 1.98])}
    }
    assert "site: 0 = 'a', 1 = 'b'" in run.stderr
    assert run.stderr.split()[-3:] == ["slope[1]", "1.98", "0.06"]
