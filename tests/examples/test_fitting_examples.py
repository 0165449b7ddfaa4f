import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, out):
    done = subprocess.run([sys.executable, EXAMPLES / name, "--out", out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_curve_fit_finds_the_truth_within_its_error_bars(tmp_path):
    printed = run("curve_fit.py", tmp_path)
    estimates = [map(float, row) for row in re.findall(r"(\S+) \+- (\S+) +true (\S+)", printed)]
    assert printed.startswith("converged")
    assert len(estimates) == 4
    for value, deviation, truth in estimates:
        assert abs(value - truth) < 3 * deviation < truth / 2
    with Image.open(tmp_path / "curve_fit.png") as plot:
        assert plot.size == (960, 540)


def test_option_price_and_sensitivities_match_black_scholes(tmp_path):
    run("option_price.py", tmp_path)
    rows = list(csv.DictReader((tmp_path / "option_price.csv").read_text().splitlines()))
    assert len(rows) == 6
    for row in rows:
        assert float(row["monte_carlo"]) == pytest.approx(float(row["black_scholes"]), rel=0.005), row
