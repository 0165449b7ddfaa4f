"""The options that commands share, and what they stand for."""

import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qs

import numpy as np
from pydantic import ValidationError
from typer import Argument, BadParameter, Option

import gradpipe
from gradpipe.dtypes import INEXACT
from gradpipe.results import Arrays
from gradpipe_service import json_tensors
from gradpipe_service.schemas.pipelines import Target

SHOWN = 40  # labels, or elements of a result

PipelineFile = Annotated[str, Argument(help="A JSON file or, with --url, a pipeline's id or a model's name.")]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="NAME=FILE_OR_NUMBER",
        help="An input, or its ref. A file takes options: FILE?dtype=uint8&shape=2,3&order=F.",
    ),
]
Data = Annotated[Path | None, Option(metavar="FILE", help="A table whose columns are inputs, by name.")]
Params = Annotated[list[str] | None, Option("--param", metavar="NAME=NUMBER", help="Replaces a param's value.")]
Wrt = Annotated[list[str] | None, Option(metavar="NAME", help="An input to differentiate with respect to.")]
TargetOption = Annotated[Target, Option(help="auto is CUDA when a device works.")]
Url = Annotated[str | None, Option(help="Use this service, not this process.")]
ApiKey = Annotated[str | None, Option(envvar="GRADPIPE_API_KEY", help="The key for --url.")]
Out = Annotated[Path | None, Option(file_okay=False, metavar="DIR", help="Write DIR/FIELD/NAME.npy files, not JSON.")]


def compile_file(source: str, params: list[str] | None, target: Target, url: str | None, api_key: str | None) -> Any:
    """A compiled pipeline, in this process or on a service: both have the same methods."""
    from gradpipe.client import is_file
    from gradpipe.language.models import read_pipeline

    if not is_file(source):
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


def read_tensors(
    assignments: list[str] | None, option: str, url: str | None, ranks: Mapping[str, int] = {}
) -> dict[str, Any]:
    """A table of one row or one column gets its name's rank."""
    from gradpipe.client import StoredTensor
    from gradpipe.files import load_tensor
    from gradpipe_service.schemas.files import FileUpload
    from gradpipe_service.store.blobs import CONTENT_HASH

    def read(name: str, text: str) -> Any:
        if CONTENT_HASH.fullmatch(text) and not Path(text).exists():
            if url is None:
                raise BadParameter(f"{text} is a ref, which needs --url", param_hint=option)
            return StoredTensor(text)
        if (number := _number(text)) is not None:
            return np.asarray(number)
        path, _, query = (text, "", "") if "?" not in text or Path(text).exists() else text.rpartition("?")
        fields = parse_qs(query, keep_blank_values=True)
        if unknown := fields.keys() - {"dtype", "shape", "order"}:
            raise BadParameter(f"{min(unknown)!r} is not dtype, shape or order", param_hint=option)
        try:
            asked = FileUpload.model_validate(
                {key: each if key == "shape" else each[-1] for key, each in fields.items()}
            )
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            raise BadParameter(f"{fault['loc'][0]}: {fault['msg']}", param_hint=option) from None
        return load_tensor(path, asked.dtype, asked.shape, asked.order, rank=ranks.get(name), on_warning=warn)

    return {name: read(name, text) for name, text in _assignments(assignments, option).items()}


def read_inputs(
    compiled: Any, assignments: list[str] | None, data: Path | None, url: str | None, batch: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """The inputs, and the names of those that came from columns of `data`."""
    from gradpipe.files import load_table, with_rank

    ranks = {spec.name: len(spec.shape) + (spec.name in batch) for spec in compiled.inputs}
    given = read_tensors(assignments, "--input", url, ranks)
    if data is None:
        return given, []
    wanted = {spec.name: spec for spec in compiled.inputs if spec.name not in given}
    if not (table := load_table(data, wanted, on_warning=warn)):
        raise BadParameter(f"{data} has no column named like an input: {', '.join(wanted)}", param_hint="--data")
    for name, labels in table.labels.items():
        if wanted[name].dtype in INEXACT:
            raise BadParameter(
                f"{name} needs numbers, but its column has text, such as {labels[0]!r:.40}", param_hint="--data"
            )
        codes = ", ".join(f"{code} = {label!r:.40}" for code, label in enumerate(labels[:SHOWN]))
        say(f"{name}: {codes}{', ...' if labels[SHOWN:] else ''}")
    return given | {name: with_rank(array, ranks[name]) for name, array in table.items()}, list(table)


def say(text: str) -> None:
    print(f"gradpipe: {text}", file=sys.stderr)


def warn(text: str) -> None:
    say(f"warning: {text}")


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
