"""`gradpipe sample`"""

import sys
from typing import Annotated

from typer import Option

from gradpipe_service.cli import common, jobs


def sample(
    pipeline: common.PipelineFile,
    inputs: common.Inputs = None,
    data: common.Data = None,
    wrt: common.Wrt = None,
    lower: jobs.Limits = None,
    upper: jobs.Limits = None,
    chains: Annotated[int | None, Option(show_default="4")] = None,
    warmup: Annotated[int | None, Option(help="Draws that tune each chain.", show_default="1000")] = None,
    draws: Annotated[int | None, Option(help="Draws that each chain keeps.", show_default="1000")] = None,
    seed: Annotated[int | None, Option(show_default="0")] = None,
    target_accept: Annotated[float | None, Option(help="Nearer to 1, fewer steps diverge.", show_default="0.8")] = None,
    params: common.Params = None,
    out: common.Out = None,
    url: common.Url = None,
    api_key: common.ApiKey = None,
) -> None:
    """Draw from the density whose logarithm is the first output. Prints the job as JSON, and a summary."""
    compiled = common.compile_file(pipeline, params, "cpu", url, api_key)
    arrays, columns = common.read_inputs(compiled, inputs, data, url)
    wrt, bounds = jobs.unknowns(compiled, wrt, columns), jobs.read_limits(lower, upper, url)
    job = compiled.sample(arrays, wrt, bounds, chains, warmup, draws, seed, target_accept, sys.stderr.isatty())
    jobs.show(job, out, f"{job.status} after {job.step} draws with the warm-up", job.summary)
