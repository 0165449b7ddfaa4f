"""`gradpipe minimize`"""

import sys
from typing import Annotated, Any, Literal

from typer import Option

from gradpipe_service.cli import common

Limits = Annotated[list[str] | None, Option(metavar="NAME=FILE_OR_NUMBER", help="A bound on an input.")]


def minimize(
    pipeline: common.PipelineFile,
    inputs: common.Inputs = None,
    wrt: common.Wrt = None,
    method: Annotated[Literal["lbfgs", "adam", "least_squares"], Option()] = "lbfgs",
    lower: Limits = None,
    upper: Limits = None,
    batch: Annotated[
        list[str] | None, Option(metavar="NAME", help="An input with an extra leading axis, to sum the loss over.")
    ] = None,
    max_steps: Annotated[int | None, Option(show_default="10000")] = None,
    tolerance: Annotated[float | None, Option(help="The relative change of the loss that counts as none.")] = None,
    learning_rate: Annotated[float | None, Option(help="For adam.", show_default="0.001")] = None,
    params: common.Params = None,
    out: common.Out = None,
    target: common.TargetOption = "auto",
    url: common.Url = None,
    api_key: common.ApiKey = None,
) -> None:
    """Lower the first output, starting from the inputs. Prints the job as JSON, and exits with 1 if it failed."""
    bounds: dict[str, dict[str, Any]] = {}
    for side, assignments in ("lower", lower), ("upper", upper):
        for name, limit in common.read_tensors(assignments, f"--{side}", url).items():
            bounds.setdefault(name, {})[side] = limit
    arrays = common.read_tensors(inputs, "--input", url)
    job = common.compile_file(pipeline, params, target, url, api_key).minimize(
        arrays, wrt or None, method, bounds, max_steps, tolerance, learning_rate, sys.stderr.isatty(), batch=batch
    )
    if out is None:
        error = job.error and {name: value for name, value in vars(job.error).items() if value is not None}
        common.print_json({name: value for name, value in (vars(job) | {"error": error}).items() if value is not None})
    else:
        covariance = {} if job.covariance is None else {"covariance": {"matrix": job.covariance}}
        common.write_arrays({"solution": job.solution, **covariance}, out)
        print(f"gradpipe: {job.stop_reason or job.status} at step {job.step}, with loss {job.loss}", file=sys.stderr)
        for warning in job.warnings:
            print(f"gradpipe: warning: {warning}", file=sys.stderr)
    if job.error:
        raise job.error
