"""The OpenAPI document, in the plain form that client generators can use.

To regenerate the copy in the repository: python -m gradpipe_service.app > openapi/openapi.json
"""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gradpipe import wire
from gradpipe_service import problems, samples
from gradpipe_service.gate import OPEN_PATHS
from gradpipe_service.schemas.base import Problem

Json = dict[str, Any]

REF = "#/components/schemas/{model}"
FORMATS = {"number": "double", "integer": "int64"}
BINARY_CONTENT = {wire.MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}
BINARY_BODY: Json = {"requestBody": {"required": True, "content": BINARY_CONTENT}}
BINARY_REPLY: dict[int | str, Json] = {200: {"content": BINARY_CONTENT}}
PROBLEMS = {
    400: "The body can't be parsed.",
    401: "The key is missing or wrong.",
    403: "The key's role doesn't allow it.",
    404: "There is no such thing in the key's space, or it is damaged.",
    409: "A model uses it.",
    413: "A limit was passed; the detail names it.",
    422: "The request or the pipeline is at fault.",
    500: "A bug in gradpipe.",
    503: "Try again after `Retry-After` seconds.",
    504: "It took too long, and was stopped.",
    507: "The store is full.",
}

_described: list[type[BaseModel]] = [Problem]


def json_body(model: type[BaseModel]) -> Json:
    """`openapi_extra` for a route whose body a worker parses, so that FastAPI never sees the model."""
    _described.append(model)
    content = {"schema": {"$ref": REF.format(model=model.__name__)}, "example": samples.body_of(model)}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def describe(app: FastAPI) -> Json:
    document = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        separate_input_output_schemas=False,
    )
    _, described = models_json_schema([(model, "validation") for model in _described], ref_template=REF)
    schemas = document["components"]["schemas"] | described["$defs"]
    for fastapis_own in "HTTPValidationError", "ValidationError":
        schemas.pop(fastapis_own, None)
    document["components"] = {
        "schemas": {name: plain(schema) for name, schema in sorted(schemas.items())},
        "responses": {f"Problem{status}": _problem_response(status) for status in PROBLEMS},
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _finish_operation(operation, path)
    return document


def plain(schema: Json) -> Json:
    """A schema with sized numbers, open to new fields, and without null alternatives, defaults or titles."""
    schema = {key: value for key, value in schema.items() if key not in ("default", "title")}
    if "anyOf" in schema:
        options = [option for option in schema.pop("anyOf") if option != {"type": "null"}]
        if len(options) == 1:
            return plain(options[0] | schema)
        schema["anyOf"] = [plain(option) for option in options]
    if schema.get("type") in FORMATS:
        schema["format"] = FORMATS[schema["type"]]
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    if "properties" in schema:
        schema["properties"] = {name: plain(field) for name, field in schema["properties"].items()}
    for key in "items", "additionalProperties":
        if isinstance(schema.get(key), dict):
            schema[key] = plain(schema[key])
    return schema


def _finish_operation(operation: Json, path: str) -> None:
    for parameter in operation.get("parameters", ()):
        parameter["schema"] = plain(parameter["schema"])
        if sample := samples.parameter_of(path, parameter["name"]):
            parameter["example"] = sample
        if parameter["name"] == "id" and path.startswith("/v1/pipelines"):
            parameter["description"] = "A pipeline's id, a model's name, or `NAME@VERSION`."
    needs_key = not OPEN_PATHS.fullmatch(path)
    statuses = PROBLEMS if needs_key else [503]
    operation["responses"] |= {str(status): {"$ref": f"#/components/responses/Problem{status}"} for status in statuses}
    if needs_key:
        operation["security"] = [{"key": []}, {}]  # A service without keys asks for none.


def _problem_response(status: int) -> Json:
    schema = {"$ref": REF.format(model=Problem.__name__)}
    return {"description": PROBLEMS[status], "content": {problems.MEDIA_TYPE: {"schema": schema}}}
