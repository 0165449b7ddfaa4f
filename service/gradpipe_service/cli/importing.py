"""`gradpipe import`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gradpipe import wire


def import_model(
    file: Annotated[Path, Argument(help="An ONNX model.")],
    out: Annotated[Path, Option(help="The folder to write to.")] = Path(),
) -> None:
    """Turn an ONNX model into pipeline.json and weights.safetensors."""
    from gradpipe.bridges.onnx import from_onnx

    pipeline, weights = from_onnx(file)
    out.mkdir(parents=True, exist_ok=True)
    (out / "pipeline.json").write_text(_one_item_a_line(pipeline), encoding="utf-8")
    with (out / "weights.safetensors").open("wb") as stored:
        stored.writelines(wire.encode(weights))
    inputs = [spec["name"] for spec in pipeline["inputs"] if spec["name"] not in weights]
    print(f"inputs: {', '.join(inputs)}\noutputs: {', '.join(pipeline['outputs'])}\nweights: {len(weights)}")


def _one_item_a_line(pipeline: dict[str, Any]) -> str:
    def field(value: Any) -> str:
        if not (isinstance(value, list) and value):
            return json.dumps(value)
        return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {field(value)}' for key, value in pipeline.items()) + "\n}\n"
