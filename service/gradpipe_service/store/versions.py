"""A model's record, which holds all of its versions, so that one conditional write changes it.

models/NAME     in JSON. A capital is written as `!` and the small letter, for file systems that ignore case
"""

import math
import re

import numpy as np
from pydantic import BaseModel

from gradpipe.language.models import Dtype
from gradpipe_service.store import records
from gradpipe_service.store.blobs import Blobs, DamagedError

FOLDER = "models"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")  # Shorter than an id, so never taken for one.


class TensorType(BaseModel):
    """All that it takes to read a stored tensor."""

    ref: str
    dtype: Dtype
    shape: list[int]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Version(BaseModel):
    name: str
    version: int
    pipeline: str
    inputs: dict[str, TensorType]
    description: str | None = None
    created_at: float
    token: str
    """Tells a write that is tried again from a new one."""

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def uses(self) -> set[str]:
        return {self.pipeline, *(tensor.ref for tensor in self.inputs.values())}


class ModelRecord(BaseModel):
    versions: list[Version]
    """Oldest first."""
    published: int
    """The last number that was given out, though its version may have been deleted."""


def file_name(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"!{capital[0].lower()}", name)


def model_name(file_name: str) -> str:
    return re.sub("!([a-z])", lambda small: small[1].upper(), file_name)


def key_of(name: str) -> str:
    return f"{FOLDER}/{file_name(name)}"


def find(blobs: Blobs, name: str) -> ModelRecord | None:
    data = blobs.get(key_of(name)) if NAME.fullmatch(name) else None
    return None if data is None else decode(name, data)


def decode(name: str, data: bytes | memoryview) -> ModelRecord:
    if (record := records.decode(ModelRecord, data)) is None:
        raise DamagedError(f"The model {name}", "Delete it, and publish it again.")
    return record
