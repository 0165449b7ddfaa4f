"""JSON text to validated values, with errors that point at the fault."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import pydantic_core
from pydantic import BaseModel, ValidationError

from gradpipe.errors import Error, pointer_to
from gradpipe.language.models import Members, with_unique_keys
from gradpipe_service.payloads import Payload

Model = TypeVar("Model", bound=BaseModel)
FAULTS_LISTED = 5


class UnparsableError(Error):
    """An `invalid_request` whose status is 400: the body isn't even of the right format."""

    def __init__(self, detail: str) -> None:
        super().__init__("invalid_request", detail)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnparsableError, (self.detail,)


def parse_json(body: Payload) -> Any:
    try:
        return pydantic_core.from_json(bytes(body))
    except ValueError as error:
        raise UnparsableError(f"The body is not valid JSON: {error}.") from None


def parse_body(model: type[Model], body: Payload) -> Model:
    return validate(model, parse_json(body))


def validate(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        raise invalid_request(invalid.errors(include_url=False, include_input=False)) from None


def invalid_request(faults: Sequence[Mapping[str, Any]]) -> Error:
    """One error for pydantic's list of faults; it points at the first."""
    listed = [
        f"{pointer_to(*fault['loc']) or 'the body':.100}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in faults[:FAULTS_LISTED]
    ]
    more = f"; and {len(faults) - len(listed)} more" if len(faults) > len(listed) else ""
    detail = f"The request is not valid: {'; '.join(listed)}{more}."
    return Error("invalid_request", detail, pointer_to(*faults[0]["loc"]))


def parse_with_unique_keys(body: Payload) -> Any:
    """As `parse_json`, but a repeated key is an `invalid_pipeline`, where JSON would let the last one win."""
    parse_json(body)  # The stricter of the two about what is JSON at all.
    return with_unique_keys(json.loads(bytes(body), object_pairs_hook=Members))
