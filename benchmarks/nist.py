"""Fits NIST's nonlinear regression problems with each method, from both starts, and counts the verdicts.

FOLDER holds the .dat files of the Statistical Reference Datasets, as NIST publishes them.
"""

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.measuring import print_header, print_row

import gradpipe

METHODS = "least_squares", "lbfgs", "adam"
DIGITS = 4  # that a fit must have right


def read_problem(path: Path) -> tuple[str, np.ndarray, dict[str, np.ndarray], float]:
    """The residual; the starts, value and deviation of each parameter; the data; and the sum of squares."""
    text = path.read_text()
    formula = re.search(r"^\s*(y|log\[y\])\s*=(.*?)\+\s*e\s*$", text, re.DOTALL | re.MULTILINE)
    assert formula
    residual = " ".join(f"{formula[2]} - {formula[1]}".split()).translate(str.maketrans("[]", "()"))
    residual = re.sub(r"b(\d)", lambda name: f"b[{int(name[1]) - 1}]", residual.replace("arctan", "atan"))
    parameters = np.array([line.split() for line in re.findall(r"^\s*b\d =(.*)", text, re.MULTILINE)], float)
    header, *rows = text.rpartition("Data:")[2].strip().splitlines()
    squares = float(re.findall(r"Residual Sum of Squares:(.*)", text)[0])
    return residual, parameters, dict(zip(header.split(), np.loadtxt(rows).T, strict=True)), squares


def compiled(residual: str, columns: list[str], output: str) -> Any:
    inputs = [{"name": name, "dtype": "float64", "shape": ["N"], "differentiable": False} for name in columns]
    stages = [{"name": "residuals", "expr": residual}, {"name": "loss", "expr": "sum(residuals**2) / 2"}]
    unknowns = {"name": "b", "dtype": "float64", "shape": ["P"]}
    return gradpipe.compile({"inputs": [unknowns, *inputs], "stages": stages, "outputs": [output]})


def verdict(job: Any, certified: np.ndarray, squares: float) -> str:
    if job.stop_reason != "converged":
        return str(job.stop_reason)
    if np.allclose(job.solution["b"], certified, rtol=10**-DIGITS, atol=0):
        return "certified"
    return "equivalent" if np.isclose(2 * job.loss, squares, rtol=1e-8, atol=1e-22) else "elsewhere"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nist", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    counts = {method: Counter[str]() for method in options.methods}
    print_header("verdict, steps", *(f"{method}, start {start}" for method in counts for start in (1, 2)))
    for path in sorted(options.folder.glob("*.dat")):
        residual, parameters, data, squares = read_problem(path)
        cells = []
        for method, count in counts.items():
            model = compiled(residual, list(data), "residuals" if method == "least_squares" else "loss")
            for start in parameters.T[:2]:
                job = model.minimize(data | {"b": start}, method=method, progress=False)
                count[found := verdict(job, parameters[:, 2], squares)] += 1
                cells.append(f"{found}, {job.step}")
        print_row(path.stem, *cells)
    for method, count in counts.items():
        print(f"{method}: {dict(count)}")


if __name__ == "__main__":
    main()
