"""`gradpipe check`"""

from typer import Exit

from gradpipe_service.cli import common


def check(
    pipeline: common.PipelineFile,
    inputs: common.Inputs = None,
    data: common.Data = None,
    wrt: common.Wrt = None,
    params: common.Params = None,
    target: common.TargetOption = "auto",
    url: common.Url = None,
    api_key: common.ApiKey = None,
) -> None:
    """Compare the gradient with finite differences. Prints JSON, and exits with 1 if they disagree."""
    from gradpipe_service.tasks.checks import as_reply

    compiled = common.compile_file(pipeline, params, target, url, api_key)
    arrays, _ = common.read_inputs(compiled, inputs, data, url)
    result = compiled.check(arrays, wrt or None)
    common.print_json(as_reply(result))
    if not result.passed:
        raise Exit(1)
