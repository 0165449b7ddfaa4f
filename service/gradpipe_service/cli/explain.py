"""`gradpipe explain`"""

from collections.abc import Iterator
from dataclasses import asdict
from textwrap import indent
from typing import Annotated

from typer import Option

from gradpipe.results import Explanation
from gradpipe_service.cli import common


def explain(
    pipeline: common.PipelineFile,
    params: common.Params = None,
    as_json: Annotated[bool, Option("--json", help="Print what the explain route answers.")] = False,
    target: common.TargetOption = "auto",
    url: common.Url = None,
    api_key: common.ApiKey = None,
) -> None:
    """Show a pipeline's stage graph, its adjoint, and the kernels that compute them."""
    explanation = common.compile_file(pipeline, params, target, url, api_key).explain()
    if as_json:
        common.print_json(asdict(explanation))
    else:
        print("\n\n".join(f"{title}\n{indent(text.rstrip(), '  ')}" for title, text in _sections(explanation)))


def _sections(explanation: Explanation) -> Iterator[tuple[str, str]]:
    nodes = (
        f"{node.name}: {node.kind}" + (f", reads {', '.join(node.reads)}" if node.reads else "")
        for node in explanation.graph
    )
    yield "Stages", "\n".join(nodes)
    yield "Adjoint", explanation.adjoint
    for kernel in explanation.kernels:
        yield f"Kernel {kernel.name}, which fuses {', '.join(kernel.stages)}", kernel.code
