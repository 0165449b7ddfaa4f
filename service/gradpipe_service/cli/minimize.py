"""`gradpipe minimize`"""

import sys
from typing import Annotated, Any, Literal

from typer import Option

from gradpipe_service.cli import common, jobs

Side = Annotated[list[str] | None, Option(metavar="OUTPUT=FILE_OR_NUMBER", help="A constraint on an output.")]
FEW_UNKNOWNS = 100


def minimize(
    pipeline: common.PipelineFile,
    inputs: common.Inputs = None,
    data: common.Data = None,
    wrt: common.Wrt = None,
    method: Annotated[
        Literal["lbfgs", "adam", "least_squares"] | None,
        Option(show_default="lbfgs for a scalar, least_squares for residuals, adam with --minibatch"),
    ] = None,
    lower: jobs.Limits = None,
    upper: jobs.Limits = None,
    at_least: Side = None,
    at_most: Side = None,
    batch: Annotated[
        list[str] | None, Option(metavar="NAME", help="An input with an extra leading axis, to sum the loss over.")
    ] = None,
    minibatch: Annotated[int | None, Option(metavar="ROWS", help="Rows of the data that each step takes.")] = None,
    minibatch_input: Annotated[
        list[str] | None, Option(metavar="NAME", help="An input to take them from.", show_default="those of --data")
    ] = None,
    seed: Annotated[int, Option(help="For the order of the minibatches.")] = 0,
    covariance: Annotated[
        bool | None,
        Option(
            help="Take a scalar loss as a negative log likelihood, for standard errors.",
            show_default=f"with --data and lbfgs, for up to {FEW_UNKNOWNS} unknowns",
        ),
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
    compiled = common.compile_file(pipeline, params, target, url, api_key)
    arrays, columns = common.read_inputs(compiled, inputs, data, url, batch or ())
    wrt = jobs.unknowns(compiled, wrt, [*columns, *(batch or ()), *(minibatch_input or ())])
    method = method or ("adam" if minibatch else "least_squares" if compiled.outputs[0].shape else "lbfgs")
    if covariance is None:
        covariance = (
            bool(data) and method == "lbfgs" and jobs.count_elements(compiled, arrays, wrt or ()) <= FEW_UNKNOWNS
        )
    sides = jobs.read_limits(at_least, at_most, url, ("--at-least", "--at-most"))
    request: dict[str, Any] = {
        "batch": batch,
        "constraints": [{"output": name, **limits} for name, limits in sides.items()],
        "minibatch": None
        if minibatch is None
        else {"inputs": minibatch_input or columns, "size": minibatch, "seed": seed},
        "covariance": covariance,
    }
    bounds = jobs.read_limits(lower, upper, url)
    job = compiled.minimize(
        arrays, wrt, method, bounds, max_steps, tolerance, learning_rate, sys.stderr.isatty(), **request
    )

    table = {name: {"estimate": values} for name, values in job.solution.items()}
    for name, errors in job.standard_errors.items():
        table[name]["standard error"] = errors
    headline = f"{job.stop_reason or job.status} at step {job.step}, with loss {job.loss}"
    if job.standard_errors and method != "least_squares":
        headline += ". The standard errors hold if that is a negative log likelihood"
    jobs.show(job, out, headline, table)
