"""The requests of UM-Bridge 1.0. Fields that it doesn't define are ignored, as by its own servers."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic.alias_generators import to_camel

from gradpipe_service.schemas.tensors import Tensors

Vector = Annotated[list[float], Field(fail_fast=True)]


class ModelRequest(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    name: str
    config: Tensors = {}

    @field_validator("config", mode="before")
    @classmethod
    def _empty_as_omitted(cls, config: Any) -> Any:
        return config or {}  # Some clients spell an empty object as null or [].


class Evaluate(ModelRequest):
    input: Annotated[list[Vector], Field(fail_fast=True)]


class Gradient(Evaluate):
    out_wrt: int
    in_wrt: int
    sens: Vector


class ApplyJacobian(Evaluate):
    out_wrt: int
    in_wrt: int
    vec: Vector


class ApplyHessian(Evaluate):
    out_wrt: int
    in_wrt1: int
    in_wrt2: int
    sens: Vector
    vec: Vector
