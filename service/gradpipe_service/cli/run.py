"""`gradpipe run`"""

from typing import Annotated

from typer import Option

from gradpipe_service.cli import common


def run(
    pipeline: common.PipelineFile,
    inputs: common.Inputs = None,
    data: common.Data = None,
    gradient: Annotated[bool, Option("--gradient", help="Give the gradients as well as the outputs.")] = False,
    cotangents: Annotated[
        list[str] | None,
        Option("--cotangent", metavar="NAME=FILE_OR_NUMBER", help="An output's cotangent; implies --gradient."),
    ] = None,
    wrt: common.Wrt = None,
    params: common.Params = None,
    out: common.Out = None,
    target: common.TargetOption = "auto",
    url: common.Url = None,
    api_key: common.ApiKey = None,
) -> None:
    """Run a pipeline once, and print its results as JSON or write them to files."""
    seeds = common.read_tensors(cotangents, "--cotangent", url)
    compiled = common.compile_file(pipeline, params, target, url, api_key)
    arrays, _ = common.read_inputs(compiled, inputs, data, url)
    if gradient or seeds or wrt:
        result = compiled.gradient(arrays, cotangents=seeds or None, wrt=wrt or None)
        fields = {"outputs": result.outputs, "gradients": result.gradients}
    else:
        result = compiled.forward(arrays)
        fields = {"outputs": result.outputs}
    if out is None:
        common.print_json({**fields, "warnings": result.warnings, "seconds": result.seconds})
    else:
        common.write_arrays(fields, out)
        for warning in result.warnings:
            common.warn(warning)
