"""The options that commands share, and what they stand for."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, BadParameter, Option

import gradpipe
from gradpipe.results import Arrays
from gradpipe_service import json_tensors
from gradpipe_service.schemas.pipelines import Target

PipelineFile = Annotated[str, Argument(help="A JSON file or, with --url, a pipeline's id or a model's name.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=FILE_OR_NUMBER", help="An input: .npy, safetensors, CSV, text, PNG or a ref."),
]
Params = Annotated[list[str] | None, Option("--param", metavar="NAME=NUMBER", help="Replaces a param's value.")]
Wrt = Annotated[list[str] | None, Option(metavar="NAME", help="An input to differentiate with respect to.")]
TargetOption = Annotated[Target, Option(help="auto is CUDA when a device works.")]
Url = Annotated[str | None, Option(help="Use this service, not this process.")]
ApiKey = Annotated[str | None, Option(envvar="GRADPIPE_API_KEY", help="The key for --url.")]
Out = Annotated[Path | None, Option(file_okay=False, metavar="DIR", help="Write DIR/FIELD/NAME.npy files, not JSON.")]


def compile_file(source: str, params: list[str] | None, target: Target, url: str | None, api_key: str | None) -> Any:
    """A compiled pipeline, in this process or on a service: both have the same methods."""
    from gradpipe.language.models import read_pipeline

    if not Path(source).exists():
        if url is None:
            raise BadParameter(f"there is no file {source!r}. An id or a model's name needs --url")
        if params:
            raise BadParameter("a pipeline on a service has its params fixed. Give its file", param_hint="--param")
        return gradpipe.Client(url, api_key).compile(source)
    document = read_pipeline(source).document()
    declared = {param["name"]: param for param in document.get("params", [])}
    for name, text in _assignments(params, "--param").items():
        if name not in declared:
            raise BadParameter(f"{name} is not among the pipeline's params: {list(declared)}", param_hint="--param")
        if (value := _number(text)) is None:
            raise BadParameter(f"{text!r} is not a number", param_hint="--param")
        declared[name]["value"] = value
    if url is None:
        return gradpipe.compile(document, target)
    return gradpipe.Client(url, api_key).compile(document, target)


def read_tensors(assignments: list[str] | None, option: str, url: str | None) -> dict[str, Any]:
    from gradpipe.client import StoredTensor
    from gradpipe.files import load_tensor
    from gradpipe_service.store.blobs import CONTENT_HASH

    def read(text: str) -> Any:
        if CONTENT_HASH.fullmatch(text) and not Path(text).exists():
            if url is None:
                raise BadParameter(f"{text} is a ref, which needs --url", param_hint=option)
            return StoredTensor(text)
        return load_tensor(Path(text)) if (number := _number(text)) is None else np.asarray(number)

    return {name: read(text) for name, text in _assignments(assignments, option).items()}


def space_name(name: str | None) -> str | None:
    from gradpipe_service.keys import SPACE_NAME

    if name is not None and not SPACE_NAME.fullmatch(name):
        raise BadParameter("a space's name is 1 to 63 small letters, digits, _ and -, the first a letter or a digit")
    return name


def print_json(value: Any) -> None:
    """Arrays in `value` are printed as in the service's replies."""
    sys.stdout.buffer.writelines(json_tensors.encode(value))
    sys.stdout.buffer.write(b"\n")


def write_arrays(fields: Mapping[str, Arrays], out: Path) -> None:
    for field, arrays in fields.items():
        (out / field).mkdir(parents=True, exist_ok=True)
        for name, array in arrays.items():
            # The name may come from a service, which must not choose the folder.
            path = (out / field / "tensor").with_name(f"{name}.npy")
            np.save(path, array)
            print(path)


def _assignments(assignments: list[str] | None, option: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments or ():
        name, _, value = assignment.partition("=")
        if not name or not value:
            raise BadParameter(f"{assignment!r} is not NAME=VALUE", param_hint=option)
        if name in values:
            raise BadParameter(f"{name} is given twice", param_hint=option)
        values[name] = value
    return values


def _number(text: str) -> int | float | None:
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return None
