"""`gradpipe publish`"""

from typing import Annotated

from typer import Argument, Option

import gradpipe
from gradpipe_service.cli import common


def publish(
    name: Annotated[str, Argument(help="The model's name.")],
    pipeline: common.PipelineFile,
    url: Annotated[str, Option(help="The service.")],
    inputs: common.Inputs = None,
    data: common.Data = None,
    description: Annotated[str | None, Option()] = None,
    params: common.Params = None,
    target: common.TargetOption = "auto",
    api_key: common.ApiKey = None,
) -> None:
    """Make a model's next version, with these inputs bound. Prints NAME@VERSION."""
    compiled = common.compile_file(pipeline, params, target, url, api_key)
    bound, _ = common.read_inputs(compiled, inputs, data, url)
    print(gradpipe.Client(url, api_key).publish(name, compiled, bound, description).label)
